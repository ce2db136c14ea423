"""The forms in which rows arrive that several protocols share: records, lists and tables."""

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple, NoReturn

from pydantic import Field

from tabserve.api.protocols.exchange import Call, Query
from tabserve.api.protocols.tables import is_binary_table, open_body, rough_rows
from tabserve.api.service import TooManyRowsError
from tabserve.api.settings import Settings
from tabserve.batch.columnar import column_at
from tabserve.batch.scoring import TableRows, read_rows
from tabserve.errors import InvalidInputError, TooLargeError, invalid
from tabserve.inputs.columns import Columns, positional_names
from tabserve.inputs.rows import Rows
from tabserve.inputs.spellings import Spellings
from tabserve.inputs.uniform import field_of
from tabserve.inputs.validation import Reading, Validator
from tabserve.runtime.model import Model
from tabserve.table.reader import Table

RowsOrColumns = Annotated[list[Any] | dict[str, Any], Field(union_mode="left_to_right")]


class Location(NamedTuple):
    """Where rows were in a body. A single record's problems carry no row number."""

    keys: tuple[str, ...] = ()
    single: bool = False

    def of(self, error: InvalidInputError) -> InvalidInputError:
        start = 1 if self.single else 0
        return InvalidInputError(
            [p._replace(loc=("body", *self.keys, *p.loc[start:])) for p in error.problems]
        )


def validator_for(model: Model, query: Query, is_table: bool = False) -> Validator:
    """Records are strict and tables are lenient, unless the query says otherwise."""
    if query.strict is None and query.decimal is None and not is_table:
        return model.validator
    strict = not is_table if query.strict is None else query.strict
    return model.validator_for(Reading(strict, query.decimal, is_table))


def column_named(
    name: str, names: Sequence[str], rows: Sequence[Sequence[object]]
) -> list[object] | None:
    place = Spellings(tuple(names)).find(name)
    return None if place is None else column_at(rows, place)


@dataclass(slots=True)
class Records:
    """JSON objects, each from names to values."""

    records: Sequence[Any]
    count: int
    location: Location
    query: Query

    def kind(self) -> Hashable:
        return Records if self.count == 1 else None

    def joined(self, sources: Sequence[Records]) -> Records:
        records = [each.records[0] for each in sources]
        return Records(records, len(records), self.location, self.query)

    def read(self, model: Model, max_rows: int) -> Rows:
        if self.count > max_rows:
            raise TooManyRowsError
        try:
            return validator_for(model, self.query).records(self.records)
        except InvalidInputError as error:
            raise self.located(error) from None

    def column(self, model: Model, name: str) -> Sequence[object]:
        return field_of(self.records, name)

    def first(self, model: Model, name: str) -> object:
        return self.records[0].get(name) if self.records and type(self.records[0]) is dict else None

    def located(self, error: InvalidInputError) -> InvalidInputError:
        return self.location.of(error)


@dataclass(slots=True)
class Lists:
    """Rows of one length, whose columns are named or else known by their position."""

    rows: Sequence[Sequence[object]]
    count: int
    names: Sequence[str] | None
    query: Query
    is_table: bool

    def kind(self) -> Hashable:
        if self.count != 1:
            return None
        return Lists, self.is_table, len(self.rows[0]), tuple(self.names or ())

    def joined(self, sources: Sequence[Lists]) -> Lists:
        return replace(self, rows=[each.rows[0] for each in sources], count=len(sources))

    def read(self, model: Model, max_rows: int) -> Rows:
        if self.count > max_rows:
            raise TooManyRowsError
        validator = validator_for(model, self.query, self.is_table)
        if not self.rows:
            return validator.rows([])
        names = self._names(model)
        columns = Columns.of_table(model.schema, names, len(names), strict=not self.is_table)
        return columns.validate(validator, self.rows)

    def column(self, model: Model, name: str) -> Sequence[object] | None:
        return column_named(name, self._names(model), self.rows) if self.rows else None

    def first(self, model: Model, name: str) -> object:
        return (
            _first_of(column_named(name, self._names(model), self.rows[:1])) if self.rows else None
        )

    def located(self, error: InvalidInputError) -> InvalidInputError:
        return error

    def _names(self, model: Model) -> Sequence[str]:
        if self.names and not _are_numbered(self.names, model):
            return self.names
        return positional_names(model.schema, len(self.rows[0]))


def lists(
    key: str, rows: list[Any], names: list[str] | None, query: Query, is_table: bool = False
) -> Lists:
    """`key` is where the rows were in the body."""
    if rows and (set(map(type, rows)) != {list} or set(map(len, rows)) != {len(names or rows[0])}):
        raise invalid((key,), "Expected a list of rows, each with a value for every column.")
    return Lists(rows, len(rows), names, query, is_table)


def rows_or_columns(key: str, data: RowsOrColumns, query: Query) -> Records | Lists:
    """`instances` or `inputs`, as TensorFlow Serving began them: records, lists, or columns."""
    if isinstance(data, dict):
        columns = [value if isinstance(value, list) else [value] for value in data.values()]
        if len(set(map(len, columns))) != 1:
            raise invalid((key,), "Expected columns of one length.")
        return lists(key, list(map(list, zip(*columns, strict=True))), list(data), query)
    if not data or isinstance(data[0], dict):
        return Records(data, len(data), Location((key,)), query)
    return lists(key, data, None, query)


def _first_of(values: Sequence[object] | None) -> object:
    return values[0] if values else None


def _are_numbered(names: Sequence[str], model: Model) -> bool:
    """pandas numbers the columns of a frame that was made from an array."""
    numbered = all(name == str(place) for place, name in enumerate(names))
    return numbered and tuple(names) != model.schema.names


class TableBody:
    """A body that is a table. It is parsed when it is read, with the model's names as a guide."""

    found: TableRows

    def __init__(self, call: Call, settings: Settings) -> None:
        self._call, self._settings = call, settings
        # A binary table's rows are not known until it is read, which is done under a memory limit.
        self.count = 0 if is_binary_table(call) else rough_rows(call)

    def kind(self) -> Hashable:
        return None

    def joined(self, sources: Sequence[Any]) -> NoReturn:
        raise TypeError("A table is always read by itself.")

    def read(self, model: Model, max_rows: int) -> Rows:
        strict = bool(self._call.query.strict)
        with self._opened(model) as table:
            try:
                self.found = read_rows(model, table, strict=strict, max_rows=max_rows)
            except InvalidInputError as error:
                raise self.located(error) from None
            except TooLargeError:
                if self.count > max_rows or is_binary_table(self._call):
                    raise TooManyRowsError from None
                raise
        return self.found.rows

    def column(self, model: Model, name: str) -> Sequence[object] | None:
        return column_named(name, _column_names(self.found.table, model), self.found.cells.rows)

    def first(self, model: Model, name: str) -> object:
        with self._opened(model) as table:
            rows = [row for row in table.sample[:1] if len(row) >= table.width]
            return _first_of(column_named(name, _column_names(table, model), rows))

    def located(self, error: InvalidInputError) -> InvalidInputError:
        return Location().of(error)

    def _opened(self, model: Model) -> AbstractContextManager[Table]:
        return open_body(self._call, self._settings, (*model.schema.names, *model.schema.ignored))


def _column_names(table: Table, model: Model) -> Sequence[str]:
    return table.header or positional_names(model.schema, table.width)
