"""A table's reply as CSV, in the columns that `tabserve predict` writes."""

from dataclasses import replace
from typing import Any

from tabserve.analysis.conformal import prediction_sets
from tabserve.api.protocols.exchange import Call, Encode, Headers, Reply
from tabserve.api.protocols.native.reasons import check_count, explained_labels, rows_scored_for
from tabserve.api.protocols.sources import TableBody
from tabserve.api.service import Job, Scored, Service
from tabserve.batch import output
from tabserve.batch.reasons import reason_columns, reason_names
from tabserve.batch.scoring import answers
from tabserve.inputs.spellings import as_text

CSV_HEADERS: Headers = (
    (b"content-type", b"text/csv; charset=utf-8"),
    (b"x-content-type-options", b"nosniff"),
)
# Proxies refuse a reply whose headers are over about 4 kB.
MAX_NOTES_BYTES = 2000
# Reasons cost far more than predictions. `tabserve predict --reasons` has no limit.
MAX_ROWS_WITH_REASONS = 10_000


def decode_for_csv(service: Service, call: Call) -> tuple[Job, Encode]:
    job = Job(call.name or "", TableBody(call, service.settings), with_probabilities=True)
    if call.query.reasons:
        job.extra_rows = rows_scored_for(job.source.count, MAX_ROWS_WITH_REASONS)
    return job, _encode


def _encode(service: Service, call: Call, job: Job, scored: Scored) -> Reply:
    assert isinstance(job.source, TableBody)
    service.check_warnings(scored.scores)
    model, read, added = scored.model, job.source.found, _added_columns(call, job, scored)
    found = answers(model, scored.scores)
    found = replace(found, notes=[*found.notes, *added.values()])
    names = output.column_names(model.schema, read.table, model.labels, list(added))
    headers = (*CSV_HEADERS, (b"tabserve-version", model.version.encode()))
    if read.notes:
        headers += ((b"tabserve-notes", _as_header(" ".join(read.notes))),)
    return 200, headers, output.csv_header(names) + output.csv_rows(read.cells.rows, found)


def _added_columns(call: Call, job: Job, scored: Scored) -> dict[str, list[Any]]:
    """The columns that follow the label, the probabilities and the warnings."""
    model, query, count = scored.model, call.query, len(scored.scores.choices)
    added: dict[str, list[Any]] = {}
    if query.coverage:
        sets = prediction_sets(model, scored.scores, query.coverage)
        added["set"] = ["|".join(map(as_text, each)) for each in sets]
    added["model_version"] = [model.version] * count
    if query.reasons:
        check_count(count, MAX_ROWS_WITH_REASONS)
        columns = reason_columns(model, scored.rows, explained_labels(call, scored), query.reasons)
        added |= zip(reason_names(model, query.reasons), columns, strict=True)
    given = job.source.column(model, model.schema.id) if model.schema.id else None
    if scored.ids and any(scored.ids) and scored.ids != given:
        added["id"] = list(map(as_text, scored.ids))
    return added


def _as_header(text: str) -> bytes:
    """Printable ASCII, with backslash escapes for the rest: a note can quote a column's name."""
    escaped = text.encode("unicode_escape")
    return escaped if len(escaped) <= MAX_NOTES_BYTES else escaped[:MAX_NOTES_BYTES] + b"..."
