"""Large Parquet or tidy delimited text, handled by polars with no Python string for each cell.

As with `inputs/shortcuts.py`, it accepts only some of what the table reader and the parser accept,
with the same result. Whatever it turns down goes to them, and so does every error.
"""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from tabserve.batch.series import parsed_values, plain_values
from tabserve.errors import CellError, TabserveError
from tabserve.inputs.cells import CellParser
from tabserve.inputs.columns import Columns
from tabserve.inputs.rows import Indices, Matrix, Rows
from tabserve.inputs.validation import Validator
from tabserve.table.delimited import TextChunk
from tabserve.table.parquet import ArrowChunk, arrow
from tabserve.table.reader import Block, Cells

# The table reader is done with less text than this before polars has been imported.
MIN_CHARACTERS = 2**21
# A cell that may need quotes, or that a spreadsheet may take for a formula.
_DOUBTFUL = r'[,;"\r\n\t]|^[\s\x1c-\x1f=+@-]'

Escape = Callable[[str], str]


class FrameRows(Sequence[list[str]]):
    """Rows of cells that are still in a polars DataFrame."""

    def __init__(self, frame: Any, numbers: set[str]) -> None:
        """`numbers` names the columns of plain numbers, which need no escaping."""
        self.frame, self.numbers = frame, numbers

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, row: Any) -> Any:
        return list(self.frame.row(row))

    def __iter__(self) -> Iterator[list[str]]:
        return map(list, self.frame.iter_rows())

    def as_csv(
        self, labels: list[str], choices: Indices, numbers: Matrix, notes: list[Any], escape: Escape
    ) -> bytes:
        """Each row, and after it its label, its numbers and its notes."""
        import polars as pl

        columns = [
            *(each if each.name in self.numbers else _escaped(each, escape) for each in self.frame),
            _escaped(pl.Series(labels), escape).gather(choices),
            *map(pl.Series, numbers.T),
            *(_escaped(_texts(column), escape) for column in notes),
        ]
        frame = pl.DataFrame({str(at): column for at, column in enumerate(columns)})
        out = io.BytesIO()
        frame.write_csv(out, include_header=False, quote_style="never")
        return out.getvalue()


def _texts(values: list[Any]) -> Any:
    import polars as pl

    with suppress(TypeError):
        return pl.Series(values, dtype=pl.String)
    return pl.Series(list(map(str, values)))


def _escaped(column: Any, escape: Escape) -> Any:
    if doubtful := column.filter(column.str.contains(_DOUBTFUL)).unique().to_list():
        return column.replace(doubtful, list(map(escape, doubtful)))
    return column


def column_at(rows: Sequence[Sequence[Any]], place: int) -> list[Any]:
    if isinstance(rows, FrameRows):
        return list(rows.frame.to_series(place).to_list())
    return [row[place] for row in rows]


def arrow_texts(rows: Sequence[Sequence[Any]], place: int) -> Any:
    pa = arrow()
    if isinstance(rows, FrameRows):
        return rows.frame.to_series(place).to_arrow().cast(pa.string())
    return pa.array(column_at(rows, place), pa.string())


def is_worth_trying(block: Block) -> bool:
    is_large = block.chunk.characters >= MIN_CHARACTERS
    return is_large and isinstance(block.chunk, TextChunk | ArrowChunk) and _has_polars()


@cache
def _has_polars() -> bool:
    """The serving image leaves it out."""
    return find_spec("polars") is not None


def cores() -> int:
    """polars has counted them already, within a container's quota."""
    import polars as pl

    return int(pl.thread_pool_size())


def read_block(block: Block, validator: Validator, columns: Columns) -> tuple[Cells, Rows] | None:
    """The block's cells and valid rows, if it is tidy and has every feature and no fault."""
    import polars as pl

    chunk = block.chunk
    if None in columns.places or validator.percentages:
        return None
    if not isinstance(chunk, TextChunk | ArrowChunk):
        return None
    first_line = max(chunk.first_line, block.first_line or 0)
    try:
        if isinstance(chunk, ArrowChunk):
            frame = pl.DataFrame({str(at): each for at, each in enumerate(chunk.texts())})
        else:
            frame = _tidy_frame(chunk, first_line, block.width)
        if frame is None or _may_hold_header(frame, block.header):
            return None
        cells = FrameRows(frame, set())
        rows = validator.reviewed(_parsed(cells, validator.parsers, columns.places))
    except pl.exceptions.PolarsError, CellError, TabserveError:
        return None
    return Cells(cells, range(first_line, first_line + len(frame))), rows


def _tidy_frame(chunk: TextChunk, first_line: int, width: int) -> Any:
    """The cells, if each line is one row, and no space or quote stands where readers differ."""
    import polars as pl

    delimiter, quote = chunk.dialect.delimiter, chunk.dialect.quote
    if delimiter not in ",;\t|\x1f" or quote == "'":
        return None
    text = chunk.text.replace("\r\n", "\n") if "\r" in chunk.text else chunk.text
    if "\r" in text or "\ufeff" in text:
        return None
    text = text.split("\n", first_line - chunk.first_line)[-1].removesuffix("\n") + "\n"
    if " " in text or '"' in text:
        mark = re.escape(delimiter) if delimiter == "|" else delimiter
        cell = rf'"([^"\n]|"")*"|[^ "\n{mark}][^"\n{mark}]*'
        if not pl.Series([text]).str.contains(rf"\A(({cell})?[{mark}\n])*\z").item():
            return None
    # polars fills a short row with blanks. One more cell on each line shows where it did.
    marked = text.replace("\n", f"{delimiter}.\n").encode()
    schema = dict.fromkeys(map(str, range(width + 1)), pl.String)
    frame = pl.read_csv(
        marked, has_header=False, separator=delimiter, quote_char=quote, schema=schema
    )
    return None if frame.drop_in_place(str(width)).has_nulls() else frame.fill_null("")


def _may_hold_header(frame: Any, header: list[str] | None) -> bool:
    """Whether the header is repeated, or has further lines that were taken for rows."""
    if header is None:
        return False
    place = next((at for at, name in enumerate(header) if name), 0)
    return "\n" in "".join(header) or bool((frame.to_series(place) == header[place]).any())


def _parsed(cells: FrameRows, parsers: Sequence[CellParser], places: Sequence[Any]) -> Rows:
    values, texts = np.zeros((len(parsers), len(cells))), {}
    for at, (parse, place) in enumerate(zip(parsers, places, strict=True)):
        column = cells.frame.to_series(place)
        if parse.feature.kind == "text":
            meanings = list(map(parse, column.to_list()))
            texts[at] = [each if isinstance(each, str) else "" for each in meanings]
            values[at] = [0.0 if isinstance(each, str) else each for each in meanings]
            continue
        values[at] = plain_values(column, parse)
        if (others := np.isnan(values[at])).any():
            values[at, others] = parsed_values(column.filter(others), parse)
        elif parse.feature.kind == "number" and parse.notation.decimal != ",":
            cells.numbers.add(column.name)
    return Rows(np.ascontiguousarray(values.T), texts, {})
