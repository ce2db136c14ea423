"""Columns whose values each have an effect of their own: stores, products, codes and days."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tabserve.inputs.rows import Indices, Matrix
from tabserve.runtime.feed import UNSEEN

# Effects count as real from this many standard errors on. Shuffled labels do not reach it.
STANDARD_ERRORS = 4
TREND_BINS = 16


@dataclass(frozen=True, eq=False)
class Labelled:
    """What is known of the training rows, besides their features."""

    actual: Indices
    classes: int
    weights: Matrix
    parts: Indices
    """Each row is scored by what was learned from the other parts."""

    @property
    def shares(self) -> Matrix:
        sizes = np.bincount(self.actual, self.weights, self.classes) + 0.5
        return np.asarray(sizes / sizes.sum())


@dataclass(frozen=True, eq=False)
class Names:
    """A category's recurring values. After their codes come one for any other, and one for none."""

    known: pd.Index[Any]

    @classmethod
    def of(cls, values: pd.Series[Any], min_rows: int) -> Names:
        counts = values.value_counts().drop(UNSEEN, errors="ignore")
        return cls(pd.Index(sorted(counts.index[counts >= min_rows]), dtype=object))

    def __len__(self) -> int:
        return len(self.known)

    def codes(self, values: Any) -> Indices:
        column = pd.Categorical(values)
        found = self.known.get_indexer(column.categories)
        by_code = np.append(np.where(found < 0, len(self), found), len(self) + 1)
        return np.asarray(by_code[column.codes], np.int64)


@dataclass(frozen=True, eq=False)
class Spans:
    """The same for a number's recurring values, or for the days in which a time often falls."""

    starts: Matrix
    ends: Matrix

    @classmethod
    def of(cls, values: Any, min_rows: int, day: float | None = None) -> Spans:
        """`day` is the length of a day, if the values are times."""
        values = np.asarray(values, float)
        values = values[~np.isnan(values)]
        distinct, counts = np.unique(values // day if day else values, return_counts=True)
        known = distinct[counts >= min_rows]
        if day is None:
            return cls(known, np.nextafter(known, np.inf))
        # Times count to the nearest second, as they do for their hour and weekday.
        half_second = day / 86400 / 2
        return cls(known * day - half_second, (known + 1) * day - half_second)

    def __len__(self) -> int:
        return len(self.starts)

    def codes(self, values: Any) -> Indices:
        values = np.asarray(values, float)
        at = np.searchsorted(self.ends, values, side="right")
        is_known = np.append(self.starts, np.inf)[at] <= values
        return np.asarray(np.where(is_known, at, len(self) + np.isnan(values)))


@dataclass(frozen=True)
class Effect:
    """How much the rows of one value have in common, beyond what was expected of them."""

    standard_errors: float = 0.0
    prior_rows: float = np.inf
    """The number of rows at which a value's own rate deserves as much trust as the overall one."""

    @property
    def is_real(self) -> bool:
        return self.standard_errors > STANDARD_ERRORS


def effect(codes: Indices, count: int, errors: Matrix, groups: Indices, *, ordered: bool) -> Effect:
    """Test the values with codes below `count`. `errors` are by row and class.

    Rows of one group are alike anyway, so only one of them speaks for each value. `ordered` values
    must differ from their neighbours, since every method can follow a trend.
    """
    rows = np.flatnonzero((codes < count) & ~pd.Index(groups * (count + 2) + codes).duplicated())
    if len(rows) < 2:
        return Effect()
    codes, errors = codes[rows], errors[rows] - errors[rows].mean(axis=0)
    sizes = np.bincount(codes, minlength=count)
    if ordered:
        bins = ((np.cumsum(sizes) - sizes) * TREND_BINS // (len(rows) + 1))[codes]
        errors = errors - totals(bins, errors, TREND_BINS)[bins] / np.bincount(bins)[bins, None]
    squares, divisors = (errors**2).sum(axis=1), np.maximum(sizes, 1)
    sums, own = totals(codes, errors, count), np.bincount(codes, squares, count)
    agreement = np.sum(((sums**2).sum(axis=1) - own) / divisors)
    if agreement <= 1e-9:
        return Effect()
    covariance = errors.T @ errors / len(rows)
    products = np.sum((own**2 - np.bincount(codes, squares**2, count)) / divisors**2)
    variance = 2 * products * np.sum(covariance**2) / covariance.trace() ** 2
    between = agreement / np.sum(np.maximum(sizes - 1, 0))
    if ordered:
        means, pairs = sums / divisors[:, None], np.sqrt(sizes[1:] * sizes[:-1])
        if (means[1:] * means[:-1]).sum(axis=1) @ pairs > between / 2 * pairs.sum():
            return Effect()
    prior_rows = float(np.clip(covariance.trace() / between, 2, 100))
    return Effect(float(agreement / np.sqrt(variance)), prior_rows)


def rates(codes: Indices, count: int, known: Labelled, prior_rows: float) -> tuple[Matrix, Matrix]:
    """The log of each class's rate: by code, and for each row from the other parts' rows alone."""
    labels = np.eye(known.classes)[known.actual] * known.weights[:, None]

    def from_rows(rows: Any) -> Matrix:
        sums = totals(codes[rows], labels[rows], count)
        overall = sums.sum(axis=0) + 0.5
        sums += prior_rows * overall / overall.sum()
        shares = sums / sums.sum(axis=1, keepdims=True)
        return np.asarray(np.log(shares / (overall / overall.sum())))

    by_row = np.zeros(labels.shape)
    for part in np.unique(known.parts):
        is_out = known.parts == part
        by_row[is_out] = from_rows(~is_out)[codes[is_out]]
    return from_rows(slice(None)), by_row


def totals(codes: Indices, values: Matrix, count: int) -> Matrix:
    return np.column_stack([np.bincount(codes, column, count) for column in values.T]).astype(float)
