"""KServe's protocol v1, which is its client's default."""

from collections.abc import Mapping
from functools import partial
from typing import TypedDict

import orjson
from pydantic import TypeAdapter, ValidationError
from starlette.requests import Request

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
    Get,
    Json,
    Reply,
    Scoring,
    from_pydantic,
    served,
)
from tabserve.api.protocols.native.analyses import explained_rows, explaining
from tabserve.api.protocols.shapes import list_of, own, ref
from tabserve.api.protocols.sources import RowsOrColumns, rows_or_columns
from tabserve.api.protocols.v2 import ERRORS
from tabserve.api.protocols.v2_metadata import model_ready
from tabserve.api.service import Job, Scored, Service, Source
from tabserve.errors import invalid
from tabserve.runtime.model import Model


class V1Request(TypedDict, total=False):
    instances: RowsOrColumns
    inputs: RowsOrColumns


class ModelNames(TypedDict):
    models: list[str]


_check_request = TypeAdapter(V1Request).validator.validate_python


def decode(service: Service, call: Call) -> tuple[Job, Encode]:
    return Job(call.name or "", _rows(service, call)), _encode


def decode_explanation(service: Service, call: Call) -> tuple[Job, Encode]:
    return explaining(call, _rows(service, call)), _encode_explanations


def _rows(service: Service, call: Call) -> Source:
    try:
        request = _check_request(parse_json(call.body, service.settings, nan_is_null=True))
    except ValidationError as error:
        raise from_pydantic(error) from None
    if len(request) != 1:
        raise invalid((), "Give either `instances` or `inputs`.")
    [(key, data)] = request.items()
    return rows_or_columns(key, data, call.query)


def _encode(service: Service, call: Call, job: Job, scored: Scored) -> Reply:
    model = scored.model
    content: Json = {"predictions": model.label_array[scored.scores.choices].tolist()}
    if scored.ids and service.has_journal:
        content["ids"] = scored.ids
    headers = (*JSON_HEADERS, (b"tabserve-version", model.version.encode()))
    return 200, headers, orjson.dumps(content)


def _encode_explanations(service: Service, call: Call, job: Job, scored: Scored) -> Reply:
    return 200, JSON_HEADERS, orjson.dumps({"explanations": explained_rows(call, job, scored)})


def _own_shapes(model: Model) -> Json:
    properties = {
        "predictions": list_of(own(model, "label")),
        "ids": list_of({"type": ["string", "number"]}) | {"description": "Only with a journal."},
    }
    return {"v1_reply": {"type": "object", "properties": properties, "required": ["predictions"]}}


def _describe(path: str, models: Mapping[str, Model]) -> dict[str, Json]:
    return {
        path.format(name=name): operation(
            name,
            "KServe v1: predict",
            json_body(ref("V1Request"), {"A batch": {"instances": batch_example(model)}}),
            own(model, "v1_reply"),
            "version strict",
        )
        for name, model in models.items()
    }


async def model_names(request: Request) -> ModelNames:
    return {"models": list(served(request).models)}


_get = partial(Get, errors=ERRORS, tag=OTHER_PROTOCOLS)

# Its check that the server is alive is `GET /`, which the home page's route answers.
ROUTES = (
    Scoring(
        "/v1/models/{name}:predict",
        ERRORS,
        _describe,
        decode,
        shapes=(V1Request,),
        own_shapes=_own_shapes,
    ),
    Scoring("/v1/models/{name}:explain", ERRORS, None, decode_explanation, is_traffic=False),
    _get("/v1/models", endpoint=model_names, summary="KServe v1: list the models"),
    _get(
        "/v1/models/{name}",
        endpoint=model_ready,
        summary="KServe v1: whether a model can predict",
        parameters=("version",),
    ),
)
