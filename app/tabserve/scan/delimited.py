"""Finds the cells of tidy delimited text. What is not tidy is left to the table reader."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tabserve.engine.kernels import kernel
from tabserve.inputs.cells import CellParser
from tabserve.inputs.rows import Indices, Rows
from tabserve.inputs.scanned import Scanned
from tabserve.inputs.shortcuts import takes_any_number
from tabserve.scan.numbers import NO_NUMBERS, WHOLE_NUMBERS, Bytes, Offsets
from tabserve.scan.spans import MAX_BYTES, MIN_BYTES, Spans
from tabserve.scan.values import Values
from tabserve.table.delimited import TextChunk
from tabserve.table.reader import Block, Cells

NO_QUOTE = -1


class ScannedRows(Scanned):
    """A span leaves out its cell's quotes. A quote inside a cell is still doubled."""

    def __init__(self, spans: Spans, quote: str | None) -> None:
        self.spans, self._quote = spans, quote

    def __len__(self) -> int:
        return len(self.spans.starts)

    def parsed(self, parsers: Sequence[CellParser], places: Sequence[int | None]) -> Rows | None:
        marks = np.full(self.spans.starts.shape[1], NO_NUMBERS, np.uint8)
        for parse, place in zip(parsers, places, strict=True):
            if place is not None and takes_any_number(parse):
                mark = parse.notation.decimal
                marks[place] = ord(mark) if mark else WHOLE_NUMBERS
        ignored = list(set(range(len(marks))).difference(places))
        return Values.of(self.spans, marks, self.strings, ignored).parsed(parsers, places)

    def column(self, place: int) -> list[Any]:
        return self.strings(self.spans.of_column(place))

    def as_list(self) -> list[Any]:
        count, width = self.spans.starts.shape
        cells = self.strings(np.arange(count * width))
        return [cells[start : start + width] for start in range(0, len(cells), width)]

    def strings(self, cells: Indices) -> list[str]:
        found, quote = self.spans.strings(cells), self._quote
        if quote and quote in "".join(found):
            return [each.replace(quote * 2, quote) for each in found]
        return found


def cells_of(block: Block) -> Cells:
    """The same as `block.cells()`, but scanned where the block is large and tidy."""
    return scanned_cells(block) or block.cells()


def scanned_cells(block: Block) -> Cells | None:
    chunk = block.chunk
    if not isinstance(chunk, TextChunk) or len(chunk.text) < MIN_BYTES:
        return None
    delimiter, quote = chunk.dialect.delimiter, chunk.dialect.quote
    if delimiter in (" ", quote) or not delimiter.isascii():
        return None
    first_line = max(chunk.first_line, block.first_line or 0)
    data = _without_lines(chunk.text, first_line - chunk.first_line)
    if block.header is not None and _may_hold_header(data, block.header, delimiter):
        return None
    encoded = (data if data.endswith("\n") else data + "\n").encode()
    most_rows = encoded.count(b"\n")
    if len(encoded) > MAX_BYTES or most_rows * block.width > len(encoded):
        return None
    text = np.frombuffer(encoded, np.uint8)
    starts, ends = np.empty((2, most_rows, block.width), np.int32)
    limit, quote_byte = csv.field_size_limit(), ord(quote) if quote else NO_QUOTE
    if not _find_cells(text, ord(delimiter), quote_byte, limit, starts, ends):
        return None
    lines = range(first_line, first_line + most_rows)
    return Cells(ScannedRows(Spans(text, starts, ends), quote), lines)


def _without_lines(text: str, count: int) -> str:
    if not count:
        return text
    # Copying all of a long text to find its first lines would take longer than scanning it.
    head = text[: 2**16]
    while len(lines := io.StringIO(head, newline="").readlines()) <= count and head != text:
        head = text[: 4 * len(head)]
    return text[sum(map(len, lines[:count])) :]


def _may_hold_header(data: str, header: list[str], delimiter: str) -> bool:
    """Whether the header is repeated, or has several lines, of which some are still here."""
    if re.search(r"[\r\n]", "".join(header)):
        return True
    between = f"[\"' {re.escape(delimiter)}]+"
    words = [word for name in header[:20] for word in re.split(between, name) if word]
    return re.search(between.join(map(re.escape, words)), data) is not None


@kernel()
def _find_cells(
    text: Bytes, delimiter: int, quote: int, limit: int, starts: Offsets, ends: Offsets
) -> bool:
    """Whether each line is one row of the right width, and not blank. The text ends with a line."""
    at, width = 0, starts.shape[1]
    for row in range(starts.shape[0]):
        filled = 0
        for column in range(width):
            while text[np.uint64(at)] == ord(" "):
                at += 1
            is_quoted = text[np.uint64(at)] == quote
            at += is_quoted
            start = at
            while True:
                byte = text[np.uint64(at)]
                if byte == ord("\n") or byte == ord("\r") or (byte == delimiter and not is_quoted):
                    break
                if byte == quote:
                    if text[at + 1] != quote:
                        if is_quoted:
                            break
                    elif is_quoted:
                        at += 1
                    else:
                        return False  # Outside quotes, two quotes are not one.
                at += 1
            starts[row, column], ends[row, column] = start, at
            # A row of nothing but tabs and other spaces is blank. Their first bytes show them.
            first = text[np.uint64(start)]
            is_space = first <= ord(" ") or first == 0xC2 or 0xE1 <= first <= 0xE3
            filled += at > start and not is_space
            if at - start >= limit or (is_quoted and byte != quote):
                return False
            at += is_quoted
            if column == width - 1 and text[np.uint64(at)] == ord("\r"):
                at += 1
            if text[np.uint64(at)] != (delimiter if column < width - 1 else ord("\n")):
                return False
            at += 1
        if not filled:
            return False
    return True
