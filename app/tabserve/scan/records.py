"""Finds the values of a JSON array of flat records that are all written as the first one is."""

import re
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from tabserve.engine.kernels import kernel
from tabserve.errors import TabserveError
from tabserve.inputs.cells import CellParser
from tabserve.inputs.rows import Indices, Rows
from tabserve.inputs.scanned import Scanned
from tabserve.inputs.shortcuts import takes_any_number
from tabserve.scan.numbers import NO_NUMBERS, Bytes, Offsets
from tabserve.scan.spans import MAX_BYTES, MIN_BYTES, Spans
from tabserve.scan.values import Values
from tabserve.table.source import MAX_COLUMNS

_SPACE, _STRING = rb"[ \t\r\n]*+", rb'"(?:[^"\\]++|\\.)*+"'
_FIRST_RECORD = rb"%s\[%s(?=\{)" % (_SPACE, _SPACE)
_FIELD = re.compile(
    rb"(?P<lead>%s[{,]%s(?P<key>%s)%s:%s)(?:%s|[\w.+-]++)"
    % (_SPACE, _SPACE, _STRING, _SPACE, _SPACE, _STRING)
)
_BETWEEN_RECORDS = re.compile(rb"%s\}%s,%s" % (_SPACE, _SPACE, _SPACE))
_ARRAY_END = re.compile(rb"%s\}%s\]" % (_SPACE, _SPACE))


class ScannedRecords(Scanned):
    def __init__(self, spans: Spans, names: Sequence[str], array: memoryview) -> None:
        """Raises `JSONDecodeError` unless every value is valid."""
        self.names, self._spans, self._array = names, spans, array
        self._values = Values.of(spans, np.full(len(names), ord("."), np.uint8), self._decoded)

    def __len__(self) -> int:
        return len(self._spans.starts)

    def __getitem__(self, index: Any) -> Any:
        if index != 0:
            return super().__getitem__(index)
        return dict(zip(self.names, self._decoded(np.arange(len(self.names))), strict=True))

    def parsed(self, parsers: Sequence[CellParser], places: Sequence[int | None]) -> Rows | None:
        values = self._values
        coded = [
            place
            for parse, place in zip(parsers, places, strict=True)
            if place is not None and not takes_any_number(parse)
        ]
        if not np.isnan(values.numbers[:, coded]).all():
            marks = np.full(len(self.names), ord("."), np.uint8)
            marks[coded] = NO_NUMBERS
            values = Values.of(self._spans, marks, self._decoded)
        return values.parsed(parsers, places)

    def column(self, place: int) -> list[Any]:
        return self._decoded(self._spans.of_column(place))

    def as_list(self) -> list[Any]:
        return list(orjson.loads(self._array))

    def _decoded(self, cells: Indices) -> list[Any]:
        return list(orjson.loads(b"[%s]" % self._spans.listed(cells, ord(","))))


def with_scanned_records(
    body: bytes, key: str | None, max_rows: int, parse: Callable[[bytes], Any]
) -> Any:
    """The same as `parse(body)`, but with a large array of records scanned, if it can be.

    The array is the whole body or, with a `key`, that member of it.
    """
    if not MIN_BYTES <= len(body) <= MAX_BYTES:
        return parse(body)
    if key is None:
        opening = re.match(_FIRST_RECORD, body)
    else:
        opening = re.search(rb'"%s"%s:%s' % (key.encode(), _SPACE, _FIRST_RECORD), body)
    # Any fault is left for `parse` to describe.
    with suppress(orjson.JSONDecodeError, TabserveError):
        if opening and (found := _scan(body, opening.end(), max_rows)):
            spans, names, end = found
            start = body.index(b"[", opening.start())
            records = ScannedRecords(spans, names, memoryview(body)[start:end])
            # Parsing the rest with a stand-in shows that the array was where it seemed to be.
            stand_in = [{secrets.token_hex(): 0}]
            content = parse(body[:start] + orjson.dumps(stand_in) + body[end:])
            if key is None:
                return records
            if isinstance(content, dict) and content.get(key) == stand_in:
                return content | {key: records}
    return parse(body)


def _scan(body: bytes, start: int, max_rows: int) -> tuple[Spans, list[str], int] | None:
    """The values and keys of the records from `start` on, and where their array ends."""
    leads: list[bytes] = []
    keys, at = [], start
    while len(leads) < MAX_COLUMNS and (field := _FIELD.match(body, at)):
        leads.append(field["lead"])
        keys.append(field["key"])
        at = field.end()
    between = _BETWEEN_RECORDS.match(body, at)
    if between is None or not leads:
        return None
    names = list(orjson.loads(body[start:at] + b"}"))
    if len(names) < len(keys):
        return None
    # The first record's first value has nothing before it. Each later one follows a whole record.
    first_value, leads[0] = start + len(leads[0]), between[0] + leads[0]
    template = np.frombuffer(b"".join(leads), np.uint8)
    cuts = np.cumsum([0, *map(len, leads)])
    most_rows = min(max_rows, len(body) // len(template) + 1)
    text = np.frombuffer(body, np.uint8)
    starts, ends = np.empty((2, most_rows, len(names)), np.int32)
    rows = _find_values(text, first_value, template, cuts, starts, ends)
    closing = _ARRAY_END.match(body, ends[rows - 1, -1]) if rows else None
    if closing is None:
        return None
    return Spans(text, starts[:rows], ends[:rows]), names, closing.end()


@kernel()
def _find_values(
    text: Bytes, at: int, template: Bytes, cuts: Indices, starts: Offsets, ends: Offsets
) -> int:
    """How many whole records follow the template, which has what comes before each value."""
    size = len(text)
    for row in range(starts.shape[0]):
        for column in range(starts.shape[1]):
            if row or column:
                if at + cuts[column + 1] - cuts[column] >= size:
                    return row
                for expected in range(cuts[column], cuts[column + 1]):
                    if text[np.uint64(at)] != template[np.uint64(expected)]:
                        return row
                    at += 1
            start = at
            if text[np.uint64(at)] == ord('"'):
                at += 1
                while at < size and text[np.uint64(at)] != ord('"'):
                    at += 2 if text[np.uint64(at)] == ord("\\") else 1
                at += 1
            else:
                while at < size and _is_in_word(text[np.uint64(at)]):
                    at += 1
            if at == start or at >= size:
                return row
            starts[row, column], ends[row, column] = start, at
    return len(starts)


@kernel(inline=True)
def _is_in_word(byte: int) -> bool:
    """Whether the byte can be part of a number, `true`, `false` or `null`."""
    if ord("-") <= byte <= ord("9"):
        return True
    return ord("a") <= byte | 0x20 <= ord("z") or byte == ord("+")
