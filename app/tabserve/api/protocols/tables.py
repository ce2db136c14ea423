"""Request bodies that are tables, in any format that the command line reads."""

import io
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from tabserve.api.protocols.exchange import Call, from_pydantic
from tabserve.api.settings import Settings
from tabserve.table import formats
from tabserve.table.options import ReadOptions
from tabserve.table.reader import Table, open_stream

TEXT_TYPES = (
    b"text/csv",
    b"application/csv",
    b"text/tab-separated-values",
    b"application/jsonl",
    b"application/x-ndjson",
)
_BINARY_START = re.compile(
    b"|".join(b"(?:%b)" % signature for signature in (formats.PACKED | formats.READ).values())
)
_JSON_START = re.compile(rb"\s*[\[{]")


def is_table(call: Call) -> bool:
    """Text must say that it is a table. A binary format shows it, whatever its content type."""
    kind = call.headers.get(b"content-type", b"")
    if kind == b"application/json":
        return False
    return kind.lower().startswith(TEXT_TYPES) or is_binary_table(call)


def is_binary_table(call: Call) -> bool:
    """Whether the body is Parquet, a workbook or an archive, whose size says little of its rows."""
    if call.headers.get(b"content-type") == b"application/json" or _JSON_START.match(call.body):
        return False
    return _BINARY_START.match(call.body) is not None


def rough_rows(call: Call) -> int:
    """About how many rows a text has, without parsing it. A flat tensor's rows do not show."""
    if is_table(call):
        return max(call.body.count(b"\n"), call.body.count(b"\r")) + 1
    return max(call.body.count(b"{"), call.body.count(b"["))


@contextmanager
def open_body(call: Call, settings: Settings, columns: Collection[str]) -> Iterator[Table]:
    """`columns` are the names that the table's header may have."""
    body, limit = io.BytesIO(call.body), settings.max_body_bytes
    with open_stream(body, _options(call), columns, known=True, max_bytes=limit) as table:
        yield table


def _options(call: Call) -> ReadOptions:
    charset = re.search(rb'(?i)charset="?([\w-]+)', call.headers.get(b"content-type", b""))
    query = call.query
    try:
        return ReadOptions(
            encoding=query.encoding or (charset[1].decode() if charset else None),
            delimiter=query.delimiter,
            decimal=query.decimal,
            header=query.header,
            sheet=query.sheet,
        )
    except ValidationError as error:
        raise from_pydantic(error, "query") from None


def wants_csv(call: Call) -> bool:
    """Whether the Accept header names CSV, and does not prefer JSON."""
    weights = {}
    for item in call.headers.get(b"accept", b"").lower().split(b","):
        weight = re.search(rb";\s*q=(\d(?:\.\d*)?)", item)
        weights[item.partition(b";")[0].strip()] = float(weight[1]) if weight else 1.0
    csv = weights.get(b"text/csv", 0.0)
    return csv > 0 and csv >= weights.get(b"application/json", 0.0)
