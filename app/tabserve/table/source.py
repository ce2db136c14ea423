"""What every format is turned into: chunks of records, whose cells are text."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tabserve.errors import TooLargeError

MAX_COLUMNS = 2000
CHUNK_CELLS = 2**16
CELL_CHARACTERS = 6

Records = tuple[list[list[str]], Sequence[int]]
"""Rows of cells, and the line on which each starts."""


class Chunk(Protocol):
    """Some whole records, in a form that can be sent to another process and parsed there."""

    def records(self, limit: int | None = None) -> Records: ...

    def may_have_marks(self) -> bool:
        """False only if no cell has a point or a comma in it."""

    @property
    def characters(self) -> int:
        """About how long it is as text."""

    def followed_by(self, others: Sequence[Any]) -> Chunk:
        """One chunk, of this one and the next ones of its source."""


@dataclass(frozen=True)
class CellChunk:
    rows: list[list[str]]
    lines: Sequence[int]

    def records(self, limit: int | None = None) -> Records:
        return self.rows[:limit], self.lines[:limit]

    def may_have_marks(self) -> bool:
        return True

    @property
    def characters(self) -> int:
        return CELL_CHARACTERS * sum(map(len, self.rows))

    def followed_by(self, others: Sequence[CellChunk]) -> CellChunk:
        parts = [self, *others]
        rows = [row for part in parts for row in part.rows]
        return CellChunk(rows, [line for part in parts for line in part.lines])


@dataclass(frozen=True)
class Source:
    chunks: Callable[[], Iterator[Chunk]]
    """Starts a pass over the file. Only the latest pass may be continued."""
    progress: Callable[[], tuple[int, int]]
    """How far that pass has come, and how far it will."""
    names: tuple[str, ...] | None = None
    """The columns' names, for a format that keeps them apart from the rows."""
    delimiter: str | None = None
    typed: frozenset[int] = frozenset()
    """The columns that the file holds as numbers, not as text."""
    categorical: frozenset[int] = frozenset()
    """The columns whose type makes them categories."""
    hides_percent: bool = False
    """Whether a cell that is shown as 95% comes out as 0.95."""
    notes: tuple[str, ...] = ()


def joined(chunks: Iterator[Chunk], characters: int) -> Iterator[Chunk]:
    """The chunks, put together up to a size."""
    for first in chunks:
        others, size = [], first.characters
        while size < characters and (following := next(chunks, None)) is not None:
            others.append(following)
            size += following.characters
        yield first.followed_by(others) if others else first


def check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise TooLargeError(f"The table has {width:,} columns, and the limit is {MAX_COLUMNS:,}.")
