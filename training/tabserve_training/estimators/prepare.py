"""The first stage of a pipeline: named categories and timestamps become numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin

from tabserve.engine.algebra import FURTHEST_DAY
from tabserve.inputs.cells import LARGEST
from tabserve.inputs.rows import Matrix
from tabserve.runtime.feed import UNSEEN
from tabserve_training.estimators.levels import Names

DATE_PARTS = ("month", "day_of_week", "hour")
MAX_LEVELS = 100


def part_name(date: str, part: str) -> str:
    return f"{date} \N{MIDDLE DOT} {part}"


def ratio_name(pair: Sequence[str]) -> str:
    return " \N{DIVISION SIGN} ".join(pair)


def as_days(moments: pd.Series[Any]) -> pd.Series[Any]:
    return (moments - pd.Timestamp(0).as_unit("s")) / np.timedelta64(1, "D")


def date_parts(name: str, moments: pd.Series[Any]) -> dict[str, pd.Series[Any]]:
    """The parts of each time, once it is rounded to a second, as the engine rounds it."""
    seconds = moments.dt.round("s").dt
    return {part_name(name, part): getattr(seconds, part).astype(float) for part in DATE_PARTS}


def as_moments(days: Any) -> pd.Series[Any]:
    """Days since 1970 as timestamps, to the nearest second."""
    known = np.where(np.abs(days) < FURTHEST_DAY, days, np.nan)
    return pd.Series(np.rint(known * 86400).astype("datetime64[s]"))


@dataclass(frozen=True)
class AndOthers:
    """Selects some columns by name, and then all that are not `known`, as learned ones are not."""

    names: Sequence[str]
    known: Sequence[str]

    def __call__(self, frame: pd.DataFrame) -> list[str]:
        return [*self.names, *frame.columns.difference(list(self.known), sort=False)]


class Prepare(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Codes the categories, turns dates into days, then appends the dates' parts and the ratios.

    A category with under `min_rows` rows shares a code with the other rare ones, and so does one
    that was never seen. A missing category has a code of its own.
    """

    def __init__(
        self,
        categories: Sequence[str] = (),
        dates: Sequence[str] = (),
        ratios: Sequence[tuple[str, str]] = (),
        min_rows: int = 1,
    ) -> None:
        self.categories = categories
        self.dates = dates
        self.ratios = ratios
        self.min_rows = min_rows

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        self.feature_names_in_ = X.columns.to_numpy(object)
        self.levels_ = {}
        for name in self.categories:
            counts = X[name].value_counts().drop(UNSEEN, errors="ignore")
            common = (
                counts[counts >= self.min_rows]
                .sort_index()
                .sort_values(ascending=False, kind="stable")
            )
            self.levels_[name] = pd.Index(sorted(common.index[:MAX_LEVELS]), dtype=object)
        # Histogram boosting cannot bin a column with no values, as a sparse one may be in a fold.
        self.empty_ = [n for n in X.columns if X[n].dtype.kind == "f" and X[n].isna().all()]
        return self

    def codes(self, name: str, values: Any) -> Matrix:
        return Names(self.levels_[name]).codes(values).astype(float)

    def level_name(self, name: str, code: int) -> str:
        return str([*self.levels_[name], "(rare)", "(missing)"][code])

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        columns: dict[str, Any] = {name: X[name] for name in self.feature_names_in_}
        columns |= {name: self.codes(name, X[name]) for name in self.categories}
        columns |= {name: X[name].fillna(0) for name in self.empty_}
        for name in self.dates:
            moments = pd.to_datetime(X[name])
            columns[name] = as_days(moments)
            columns |= date_parts(name, moments)
        for top, bottom in self.ratios:
            ratio = X[top].astype(float) / X[bottom].astype(float)
            columns[ratio_name((top, bottom))] = ratio.where(ratio.abs() <= LARGEST)
        return pd.DataFrame(columns, index=X.index)
