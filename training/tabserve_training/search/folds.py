"""Splits that keep duplicate and related rows on one side."""

from dataclasses import dataclass
from math import prod

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import GroupShuffleSplit, train_test_split

from tabserve.errors import TableError
from tabserve.inputs.rows import Indices, Matrix
from tabserve_training.data.dataset import Dataset

Split = tuple[Indices, Indices]

# Beyond this many rows, three folds choose as well as five, in half the time.
LARGE_TABLE = 2500
# Beyond this many, `auto` holds out one part, of a fifth or else of about HELD_OUT_ROWS rows.
HUGE_TABLE, HELD_OUT_ROWS = 100_000, 50_000
# The share of the rows that only ever trains, where folds go forward in time.
EARLIEST = 0.4
SPELLS = 30
# A group with more than this share of the rows would not fit in a fold.
CHAINED = 1 / 3


@dataclass(frozen=True, eq=False)
class Folds:
    splits: list[Split]
    groups: Indices
    description: str
    evidence: Indices | None = None
    """The sets of rows that each count as one piece of evidence, if wider than the groups."""

    @property
    def tested(self) -> Indices:
        """The rows in the order of their out-of-fold predictions, once for each repeat."""
        return np.concatenate([test for _, test in self.splits])

    def inner_groups(self, dataset: Dataset) -> Indices:
        """What to hold out together within a fold's training rows, to mirror the folds."""
        if self.evidence is not None and dataset.related is None:
            return self.evidence
        return self.groups


def duplicate_sets(frame: pd.DataFrame) -> Indices | None:
    """A number for each distinct row, or None if the features leave no room for rows to differ."""
    sets = pd.factorize(pd.util.hash_pandas_object(frame, index=False))[0]
    possible = prod(frame.nunique(dropna=False).tolist())
    return None if possible <= len(frame) / 5 or sets.max() < 9 else np.asarray(sets, np.int64)


def joined(first: Indices, second: Indices) -> Indices:
    """The groups that result when rows that share either grouping must stay together.

    Where that would chain much of the table into one group, `second` alone is kept.
    """
    size = int(first.max() + second.max() + 2)
    links = coo_array((np.ones(len(first), bool), (first, second + first.max() + 1)), (size, size))
    both = np.unique(connected_components(links, directed=False)[1][first], return_inverse=True)[1]
    allowed = max(len(both) * CHAINED, int(np.bincount(second).max()))
    return second if np.bincount(both).max() > allowed else both


def grouped_splits(
    actual: Indices, groups: Indices, folds: int, seed: int, first: int | None = None
) -> list[Split]:
    """Deal the groups out class by class, the large ones first. Give all folds, or the `first`."""
    _, first_rows, sizes = np.unique(groups, return_index=True, return_counts=True)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    order = np.lexsort((shuffled, -np.log2(sizes).astype(int), actual[first_rows]))
    fold_of = np.empty(len(sizes), np.int64)
    fold_of[order] = np.arange(len(sizes)) % folds
    assigned = fold_of[np.unique(groups, return_inverse=True)[1]]
    return [
        (np.flatnonzero(assigned != at), np.flatnonzero(assigned == at))
        for at in range(first or folds)
    ]


def make_folds(dataset: Dataset) -> Folds:
    recipe, rows = dataset.recipe, len(dataset.actual)
    duplicates = duplicate_sets(dataset.frame)
    groups = np.arange(rows) if duplicates is None else duplicates
    apart = "duplicate rows kept in one fold"
    if duplicates is None:
        apart = "equal rows taken as separate cases, since the features allow so few different ones"
    if dataset.related is not None:
        groups = joined(groups, dataset.related)
        subjects = f"each {dataset.group!r} in one fold"
        apart = subjects if groups is dataset.related else f"{apart}, and {subjects}"
    count = min(recipe.folds or (5 if rows <= LARGE_TABLE else 3), len(np.unique(groups)))
    if count < 2:
        raise TableError(
            f"Grouping by {dataset.group!r} leaves one group, so nothing can be held out."
        )
    if dataset.times is not None:
        splits = later_splits(dataset.times, dataset.actual, groups, count)
        if len({group for _, test in splits for group in groups[test].tolist()}) < 2:
            raise TableError(f"By {dataset.time!r}, too few rows come after rows of two classes.")
        how = f"Later periods of {dataset.time!r}, each predicted from earlier rows only"
        return Folds(splits, groups, f"{how}, with {apart}", _spells(dataset.times))
    is_default = recipe.estimator == "auto" and recipe.folds is None and recipe.repeats == 1
    parts = max(5, rows // HELD_OUT_ROWS)
    if is_default and rows > HUGE_TABLE and groups.max() > 50 * parts:
        split = grouped_splits(dataset.actual, groups, parts, recipe.seed, first=1)[0]
        return Folds([split], groups, f"One held-out fold of {len(split[1]):,} rows, with {apart}")
    splits = [
        split
        for repeat in range(recipe.repeats)
        for split in grouped_splits(dataset.actual, groups, count, recipe.seed + repeat)
    ]
    repeats = f", repeated {recipe.repeats} times" if recipe.repeats > 1 else ""
    return Folds(splits, groups, f"{count}-fold cross-validation{repeats}, with {apart}")


def later_splits(times: Matrix, actual: Indices, groups: Indices, count: int) -> list[Split]:
    """Each period's rows, with the earlier rows of other groups to train on."""
    shares = np.linspace(EARLIEST, 1, count + 1)[:-1]
    starts = np.unique(np.quantile(times, shares, method="higher"))
    halves = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % 2
    splits = []
    for start, end in zip(starts, [*starts[1:], np.inf], strict=True):
        earlier, within = times < start, (times >= start) & (times < end)
        tests = [within]
        # Subjects that keep coming back would leave nothing to train on, so they go in two halves.
        if np.sum(earlier & np.isin(groups, groups[within])) > earlier.sum() / 2:
            tests = [within & (halves == half) for half in (0, 1)]
        for test in tests:
            train = earlier & ~np.isin(groups, groups[test])
            if test.any() and len(np.unique(actual[train])) > 1:
                splits.append((np.flatnonzero(train), np.flatnonzero(test)))
    return splits


def _spells(times: Matrix) -> Indices | None:
    """Short stretches of time. Rows of one tend to be right or wrong together."""
    edges = np.unique(np.quantile(times, np.linspace(0, 1, SPELLS + 1), method="lower"))
    return np.searchsorted(edges, times) if len(edges) > SPELLS / 2 else None


def hold_out(dataset: Dataset, share: float) -> Split:
    """The rows to fit on and to test on: the latest ones, whole groups, or else any."""
    rows, seed = np.arange(len(dataset.actual)), dataset.recipe.seed
    related = rows if dataset.related is None else dataset.related
    if dataset.times is not None:
        is_late = dataset.times >= np.quantile(dataset.times, 1 - share, method="higher")
        return rows[~is_late & ~np.isin(related, related[is_late])], rows[is_late]
    if dataset.related is None:
        kept, test = train_test_split(rows, test_size=share, random_state=seed)
    else:
        splitter = GroupShuffleSplit(1, test_size=share, random_state=seed)
        kept, test = next(splitter.split(rows, groups=related))
    return kept, test
