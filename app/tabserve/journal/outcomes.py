"""Joins true labels to predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import sqlalchemy as sa

from tabserve.errors import invalid, listed
from tabserve.journal import tables
from tabserve.journal.database import Journal
from tabserve.journal.sums import Scored, SumChanges, scored_columns

# Outcomes are stored this many to a transaction, so that predictions never wait long to be written.
CHUNK_ROWS = 5000
# The time of an outcome that gives none. Unlike the clock's, it is after any replica's predictions.
LATEST = 2**53


class Outcome(NamedTuple):
    id: str
    label: str
    time: int = LATEST


@dataclass
class Receipt:
    added: int = 0
    corrected: int = 0
    unchanged: int = 0
    unknown: list[Outcome] = field(default_factory=list)
    """Those whose id has no prediction before their time."""


class _Match(NamedTuple):
    row: Scored
    last_outcome: str | None
    """The label of the id's latest answer that has one. Only an outcome without a time needs it."""


def store_outcomes(
    journal: Journal, name: str, outcomes: Sequence[Outcome], receipt: Receipt | None = None
) -> Receipt:
    """Storing is idempotent, so after a failure part of the way the whole can be sent again."""
    receipt = receipt or Receipt()
    chunks = list(_chunks(outcomes))
    # Each chunk is checked as it is stored, but by then the earlier ones would be.
    for chunk in chunks[1:]:
        if any(outcome.time == LATEST for outcome in chunk):
            with journal.transaction() as connection:
                _refuse_unclear(chunk, _matches(journal, connection, name, chunk))
    for chunk in chunks:
        with journal.transaction() as connection:
            attach(journal, connection, name, chunk, receipt)
    return receipt


def _chunks(outcomes: Sequence[Outcome]) -> Iterator[list[Outcome]]:
    """Sorted as the index is. One id's outcomes stay together, and keep their order."""
    chunk: list[Outcome] = []
    for _, of_one_id in groupby(sorted(outcomes, key=attrgetter("id")), attrgetter("id")):
        chunk += of_one_id
        if len(chunk) >= CHUNK_ROWS:
            yield chunk
            chunk = []
    if chunk:
        yield chunk


def attach(
    journal: Journal,
    connection: sa.Connection,
    name: str,
    outcomes: Sequence[Outcome],
    receipt: Receipt,
) -> None:
    """Give each outcome to its id's latest answer before it, and to a shadow's row for the same."""
    sums = SumChanges(journal, connection, name)
    matches = _matches(journal, connection, name, outcomes)
    _refuse_unclear(outcomes, matches)
    # Of several outcomes for one answer, only the last counts.
    last = {match.row.number: place for (place, _), match in sorted(matches.items())}
    changed: list[tuple[int, str, bool, str]] = []
    for place, outcome in enumerate(outcomes):
        if (answer := matches.get((place, False))) is None:
            receipt.unknown.append(outcome)
            continue
        if last[answer.row.number] != place:
            receipt.unchanged += 1
            continue
        _count(receipt, answer.row.actual, outcome.label)
        for row, _ in filter(None, [answer, matches.get((place, True))]):
            if row.actual != outcome.label:
                sums.add(row, row.actual, -1)
                sums.add(row, outcome.label, 1)
                changed.append((row.number, name, row.shadow, outcome.label))
    if changed:
        insert = journal.insert_rows(tables.outcomes, changed)
        connection.execute(
            insert.on_conflict_do_update(
                index_elements=["prediction"], set_={"label": insert.excluded.label}
            )
        )
        sums.write()


def _refuse_unclear(outcomes: Sequence[Outcome], matches: dict[tuple[int, bool], _Match]) -> None:
    """Storing a resent outcome would count it twice. Dropping a new one would skew the measures."""
    unclear = []
    for (place, is_shadow), match in sorted(matches.items()):
        is_repeat = match.row.actual is None and match.last_outcome == outcomes[place].label
        if is_repeat and not is_shadow:
            unclear.append(outcomes[place].id)
    if unclear:
        message = (
            "These ids already have this outcome, and have been predicted again since: "
            f"{listed(unclear)}. Give each outcome its time, to show which prediction it belongs "
            "to. Nothing was stored."
        )
        raise invalid(("time",), message, "missing")


def _count(receipt: Receipt, before: str | None, label: str) -> None:
    if before is None:
        receipt.added += 1
    elif before == label:
        receipt.unchanged += 1
    else:
        receipt.corrected += 1


def _matches(
    journal: Journal, connection: sa.Connection, name: str, outcomes: Sequence[Outcome]
) -> dict[tuple[int, bool], _Match]:
    """By an outcome's place and whether the row is a shadow's. Of two at one time, the later."""
    rows = [(place, outcome.id, outcome.time) for place, outcome in enumerate(outcomes)]
    given = journal.table_of(rows, place=sa.Integer, id=sa.Text, time=sa.BigInteger)
    predictions, earlier = tables.predictions, tables.predictions.alias("earlier")
    latest = (
        sa.select(earlier.c.time)
        .where(earlier.c.id == given.c.id, earlier.c.model == name, ~earlier.c.shadow)
        .where(earlier.c.time <= given.c.time)
        .order_by(earlier.c.time.desc())
        .limit(1)
        .correlate(given)
        .scalar_subquery()
    )
    known = tables.outcomes.alias("known")
    last_outcome = (
        sa.select(known.c.label)
        .join_from(earlier, known, known.c.prediction == earlier.c.number)
        .where(earlier.c.id == given.c.id, earlier.c.model == name, ~earlier.c.shadow)
        .where(given.c.time == LATEST)
        .order_by(earlier.c.time.desc(), earlier.c.number.desc())
        .limit(1)
        .correlate(given)
        .scalar_subquery()
    )
    same = (predictions.c.id == given.c.id) & (predictions.c.model == name)
    # Outer joins keep SQLite from starting with the larger table.
    source = given.outerjoin(predictions, same & (predictions.c.time == latest)).outerjoin(
        tables.outcomes, tables.outcomes.c.prediction == predictions.c.number
    )
    found: dict[tuple[int, bool], _Match] = {}
    query = sa.select(given.c.place, last_outcome, *scored_columns()).select_from(source)
    for place, label, *columns in connection.execute(query).all():
        if columns[0] is not None:
            match = _Match(Scored(*columns), label)
            key = place, match.row.shadow
            found[key] = max(match, found.get(key, match))
    return found
