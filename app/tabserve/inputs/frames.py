"""A pandas DataFrame as valid rows."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from pandas.arrays import ArrowStringArray

from tabserve.inputs.columns import Columns
from tabserve.inputs.notations import Evidence, proven_mark, settle
from tabserve.inputs.numbers import Notation
from tabserve.inputs.python import PLAIN_TYPES, plain_value
from tabserve.inputs.rows import Rows
from tabserve.inputs.schema import Schema
from tabserve.inputs.validation import Reading, Validator, picker

# Up to this many rows, making a Series of each column takes longer than reading its values.
FEW_ROWS = 100
# A frame of numbers alone needs no Series, so it has to be smaller still.
FEW_NUMBERS = 5000
# Booleans, integers and floats of up to 64 bits.
_PLAIN_DTYPES = "?bBhHiIlLqQefd"


def from_frame(validator: Validator, frame: pd.DataFrame) -> Rows:
    """Validate a DataFrame's rows, as strictly as this validator does."""
    reader = FrameReader(validator.schema, partial(Validator, validator.schema))
    return reader.read(frame, validator.reading.strict)


class _Layout:
    """Where a schema's features are among some column names."""

    def __init__(self, schema: Schema, names: tuple[Hashable, ...]) -> None:
        found = Columns.named(schema, list(map(str, names)), strict=False).places
        self.features = [at for at, place in enumerate(found) if place is not None]
        self.places = [place for place in found if place is not None]
        self.pick = picker(self.places)
        self.columns = Columns.named(schema, [schema.names[at] for at in self.features])
        kinds = [schema.features[at].kind for at in self.features]
        self.numbers = [taken for taken, kind in enumerate(kinds) if kind == "number"]
        self.pick_numbers: Callable[[Any], Any] = picker(self.numbers)
        # A long code would lose digits as a float, and a percentage may be a fraction.
        self.fits_matrix = None not in found and not any(
            each.kind in ("category", "text") or each.unit == "%" for each in schema.features
        )
        self.few_rows = FEW_ROWS
        if self.fits_matrix:
            self.few_rows = min(FEW_ROWS, FEW_NUMBERS // len(found))


class FrameReader:
    """NaN and NaT mean null, and columns that are not features are ignored."""

    def __init__(self, schema: Schema, validator_for: Callable[[Reading], Validator]) -> None:
        self._schema, self._validator_for = schema, validator_for
        self._layout_of = lru_cache(maxsize=16)(partial(_Layout, schema))

    def read(self, frame: pd.DataFrame | pd.Series[Any], strict: bool) -> Rows:
        """A Series is one row."""
        layout = self._layout_of(_names(frame.keys()))
        reading = Reading(strict, from_table=True)
        cells: Any
        if isinstance(frame, pd.Series):
            cells = [[plain_value(value)] for value in layout.pick(frame.tolist())]
        elif len(frame.index) <= layout.few_rows and (columns := _cells_by_block(frame)):
            cells = layout.pick(columns)
        else:
            is_all = layout.places == list(range(frame.shape[1]))
            used = frame if is_all else frame.iloc[:, layout.places]
            if layout.fits_matrix and all(dtype.kind in "iuf" for dtype in used.dtypes):
                values = used.to_numpy(np.float64, na_value=np.nan)
                return self._validator_for(reading).matrix(values)
            cells = [plain_cells(column) for _, column in used.items()]
        if str in set(map(type, chain.from_iterable(layout.pick_numbers(cells)))):
            reading = reading._replace(notations=self._notations(layout, cells))
        rows = list(zip(*cells, strict=True))
        return layout.columns.validate(self._validator_for(reading), rows)

    def _notations(self, layout: _Layout, cells: Sequence[list[Any]]) -> tuple[Notation, ...]:
        proofs = {}
        for taken in layout.numbers:
            at, written = layout.features[taken], (c for c in cells[taken] if isinstance(c, str))
            if mark := proven_mark(written, self._schema.features[at].unit):
                proofs[at] = mark
        return settle(Evidence(proofs), self._schema.notations)


def _names(index: pd.Index[Any]) -> tuple[Hashable, ...]:
    if isinstance(index.dtype, pd.StringDtype):
        return tuple(_lists(index.array)[0])
    return tuple(index.tolist())


def _cells_by_block(frame: Any) -> list[Any] | None:
    """Each column's values, from pandas' own storage. None if a later pandas keeps them otherwise.

    Every public way to them takes over 10 microseconds a column.
    """
    try:
        columns: list[Any] = [None] * len(frame.columns)
        for block in frame._mgr.blocks:
            for place, cells in zip(block.mgr_locs.as_array.tolist(), _lists(block.values)):  # noqa: B905
                columns[place] = cells
    except AttributeError:
        return None
    return columns


def _lists(values: Any) -> Any:
    """A block has one column, or else a row for each of several."""
    if type(values) is np.ndarray and values.dtype.char in _PLAIN_DTYPES:
        return values.tolist()
    if isinstance(values, ArrowStringArray):
        return [values.__arrow_array__().to_pylist()]
    return [list(map(plain_value, each)) for each in (values if values.ndim == 2 else [values])]


def plain_cells(column: pd.Series[Any]) -> list[Any]:
    """A column's values as JSON would give them, with None for what is missing."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iub":
        return column.tolist()
    cells = np.array(column.astype(object), object)
    cells[column.isna().to_numpy()] = None
    values: list[Any] = cells.tolist()
    return values if PLAIN_TYPES.issuperset(map(type, values)) else list(map(plain_value, values))


def as_pandas(frame: Any) -> pd.DataFrame:
    """A pandas or polars DataFrame, or a row of a pandas one."""
    if isinstance(frame, pd.DataFrame):
        return frame
    if isinstance(frame, pd.Series):
        return frame.to_frame().T
    if not is_polars(frame):
        raise TypeError(f"Expected a record, a list of records or a DataFrame, got {type(frame)}.")
    return pd.DataFrame({column.name: _from_polars(column) for column in frame.iter_columns()})


def is_polars(frame: Any) -> bool:
    return type(frame).__module__.startswith("polars.") and hasattr(frame, "iter_columns")


def _from_polars(column: Any) -> Any:
    """polars' own conversion needs pyarrow."""
    if column.dtype.is_float() or (column.dtype.is_integer() and not column.null_count()):
        return column.to_numpy()
    values = pd.Series(column.to_list(), dtype=object)
    is_categorical = type(column.dtype).__name__ in ("Categorical", "Enum")
    return values.astype("category") if is_categorical else values
