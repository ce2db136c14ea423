"""Finds the sums, differences, ratios and products of numbers that say more than their parts.

A loan over its price is one cut for a tree, where the two apart would take a staircase of cuts.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from tabserve.analysis.measures import row_losses
from tabserve.engine.arithmetic import OPERATIONS, Arithmetic
from tabserve.inputs.rows import Indices, Matrix
from tabserve_training.estimators.levels import Labelled, totals

EXAMINED_ROWS = 12_000
MIN_VALUES, MAX_NUMBERS, MAX_CLASSES = 9, 20, 5
ROUNDS, PER_ROUND = 3, 3
BINS, COARSE_BINS = 32, 8
# In standard errors: how much more of the errors a formula must explain than its operands do,
# and how much a round's formulas must then lower the loss.
PROMISING, PROVEN = 3.5, 2

Formula = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Formulas:
    operands: list[int]
    """The columns that the step reads."""
    step: Arithmetic

    def of(self, numbers: Matrix) -> Matrix:
        return self.step.run(np.ascontiguousarray(numbers[:, self.operands]))


def find_formulas(numbers: Matrix, others: Matrix, known: Labelled) -> Formulas | None:
    """A quick booster sees `numbers` and `others`. Formulas are tried on what it gets wrong."""
    rows = np.random.default_rng(0).permutation(len(numbers))[:EXAMINED_ROWS]
    numbers = numbers[rows]
    probe = _Probe(_few_classes(known.actual[rows]), known.parts[rows] % 2 == 0)
    operands = _worth_combining(numbers, probe.truth)
    if len(operands) < 2:
        return None
    seen, given = np.hstack([numbers, others[rows]]), np.ascontiguousarray(numbers[:, operands])
    found: list[Formula] = []
    columns, chances = given, probe.chances(seen)
    for _ in range(ROUNDS):
        if not (promising := _promising(columns, probe.truth - chances)):
            break
        results = Arithmetic(np.array([*found, *promising])).run(given)
        better = probe.chances(np.hstack([seen, results]))
        gains = row_losses(probe.actual, chances) - row_losses(probe.actual, better)
        if gains.mean() <= PROVEN * gains.std() / np.sqrt(len(gains)):
            break
        found += promising
        columns, chances = np.hstack([given, results]), better
    return Formulas(operands, Arithmetic(np.array(found))) if found else None


@dataclass(frozen=True, eq=False)
class _Probe:
    actual: Indices
    is_first_half: Indices

    @cached_property
    def truth(self) -> Matrix:
        return np.asarray(np.eye(self.actual.max() + 1)[self.actual])

    def chances(self, values: Matrix) -> Matrix:
        """Each half's probabilities, from a booster that was fitted on the other."""
        found = np.zeros(self.truth.shape)
        for train in self.is_first_half, ~self.is_first_half:
            if len(np.unique(self.actual[train])) < 2 or train.all():
                continue
            booster = HistGradientBoostingClassifier(
                max_iter=40,
                learning_rate=0.15,
                max_leaf_nodes=12,
                l2_regularization=3,
                early_stopping=False,
            )
            usable = values[:, ~np.isnan(values[train]).all(axis=0)]
            booster.fit(usable[train], self.actual[train])
            found[np.ix_(~train, booster.classes_)] = booster.predict_proba(usable[~train])
        return found


def _few_classes(actual: Indices) -> Indices:
    """The rarest classes become one, since a booster's time grows with their number."""
    ranks = np.argsort(np.argsort(-np.bincount(actual), kind="stable"))
    return np.asarray(np.minimum(ranks[actual], MAX_CLASSES - 1))


def _worth_combining(numbers: Matrix, truth: Matrix) -> list[int]:
    """The many-valued columns or, of too many, those that say most about the label."""
    errors = truth - truth.mean(axis=0)
    varied = [at for at, column in enumerate(numbers.T) if len(np.unique(column)) >= MIN_VALUES]
    return sorted(sorted(varied, key=lambda at: -_explained(numbers[:, at], errors))[:MAX_NUMBERS])


def _promising(columns: Matrix, errors: Matrix) -> list[Formula]:
    """The best formulas, of which no two share an operand."""
    errors = errors - errors.mean(axis=0)
    alone = [max(0, _explained(column, errors)) for column in columns.T]
    both = Arithmetic(np.array([(operation, 0, 1) for operation in OPERATIONS]))
    gains: dict[Formula, float] = {}
    # With the smaller number first, a share stays away from 1, where rounding would blur it.
    by_size = np.argsort(np.nansum(np.abs(columns), axis=0), kind="stable").tolist()
    for first, second in combinations(by_size, 2):
        results = both.run(np.column_stack([columns[:, first], columns[:, second]]))
        for operation, result in zip(OPERATIONS, results.T, strict=True):
            gain = _explained(result, errors) - max(alone[first], alone[second])
            gains[operation, first, second] = gain
    chosen: list[Formula] = []
    for formula in sorted(gains, key=lambda each: -gains[each]):
        if gains[formula] > PROMISING and all({*formula[1:]}.isdisjoint(c[1:]) for c in chosen):
            chosen.append(formula)
    return chosen[:PER_ROUND]


def _explained(values: Matrix, errors: Matrix) -> float:
    """By how many standard errors the rows of one quantile err alike, in fine or coarse bins."""
    sample = np.sort(values[: 16 * BINS])
    bins = np.searchsorted(sample[len(sample) * np.arange(1, BINS) // BINS], values)
    # Of two classes, one's errors mirror the other's.
    errors = errors[:, :1] if errors.shape[1] == 2 else errors
    fine = np.array([totals(bins, errors, BINS), totals(bins, errors**2, BINS)])
    coarse = fine.reshape(2, COARSE_BINS, -1, errors.shape[1]).sum(axis=2)
    found = []
    for sums, squares in fine, coarse:
        expected = np.sum(squares / (squares + 1)) + 1e-9
        found.append((np.sum(sums**2 / (squares + 1)) - expected) / np.sqrt(2 * expected))
    return float(max(found))
