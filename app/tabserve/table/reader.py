"""The one table reader, behind training, bulk scoring and CSV requests."""

import io
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from tabserve.errors import TableError, counted, listed
from tabserve.inputs.columns import generated_name
from tabserve.inputs.numbers import Decimal
from tabserve.inputs.spellings import fold
from tabserve.table import formats, layout
from tabserve.table.delimited import decoding, delimited_text
from tabserve.table.encoding import find_encoding
from tabserve.table.options import ReadOptions
from tabserve.table.parquet import parquet_file, parquet_folder
from tabserve.table.records import JSON_START, json_records
from tabserve.table.source import Chunk, Source, check_width, joined
from tabserve.table.workbook import workbook

SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class Cells:
    """Rows that are all as wide as the table."""

    rows: Sequence[list[str]]
    lines: Sequence[int]
    ragged: dict[int, str] = field(default_factory=dict)
    """The rows that had to be padded or folded to fit, with what was wrong."""

    def whole(self) -> Cells:
        for row, fault in self.ragged.items():
            raise TableError(f"Line {self.lines[row]}: {fault}")
        return self


@dataclass(frozen=True)
class Block:
    """A part of a table that can be sent to another process and parsed there."""

    chunk: Chunk
    first_line: int | None
    """The line on which the table's data starts, or None for a format that holds only data."""
    width: int
    header: list[str] | None

    def cells(self) -> Cells:
        rows, lines = self.chunk.records()
        if self.first_line is None:
            return Cells(rows, lines)
        skipped = bisect_left(lines, self.first_line)
        rows, lines = rows[skipped:], lines[skipped:]
        if set(map(len, rows)) <= {self.width} and all(map(any, rows)) and self.header not in rows:
            return Cells(rows, lines)
        kept = [at for at, row in enumerate(rows) if layout.filled(row) and row != self.header]
        rows, ragged = [rows[at] for at in kept], {}
        for at, row in enumerate(rows):
            if len(row) < self.width or layout.filled(row[self.width :]):
                ragged[at] = (
                    f"It has {counted(len(row), 'value')}, but the table has {self.width} columns. "
                    "Check its quotes, or name the separator: --delimiter."
                )
                if len(row) > self.width:  # The last cell takes the rest, so that none is lost.
                    row = [*row[: self.width - 1], ",".join(row[self.width - 1 :])]
            rows[at] = row[: self.width] + [""] * (self.width - len(row))
        return Cells(rows, [lines[at] for at in kept], ragged)


@dataclass(frozen=True)
class Table:
    source: Source
    header: tuple[str, ...] | None
    """The columns' names, from the file or from the options. A name may be empty."""
    width: int
    decimal: Decimal | None
    """The decimal mark, if the user named one."""
    notes: tuple[str, ...]
    """What the reader worked out that a user may want to check."""
    sample: list[list[str]]
    """The first rows, which may be ragged."""
    first_line: int | None = None
    header_row: list[str] | None = None
    """The header as the file has it, so that repeats of it can be skipped."""

    def blocks(self, characters: int = 0) -> Iterator[Block]:
        """A pass over the rows. Only the latest pass may be continued.

        Each block but the last has at least that many `characters`.
        """
        for chunk in joined(self.source.chunks(), characters):
            yield Block(chunk, self.first_line, self.width, self.header_row)

    @property
    def names(self) -> list[str]:
        header = self.header or [""] * self.width
        return [name or generated_name(at) for at, name in enumerate(header)]


@contextmanager
def open_table(
    path: Path,
    options: ReadOptions,
    expected: Collection[str] = (),
    *,
    known: bool = False,
    max_bytes: int | None = None,
) -> Iterator[Table]:
    """Read a file in any format, or a folder of Parquet files. See `read_text` for the rest."""
    with ExitStack() as stack:
        if path.is_dir():
            yield lay_out(parquet_folder(path), options, (), known)
            return
        try:
            stream: IO[bytes] = stack.enter_context(path.open("rb"))
        except OSError as error:
            raise TableError(f"Cannot read {path}: {error.strerror}.") from None
        formats.check_size(path.stat().st_size, max_bytes)
        if not stream.seekable():
            stream = formats.spooled(stream, stack, max_bytes)
        with open_stream(stream, options, expected, known=known, max_bytes=max_bytes) as table:
            yield table


@contextmanager
def open_stream(
    stream: IO[bytes],
    options: ReadOptions,
    expected: Collection[str] = (),
    *,
    known: bool = False,
    max_bytes: int | None = None,
) -> Iterator[Table]:
    """Read a seekable stream in any format. `max_bytes` bounds what it unpacks to."""
    with ExitStack() as stack:
        stream = formats.unpacked(stream, stack, max_bytes)
        match formats.format_of(stream):
            case "parquet":
                yield lay_out(parquet_file(stream), options, (), known)
            case "workbook":
                source = workbook(stream, options.sheet)
                yield lay_out(source, options, set(map(fold, expected)), known)
            case _:
                yield read_text(stream, options, expected, known=known)


def read_text(
    stream: IO[bytes], options: ReadOptions, expected: Collection[str] = (), *, known: bool = False
) -> Table:
    """Read delimited text or JSON. `expected` names help to find the header.

    `known` says that they are all the names there can be.
    """
    expected = {*map(fold, expected), *map(fold, options.columns)}
    encoding = options.encoding or find_encoding(stream)
    if encoding is None:
        raise TableError(
            f"This is not a table that tabserve reads: {formats.READABLE}. If it is text, name "
            "its encoding: --encoding."
        )
    stream.seek(0)
    text = io.TextIOWrapper(stream, encoding, newline="")
    with decoding(text):
        if start := JSON_START.match(text.read(formats.START_BYTES)):
            source = json_records(text, is_array=bool(start["array"]))
        else:
            source = delimited_text(text, options.delimiter, expected)
    if not options.encoding and not encoding.startswith(("utf", "ascii")):
        note = f"Read as {encoding} text. If its letters look wrong, pass --encoding."
        source = replace(source, notes=(note,))
    return lay_out(source, options, expected, known)


def lay_out(source: Source, options: ReadOptions, expected: Collection[str], known: bool) -> Table:
    rows, lines = _first_rows(source)
    if source.names is not None:
        header = _checked_header(source.names, options, len(source.names))
        return Table(source, header, len(source.names), options.decimal, source.notes, rows)
    if not rows:
        raise TableError("The table is empty.")
    notes = list(source.notes)
    start, has_header = _find_start(rows, options, expected, known)
    if start:
        notes.append(f"Took what is above line {lines[start]} as a title.")
    header_row, body = (rows[start], rows[start + 1 :]) if has_header else (None, rows[start:])
    names, width = layout.columns_of(header_row, body)
    check_width(width)
    if header_row is not None and width > len(header_row):
        notes.append("The header is one name short, so each row starts with its name, as in R.")
    header = _checked_header(names, options, width)
    if header is None:
        notes.append("Found no header, so the first row is data. If it is a header, pass --header.")
    first_line = lines[start] + 1 if has_header else lines[start]
    return Table(source, header, width, options.decimal, tuple(notes), body, first_line, header_row)


def _first_rows(source: Source) -> tuple[list[list[str]], list[int]]:
    """The first rows that are not blank, and their lines."""
    for chunk in source.chunks():
        rows, lines = chunk.records(SAMPLE_ROWS)
        if filled := [at for at, row in enumerate(rows) if "".join(row).strip()]:
            return [rows[at] for at in filled], [lines[at] for at in filled]
    return [], []


def _checked_header(
    found: Sequence[str] | None, options: ReadOptions, width: int
) -> tuple[str, ...] | None:
    header = options.columns or tuple(name.strip() for name in found or ())
    if not header:
        return None
    if len(header) != width:
        raise TableError(f"--columns has {len(header)} names, but the table has {width} columns.")
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise TableError(f"The header has {listed(twice)} twice. Rename one, or pass --columns.")
    return header


def _find_start(
    rows: list[list[str]], options: ReadOptions, expected: Collection[str], known: bool
) -> tuple[int, bool]:
    """The index of the table's first row, and whether that row is a header."""
    if options.header is False:
        return 0, False
    if len(rows[0]) > 1 and all(fold(cell) in expected for cell in rows[0]):
        return 0, True
    width = layout.usual_width(rows)
    start = layout.first_table_row(rows, width)
    if options.header or layout.names_columns(rows[start:], expected):
        return start, True
    if layout.has_row_names(rows[start], rows[start + 1 :]):
        return start, True
    if layout.is_header(rows[start:], by_repeats=not known and not options.columns):
        return start, True
    # Without a header to mark the start, only lone words can safely be called a title.
    lone_words = all(len(row) == 1 and not layout.is_figure(row[0]) for row in rows[:start])
    return (start if lone_words and width > 1 else 0), False
