"""The Open Inference Protocol (V2) over REST, with its binary tensor extension."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, NamedTuple, NotRequired, TypedDict

import numpy as np
import orjson
from pydantic import Field, TypeAdapter, ValidationError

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
)
from tabserve.api.protocols.shapes import ref
from tabserve.api.protocols.tensors import Tensor, Tensors, pack
from tabserve.api.protocols.v2_metadata import (
    LABEL_TYPES,
    live,
    metadata,
    model_metadata,
    model_ready,
    server_metadata,
    server_ready,
)
from tabserve.api.service import Job, Scored, Service
from tabserve.errors import TabserveError, invalid, listed
from tabserve.inputs.rows import Scores
from tabserve.runtime.model import Model

OUTPUTS = ("predict", "predict_proba")


class OutputParameters(TypedDict, total=False):
    binary_data: bool
    classification: Annotated[int, Field(ge=0)]


class RequestedOutput(TypedDict):
    name: str
    parameters: NotRequired[OutputParameters | None]


class Wanted(NamedTuple):
    name: str
    is_binary: bool
    top_classes: int
    """If not 0, the output is this many of the likeliest classes, as probability:index:label."""


class InferenceRequest(TypedDict):
    id: NotRequired[str | None]
    inputs: Annotated[list[Tensor], Field(min_length=1, fail_fast=True)]
    outputs: NotRequired[Annotated[list[RequestedOutput], Field(max_length=8)] | None]
    parameters: NotRequired[dict[str, Any] | None]


class InferenceReply(TypedDict):
    model_name: str
    model_version: str
    id: str
    parameters: NotRequired[dict[str, Any]]
    outputs: list[Tensor]


class InferenceRefusal(TypedDict):
    error: str


_check_request = TypeAdapter(InferenceRequest).validator.validate_python


def decode(service: Service, call: Call) -> tuple[Job, Encode]:
    length = call.headers.get(b"inference-header-content-length", b"%d" % len(call.body))
    if not length.isdigit() or len(length) > 18 or int(length) > len(call.body):
        raise invalid((), "Inference-Header-Content-Length does not fit the body.")
    try:
        request: InferenceRequest = _check_request(
            parse_json(call.body[: int(length)], service.settings, nan_is_null=True)
        )
    except ValidationError as error:
        raise from_pydantic(error) from None
    # MLServer's codecs mark their requests, and decode exactly one output, as a column.
    parts: list[Any] = [request, request["inputs"][0]]
    codec = any("content_type" in (part.get("parameters") or ()) for part in parts)
    wanted = _wanted(request, OUTPUTS[:1] if codec else OUTPUTS)
    source = Tensors(request["inputs"], memoryview(call.body)[int(length) :], call.query)
    by_class = any(each.name == "predict_proba" or each.top_classes for each in wanted)
    job = Job(call.name or "", source, with_probabilities=by_class)
    # The request's id names its row if it has just one. For several it cannot tell them apart.
    row_id, needs_id = request.get("id"), service.has_journal or job.name in service.models.trials
    if row_id and needs_id and source.row_count(service.models.get(job.name).schema) == 1:
        job.ids = [row_id]
    return job, partial(_encode, request.get("id") or "", wanted, codec)


def _wanted(request: InferenceRequest, default: Sequence[str]) -> list[Wanted]:
    all_binary = (request.get("parameters") or {}).get("binary_data_output") is True
    wanted = {}
    for each in request.get("outputs") or ():
        name, options = each["name"], each.get("parameters") or {}
        if name not in OUTPUTS:
            raise invalid((), f"There is no output {listed([name])}. There are: {listed(OUTPUTS)}.")
        is_binary = options.get("binary_data", all_binary)
        wanted[name] = Wanted(name, is_binary, options.get("classification", 0))
    return list(wanted.values()) or [Wanted(name, all_binary, 0) for name in default]


def _encode(
    request_id: str,
    wanted: Sequence[Wanted],
    codec: bool,
    service: Service,
    call: Call,
    job: Job,
    scored: Scored,
) -> Reply:
    model, scores = scored.model, scored.scores
    content: Json = {"model_name": model.name, "model_version": model.version, "id": request_id}
    if scores.warnings:
        row = min(scores.warnings)
        first = "{feature}: {message}".format_map(scores.warnings[row][0])
        content["parameters"] = {
            "rows_with_warnings": len(scores.warnings),
            "first_warning": f"Row {row}, {first}",
        }
    if scored.ids and service.has_journal:
        if len(scored.ids) == 1 and not request_id:
            content["id"] = str(scored.ids[0])
        elif len(scored.ids) > 1:
            content.setdefault("parameters", {})["ids"] = orjson.dumps(scored.ids).decode()
    content["outputs"] = outputs = [_output(each, model, scores, codec) for each in wanted]
    binary = [pack(tensor) for tensor, each in zip(outputs, wanted, strict=True) if each.is_binary]
    head = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
    if not binary:
        return 200, JSON_HEADERS, head
    headers = (
        (b"content-type", b"application/octet-stream"),
        (b"inference-header-content-length", b"%d" % len(head)),
    )
    return 200, headers, b"".join([head, *binary])


def _output(wanted: Wanted, model: Model, scores: Scores, codec: bool) -> dict[str, Any]:
    count = len(scores.choices)
    tensor: dict[str, Any] = {"name": wanted.name}
    if wanted.top_classes:
        order = np.argsort(-scores.probabilities, axis=1, kind="stable")[:, : wanted.top_classes]
        chances = np.take_along_axis(scores.probabilities, order, axis=1)
        ranked = zip(chances.ravel().tolist(), order.ravel().tolist(), strict=True)
        tensor["datatype"], tensor["shape"] = "BYTES", order.shape
        tensor["data"] = [f"{chance:f}:{at}:{model.label_names[at]}" for chance, at in ranked]
    elif wanted.name == "predict":
        tensor["datatype"] = LABEL_TYPES[type(model.labels[0])]
        tensor["shape"] = [count, 1] if codec else [count]
        tensor["data"] = model.label_array[scores.choices].tolist()
    else:
        tensor["datatype"], tensor["shape"] = "FP64", [count, len(model.labels)]
        tensor["data"] = scores.probabilities.ravel()
        tensor["parameters"] = {"labels": orjson.dumps(model.labels).decode()}
    if codec:
        tensor.setdefault("parameters", {})["content_type"] = "np"
    return tensor


def _example(model: Model, records: list[Json]) -> Json:
    tensors = [
        {**tensor, "shape": [len(records)], "data": [each[tensor["name"]] for each in records]}
        for tensor in metadata(model, [])["inputs"]
    ]
    return {"inputs": tensors}


def _describe(path: str, models: Mapping[str, Model]) -> dict[str, Json]:
    operations = {}
    for name, model in models.items():
        examples = {
            "One record": _example(model, [model.schema.example()]),
            "A batch": _example(model, batch_example(model)),
        }
        body, answer = json_body(ref("InferenceRequest"), examples), ref("InferenceReply")
        found = operation(name, "V2: infer", body, answer, "version strict")
        operations[path.format(name=name)] = found
    return operations


def _refusal(error: TabserveError, status: int) -> Json:
    return {"error": str(error)}


ERRORS = Errors(400, _refusal, InferenceRefusal)
_get = partial(Get, errors=ERRORS, tag=OTHER_PROTOCOLS)
_model_get = partial(_get, parameters=("version",))

ROUTES = (
    Scoring(
        "/v2/models/{name}/infer",
        ERRORS,
        _describe,
        decode,
        shapes=(InferenceRequest, InferenceReply),
    ),
    Scoring("/v2/models/{name}/versions/{version}/infer", ERRORS, None, decode),
    _get("/v2", endpoint=server_metadata, summary="V2: server metadata"),
    _get("/v2/health/live", endpoint=live, summary="V2: whether it is alive", needs_key=False),
    _get(
        "/v2/health/ready",
        endpoint=server_ready,
        summary="V2: whether the server can predict",
        needs_key=False,
    ),
    _model_get("/v2/models/{name}", endpoint=model_metadata, summary="V2: model metadata"),
    _model_get("/v2/models/{name}/versions/{version}", endpoint=model_metadata),
    _model_get(
        "/v2/models/{name}/ready", endpoint=model_ready, summary="V2: whether a model can predict"
    ),
    _model_get("/v2/models/{name}/versions/{version}/ready", endpoint=model_ready),
)
