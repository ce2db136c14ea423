"""A DataFrame as a table, so that it takes the same way as a file."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from tabserve.inputs.frames import as_pandas, plain_cells
from tabserve.table.memory import table_of
from tabserve.table.reader import Table
from tabserve.table.source import CHUNK_CELLS


def frame_table(data: Any) -> Table:
    """Its types are respected: a categorical column, or strings of digits, are categories."""
    frame = as_pandas(data)
    size = max(1, CHUNK_CELLS // max(1, frame.shape[1]))

    def blocks() -> Iterator[list[tuple[Any, ...]]]:
        for start in range(0, len(frame), size):
            columns = (column for _, column in frame.iloc[start : start + size].items())
            yield list(zip(*map(plain_cells, columns), strict=True))

    columns = [column for _, column in frame.items()]
    typed = frozenset(at for at, column in enumerate(columns) if not holds_text(column))
    categorical = frozenset(at for at, column in enumerate(columns) if _is_categorical(column))
    return table_of([str(name) for name in frame.columns], blocks, typed, categorical)


def holds_text(column: pd.Series[Any]) -> bool:
    return column.dtype.kind == "O" and all(isinstance(each, str) for each in column.dropna())


def _is_categorical(column: pd.Series[Any]) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    return holds_text(column) and all(map(str.isdecimal, column.dropna().unique()))
