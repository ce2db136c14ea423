"""The four prediction routes: with the model in the body or the path, with `_proba` or not."""

from collections.abc import Mapping
from typing import Any

import orjson
from pydantic_core import SchemaValidator, ValidationError, core_schema

from tabserve.analysis.conformal import prediction_sets
from tabserve.api.protocols.bodies import parse_json
from tabserve.api.protocols.describing import (
    TABLE_PARAMETERS,
    batch_example,
    json_body,
    operation,
    table_body,
)
from tabserve.api.protocols.exchange import (
    JSON_HEADERS,
    Call,
    Encode,
    Json,
    Reply,
    Scoring,
    from_pydantic,
)
from tabserve.api.protocols.native import replies
from tabserve.api.protocols.native.errors import ERRORS
from tabserve.api.protocols.native.scored_csv import decode_for_csv
from tabserve.api.protocols.shapes import list_of, own
from tabserve.api.protocols.sources import Location, Records, TableBody
from tabserve.api.protocols.tables import is_table, wants_csv
from tabserve.api.service import Job, Scored, Service
from tabserve.errors import InvalidInputError, invalid
from tabserve.inputs.rows import Notice
from tabserve.inputs.uniform import UniformRecords
from tabserve.journal.ids import MAX_ID_LENGTH, id_texts
from tabserve.runtime.model import Model

FEATURES, INSTANCES = Location(("features",), single=True), Location(("instances",))
RECORD, RECORDS = Location(single=True), Location()
BATCH_KEYS = "instances", "model", "ids"
LISTS = list, UniformRecords

# A long reply is written a part at a time, since its objects take five times the room of its text.
CELLS_PER_PART = 30_000


_ANYTHING = core_schema.typed_dict_field(core_schema.any_schema(), required=False)
_check_envelope = SchemaValidator(
    core_schema.typed_dict_schema(
        {
            "model": core_schema.typed_dict_field(core_schema.str_schema(strict=True)),
            "features": _ANYTHING,
            "instances": _ANYTHING,
            "id": _ANYTHING,
            "ids": _ANYTHING,
        },
        extra_behavior="forbid",
    )
).validate_python


def decode_envelope(service: Service, call: Call) -> tuple[Job, Encode]:
    if call.query.reasons:
        raise _reasons_need_csv()
    if is_table(call):
        message = "Send a table to /models/<name>/predict, which names the model."
        raise invalid((), message, "csv_invalid")
    try:
        envelope = _check_envelope(parse_json(call.body, service.settings, uniform=BATCH_KEYS))
    except ValidationError as error:
        raise from_pydantic(error, "body") from None
    name = call.name = envelope["model"]
    proba = call.route.path.endswith("_proba")
    if "features" in envelope and "instances" not in envelope:
        source, encode = Records([envelope["features"]], 1, FEATURES, call.query), _one
    elif "features" not in envelope and isinstance(records := envelope.get("instances"), LISTS):
        source, encode = Records(records, len(records), INSTANCES, call.query), _many
    else:
        raise invalid((), "Give either `features`, one record, or `instances`, a list.", "missing")
    ids = _envelope_ids(envelope, source) if len(envelope) > 2 else None
    return Job(name, source, proba, 0, ids), encode


def _envelope_ids(envelope: Json, source: Records) -> list[object] | None:
    key, other = ("id", "ids") if source.location.single else ("ids", "id")
    if other in envelope:
        raise invalid((other,), "Give `id` beside `features`, or `ids` beside `instances`.")
    if envelope[key] is None:
        return None
    ids = [envelope[key]] if source.location.single else envelope[key]
    if not isinstance(ids, list) or len(ids) != source.count:
        raise invalid((key,), f"Expected a list of {source.count:,}, with an id for each instance.")
    try:
        id_texts(ids, key)
    except InvalidInputError as error:
        problem = error.problems[0]
        raise invalid((key,) if key == "id" else (key, problem.loc[0]), problem.msg, "id") from None
    return ids


def decode_rows(service: Service, call: Call) -> tuple[Job, Encode]:
    name, proba = call.name or "", call.route.path.endswith("_proba")
    has_table = is_table(call)
    if has_table and wants_csv(call):
        return decode_for_csv(service, call)
    if call.query.reasons:
        raise _reasons_need_csv()
    if has_table:
        return Job(name, TableBody(call, service.settings), proba), _many
    records = bare_records(service, call)
    return Job(name, records, proba), _one if records.location.single else _many


def _reasons_need_csv() -> InvalidInputError:
    message = "Reasons are columns of a CSV reply to a table. For JSON, use /models/<name>/explain."
    return invalid(("query", "reasons"), message)


def bare_records(service: Service, call: Call) -> Records:
    content = parse_json(call.body, service.settings, uniform=())
    if isinstance(content, LISTS):
        return Records(content, len(content), RECORDS, call.query)
    return Records([content], 1, RECORD, call.query)


def predictions(call: Call, job: Job, scored: Scored) -> list[Json]:
    model, scores = scored.model, scored.scores
    labels = model.labels
    found: list[Json] = [
        {"label": labels[choice], "probability": probability, "warnings": ()}
        for choice, probability in zip(scores.choices.tolist(), scores.confidence.tolist())  # noqa: B905
    ]
    for row, notices in scores.warnings.items():
        found[row]["warnings"] = notices
    if scored.ids:
        for prediction, row_id in zip(found, scored.ids):  # noqa: B905
            if row_id is not None:
                prediction["id"] = row_id
    if job.with_probabilities:
        names = model.label_names
        for prediction, values in zip(found, scores.probabilities.tolist(), strict=True):
            prediction["probabilities"] = dict(zip(names, values))  # noqa: B905
    if call.query.coverage:
        sets = prediction_sets(model, scores, call.query.coverage)
        for prediction, members in zip(found, sets, strict=True):
            prediction["set"] = members
    return found


def heading(job: Job, model: Model) -> Json:
    """How every reply to a list of rows begins."""
    content: Json = {"model": model.name, "version": model.version}
    if isinstance(job.source, TableBody) and job.source.found.notes:
        content["notes"] = job.source.found.notes
    return content


def _one(service: Service, call: Call, job: Job, scored: Scored) -> Reply:
    model = scored.model
    content = {"model": model.name, "version": model.version, **predictions(call, job, scored)[0]}
    return 200, JSON_HEADERS, orjson.dumps(content)


def _many(service: Service, call: Call, job: Job, scored: Scored) -> Reply:
    service.check_warnings(scored.scores)
    pieces: list[Any] = [orjson.dumps(heading(job, scored.model))[:-1], b',"predictions":[']
    for at, part in enumerate(scored.parts(max(1, CELLS_PER_PART // len(scored.model.labels)))):
        if at:
            pieces.append(b",")
        pieces.append(memoryview(orjson.dumps(predictions(call, job, part)))[1:-1])
    return 200, JSON_HEADERS, b"".join([*pieces, b"]}"])


_ID = {"type": ["string", "integer"], "maxLength": MAX_ID_LENGTH}
_IDS: dict[str, Json] = {
    "features": {"id": {**_ID, "description": "Names the row, for its outcome and its version."}},
    "instances": {"ids": {"type": "array", "items": _ID, "description": "One for each instance."}},
}
_PARAMETERS = "version coverage trial strict"


def _summary_and_kind(path: str) -> tuple[str, str]:
    if path.endswith("_proba"):
        return "Predict every class's probability", "proba"
    return "Predict labels", "prediction"


def _envelope_schema(model: Model, key: str, rows: Json) -> Json:
    return {
        "type": "object",
        "properties": {"model": {"type": "string", "const": model.name}, key: rows, **_IDS[key]},
        "required": ["model", key],
        "additionalProperties": False,
    }


def _own_shapes(model: Model) -> Json:
    record = own(model, "record")
    return {
        "request": _envelope_schema(model, "features", record),
        "request_batch": _envelope_schema(model, "instances", list_of(record)),
        **replies.prediction_shapes(model),
        **replies.probability_shapes(model),
    }


def _describe_envelope(path: str, models: Mapping[str, Model]) -> dict[str, Json]:
    summary, kind = _summary_and_kind(path)
    requests, answers = [], []
    examples: Json = {}
    for name, model in models.items():
        requests += replies.one_or_many(model, "request")
        answers += replies.one_or_many(model, kind)
        examples[f"{name}: one record"] = {"model": name, "features": model.schema.example()}
        examples[f"{name}: a batch"] = {"model": name, "instances": batch_example(model)}
    body = json_body({"oneOf": requests}, examples)
    parameters = f"{_PARAMETERS} decimal"
    return {path: operation("Any model", summary, body, {"anyOf": answers}, parameters)}


def rows_body(model: Model) -> Json:
    """One record, a list of them, or a table."""
    record, batch = own(model, "record"), batch_example(model)
    examples = {"One record": model.schema.example(), "A batch": batch}
    return json_body({"anyOf": [record, list_of(record)]}, examples) | table_body(batch)


def _describe_rows(path: str, models: Mapping[str, Model]) -> dict[str, Json]:
    summary, kind = _summary_and_kind(path)
    parameters = f"{_PARAMETERS} reasons label {TABLE_PARAMETERS}"
    operations = {}
    for name, model in models.items():
        answer = {"anyOf": replies.one_or_many(model, kind)}
        found = operation(name, summary, rows_body(model), answer, parameters)
        as_csv = {"type": "string", "description": "For a table, its rows with their answers."}
        found["responses"]["200"]["content"]["text/csv"] = {"schema": as_csv}
        operations[path.format(name=name)] = found
    return operations


ROUTES = (
    Scoring(
        "/predict",
        ERRORS,
        _describe_envelope,
        decode_envelope,
        shapes=(Notice,),
        own_shapes=_own_shapes,
    ),
    Scoring("/predict_proba", ERRORS, _describe_envelope, decode_envelope),
    Scoring("/models/{name}/predict", ERRORS, _describe_rows, decode_rows),
    Scoring("/models/{name}/predict_proba", ERRORS, _describe_rows, decode_rows),
)
