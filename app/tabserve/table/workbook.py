"""A sheet of an Excel or OpenDocument workbook, as the text cells that a CSV file would give."""

import zipfile
from collections.abc import Iterator
from typing import IO, Any
from xml.etree.ElementTree import ParseError

from tabserve.errors import TableError, listed, suggestion
from tabserve.inputs.spellings import as_text
from tabserve.table import xlsx
from tabserve.table.source import CHUNK_CELLS, CellChunk, Source, check_width


def workbook(stream: IO[bytes], sheet: str | None) -> Source:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        percent_cells = xlsx.survey(stream, sheet)
        stream.seek(0)
        book = CalamineWorkbook.from_filelike(stream)
        if sheet is not None and sheet not in book.sheet_names:
            raise TableError(f"There is no sheet {sheet!r}. {suggestion(sheet, book.sheet_names)}")
        wanted = book.sheet_names if sheet is None else [sheet]
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in wanted)
        filled = [each for each in sheets if each.height > 1 and each.start]
    except (CalamineError, zipfile.BadZipFile, ParseError, KeyError, ValueError) as error:
        raise TableError(f"This is not a workbook that can be read: {error}") from None
    # A sheet of one column beside a table holds notes.
    filled = [each for each in filled if each.width > 1] or filled
    if len(filled) > 1:
        names = listed(each.name for each in filled)
        raise TableError(f"The workbook has several tables: {names}. Pick one with --sheet.")
    if not filled:
        raise TableError("The table is empty.")
    [found] = filled
    check_width(found.width)
    top, left = found.start or (0, 0)
    values: list[list[Any]] = found.to_python()
    typed = frozenset(
        at for row in values for at, value in enumerate(row) if type(value) is float and value % 1
    )
    for row, column in (percent_cells or {}).get(found.name, ()):
        value = values[row - top][column - left]
        if type(value) in (int, float):
            values[row - top][column - left] = f"{value * 100:.15g}%"
    size, done = max(1000, CHUNK_CELLS // found.width), 0

    def chunks() -> Iterator[CellChunk]:
        nonlocal done
        for start in range(0, len(values), size):
            rows = [list(map(as_text, row)) for row in values[start : start + size]]
            done = start + len(rows)
            yield CellChunk(rows, range(top + start + 1, top + done + 1))

    return Source(
        chunks, lambda: (done, len(values)), typed=typed, hides_percent=percent_cells is None
    )
