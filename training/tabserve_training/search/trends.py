"""Finds a date by which later rows are harder to predict than shuffled ones.

Shuffled folds let a model read the future: it learns each week's rate from that week's other rows.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from tabserve.errors import TableError
from tabserve.inputs.numbers import is_number
from tabserve.inputs.rows import Matrix
from tabserve.inputs.schema import Feature, Schema
from tabserve_training.data.dataset import Dataset
from tabserve_training.data.dates import are_dates
from tabserve_training.data.identifiers import day_length, is_day_number, name_words
from tabserve_training.data.kinds import decide
from tabserve_training.data.loading import typed_rows
from tabserve_training.data.values import present_values
from tabserve_training.recipe import ColumnSettings
from tabserve_training.running import Notify, quietly
from tabserve_training.search.folds import Split, later_splits, make_folds

MIN_ROWS, PROBED_ROWS = 100, 4000
MAX_DATES = 3
PERIODS = 4
# "Clearly worse" is by this much accuracy, or this share of the Brier score, and beyond chance.
ACCURACY_GAP, BRIER_GAP, STANDARD_ERRORS = 0.025, 0.08, 3
BIRTH_WORDS = {"birth", "birthday", "birthdate", "born", "dob"}


def with_trend(dataset: Dataset, notify: Notify) -> Dataset:
    """The dataset, ordered by such a date if it has one and the recipe leaves that open."""
    recipe = dataset.recipe
    if recipe.time is not None or len(dataset.actual) < MIN_ROWS:
        return dataset
    for name, times in list(_dates(dataset))[:MAX_DATES]:
        with quietly():
            probe = _Probe(dataset, times)
            shuffled, forward = probe.losses(shuffled=True), probe.losses()
            if not _clearly_worse(forward, shuffled):
                continue
            can_go = name in dataset.schema.names and len(dataset.schema.names) > 1
            keep = name in recipe.keep or not can_go
            if not keep:  # It stays only if it helps on later rows too, as a weekday may.
                keep = _clearly_worse(probe.losses(without=name), forward)
        accuracies = [1 - np.nanmean(each[0]) for each in (forward, shuffled)]
        notify(
            f"By {name!r}, later rows are harder to predict than shuffled ones: a quick model's "
            f"accuracy is {accuracies[0]:.3f} against {accuracies[1]:.3f}, and its probabilities "
            "are worse. So the scores are those for later rows. Pass --no-time to shuffle all the "
            "same, or --time COLUMN to go by another."
        )
        return dataset.ordered_by(name, times, keep=keep)
    return dataset


def _dates(dataset: Dataset) -> Iterator[tuple[str, Matrix]]:
    """Each column that may say when its row arose. A row without a date counts as the earliest."""
    for decision in dataset.decisions:
        name = decision.column
        if decision.role == "target" or not BIRTH_WORDS.isdisjoint(name_words(name)):
            continue
        times = _times(dataset, name)
        if times is not None and np.isnan(times).mean() < 0.1 and len(np.unique(times)) >= 5:
            yield name, np.nan_to_num(times, nan=np.nanmin(times))


def _times(dataset: Dataset, name: str) -> Matrix | None:
    feature: Feature | None
    if name in dataset.schema.names:
        at = dataset.schema.names.index(name)
        feature, values = dataset.schema.features[at], dataset.rows.values[:, at]
    else:  # Dropping a date does not stop other columns from giving the period away.
        cells = present_values(dataset.table.columns[name]).counts
        if not cells or not (are_dates(cells) or all(map(is_number, islice(cells, 20)))):
            return None
        settings = dataset.recipe.columns.get(name, ColumnSettings())
        try:
            feature = decide(dataset.table, name, settings, kept=True).feature
        except TableError:
            return None
        if feature is None:
            return None
        values = typed_rows(dataset.table, Schema(features=(feature,), columns=())).values[:, 0]
    is_numbered = feature.kind == "number" and is_day_number(name, values)
    return values if is_numbered or day_length(feature, values) else None


def _with_date_parts(feature: Feature, values: Matrix) -> Matrix:
    """A time's weekday and hour carry over to later rows, even where its date does not."""
    day = day_length(feature, values)
    if day is None:
        return values[:, None]
    return np.column_stack([values, (values // day + 3) % 7, values / day % 1])


class _Probe:
    """A small forest's losses on the later rows of a sample."""

    def __init__(self, dataset: Dataset, times: Matrix) -> None:
        self._rng = np.random.default_rng(0)
        rows = self._rng.permutation(len(times))[:PROBED_ROWS]
        self._columns = {
            feature.name: _with_date_parts(feature, values)
            for feature, values in zip(
                dataset.schema.features, dataset.rows.values[rows].T, strict=True
            )
        }
        self._actual, self._classes = dataset.actual[rows], len(dataset.labels)
        self._groups = make_folds(dataset).groups[rows]
        self._splits = later_splits(times[rows], self._actual, self._groups, PERIODS)

    def losses(self, *, shuffled: bool = False, without: str | None = None) -> Matrix:
        """Each row's error and Brier score, or NaN for a row that is not tested."""
        values = np.hstack([own for name, own in self._columns.items() if name != without])
        losses = np.full((2, len(values)), np.nan)
        for train, test in self._shuffled_splits() if shuffled else self._splits:
            forest = RandomForestClassifier(
                25, min_samples_leaf=5, max_features=0.5, random_state=0
            )
            forest.fit(values[train], self._actual[train])
            found = np.zeros((len(test), self._classes))
            found[:, forest.classes_] = forest.predict_proba(values[test])
            losses[0, test] = found.argmax(axis=1) != self._actual[test]
            losses[1, test] = ((found - np.eye(self._classes)[self._actual[test]]) ** 2).sum(axis=1)
        return losses

    def _shuffled_splits(self) -> Iterator[Split]:
        """The same rows are tested, after training on as many rows, but from any time."""
        for train, test in self._splits:
            parts = self._rng.permutation(self._groups.max() + 1)[self._groups[test]] % 2
            for half in test[parts == 0], test[parts == 1]:
                others = np.flatnonzero(~np.isin(self._groups, self._groups[half]))
                if len(half):
                    yield self._rng.permutation(others)[: len(train)], half


def _clearly_worse(losses: Matrix, reference: Matrix) -> bool:
    tested = ~np.isnan(losses[0])
    if tested.sum() < MIN_ROWS / 4:
        return False
    errors, briers = (losses - reference)[:, tested]
    is_real = briers.mean() > STANDARD_ERRORS * briers.std() / np.sqrt(len(briers))
    is_large = (
        errors.mean() > ACCURACY_GAP or briers.mean() > BRIER_GAP * reference[1, tested].mean()
    )
    return bool(is_real and is_large)
