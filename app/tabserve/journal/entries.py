"""Answered rows on their way to the journal. They are cheap to make, and are encoded later."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import orjson

from tabserve.bundles.manifest import Evaluation
from tabserve.inputs.dates import format_date
from tabserve.inputs.rows import Indices, Matrix, Rows, Scores
from tabserve.inputs.schema import Feature, Label, Schema
from tabserve.inputs.spellings import as_text
from tabserve.runtime.joining import join_rows
from tabserve.runtime.model import Model

Column = Callable[[str], Sequence[object] | None]
"""Gives a column's values as they were sent, or None if there was no such column."""

# What the objects of an entry, and of each of its rows, take beside its arrays.
ENTRY_BYTES, ROW_BYTES = 900, 100


def now() -> int:
    return time.time_ns() // 1000


class Bundle(NamedTuple):
    """What the journal must know of a version to make sense of its rows, even once it is gone."""

    key: str
    name: str
    version: str
    schema: Schema
    labels: tuple[Label, ...]
    label_codes: dict[str, Label]
    evaluation: Evaluation | None

    @classmethod
    def of(cls, model: Model) -> Bundle:
        manifest = model.manifest
        return cls(
            model.key,
            model.name,
            model.version,
            model.schema,
            model.labels,
            manifest.label_codes,
            manifest.evaluation,
        )

    @property
    def number(self) -> int:
        """The same in every process, so that none has to ask the database for it."""
        return int.from_bytes(hashlib.sha256(self.key.encode()).digest()[:6])


@dataclass(slots=True)
class Entry:
    bundle: Bundle
    is_shadow: bool
    times: list[int]
    """Microseconds since 1970."""
    ids: list[str]
    rows: Rows
    sent: dict[tuple[int, int], str | None]
    """By (row, feature), each value that the model did not know and so scored as another."""
    choices: Indices
    probabilities: Matrix

    def size(self) -> int:
        """About how many bytes this takes in memory."""
        size = ENTRY_BYTES + ROW_BYTES * (len(self.ids) + len(self.sent))
        for texts in (*self.rows.texts.values(), filter(None, self.sent.values())):
            size += sum(map(len, texts))
        return size + self.rows.values.nbytes + self.probabilities.nbytes


def entry_of(
    model: Model,
    rows: Rows,
    scores: Scores,
    ids: list[str],
    times: list[int],
    column: Column,
    is_shadow: bool = False,
) -> Entry:
    sent = _replaced_values(model.schema, scores, column) if scores.warnings else {}
    kept = Rows(rows.values, rows.texts, {})
    return Entry(
        Bundle.of(model), is_shadow, times, ids, kept, sent, scores.choices, scores.probabilities
    )


def _replaced_values(
    schema: Schema, scores: Scores, column: Column
) -> dict[tuple[int, int], str | None]:
    """A retrained model must learn the new category itself, and not what stood in for it."""
    found: dict[tuple[int, int], str | None] = {}
    columns: dict[str, tuple[int, Sequence[object] | None]] = {}
    for row, notices in scores.warnings.items():
        for notice in notices:
            name, code = notice["feature"], notice["code"]
            if code in ("out_of_range", "absent"):
                continue
            if name not in columns:
                columns[name] = schema.names.index(name), column(name)
            at, values = columns[name]
            found[row, at] = None if code == "blank" or values is None else as_text(values[row])
    return found


def joined(entries: Sequence[Entry]) -> list[Entry]:
    """One entry for each bundle, with its rows in their order."""
    groups: dict[tuple[str, bool], list[Entry]] = {}
    for entry in entries:
        groups.setdefault((entry.bundle.key, entry.is_shadow), []).append(entry)
    return [group[0] if len(group) == 1 else _join(group) for group in groups.values()]


def _join(entries: Sequence[Entry]) -> Entry:
    sent, start = {}, 0
    for entry in entries:
        for (row, at), value in entry.sent.items():
            sent[start + row, at] = value
        start += len(entry.ids)
    return Entry(
        entries[0].bundle,
        entries[0].is_shadow,
        list(chain.from_iterable(entry.times for entry in entries)),
        list(chain.from_iterable(entry.ids for entry in entries)),
        join_rows([entry.rows for entry in entries]),
        sent,
        np.concatenate([entry.choices for entry in entries]),
        np.concatenate([entry.probabilities for entry in entries]),
    )


def parts(entry: Entry, size: int) -> Iterator[Entry]:
    """The entry, `size` rows at a time."""
    if len(entry.ids) <= size:
        yield entry
        return
    sent: dict[int, dict[tuple[int, int], str | None]] = {}
    for (row, at), value in entry.sent.items():
        sent.setdefault(row // size, {})[row % size, at] = value
    for start in range(0, len(entry.ids), size):
        cut = slice(start, start + size)
        texts = {at: column[cut] for at, column in entry.rows.texts.items()}
        yield Entry(
            entry.bundle,
            entry.is_shadow,
            entry.times[cut],
            entry.ids[cut],
            Rows(entry.rows.values[cut], texts, {}),
            sent.get(start // size, {}),
            entry.choices[cut],
            entry.probabilities[cut],
        )


def encoded(entry: Entry) -> list[tuple[int, str, str, str, str]]:
    """Each row's time, id and label, and its features and probabilities as JSON arrays."""
    names = list(map(as_text, entry.bundle.labels))
    labels = map(names.__getitem__, entry.choices.tolist())
    columns = labels, _features(entry), _json_rows(entry.probabilities)
    return list(zip(entry.times, entry.ids, *columns, strict=True))


def _json_rows(values: Matrix) -> list[str]:
    text = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return text[1:-1].replace("],[", "]\n[").split("\n")


def _features(entry: Entry) -> list[str]:
    features, rows = entry.bundle.schema.features, entry.rows
    if not entry.sent and all(feature.kind == "number" for feature in features):
        return _json_rows(rows.values)
    columns: list[list[Any]] = [
        list(rows.texts[at]) if feature.kind == "text" else _values(feature, rows.values[:, at])
        for at, feature in enumerate(features)
    ]
    for (row, at), value in entry.sent.items():
        columns[at][row] = value
    return [orjson.dumps(row).decode() for row in zip(*columns, strict=True)]


def _values(feature: Feature, column: Matrix) -> list[Any]:
    """The engine's numbers as the values that they stand for. NaN is written as null."""
    if feature.kind == "number":
        return list(column.tolist())
    if feature.kind == "date":
        return [format_date(days) if days == days else None for days in column.tolist()]
    names = (False, True) if feature.kind == "boolean" else feature.categories
    codes = np.nan_to_num(column, nan=len(names)).astype(np.int64).tolist()
    return [names[code] if code < len(names) else None for code in codes]
