"""Records that leave features out."""

from collections.abc import Mapping, Sequence
from itertools import filterfalse, islice
from typing import Any

import numpy as np

from tabserve.errors import MAX_PROBLEMS, CellError
from tabserve.inputs.cells import ABSENT, CellParser
from tabserve.inputs.rows import Notice, Rows
from tabserve.inputs.schema import Schema

# With more of the values given than this, checking whole rows is the quicker way.
SPARSE_SHARE = 0.5
MIN_RECORDS = 8


def absence(name: str) -> Notice:
    return Notice(feature=name, code="absent", message="Not given, so scored as a missing value.")


def note_absences(
    schema: Schema, records: Sequence[Mapping[str, Any]], warnings: dict[int, list[Notice]]
) -> None:
    notices = {each.name: absence(each.name) for each in schema.features if each.optional}
    for row, record in enumerate(records):
        absent = islice(filterfalse(record.__contains__, notices), MAX_PROBLEMS)
        if found := list(map(notices.__getitem__, absent)):
            warnings.setdefault(row, []).extend(found)


def parse_sparse(
    parsers: Sequence[CellParser], known: frozenset[str], records: Sequence[Any]
) -> Rows | None:
    """Parse only the values that are given. None unless they are few and valid."""
    if len(records) < MIN_RECORDS or set(map(type, records)) != {dict}:
        return None
    if sum(map(len, records)) > SPARSE_SHARE * len(records) * len(parsers):
        return None
    if not all(map(known.issuperset, records)):
        return None
    places = {parse.feature.name: at for at, parse in enumerate(parsers)}
    values = np.zeros((len(records), len(parsers)))
    texts = {
        at: [""] * len(records) for at, parse in enumerate(parsers) if parse.feature.kind == "text"
    }
    try:
        values[:] = [_blank(parse, records) for parse in parsers]
        for row, record in enumerate(records):
            for name, value in record.items():
                if (at := places.get(name)) is None:
                    continue
                meaning = parsers[at](value)
                if isinstance(meaning, str):
                    texts[at][row], meaning = meaning, 0.0
                values[row, at] = meaning
    except CellError:
        return None
    return Rows(values, texts, {})


def _blank(parse: CellParser, records: Sequence[Any]) -> float:
    """What a record without this feature has for it. Raises if it may not be left out."""
    feature = parse.feature
    if not feature.optional and all(feature.name in record for record in records):
        return 0.0
    meaning = parse(None if feature.optional else ABSENT)
    return 0.0 if isinstance(meaning, str) else meaning
