"""Chooses from out-of-fold predictions: the best candidate or blend, and its calibration."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from tabserve.measures import class_rates, confusion, roc, row_losses
from tabserve.rows import Indices, Matrix
from tabserve_training.estimators.wrappers import temper
from tabserve_training.recipe import Measure

Loss = Callable[[Matrix], float]

ROUNDS = 12
MAX_MEMBERS = 4
# A blend is slower to serve, so it must cut the best single candidate's loss by this share.
WORTHWHILE = 0.003
FLOORS = (1e-6, 3e-3)
POWERS = (0.3, 5.0)
PRIOR = 4
# Choosing looks at no more than this many probabilities per candidate.
MAX_VALUES = 60_000


@dataclass(frozen=True, eq=False)
class Blend:
    weights: Matrix
    floor: float = 0.0
    power: float = 1.0

    @property
    def members(self) -> Indices:
        return np.flatnonzero(self.weights)

    def apply(self, predictions: Matrix, rows: Indices | slice = slice(None)) -> Matrix:
        mixed = sum(self.weights[at] * predictions[at, rows] for at in self.members)
        return temper(np.asarray(mixed), self.floor, self.power)


def score(measure: Measure, actual: Indices, probabilities: Matrix) -> float:
    """The measure as people quote it. Except for log-loss, higher is better."""
    if measure == "log_loss":
        return float(row_losses(actual, probabilities).mean())
    if measure == "roc_auc":
        classes = range(probabilities.shape[1] == 2, probabilities.shape[1])
        areas = [roc(actual == at, probabilities[:, at])[0] for at in classes]
        return float(np.mean([area for area in areas if area is not None] or [0.5]))
    counts = confusion(actual, probabilities.argmax(axis=1), probabilities.shape[1])
    if measure == "accuracy":
        return float(counts.trace() / len(actual))
    return float(class_rates(counts)[counts.any(axis=1), 2 if measure == "f1" else 1].mean())


def loss(measure: Measure, actual: Indices, probabilities: Matrix) -> float:
    """Lower is better. Log-loss breaks the ties that counting measures have."""
    log_loss = score("log_loss", actual, probabilities)
    return (
        log_loss
        if measure == "log_loss"
        else 1 - score(measure, actual, probabilities) + 1e-4 * log_loss
    )


def choose(
    predictions: Matrix,
    actual: Indices,
    rows: Indices,
    measure: Measure,
    *,
    blend: bool,
    calibrate: bool,
) -> Blend:
    """Choose by the given rows alone. Shuffle them first, as only some may be read."""
    rows = rows[: max(MAX_VALUES // predictions.shape[2], 5000)]
    predictions, actual = predictions[:, rows], actual[rows]
    # Log-loss needs only the true class's probability, which makes the greedy search far quicker.
    views = predictions[:, np.arange(len(actual)), actual] if measure == "log_loss" else predictions

    def quick(view: Matrix) -> float:
        if measure == "log_loss":
            return float(-np.log(view + 0.1 / len(actual)).mean())
        return loss(measure, actual, view)

    def finished(weights: Matrix) -> tuple[float, Blend]:
        found = Blend(weights)
        if calibrate:
            found = Blend(weights, *_calibration(found.apply(predictions), actual))
        return loss(measure, actual, found.apply(predictions)), found

    ranked = np.argsort([quick(view) for view in views], kind="stable")
    singles = [finished(np.eye(len(views))[at]) for at in ranked[: 3 if calibrate else 1]]
    best_loss, best = min(singles, key=lambda pair: pair[0])
    if blend:
        mixed_loss, mixed = finished(_greedy(views, int(ranked[0]), quick))
        if mixed_loss < best_loss * (1 - WORTHWHILE):
            return mixed
    return best


def _greedy(views: Matrix, first: int, quick: Loss) -> Matrix:
    """Add the candidate that helps most, again and again, and keep the best mix on the way."""
    counts, total = np.eye(len(views))[first], views[first].copy()
    best_loss, best = quick(total), counts.copy()
    for size in range(2, ROUNDS + 1):
        members = np.flatnonzero(counts)
        allowed = members if len(members) == MAX_MEMBERS else range(len(views))
        reached, at = min((quick((total + views[at]) / size), at) for at in allowed)
        counts[at] += 1
        total += views[at]
        if reached < best_loss:
            best_loss, best = reached, counts.copy()
    return np.asarray(best / best.sum())


def _calibration(probabilities: Matrix, actual: Indices) -> tuple[float, float]:
    def fitted(floor: float) -> tuple[float, float, float]:
        logs = np.log(probabilities + floor).T.copy()
        logs -= logs.max(axis=0)
        true = logs[actual, np.arange(len(actual))].sum()

        def penalised(log_power: float) -> float:
            # The penalty is a prior on the power, which stops a few easy rows from setting it.
            power = np.exp(log_power)
            total = np.log(np.exp(logs * power).sum(axis=0)).sum() - power * true
            return float(total + log_power**2 * PRIOR)

        found = minimize_scalar(penalised, bounds=np.log(POWERS), options={"xatol": 0.02})
        return found.fun, floor, round(float(np.exp(found.x)), 3)

    return min(map(fitted, FLOORS))[1:]
