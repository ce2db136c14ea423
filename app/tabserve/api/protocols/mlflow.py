"""MLflow's scoring protocol: `POST /invocations`, `GET /ping` and `GET /version`."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, NotRequired, TypedDict

import orjson
from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from tabserve.api.protocols.bodies import parse_json
from tabserve.api.protocols.describing import (
    OTHER_PROTOCOLS,
    batch_example,
    json_body,
    operation,
)
from tabserve.api.protocols.exchange import (
    JSON_HEADERS,
    Call,
    Encode,
    Errors,
    Get,
    Json,
    Reply,
    Scoring,
    from_pydantic,
    require_a_model,
    served,
)
from tabserve.api.protocols.shapes import ref
from tabserve.api.protocols.sources import Lists, RowsOrColumns, TableBody, lists, rows_or_columns
from tabserve.api.protocols.tables import is_table
from tabserve.api.service import Job, Scored, Service, Source
from tabserve.errors import TabserveError, invalid, listed
from tabserve.inputs import leniency
from tabserve.inputs.schema import Label
from tabserve.runtime.model import Model

# The release of MLflow whose scoring server this is tested against.
PROTOCOL_VERSION = "3.19.0"
ERROR_CODES = {
    401: "UNAUTHENTICATED",
    404: "RESOURCE_DOES_NOT_EXIST",
    500: "INTERNAL_ERROR",
    503: "TEMPORARILY_UNAVAILABLE",
}


class Split(TypedDict):
    columns: NotRequired[list[str | int]]
    data: list[Any]


@with_config(ConfigDict(extra="ignore"))
class Invocation(TypedDict, total=False):
    dataframe_split: Split
    dataframe_records: list[Any]
    instances: RowsOrColumns
    inputs: RowsOrColumns


class InvocationReply(TypedDict):
    predictions: list[Label]
    ids: NotRequired[list[str | float]]
    notes: NotRequired[list[str]]


class InvocationRefusal(TypedDict):
    error_code: str
    message: str


_check_invocation = TypeAdapter(Invocation).validator.validate_python


def decode(service: Service, call: Call) -> tuple[Job, Encode]:
    name = call.name = _model_name(service, call)
    source = TableBody(call, service.settings) if is_table(call) else _json_rows(service, call)
    return Job(name, source), _encode


def _model_name(service: Service, call: Call) -> str:
    if name := call.query.model or service.settings.default_model:
        return name
    served = service.models.names()
    if len(served) != 1:
        raise invalid((), f"Pick one of {listed(served)} with ?model= or TABSERVE_DEFAULT_MODEL.")
    return next(iter(served))


def _json_rows(service: Service, call: Call) -> Source:
    try:
        invocation = _check_invocation(parse_json(call.body, service.settings, nan_is_null=True))
    except ValidationError as error:
        raise from_pydantic(error) from None
    if len(invocation) != 1:
        raise invalid((), f"Give exactly one of {listed(Invocation.__annotations__)}.")
    [(key, data)] = invocation.items()
    if key == "dataframe_split":
        names = [str(name) for name in data.get("columns", ())]
        return lists(key, data["data"], names, call.query, is_table=True)
    if key == "dataframe_records" and set(map(type, data)) == {dict}:
        names = list(dict.fromkeys(chain.from_iterable(data)))
        if len(names) * len(data) > service.settings.max_cells:
            raise service.too_many_cells(f"Its records have {len(names):,} different keys.")
        rows = [list(map(record.get, names)) for record in data]
        return lists(key, rows, names, call.query, is_table=True)
    return rows_or_columns(key, data, call.query)


def _encode(service: Service, call: Call, job: Job, scored: Scored) -> Reply:
    content: Json = {"predictions": scored.model.label_array[scored.scores.choices].tolist()}
    if isinstance(job.source, TableBody):
        notes = list(job.source.found.notes)
    elif isinstance(job.source, Lists) and job.source.is_table:
        notes = _leniency_notes(scored)
    else:
        notes = []
    if scored.ids and service.has_journal:
        content["ids"] = scored.ids
    if notes:
        content["notes"] = notes
    return 200, JSON_HEADERS, orjson.dumps(content)


def _leniency_notes(scored: Scored) -> list[str]:
    """This protocol has no warnings by row, so a frame's are summed up as a table's are."""
    warned = leniency.tally(scored.scores.warnings)
    let_through = leniency.Tally({key: n for key, n in warned.items() if key[1] != "out_of_range"})
    return leniency.summary(let_through, len(scored.scores.choices))


def _describe(path: str, models: Mapping[str, Model]) -> dict[str, Json]:
    examples = {name: {"dataframe_records": batch_example(each)} for name, each in models.items()}
    body = json_body(ref("Invocation"), examples)
    answer = ref("InvocationReply")
    found = operation(OTHER_PROTOCOLS, "MLflow: predict", body, answer, "model version strict")
    found["description"] = "It also takes a table, such as CSV or Parquet."
    choice = {"schema": {"type": "string", "enum": list(models)}, "example": next(iter(models))}
    found["parameters"][0] |= choice
    return {path: found}


async def ping(request: Request) -> Response:
    require_a_model(served(request))
    return Response("\n", media_type="text/plain")


async def version() -> Response:
    return Response(PROTOCOL_VERSION, media_type="text/plain")


def _refusal(error: TabserveError, status: int) -> Json:
    return {"error_code": ERROR_CODES.get(status, "BAD_REQUEST"), "message": str(error)}


ERRORS = Errors(400, _refusal, InvocationRefusal)

ROUTES = (
    Scoring("/invocations", ERRORS, _describe, decode, shapes=(Invocation, InvocationReply)),
    Get(
        "/version",
        ERRORS,
        version,
        OTHER_PROTOCOLS,
        "MLflow: the release whose protocol this is",
        {"response_class": PlainTextResponse},
        needs_key=False,
    ),
    Get(
        "/ping",
        ERRORS,
        ping,
        OTHER_PROTOCOLS,
        "MLflow: whether the server can predict",
        {"response_class": PlainTextResponse},
        needs_key=False,
    ),
)
