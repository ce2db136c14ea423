"""Numbers that are learned from text, many-valued columns, dates and pairs of numbers.

They let every kind of method use those columns. A training row's own numbers come from weights
that were fitted without it, so they are no better than those of a new row.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import softmax
from sklearn.base import BaseEstimator, clone

from tabserve.inputs.rows import Indices, Matrix
from tabserve_training.estimators.formulas import Formulas, find_formulas
from tabserve_training.estimators.grams import Grams
from tabserve_training.estimators.levels import Effect, Labelled, Names, Spans, effect, rates
from tabserve_training.estimators.prepare import as_days, as_moments, date_parts, part_name
from tabserve_training.estimators.sparse import cross_fitted
from tabserve_training.estimators.weighting import fit_weighted
from tabserve_training.estimators.wrappers import Wrapper

PARTS = 5
# With fewer recurring values than this, any method can learn each by itself.
MANY_VALUES = 16
MAX_COLUMNS, MAX_PAIRS, MAX_DATES = 12, 6, 4
# Limits on the columns of rates, and on the weights of terms, however many classes there are.
MAX_RATES, MAX_TERM_WEIGHTS = 40, 400_000
MAX_TERMS = 100_000
# Effects are looked for among this many rows.
TESTED_ROWS = 100_000
ALL_VALUES = "all values"

Columns = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Coded:
    """The recurring values of a column, or of a pair of coded columns."""

    name: str
    coder: Names | Spans
    pair: tuple[Coded, Coded] | None = None

    @property
    def size(self) -> int:
        return len(self.coder) + 2

    def codes(self, frame: pd.DataFrame) -> Indices:
        if self.pair is None:
            return self.coder.codes(_plain(frame[self.name]))
        first, second = self.pair
        return self.coder.codes(first.codes(frame) * second.size + second.codes(frame))


class Signals(BaseEstimator):  # type: ignore[misc]
    """`unix_times` gives the length of a day in each such column's unit."""

    tries_formulas = False
    formulas_: Formulas | None = None

    def __init__(
        self,
        texts: Sequence[str] = (),
        categories: Sequence[str] = (),
        numbers: Sequence[str] = (),
        dates: Sequence[str] = (),
        unix_times: Mapping[str, float] | None = None,
        min_rows: int = 1,
        tries_formulas: bool = False,
    ) -> None:
        self.texts = texts
        self.categories = categories
        self.numbers = numbers
        self.dates = dates
        self.unix_times = unix_times
        self.min_rows = min_rows
        self.tries_formulas = tries_formulas

    @property
    def day_lengths(self) -> dict[str, float]:
        return dict.fromkeys(self.dates, 1.0) | dict(self.unix_times or {})

    @property
    def gaps(self) -> list[tuple[str, str]]:
        return list(combinations(list(self.day_lengths)[:MAX_DATES], 2))

    def fit_transform(
        self, X: pd.DataFrame, y: Any, weights: Matrix | None = None, groups: Indices | None = None
    ) -> pd.DataFrame:
        """Fit, and give the training rows' numbers. Rows of one group are held out together."""
        classes, actual = np.unique(y, return_inverse=True)
        groups = np.arange(len(X)) if groups is None else pd.factorize(groups)[0]
        parts = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % PARTS
        weights = np.ones(len(X)) if weights is None else weights
        known = Labelled(actual, len(classes), weights, parts)
        self.feature_names_in_ = X.columns.to_numpy(object)
        columns = self._fit_texts(X, known) | self._fit_values(X, known, groups)
        columns |= self._of_times(X)
        if self.tries_formulas:
            self._fit_formulas(X, columns, known)
        learned = self._frame(columns | self._of_formulas(X), X)
        self.names_ = list(learned)
        return learned

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        columns: Columns = {}
        for name, (grams, weights) in self.terms_.items():
            columns |= _named(name, "score", grams.transform(_strings(X[name])) @ weights)
        if self.scores_:
            scores = sum(weights[coded.codes(X)] for coded, weights in self.scores_)
            columns |= _named(ALL_VALUES, "score", np.asarray(scores))
        for coded, table in self.tables_:
            columns |= _of_table(coded, table[coded.codes(X)])
        return self._frame(columns | self._of_times(X) | self._of_formulas(X), X)

    def _frame(self, columns: Columns, X: pd.DataFrame) -> pd.DataFrame:
        """A learned column never takes the name of one of the table's own."""
        taken, named = set(self.feature_names_in_), {}
        for name, values in columns.items():
            while name in taken:
                name += "'"
            named[name] = values
        return pd.DataFrame(named, index=X.index)

    def _fit_formulas(self, X: pd.DataFrame, learned: Columns, known: Labelled) -> None:
        others = [
            pd.factorize(X[name], sort=True)[0] if name in self.categories else _plain(X[name])
            for name in X.columns.difference([*self.numbers, *self.texts], sort=False)
        ]
        beside = np.column_stack([np.empty((len(X), 0)), *others, *learned.values()])
        self.formulas_ = find_formulas(self._numbers(X), beside.astype(float), known)

    def _of_formulas(self, X: pd.DataFrame) -> Columns:
        results = self.formulas_.of(self._numbers(X)).T if self.formulas_ else ()
        return {part_name("formula", str(at)): each for at, each in enumerate(results, 1)}

    def _numbers(self, X: pd.DataFrame) -> Matrix:
        return X[list(self.numbers)].to_numpy(float)

    def _of_times(self, X: pd.DataFrame) -> Columns:
        days = {name: _plain(X[name]).to_numpy(float) / n for name, n in self.day_lengths.items()}
        columns: Columns = {
            part_name(second, f"days after {first}"): days[second] - days[first]
            for first, second in self.gaps
        }
        for name in self.unix_times or ():
            parts = date_parts(name, as_moments(days[name]))
            columns |= {part: values.to_numpy() for part, values in parts.items()}
        return columns

    def _fit_texts(self, X: pd.DataFrame, known: Labelled) -> Columns:
        self.terms_: dict[str, tuple[Grams, Matrix]] = {}
        columns: Columns = {}
        for name in self.texts:
            most = min(MAX_TERMS, MAX_TERM_WEIGHTS // known.classes // len(self.texts))
            grams = Grams(self.min_rows, max(most, 1000))
            weights, scores = cross_fitted(grams.fit_transform(_strings(X[name])), known)
            self.terms_[name] = grams, _leads(weights)
            columns |= _named(name, "score", _leads(scores))
        return columns

    def _fit_values(self, X: pd.DataFrame, known: Labelled, groups: Indices) -> Columns:
        self.scores_: list[tuple[Coded, Matrix]] = []
        self.tables_: list[tuple[Coded, Matrix]] = []
        every = {coded: coded.codes(X) for coded in self._coded_columns(X)}
        many_valued = {c: codes for c, codes in every.items() if len(c.coder) >= MANY_VALUES}
        effects = _real_effects(many_valued, known, known.shares, groups, MAX_COLUMNS)
        if not effects:
            return {}
        used = {c: codes for c, codes in every.items() if c in effects or c.name in self.categories}
        weights, scores = _one_score(used, known)
        pairs = dict(self._pairs({coded: used[coded] for coded in effects}))
        expected = softmax(scores + np.log(known.shares), axis=1)
        if of_pairs := _real_effects(pairs, known, expected, groups, MAX_PAIRS):
            effects |= of_pairs
            used |= {coded: pairs[coded] for coded in of_pairs}
            weights, scores = _one_score(used, known)
        self.scores_ = list(zip(used, map(_leads, weights), strict=True))
        columns = _named(ALL_VALUES, "score", _leads(scores))
        for coded in list(effects)[: MAX_RATES // _leads(scores).shape[1]]:
            codes = used[coded]
            by_code, by_row = rates(codes, coded.size, known, effects[coded].prior_rows)
            sizes = np.log1p(np.bincount(codes, minlength=coded.size))
            sizes[len(coded.coder)] = 0
            self.tables_.append((coded, np.column_stack([_leads(by_code), sizes])))
            columns |= _of_table(coded, np.column_stack([_leads(by_row), sizes[codes]]))
        return columns

    def _coded_columns(self, X: pd.DataFrame) -> Iterator[Coded]:
        least = max(2, self.min_rows)
        for name in self.categories:
            yield Coded(name, Names.of(X[name], least))
        for name in [*self.numbers, *self.day_lengths]:
            spans = Spans.of(_plain(X[name]), least, self.day_lengths.get(name))
            if len(spans) >= MANY_VALUES:
                yield Coded(name, spans)

    def _pairs(self, columns: dict[Coded, Indices]) -> Iterator[tuple[Coded, Indices]]:
        for first, second in combinations(columns, 2):
            keys = columns[first] * second.size + columns[second]
            spans = Spans.of(keys, max(2, self.min_rows))
            name = f"{first.name} \N{MULTIPLICATION SIGN} {second.name}"
            yield Coded(name, spans, (first, second)), spans.codes(keys)


class WithSignals(Wrapper):
    """Gives an estimator the learned numbers beside the table's columns, in place of its texts."""

    def __init__(self, signals: Signals, estimator: Any) -> None:
        self.signals = signals
        self.estimator = estimator

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        return self.signals_.feature_names_in_  # type: ignore[no-any-return]

    @property
    def n_features_in_(self) -> int:
        return len(self.feature_names_in_)

    def fit(
        self, X: Any, y: Any, sample_weight: Matrix | None = None, groups: Indices | None = None
    ) -> Self:
        self.signals_ = clone(self.signals)
        learned = self.signals_.fit_transform(X, y, sample_weight, groups)
        frame = self._beside(X, learned)
        self.estimator_ = fit_weighted(clone(self.estimator), frame, y, sample_weight)
        return self

    def predict_proba(self, X: Any) -> Matrix:
        X = X[self.feature_names_in_]
        return self._inner(self._beside(X, self.signals_.transform(X)))

    def _beside(self, X: pd.DataFrame, learned: pd.DataFrame) -> pd.DataFrame:
        return pd.concat([X.drop(columns=list(self.signals.texts)), learned], axis=1)


def _real_effects(
    columns: dict[Coded, Indices], known: Labelled, expected: Matrix, groups: Indices, most: int
) -> dict[Coded, Effect]:
    """The clearest first."""
    rows = slice(None, None, -(-len(groups) // TESTED_ROWS))
    errors, found = (np.eye(known.classes)[known.actual] - expected)[rows], {}
    for coded, codes in columns.items():
        ordered = isinstance(coded.coder, Spans) and coded.pair is None
        found[coded] = effect(codes[rows], len(coded.coder), errors, groups[rows], ordered=ordered)
    clearest = sorted(found, key=lambda coded: -found[coded].standard_errors)[:most]
    return {coded: found[coded] for coded in clearest if found[coded].is_real}


def _one_score(columns: dict[Coded, Indices], known: Labelled) -> tuple[list[Matrix], Matrix]:
    """A logistic regression on all the columns' values: each column's weights, and the scores."""
    starts = np.cumsum([0, *(coded.size for coded in columns)])
    places = np.column_stack(list(columns.values())) + starts[:-1]
    value, row_starts = len(columns) ** -0.5, np.arange(0, places.size + 1, len(columns))
    content = np.full(places.size, value), places.ravel(), row_starts
    weights, scores = cross_fitted(sparse.csr_array(content, (len(places), starts[-1])), known)
    return np.split(weights * value, starts[1:-1]), scores


def _leads(by_class: Matrix) -> Matrix:
    """Of two classes, only the second's lead matters."""
    return np.diff(by_class) if by_class.shape[1] == 2 else by_class


def _named(name: str, part: str, values: Matrix) -> Columns:
    if values.shape[1] == 1:
        return {part_name(name, part): values[:, 0]}
    return {part_name(name, f"{part} of class {at}"): each for at, each in enumerate(values.T, 1)}


def _of_table(coded: Coded, values: Matrix) -> Columns:
    sizes = _named(coded.name, "frequency", values[:, -1:])
    return _named(coded.name, "rate", values[:, :-1]) | sizes


def _plain(column: pd.Series[Any]) -> pd.Series[Any]:
    return as_days(column) if column.dtype.kind == "M" else column


def _strings(column: pd.Series[Any]) -> list[str]:
    return [text if isinstance(text, str) else "" for text in column.tolist()]
