"""What the cells of a polars column mean. polars reads the plain numbers and times, and the parser
reads each other value once."""

from typing import Any

import numpy as np

from tabserve.inputs.cells import CellParser
from tabserve.inputs.rows import Matrix
from tabserve.inputs.shortcuts import bounds, takes_any_number

# In these years a count of microseconds fits a float exactly, and so gives the parser's days.
_ISO_TIME = (
    r"^(19|20|21)[0-9]{2}-[0-9]{2}-[0-9]{2}[ T]([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]"
    r"(\.[0-9]{1,9})?Z?$"
)
_MICROSECONDS_A_DAY = 86_400_000_000


def plain_values(column: Any, parse: CellParser) -> Matrix:
    """NaN for each cell that needs the parser."""
    if takes_any_number(parse):
        numbers, (low, high) = _numbers(column, parse.notation.decimal), bounds(parse.feature)
        return np.where((numbers >= low) & (numbers <= high), numbers, np.nan)
    if parse.feature.kind == "date" and not parse.feature.missing:
        return _days(column)
    return np.full(len(column), np.nan)


def parsed_values(column: Any, parse: CellParser) -> Any:
    import polars as pl

    known = {text: parse(text) for text in column.unique().to_list()}
    return column.replace_strict(known, return_dtype=pl.Float64).to_numpy()


def _numbers(column: Any, mark: str | None) -> Any:
    if mark != ".":
        column = column.str.replace(".", "?", literal=True)
    if mark == ",":
        column = column.str.replace(",", ".", literal=True)
    return column.cast(float, strict=False).to_numpy()


def _days(column: Any) -> Matrix:
    """Dates without a time of day recur, so they are left to the parser."""
    days, is_plain = np.full(len(column), np.nan), column.str.contains(_ISO_TIME)
    texts = column.filter(is_plain).str.replace("T", " ", literal=True).str.strip_suffix("Z")
    times = texts.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False, cache=False)
    days[is_plain.to_numpy()] = times.cast(int).cast(float).to_numpy() / _MICROSECONDS_A_DAY
    return days
