"""Valid rows as the DataFrame that a fitted pipeline takes."""

from typing import Any

import numpy as np
import pandas as pd

from tabserve.bundles.fed import FedColumn
from tabserve.inputs.rows import Indices, Matrix, Rows
from tabserve.inputs.schema import Feature, Schema

# What a pipeline is given for a category that it has never seen.
UNSEEN = "\N{REPLACEMENT CHARACTER}unseen"


def to_frame(schema: Schema, rows: Rows, *, categorical: bool = True) -> pd.DataFrame:
    """The rows as a trained pipeline takes them: categories by name, and dates as timestamps."""
    return pd.DataFrame(
        {
            feature.name: _texts(rows.texts[at], feature, categorical)
            if feature.kind == "text"
            else _column(feature, rows.values[:, at], categorical)
            for at, feature in enumerate(schema.features)
        }
    )


def _texts(texts: list[str], feature: Feature, categorical: bool) -> pd.Series[Any]:
    column = pd.Series(texts, dtype=object)
    if categorical:
        return column.astype("category")
    # pandas reads an empty cell as NaN, so that is what an imported pipeline was fitted on.
    return column.where(column != "") if feature.optional else column


def _column(feature: Feature, values: Matrix, categorical: bool) -> Any:
    if feature.kind == "date":
        return np.rint(values * 86_400e6).astype("timedelta64[us]") + np.datetime64(0, "us")
    if feature.kind == "category":
        codes = np.nan_to_num(values, nan=-1).astype(np.int64)
        names = pd.Index([*feature.categories, UNSEEN], dtype=object)
        column = pd.Series(pd.Categorical.from_codes(codes, names))
        return column if categorical else column.astype(object)
    if feature.kind == "boolean" and not categorical and not np.isnan(values).any():
        return values.astype(bool)
    if feature.whole and np.all((values == np.floor(values)) & (np.abs(values) < 2**53)):
        return pd.Series(
            values.astype(np.int64), dtype="category" if categorical and feature.allowed else None
        )
    return pd.Categorical(values) if categorical and feature.allowed else values


def to_fitted_frame(schema: Schema, columns: dict[str, FedColumn], rows: Rows) -> pd.DataFrame:
    """The rows with the types that an imported pipeline was fitted on."""
    frame = {}
    for at, feature in enumerate(schema.features):
        fed, values = columns[feature.name], rows.values[:, at]
        if feature.kind == "text":
            strings = [np.nan if text in fed.missing else text for text in rows.texts[at]]
            column = _strings(strings, fed)
        elif feature.kind == "category":
            names = np.array([*feature.categories, UNSEEN, np.nan], object)
            column = _strings(names[np.nan_to_num(values, nan=-1).astype(np.int64)], fed)
        elif feature.kind == "date":
            column = _dates(values, fed)
        else:
            column = _numbers(values, fed)
        frame[feature.name] = _contained(column, fed)
    return pd.DataFrame(frame, copy=False)


def alike(schema: Schema, columns: dict[str, FedColumn], rows: Rows) -> list[Indices]:
    """The rows, in groups that can be fed together.

    One blank or fraction turns a whole column of integers into floats, which must not change the
    answers of the other rows.
    """
    misfits = [
        _misfits(rows.values[:, at], fed.dtype)
        for at, name in enumerate(schema.names)
        if (fed := columns.get(name)) and fed.container == "plain" and _is_discrete(fed.dtype)
    ]
    if not np.any(misfits):
        return [np.arange(len(rows.values))]
    _, groups = np.unique(np.column_stack(misfits), axis=0, return_inverse=True)
    return [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]


def _is_discrete(dtype: str) -> bool:
    return dtype.lower().startswith(("int", "uint", "bool"))


def _misfits(values: Matrix, dtype: str) -> Any:
    """Which values a column of integers or booleans cannot hold."""
    kind: Any = pd.api.types.pandas_dtype(dtype)
    with np.errstate(invalid="ignore"):
        changed = values.astype(getattr(kind, "numpy_dtype", kind)) != values
    # pandas' own types have a missing value, and NumPy's have none.
    return changed if isinstance(kind, np.dtype) else changed & ~np.isnan(values)


def _numbers(values: Matrix, fed: FedColumn) -> pd.Series[Any]:
    dtype: Any = fed.dtype
    if not _is_discrete(dtype) or not (misfits := _misfits(values, dtype)).any():
        return pd.Series(values).astype(dtype)
    if fed.container == "plain" and dtype != "bool":
        return pd.Series(values)
    mixed = values.astype(object)
    mixed[~misfits] = pd.Series(values[~misfits]).astype(dtype).tolist()
    return pd.Series(mixed, dtype=object)


def _strings(strings: Any, fed: FedColumn) -> pd.Series[Any]:
    return pd.Series(strings, dtype=object if fed.container == "object" else fed.dtype)


def _dates(days: Matrix, fed: FedColumn) -> pd.Series[Any]:
    microseconds = np.rint(days * 86_400e6).astype("timedelta64[us]")
    moments = pd.Series(microseconds + np.datetime64(0, "us"))
    if fed.dtype == "date":
        return moments.dt.date
    dtype: Any = pd.api.types.pandas_dtype(fed.dtype)
    if isinstance(dtype, pd.DatetimeTZDtype):
        moments = moments.dt.tz_localize("UTC")
    return moments.astype(dtype)


def _contained(column: pd.Series[Any], fed: FedColumn) -> pd.Series[Any]:
    if fed.container == "category":
        levels = list(dict.fromkeys([*fed.levels, *sorted(column.dropna().unique().tolist())]))
        return pd.Series(pd.Categorical(column.astype(object), levels))
    if fed.container == "object":
        objects = column.to_numpy(object, copy=True)
        objects[pd.isna(objects)] = None if fed.none else np.nan
        return pd.Series(objects, dtype=object)
    return column
