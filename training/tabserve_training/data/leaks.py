"""Finds a column that gives the target away."""

import shlex

import numpy as np
from numpy.typing import NDArray

from tabserve.errors import TabserveError
from tabserve.inputs.rows import Indices, Matrix
from tabserve.inputs.schema import Feature

# A copy may have a few slips: this share of the errors that guessing the commonest value makes.
COPY_SLIPS = 0.04
RECODING_SLIPS = 0.005
MIN_ROWS_PER_VALUE = 10
MANY_AMOUNTS = 50
MANY_ROWS = 200
RECODING = "it is a copy or a recoding of it"
# The more of its class a mark covers, the more marks elsewhere it may have: (share, slips).
MARKING_SLIPS = ((0.9, 0.06), (0.8, 0.02), (0.0, 0.005))


def _slips(counts: Indices) -> float:
    """How badly each row's commonest column predicts it, against ignoring the rows."""
    guessing = counts.sum() - counts.sum(axis=0).max()
    return float((counts.sum() - counts.max(axis=1).sum()) / guessing) if guessing else 1.0


def _gives_away(values: Matrix, actual: Indices, *, finer_counts: bool) -> bool:
    distinct, codes = np.unique(values, return_inverse=True)
    classes = int(actual.max()) + 1
    if len(distinct) > max(classes + 2, len(values) / MIN_ROWS_PER_VALUE):
        return False
    cells = np.bincount(codes * classes + actual, minlength=len(distinct) * classes)
    counts = cells.reshape(-1, classes)
    # A number that merely separates the classes, as petal length does, is an honest feature.
    if finer_counts and _slips(counts) <= RECODING_SLIPS:
        return True
    return _slips(counts) <= COPY_SLIPS and _slips(counts.T) <= COPY_SLIPS


def _marks_one_class(marked: NDArray[np.bool_], actual: Indices, least_share: float) -> bool:
    """Whether that share of one class's rows is marked, and next to none of the others."""
    filled, sizes = np.bincount(actual, marked), np.bincount(actual)
    at = filled.argmax()
    share, others = filled[at] / max(sizes[at], 1), filled.sum() - filled[at]
    if filled[at] < MIN_ROWS_PER_VALUE or share < least_share:
        return False
    slips = next(allowed for reached, allowed in MARKING_SLIPS if share >= reached)
    return bool(others <= slips * min(filled[at], len(actual) - sizes[at]))


def _one_value_marks_a_class(values: Matrix, actual: Indices) -> bool:
    """Whether one class alone departs from the usual value, as refunds do from 0, or alone has it.

    Petal length has no such value: it tells the classes apart by its size.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) < 2:
        return False
    commonest = distinct[[counts.argmax()]]
    if _marks_one_class(np.isin(values, commonest), actual, 0.95):
        return True
    ways_to_say_none = [commonest]
    # Among many amounts there may be two or three, such as 0 and -1.
    common = distinct[counts >= counts.max() / (10 if len(distinct) > MANY_AMOUNTS else 1)]
    if 1 < len(common) <= 3:
        ways_to_say_none.append(common)
    amounts = (~np.isin(values, usual) & ~np.isnan(values) for usual in ways_to_say_none)
    return any(_marks_one_class(is_amount, actual, 0.5) for is_amount in amounts)


def _one_class_departs(codes: Matrix, actual: Indices) -> bool:
    """Whether one class alone has other categories than the usual one, such as "none given"."""
    distinct, counts = np.unique(codes, return_counts=True)
    return len(distinct) > 2 and _marks_one_class(codes != distinct[counts.argmax()], actual, 0.8)


def _numbers_the_classes(values: Matrix, actual: Indices) -> bool:
    """Whether long whole numbers, all different, run through one class after another."""
    if len(values) < MANY_AMOUNTS or not np.all((values % 1 == 0) & (values >= 1000)):
        return False
    if len(np.unique(values)) < 0.99 * len(values):
        return False
    changes = np.count_nonzero(np.diff(actual[np.argsort(values)]))
    return bool(changes <= actual.max() + COPY_SLIPS * (len(actual) - np.bincount(actual).max()))


def _is_cut_into_classes(values: Matrix, actual: Indices) -> bool:
    """Whether cut-offs give every row's class, as they do for `passed` and a score.

    A small table can be split so by an honest measurement, and so can classes that lie far apart.
    """
    values, actual = values[~np.isnan(values)], actual[~np.isnan(values)]
    sizes = np.bincount(actual)
    if len(values) < MANY_ROWS or np.sum(sizes >= MIN_ROWS_PER_VALUE) < 2:
        return False
    spans = np.array([np.quantile(values[actual == at], [0, 1]) for at in np.flatnonzero(sizes)])
    spans = spans[np.argsort(spans[:, 0])]
    if np.any(spans[1:, 0] <= spans[:-1, 1]):
        return False
    distinct = np.unique(values)
    steps, cuts = np.diff(distinct), np.searchsorted(distinct, spans[:-1, 1])
    # A cut falls in a step like its neighbours. Classes that lie apart leave a far wider one.
    return any(steps[at] <= 10 * np.median(steps[max(at - 10, 0) : at + 11]) for at in cuts)


def how_it_leaks(feature: Feature, values: Matrix, actual: Indices) -> str | None:
    present = ~np.isnan(values)
    finer_counts = feature.kind == "category"
    if _gives_away(values, actual, finer_counts=finer_counts) or (
        present.mean() > 0.5
        and _gives_away(values[present], actual[present], finer_counts=finer_counts)
    ):
        return RECODING
    if _marks_one_class(present, actual, 0.8):
        return "it is filled in for one class only"
    if feature.kind == "number" and _one_value_marks_a_class(values, actual):
        return "whether it has one particular value, such as 0, marks one class"
    if feature.kind == "category" and _one_class_departs(values, actual):
        return "it has other values than its usual one for one class only"
    if feature.kind == "number" and _numbers_the_classes(values, actual):
        return "it runs through one class after another, as a serial number would"
    if feature.kind == "number" and _is_cut_into_classes(values, actual):
        return "the classes are exactly its values below and above a cut-off"
    return None


def refuse_leak(feature: Feature, values: Matrix, actual: Indices, target: str) -> None:
    how = how_it_leaks(feature, values, actual)
    if how is None:
        return
    name = shlex.quote(feature.name)
    message = (
        f"Column {feature.name!r} gives the target {target!r} away: {how}. Leave it out with "
        f"--drop {name} or, if it is really known before the target is, pass --keep {name}."
    )
    if how == RECODING and len(np.unique(values)) > 2 * (actual.max() + 1):
        message += f" If it says whose row it is, such as a customer's, pass --group {name}."
    raise TabserveError(message)
