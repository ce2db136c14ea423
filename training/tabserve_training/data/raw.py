"""A whole table in memory, as columns of text."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tabserve.errors import TableError, TabserveError, TooLargeError, suggestion
from tabserve.inputs.notations import Evidence, proven_mark, settle
from tabserve.inputs.numbers import Decimal, Notation, split_number
from tabserve.inputs.rows import Indices
from tabserve.inputs.spellings import Spellings
from tabserve.table.options import ReadOptions
from tabserve.table.reader import Table, open_table

MAX_FILE_BYTES = 2**29
MAX_CELLS = 50_000_000
MAX_ROWS = 2_000_000


@dataclass(frozen=True, eq=False)
class RawColumn:
    """Each distinct cell once, so that a column is understood value by value, not row by row."""

    values: list[str]
    codes: Indices
    notation: Notation = Notation()
    """How it writes numbers, should it hold any."""
    is_categorical: bool = False
    """Whether a DataFrame's type says that its values are categories, even if they are digits."""
    is_string: bool = False
    """Whether it is a target that a DataFrame holds as strings, which its labels then are."""

    @classmethod
    def of(cls, cells: Sequence[str]) -> RawColumn:
        places: dict[str, int] = {}
        codes = _encode(cells, places)
        return cls(list(places), codes)

    @property
    def counts(self) -> Indices:
        return np.bincount(self.codes, minlength=len(self.values))

    def cells(self) -> list[str]:
        return np.array(self.values, object)[self.codes].tolist()  # type: ignore[no-any-return]

    def take(self, rows: Indices) -> RawColumn:
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return replace(self, values=[self.values[at] for at in used], codes=codes)


@dataclass(frozen=True, eq=False)
class RawTable:
    columns: dict[str, RawColumn]
    lines: Indices
    delimiter: str | None
    has_names: bool
    sha256: str
    unnamed: frozenset[str] = frozenset()
    """The columns that a header leaves without a name."""

    def take(self, rows: Indices) -> RawTable:
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows])

    def find(self, wanted: str | int) -> str:
        """A column by its name in any letter case, or by position: 1, 2, ..., `first` or `last`."""
        names, text = tuple(self.columns), str(wanted)
        if (at := Spellings(names).find(text)) is not None:
            return names[at]
        position = {"first": "1", "last": "-1"}.get(text, text)
        number = int(position) if position.removeprefix("-").isdecimal() else 0
        if 0 < abs(number) <= len(names):
            return names[number - 1 if number > 0 else number]
        advice = "" if self.has_names else " No header was found: pass --header or --columns."
        raise TabserveError(f"The table has no column {text!r}. {suggestion(text, names)}{advice}")


def _encode(cells: Sequence[str], places: dict[str, int]) -> Indices:
    for cell in dict.fromkeys(cells):
        places.setdefault(cell, len(places))
    return np.fromiter(map(places.__getitem__, cells), np.int64, len(cells))


def read_raw(
    path: Path, options: ReadOptions, expected: Collection[str]
) -> tuple[RawTable, tuple[str, ...]]:
    """The table, and the reader's notes on it."""
    with open_table(path, options, expected, max_bytes=MAX_FILE_BYTES) as table:
        return whole_table(table), table.notes


def whole_table(table: Table) -> RawTable:
    names, most_rows = table.names, min(MAX_ROWS, MAX_CELLS // table.width)
    places: list[dict[str, int]] = [{} for _ in names]
    codes: list[list[Indices]] = [[] for _ in names]
    lines: list[int] = []
    for block in table.blocks():
        cells = block.cells().whole()
        lines += cells.lines
        if len(lines) > most_rows:
            raise TooLargeError(
                f"The table is over the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells. "
                "Use a sample."
            )
        for at, texts in enumerate(zip(*cells.rows, strict=True)):
            codes[at].append(_encode(texts, places[at]))
    if not lines:
        raise TableError("The table has a header but no rows.")
    columns, digest = {}, hashlib.sha256()
    for name, distinct, parts in zip(names, places, codes, strict=True):
        stripped = RawColumn.of([cell.strip() for cell in distinct])
        column = columns[name] = RawColumn(stripped.values, stripped.codes[np.concatenate(parts)])
        # The hash is of the cells, so that it does not depend on how the file was saved.
        digest.update("\0".join([name, *column.values]).encode() + column.codes.tobytes())
    unnamed = frozenset(names) - frozenset(table.header or names)
    return RawTable(
        _with_notations(columns, table),
        np.array(lines),
        table.source.delimiter,
        bool(table.header),
        digest.hexdigest(),
        unnamed,
    )


def _with_notations(columns: dict[str, RawColumn], table: Table) -> dict[str, RawColumn]:
    """Every value of a column has a say in its notation, however late it comes."""
    typed, proofs = table.source.typed, dict[int, Decimal]()
    for at, column in enumerate(columns.values()):
        sample = column.values[:50]
        holds_numbers = sum(map(bool, map(split_number, sample))) >= len(sample) / 2
        if holds_numbers and at not in typed and (mark := proven_mark(column.values)):
            proofs[at] = mark
    evidence = Evidence(proofs, typed, table.source.delimiter, table.decimal)
    notations = settle(evidence, [None] * len(columns))
    return {
        name: replace(column, notation=notations[at], is_categorical=at in table.source.categorical)
        for at, (name, column) in enumerate(columns.items())
    }


def at_lines(lines: Indices) -> str:
    shown = [*map(str, lines[:8].tolist()), "..."][: min(len(lines), 9)]
    return f"line {shown[0]}" if len(lines) == 1 else f"lines {', '.join(shown)}"
