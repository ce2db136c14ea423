"""The extensions of V2 that Triton's client calls: configuration, index and statistics."""

from functools import partial
from typing import Any

import orjson
from starlette.requests import Request

from tabserve.api.monitoring.journalling import Journalling
from tabserve.api.protocols.exchange import JSON_HEADERS, Action, Call, Get, Json, Reply, served
from tabserve.api.protocols.v2 import ERRORS
from tabserve.api.protocols.v2_metadata import TensorMetadata, metadata, model_metadata
from tabserve.api.service import Service


def configuration(request: Request, name: str, version: str | None = None) -> dict[str, Any]:
    described = metadata(served(request).get(name, version), [])
    return {
        "name": name,
        "platform": described["platform"],
        "max_batch_size": 0,  # This means that a tensor's `dims` include its rows.
        "input": list(map(_configured, described["inputs"])),
        "output": list(map(_configured, described["outputs"])),
    }


def _configured(tensor: TensorMetadata) -> Json:
    kind = "STRING" if tensor["datatype"] == "BYTES" else tensor["datatype"]
    return {"name": tensor["name"], "data_type": f"TYPE_{kind}", "dims": tensor["shape"]}


def statistics(request: Request, name: str, version: str | None = None) -> dict[str, Any]:
    model, totals = served(request).get(name, version), request.app.state.traffic.totals()
    answered = [
        int(counts[:-1].sum())
        for key, counts in totals.requests.items()
        if (key.model, key.version, key.status) == (name, model.version, 200)
    ]
    counts = {
        "inference_count": totals.labels[name, model.version].total(),
        "execution_count": sum(answered),
    }
    return {"model_stats": [{"name": name, "version": model.version, **counts}]}


def all_statistics(request: Request) -> dict[str, Any]:
    if "stats" in served(request).models:  # The path is also that of such a model's metadata.
        return dict(model_metadata(request, "stats"))
    each = (statistics(request, name)["model_stats"][0] for name in served(request).models)
    return {"model_stats": list(each)}


async def index(service: Service, journalling: Journalling | None, call: Call) -> Reply:
    models = map(service.models.get, service.models.names())
    content = [{"name": each.name, "version": each.version, "state": "READY"} for each in models]
    return 200, JSON_HEADERS, orjson.dumps(content)


_get = partial(Get, errors=ERRORS, parameters=("version",))

ROUTES = (
    Action("/v2/repository/index", ERRORS, None, index),
    _get("/v2/models/stats", endpoint=all_statistics),
    _get("/v2/models/{name}/stats", endpoint=statistics),
    _get("/v2/models/{name}/versions/{version}/stats", endpoint=statistics),
    _get("/v2/models/{name}/config", endpoint=configuration),
    _get("/v2/models/{name}/versions/{version}/config", endpoint=configuration),
)
