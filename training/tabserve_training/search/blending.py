"""Chooses from out-of-fold predictions: the best candidate or blend, and its calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from tabserve.analysis.measures import (
    average_precision,
    class_rates,
    classes_of_interest,
    confusion,
    roc,
    row_losses,
)
from tabserve.inputs.rows import Indices, Matrix
from tabserve_training.estimators.wrappers import pool
from tabserve_training.recipe import Measure

MAX_MEMBERS, MAX_MEMBERS_WITH_BUDGET = 5, 9
MIN_SHARE = 0.03
# A blend is slower to serve, so it must cut the best single candidate's loss by this share.
WORTHWHILE = 0.001
# Priors, in units of summed log-loss, that the exponents are equal and that they add up to 1.
# They stop a few easy rows from making a model sure of itself.
EVENNESS, MODESTY = 6, 4
# Choosing looks at no more than this many probabilities per candidate.
MAX_VALUES = 60_000
TINY = 1e-300


@dataclass(frozen=True, eq=False)
class Blend:
    """A weighted geometric mean of candidates' probabilities, raised to a power."""

    weights: Matrix
    floor: float = 0.0
    power: float = 1.0
    factors: Matrix | None = None
    """What each class's probability is then multiplied by, to undo resampling."""

    @property
    def members(self) -> Indices:
        return np.flatnonzero(self.weights)

    def apply(self, predictions: Matrix, rows: Indices | slice = slice(None)) -> Matrix:
        parts = [predictions[at, rows] for at in self.members]
        pooled = pool(parts, self.weights[self.members] * self.power, self.floor)
        return pooled if self.factors is None else pool([pooled * self.factors], [1], 0)


def score(
    measure: Measure, actual: Indices, probabilities: Matrix, weights: Matrix | None = None
) -> float:
    """The measure as people quote it. Except for log-loss, higher is better."""
    if measure == "log_loss":
        return float(np.average(row_losses(actual, probabilities), weights=weights))
    if measure in ("roc_auc", "average_precision"):
        areas = [
            roc(actual == at, probabilities[:, at], weights)[0]
            if measure == "roc_auc"
            else average_precision(actual == at, probabilities[:, at], weights)
            for at in classes_of_interest(actual, probabilities.shape[1])
        ]
        return float(np.mean([area for area in areas if area is not None] or [0.5]))
    counts = confusion(actual, probabilities.argmax(axis=1), probabilities.shape[1], weights)
    if measure == "accuracy":
        return float(counts.trace() / counts.sum())
    return float(class_rates(counts)[counts.any(axis=1), 2 if measure == "f1" else 1].mean())


def loss(
    measure: Measure, actual: Indices, probabilities: Matrix, weights: Matrix | None = None
) -> float:
    """Lower is better. Log-loss breaks the ties that counting measures have."""
    log_loss = score("log_loss", actual, probabilities, weights)
    if measure == "log_loss":
        return log_loss
    return 1 - score(measure, actual, probabilities, weights) + 1e-4 * log_loss


def choose(
    predictions: Matrix,
    actual: Indices,
    rows: Indices,
    measure: Measure,
    *,
    blend: bool,
    calibrate: bool,
    weights: Matrix | None = None,
    floored: bool = True,
    families: Sequence[int] = (),
    most: int = MAX_MEMBERS,
) -> Blend:
    """Choose by the given rows alone. Shuffle them first, as only some may be read.

    A blend has up to `most` members, and no two of them have the same number in `families`.
    """
    rows = rows[: max(MAX_VALUES // predictions.shape[2], 5000)]
    predictions, actual = predictions[:, rows], actual[rows]
    weights = np.ones(len(rows)) if weights is None else weights[rows] / weights[rows].mean()
    if not (blend or calibrate):
        losses = [loss(measure, actual, each, weights) for each in predictions]
        return Blend(np.eye(len(predictions))[np.argmin(losses)])
    # So many rows cannot show that anything is rarer than this.
    floor = 1 / len(actual) if floored else 0.0
    logs = np.log(predictions.transpose(0, 2, 1) + max(floor, TINY), order="C")

    def fitted(members: Indices) -> Blend:
        exponents = np.zeros(len(logs))
        exponents[members] = _exponents(logs[members], actual, weights)
        power = float(exponents.sum())
        return Blend(exponents / power, floor, power if calibrate else 1.0)

    def reached(found: Blend) -> float:
        return loss(measure, actual, found.apply(predictions), weights)

    alone = [Blend(only, floor) for only in np.eye(len(logs))]
    order = np.argsort([reached(each) for each in alone], kind="stable")
    best = min((fitted(alone[at].members) for at in order[:3]), key=reached)
    if blend:
        firsts = np.unique(np.array(families or range(len(logs)))[order], return_index=True)[1]
        mixed = fitted(np.sort(order[firsts]))
        while len(kept := _heaviest(mixed, most)) < len(mixed.members):
            mixed = fitted(kept)
        if reached(mixed) < reached(best) * (1 - WORTHWHILE):
            return mixed
    return best


def _heaviest(blend: Blend, most: int) -> Indices:
    """The members that are worth keeping. Too many are thinned out by a third at a time."""
    order = np.argsort(-blend.weights, kind="stable")
    heavy = np.count_nonzero(blend.weights >= MIN_SHARE)
    return order[: max(1, min(heavy, max(most, len(blend.members) * 2 // 3)))]


def _exponents(logs: Matrix, actual: Indices, weights: Matrix) -> Matrix:
    """The likeliest exponents, for log-probabilities by candidate, class and row."""
    count, rows = len(logs), len(actual)
    flat, true = logs.reshape(count, -1), logs[:, actual, np.arange(rows)] @ weights

    def penalised(exponents: Matrix) -> tuple[float, Matrix]:
        scores = (exponents @ flat).reshape(-1, rows)
        pooled = np.exp(scores - (tops := scores.max(axis=0)))
        totals = pooled.sum(axis=0)
        uneven, excess = exponents - exponents.mean(), exponents.sum() - 1
        value = (np.log(totals) + tops) @ weights - exponents @ true
        value += EVENNESS * uneven @ uneven + MODESTY * excess**2
        slope = (
            flat @ (pooled * (weights / totals)).ravel()
            - true
            + 2 * (EVENNESS * uneven + MODESTY * excess)
        )
        return float(value) / rows, slope / rows

    start, bounds = np.full(count, 1 / count), [(1e-6, 3)] * count
    found = minimize(penalised, start, jac=True, bounds=bounds, options={"ftol": 1e-7})
    return np.asarray(found.x)


def at_real_frequencies(blend: Blend, predictions: Matrix, actual: Indices, rows: Indices) -> Blend:
    """A blend of candidates that were fitted on resampled rows, calibrated to the real ones."""
    rows = rows[: max(MAX_VALUES // predictions.shape[2], 5000)]
    logs, truth = (
        np.log(blend.apply(predictions, rows) + TINY),
        np.eye(predictions.shape[2])[actual[rows]],
    )

    def penalised(theta: Matrix) -> tuple[float, Matrix]:
        power, offsets = theta[0], theta[1:]
        found = log_softmax(power * logs + offsets, axis=1)
        errors = np.exp(found) - truth
        value = -(found * truth).sum() + MODESTY * (power - 1) ** 2 + 1e-2 * offsets @ offsets
        slope = np.append(
            (errors * logs).sum() + 2 * MODESTY * (power - 1), errors.sum(axis=0) + 2e-2 * offsets
        )
        return value / len(logs), slope / len(logs)

    start, bounds = (
        np.append(1.0, np.zeros(logs.shape[1])),
        [(1e-3, 3)] + [(None, None)] * logs.shape[1],
    )
    theta = minimize(penalised, start, jac=True, bounds=bounds).x
    return replace(blend, power=blend.power * theta[0], factors=np.exp(theta[1:]))
