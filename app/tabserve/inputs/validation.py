"""Checks rows against a schema, and packs them for the engine.

Records, table rows and tensors are put in schema order, and each value then gets the meaning that
`CellParser` gives it. The paths in `shortcuts` only get clean values there sooner.
"""

import math
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice, starmap
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic_core import SchemaValidator, ValidationError, core_schema

from tabserve.errors import MAX_PROBLEMS, CellError, InvalidInputError, Problem, quoted, suggestion
from tabserve.inputs import leniency
from tabserve.inputs.absent import note_absences, parse_sparse
from tabserve.inputs.cells import ABSENT, BLANK, CellParser
from tabserve.inputs.numbers import Decimal, Notation
from tabserve.inputs.rows import Matrix, Rows
from tabserve.inputs.schema import Schema
from tabserve.inputs.shortcuts import PlainNumbers, Row, bounds, cell_schema, takes_any_number
from tabserve.inputs.uniform import UniformRecords

# Validating a slice at a time bounds the memory that a body full of errors can take.
CELLS_PER_SLICE = 2048
MANY_ROWS = 32


class Reading(NamedTuple):
    """How values are to be read. The default is for JSON records."""

    strict: bool = True
    decimal: Decimal | None = None
    """The decimal mark of strings, if it is not the one in training."""
    from_table: bool = False
    notations: tuple[Notation, ...] = ()
    """Each feature's notation, where a whole table has settled them."""
    in_parts: bool = False
    """Whether the rows are only part of a table, so that the caller judges the whole."""

    def parsers(self, schema: Schema) -> list[CellParser]:
        if self.notations:
            notations = list(self.notations)
        elif self.decimal:
            notations = [Notation(self.decimal, thousands=True)] * len(schema.features)
        else:
            notations = [trained or Notation() for trained in schema.notations]
        options = {
            "strict": self.strict,
            "from_table": self.from_table,
            "settled": bool(self.notations),
        }
        return [
            CellParser(feature, notation, **options)
            for feature, notation in zip(schema.features, notations, strict=True)
        ]


def picker(keys: Sequence[Any]) -> Callable[[Any], Row]:
    """Like `itemgetter`, but the result is a tuple however few keys there are."""
    if len(keys) > 1:
        return itemgetter(*keys)
    return lambda row: tuple(row[key] for key in keys)


class Validator:
    """Validates rows for one schema. Problems are located as (row index, field name)."""

    def __init__(self, schema: Schema, reading: Reading = Reading()) -> None:
        features, parsers = schema.features, reading.parsers(schema)
        self.schema, self.reading, self.parsers = schema, reading, parsers
        rows = core_schema.list_schema(core_schema.tuple_schema(list(map(cell_schema, parsers))))
        self._validate = SchemaValidator(rows).validate_python
        self._width = len(features)
        self._slice = max(1, CELLS_PER_SLICE // self._width)
        self._pick = picker(schema.names)
        self._known = schema.ignored.union(schema.names)
        self._texts = [at for at, feature in enumerate(features) if feature.kind == "text"]
        self.percentages = [at for at, feature in enumerate(features) if feature.unit == "%"]
        self._pick_floats = picker([at for at in range(self._width) if at not in self._texts])
        layout = "".join("8x" if feature.kind == "text" else "d" for feature in features)
        self._pack = struct.Struct(f"={layout}").pack
        self._one_of = [schema.names.index(name) for name in schema.one_of or schema.names]
        self._may_be_empty = all(features[at].optional for at in self._one_of)
        self._all_numbers = all(map(takes_any_number, parsers))
        self._plain_numbers = PlainNumbers(
            decimal_point=all(parse.notation.decimal == "." for parse in parsers)
        )
        self._low, self._high = np.array([bounds(feature) for feature in features]).T

    def records(self, records: Sequence[Any]) -> Rows:
        """Validate mappings from feature name to value."""
        if type(records) is UniformRecords:
            return self._uniform_records(records)
        try:
            rows = list(map(self._pick, records))
            complete = sum(map(len, records)) == len(rows) * self._width or all(
                map(self._known.issuperset, records)
            )
        except KeyError, TypeError, IndexError:
            complete = False
        if complete:
            return self.rows(rows)
        valid = self._sparse_records(records) or self._uneven_records(records)
        note_absences(self.schema, records, valid.warnings)
        return valid

    def rows(self, rows: Sequence[Row], *, max_problems: int = MAX_PROBLEMS) -> Rows:
        """Validate values that are in schema order."""
        if len(rows) >= MANY_ROWS and (plain := self._plain(rows, self._pack)):
            return plain
        parsed: list[Any] = []
        problems: list[Problem] = []
        for start in range(0, len(rows), self._slice):
            try:
                parsed += self._validate(rows[start : start + self._slice])
            except ValidationError as error:
                problems.extend(islice(self._problems(error, start), max_problems))
                if len(problems) >= max_problems:
                    break
        if problems:
            raise InvalidInputError(problems)
        return self.reviewed(self._packed(parsed), max_problems)

    def reviewed(self, valid: Rows, max_problems: int = MAX_PROBLEMS) -> Rows:
        """Refuse the rows that are empty, and fill in what lenient reading let through."""
        needs_leniency = not self.reading.strict and np.count_nonzero(np.isinf(valid.values))
        if self._may_be_empty or needs_leniency:
            self._refuse_empty(valid, max_problems)
        if needs_leniency:
            leniency.fill_in(self.schema, valid)
            if not self.reading.in_parts:
                leniency.refuse_wrong_table(leniency.tally(valid.warnings), len(valid.values))
        return valid

    def flat(self, values: list[Any]) -> Rows:
        """Validate whole rows that were laid end to end."""
        if len(values) >= MANY_ROWS * self._width:
            plain = self._plain([values], struct.Struct(f"{len(values)}d").pack)
            if plain:
                return plain
        columns = [values[at :: self._width] for at in range(self._width)]
        return self.rows(list(zip(*columns, strict=True)))

    def matrix(self, values: Matrix) -> Rows:
        """Validate an array whose columns are in schema order. In an array, NaN means null."""
        if self._all_numbers and self._in_bounds(values):
            return Rows(np.require(values, np.float64, ["C", "W", "A"]), {}, {})
        if self._all_numbers and self._in_bounds(np.where(self._gaps(values), self._low, values)):
            rows = Rows(np.require(values, np.float64, ["C", "W", "A"]), {}, {})
            return self.reviewed(rows)
        cells = values.astype(object)
        cells[np.isnan(values)] = None
        return self.rows(cells.tolist())

    def _plain(self, runs: Sequence[Row], pack: Callable[..., bytes]) -> Rows | None:
        """The rows, if all are plain numbers. NumPy checks many bounds sooner than pydantic."""
        numbers = self._plain_numbers(runs) if self._all_numbers else None
        if numbers is None:
            return None
        values = np.frombuffer(bytearray().join(starmap(pack, numbers))).reshape(-1, self._width)
        return Rows(values, {}, {}) if self._in_bounds(values) else None

    def _gaps(self, values: Matrix) -> NDArray[np.bool_]:
        """The missing values that may be."""
        return np.isnan(values) & [feature.optional for feature in self.schema.features]

    def _in_bounds(self, values: Matrix) -> bool:
        return bool(((values >= self._low) & (values <= self._high)).all())

    def _packed(self, parsed: list[Any]) -> Rows:
        floats = map(self._pick_floats, parsed) if self._texts else parsed
        packed = bytearray().join(starmap(self._pack, floats))
        rows = Rows(np.ndarray((len(parsed), self._width), np.float64, packed), {}, {})
        for at in self._texts:
            texts: list[Any] = [row[at] for row in parsed]
            rows.texts[at] = texts
            if not self.reading.strict and BLANK in texts:
                rows.values[[text == BLANK for text in texts], at] = BLANK
                rows.texts[at] = ["" if text == BLANK else text for text in texts]
        return rows

    def _refuse_empty(self, rows: Rows, max_problems: int) -> None:
        is_single = len(rows.values) == 1 and not rows.texts
        if is_single and math.isfinite(rows.values[0, self._one_of[0]]):
            return
        empty = np.isnan(rows.values) | (rows.values == BLANK)
        for at, texts in rows.texts.items():
            empty[:, at] = [not text for text in texts]
        found = np.flatnonzero(empty[:, self._one_of].all(axis=1))[:max_problems].tolist()
        if found:
            needs = ", ".join(self.schema.one_of) or "the features"
            message = f"Expected a value for one or more of {needs}."
            raise InvalidInputError([Problem((row,), message, "empty") for row in found])

    def _uniform_records(self, records: UniformRecords) -> Rows:
        names = self.schema.names
        if not set(names) <= set(records.names) <= self._known:
            return self.records(list(records))
        pick = tuple if records.names == names else picker(list(map(records.names.index, names)))
        if self._all_numbers and records.numbers.issuperset(names):
            with suppress(struct.error):  # A null cannot be packed.
                # Not joined as in `_plain`, which would hold a large body's values twice.
                packed = starmap(self._pack, map(pick, records.rows()))
                flat = np.fromiter(packed, f"V{8 * self._width}", len(records)).view(np.float64)
                if self._in_bounds(values := flat.reshape(-1, self._width)):
                    return Rows(values, {}, {})
        return self.rows(list(map(pick, records.rows())))

    def _sparse_records(self, records: Sequence[Any]) -> Rows | None:
        """Valid records that leave out most features, in a time that goes by what they do give."""
        parsed = parse_sparse(self.parsers, self._known, records)
        return None if parsed is None else self.reviewed(parsed)

    def _uneven_records(self, records: Sequence[Any]) -> Rows:
        """The careful way, for records with absent or unknown fields."""
        blank = {f.name: None if f.optional else ABSENT for f in self.schema.features}
        rows: list[Row] = []
        problems: list[Problem] = []
        for index, record in enumerate(records):
            if len(problems) >= MAX_PROBLEMS:
                break
            if not isinstance(record, Mapping):
                message = f"Expected an object of feature values, got {quoted(record)}."
                problems.append(Problem((index,), message, "dict_type"))
                record = self.schema.example()
            unknown = [key for key in record if key not in self._known]
            problems += [
                unknown_field((index,), key, self.schema) for key in unknown[:MAX_PROBLEMS]
            ]
            rows.append(self._pick({**blank, **record}))
        try:
            valid = self.rows(rows)
        except InvalidInputError as error:
            # A problem with a whole column has no row, and goes first.
            problems = sorted([*problems, *error.problems], key=_row_of)
        if problems:
            raise InvalidInputError(problems)
        return valid

    def _problems(self, error: ValidationError, start: int) -> Iterator[Problem]:
        # A shortcut's error only means that the value went on to the parser, so it is left out.
        for item in error.errors(include_url=False, include_input=False):
            cause, (row, *rest) = item.get("ctx", {}).get("error"), item["loc"]
            if isinstance(cause, CellError):
                name = self.schema.names[int(rest[0])]
                yield Problem((start + int(row), name), str(cause), cause.code)


def _row_of(problem: Problem) -> int:
    return -1 if problem.row is None else problem.row


def unknown_field(loc: tuple[int | str, ...], name: object, schema: Schema) -> Problem:
    name = str(name)[:200]
    message = f"Unknown field {quoted(name)}. {suggestion(name, schema.names)}"
    return Problem((*loc, name), message, "extra_forbidden")
