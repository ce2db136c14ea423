"""Rows that are still one piece of text, with the place of each cell in it known."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from tabserve.inputs.cells import CellParser
from tabserve.inputs.rows import Rows


class Scanned(Sequence[Any], ABC):
    """It stands in for a list of rows or records, and makes that list only if it is read as one."""

    names: Sequence[str] = ()
    """The records' keys. Rows have none."""

    @abstractmethod
    def parsed(self, parsers: Sequence[CellParser], places: Sequence[int | None]) -> Rows | None:
        """What each parser makes of the column at its place, or None if one would refuse a cell."""

    @abstractmethod
    def column(self, place: int) -> list[Any]: ...

    @abstractmethod
    def as_list(self) -> list[Any]: ...

    @cached_property
    def _list(self) -> list[Any]:
        return self.as_list()

    def __getitem__(self, index: Any) -> Any:
        return self._list[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._list)


def column_at(rows: Sequence[Sequence[Any]], place: int) -> list[Any]:
    if isinstance(rows, Scanned):
        return rows.column(place)
    return [row[place] for row in rows]


def field_of(records: Sequence[Any], name: str) -> list[Any]:
    """Each record's value for a name, or None."""
    if not isinstance(records, Scanned):
        return [record.get(name) for record in records]
    if name in records.names:
        return records.column(records.names.index(name))
    return [None] * len(records)
