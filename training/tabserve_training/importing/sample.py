"""The sample as pandas reads it, which is how the model's owner would feed it.

An import is checked against the original's answers to these rows. So nothing here may use
tabserve's own parser, or the conversions that feed a pickled model.
"""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabserve.bundles.fed import FedColumn
from tabserve.inputs.schema import Feature
from tabserve.table.options import ReadOptions
from tabserve_training.data.raw import RawTable

Reader = Callable[..., Any]


@dataclass(frozen=True)
class Fitted:
    """A column as the model was fitted on it."""

    feature: Feature
    fed: FedColumn
    blanks: frozenset[str] = frozenset()
    """The sample's words for a missing value."""
    strings: tuple[str, ...] = ()
    """A text column's other values, in the order that pandas would give its categories."""
    closed: bool = False
    """Whether a row must be refused if this categorical has a value beyond its levels."""


@dataclass(frozen=True, eq=False)
class Sample:
    typed: pd.DataFrame
    """With the types and the missing values that pandas finds by itself."""
    texts: pd.DataFrame
    """As it is written. Only a format that has types has missing values here."""
    has_types: bool
    decimal: str | None

    def take(self, rows: Any) -> Sample:
        typed, texts = (each.iloc[rows].reset_index(drop=True) for each in (self.typed, self.texts))
        return Sample(typed, texts, self.has_types, self.decimal)

    def renamed(self, names: list[str]) -> Sample:
        typed, texts = (each.set_axis(names, axis=1) for each in (self.typed, self.texts))
        return Sample(typed, texts, self.has_types, self.decimal)

    def rolled(self, name: str) -> Sample:
        """The sample with one column's values moved on by a row."""
        moved = self.take(np.roll(np.arange(len(self.typed)), 1))
        typed, texts = self.typed.copy(), self.texts.copy()
        typed[name], texts[name] = moved.typed[name], moved.texts[name]
        return Sample(typed, texts, self.has_types, self.decimal)

    def as_fitted(self, columns: list[Fitted]) -> pd.DataFrame:
        return pd.DataFrame({each.feature.name: self._column(each) for each in columns})

    def _column(self, fitted: Fitted) -> Any:
        feature, fed = fitted.feature, fitted.fed
        column, texts = self.typed[feature.name], self.texts[feature.name]
        if feature.kind == "category":  # Its owner may have had pandas skip the spaces.
            texts = texts.where(texts.isin(feature.categories), texts.str.strip())
        texts = texts.mask(texts.isin(fitted.blanks))
        if feature.kind in ("category", "text"):
            column = texts if fitted.blanks or feature.kind == "category" else texts.fillna("")
        elif feature.kind == "date":
            is_written = isinstance(column.dtype, pd.StringDtype)
            column = pd.to_datetime(texts, format="ISO8601") if is_written else column
        else:
            column = self._numbers(column, texts, fed)
        if fed.container == "category":
            levels = dict.fromkeys([*fed.levels, *sorted(column.dropna().unique())])
            return column.astype(object).astype(pd.CategoricalDtype(list(levels)))
        if fed.container == "object":
            return column.astype(object).where(column.notna(), None if fed.none else np.nan)
        return column

    def _numbers(self, column: Any, texts: Any, fed: FedColumn) -> Any:
        if isinstance(column.dtype, pd.StringDtype):
            column = _amounts(texts, self.decimal)
        if fed.dtype in ("bool", "int64") and column.isna().any():
            if fed.dtype == "int64" and fed.container == "plain":
                return column.astype(float)
            nullable = column.astype("boolean" if fed.dtype == "bool" else "Int64")
            return nullable.astype(object).where(column.notna(), np.nan)
        return column.astype(fed.dtype)


def _amounts(texts: Any, decimal: str | None) -> Any:
    """Numbers that pandas left as strings, for a sign of currency or a word for "missing"."""
    if decimal is None:
        decimal = "," if texts.str.contains(r",(?:\d{1,2}|\d{4,})\D*$").any() else "."
    digits = texts.str.replace(rf"[^\d{decimal}eE+-]", "", regex=True).str.replace(",", ".")
    return digits.where(pd.to_numeric(digits, errors="coerce").notna()).astype(float)


def read_sample(path: Path, options: ReadOptions, table: RawTable) -> Sample:
    """`table` is tabserve's reading. It lends its names, and shows when pandas has every cell."""
    for read, has_types, decimal in _readers(path, options, table):
        # A reader of the wrong format can fail in any way.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            return _read(read, has_types, decimal, table)
    # pandas finds no table below a title, for one, so it is handed the cells.
    cells = pd.DataFrame({name: column.cells() for name, column in table.columns.items()})
    text = cells.to_csv(index=False)

    def read_cells(**settings: Any) -> Any:
        return pd.read_csv(io.StringIO(text), float_precision="round_trip", **settings)

    return _read(read_cells, False, options.decimal, table)


def _readers(
    path: Path, options: ReadOptions, table: RawTable
) -> Iterator[tuple[Reader, bool, str | None]]:
    """The ways in which pandas might read the file, and whether their formats have types."""
    header = 0 if table.has_names and (options.header or not options.columns) else None
    yield partial(pd.read_parquet, path), True, None
    if {".json", ".jsonl", ".ndjson"} & set(path.suffixes):
        exact = partial(pd.read_json, path, dtype=False, convert_dates=False, precise_float=True)
        yield partial(exact, lines=True), True, None
        yield exact, True, None
    sheet = options.sheet or 0
    yield partial(pd.read_excel, path, sheet, header=header, engine="calamine"), False, None
    for encoding in "utf-8", "cp1252":
        read = partial(
            pd.read_csv,
            path,
            sep=table.delimiter,
            header=header,
            decimal=options.decimal or ".",
            encoding=options.encoding or encoding,
            float_precision="round_trip",
            low_memory=False,
        )
        yield read, False, options.decimal


def _read(read: Reader, has_types: bool, decimal: str | None, table: RawTable) -> Sample:
    typed = read()
    if has_types and typed.shape[1] < len(table.columns):
        typed = typed.reset_index()  # Parquet stores an index as a column.
    typed = _lined_up(typed, table)
    if has_types:
        return Sample(typed, typed.astype("str"), has_types, decimal)
    texts = _lined_up(read(dtype="str", na_filter=False), table).fillna("")
    for name, column in table.columns.items():
        foreign = {value for value in column.values if not value.isascii()}
        if foreign and foreign.isdisjoint(texts[name].str.strip()):
            raise ValueError("it was read in another encoding")
    return Sample(typed, texts, has_types, decimal)


def _lined_up(frame: pd.DataFrame, table: RawTable) -> pd.DataFrame:
    names = list(table.columns)
    if set(names) <= set(frame.columns):
        frame = frame[names]
    if frame.shape != (len(table.lines), len(names)):
        raise ValueError("it was read as another table")
    return frame.set_axis(names, axis=1).reset_index(drop=True)
