"""Logistic regression on sparse rows, quick enough to be fitted dozens of times in one search."""

import math
from typing import Any

import numpy as np
from scipy.special import log_softmax

from tabserve.engine.kernels import kernel
from tabserve.inputs.rows import Indices, Matrix
from tabserve_training.estimators.levels import Labelled

# As scikit-learn's C, for rows of about unit length. They are tried in order while they gain.
STRENGTHS = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
MAX_EPOCHS = 20


def cross_fitted(matrix: Any, known: Labelled) -> tuple[Matrix, Matrix]:
    """The weights that all the rows give, and each row's scores by weights that never saw it."""
    strength = _best_strength(matrix, known)
    scores = np.zeros((len(known.actual), known.classes))
    for part in np.unique(known.parts):
        is_out = known.parts == part
        scores[is_out] = matrix[is_out] @ solve(matrix, known, np.flatnonzero(~is_out), strength)
    return solve(matrix, known, np.arange(len(scores)), strength), scores


def _best_strength(matrix: Any, known: Labelled) -> float:
    is_out = known.parts == known.parts[0]
    rows, tested, actual = np.flatnonzero(~is_out), matrix[is_out], known.actual[is_out]
    best, least = STRENGTHS[0], np.inf
    for strength in STRENGTHS:
        scores = tested @ solve(matrix, known, rows, strength) + np.log(known.shares)
        loss = -log_softmax(scores, axis=1)[np.arange(len(actual)), actual] @ known.weights[is_out]
        if loss >= least:
            break
        best, least = strength, loss
    return best


def solve(matrix: Any, known: Labelled, rows: Indices, strength: float) -> Matrix:
    """Weights by column and class. Their scores are to be added to the log of the classes' shares.

    This is stochastic dual coordinate ascent (Shalev-Shwartz and Zhang, 2013).
    """
    weights = np.zeros((matrix.shape[1], known.classes))
    duals = np.zeros((matrix.shape[0], known.classes))
    arrays = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data
    rng, costs, prior = np.random.default_rng(0), known.weights * strength, np.log(known.shares)
    for _ in range(min(MAX_EPOCHS, math.ceil(5 + 2 * strength))):
        _epoch(*arrays, rng.permutation(rows), known.actual, costs, prior, duals, weights)
    return weights


@kernel(reorder_sums=True)
def _epoch(
    starts: Indices,
    columns: Indices,
    values: Matrix,
    order: Indices,
    actual: Indices,
    costs: Matrix,
    prior: Matrix,
    duals: Matrix,
    weights: Matrix,
) -> None:
    classes = len(prior)
    work = np.empty(classes)
    for row in order:
        length = 0.0
        for label in range(classes):
            work[label] = prior[label]
        for at in range(starts[row], starts[row + 1]):
            column, value = np.uint64(columns[at]), values[at]
            length += value * value
            for label in range(classes):
                work[label] += value * weights[column, label]
        top, total = work.max(), 0.0
        for label in range(classes):
            work[label] = math.exp(work[label] - top)
            total += work[label]
        # The softmax curves by at most a half, so this step never overshoots.
        step = 1 / (1 + costs[row] * length / 2)
        for label in range(classes):
            change = step * ((label == actual[row]) - work[label] / total - duals[row, label])
            duals[row, label] += change
            work[label] = change * costs[row]
        for at in range(starts[row], starts[row + 1]):
            column, value = np.uint64(columns[at]), values[at]
            for label in range(classes):
                weights[column, label] += value * work[label]
