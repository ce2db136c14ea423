"""What V2 says of the server and of its models."""

from typing import Literal, TypedDict

from starlette.requests import Request

from tabserve import __version__
from tabserve.api.protocols.exchange import require_a_model, served
from tabserve.bundles import store
from tabserve.runtime.model import Model

LABEL_TYPES = {str: "BYTES", int: "INT64", float: "FP64", bool: "BOOL"}
FEATURE_TYPES = {"number": "FP64", "boolean": "BOOL"}


class ServerMetadata(TypedDict):
    name: Literal["tabserve"]
    version: str
    extensions: list[str]


class ServerLive(TypedDict):
    live: bool


class ServerReady(TypedDict):
    ready: bool


class TensorMetadata(TypedDict):
    name: str
    datatype: str
    shape: list[int]


class ModelMetadata(TypedDict):
    name: str
    versions: list[str]
    platform: Literal["tabserve"]
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ModelReady(TypedDict):
    name: str
    ready: bool


def metadata(model: Model, versions: list[str]) -> ModelMetadata:
    return {
        "name": model.name,
        "versions": versions,
        "platform": "tabserve",
        "inputs": [
            {"name": f.name, "datatype": FEATURE_TYPES.get(f.kind, "BYTES"), "shape": [-1]}
            for f in model.schema.features
        ],
        "outputs": [
            {"name": "predict", "datatype": LABEL_TYPES[type(model.labels[0])], "shape": [-1]},
            {"name": "predict_proba", "datatype": "FP64", "shape": [-1, len(model.labels)]},
        ],
    }


async def server_metadata() -> ServerMetadata:
    extensions = ["binary_tensor_data", "classification", "model_configuration", "statistics"]
    return {"name": "tabserve", "version": __version__, "extensions": extensions}


async def live() -> ServerLive:
    return {"live": True}


async def server_ready(request: Request) -> ServerReady:
    require_a_model(served(request))
    return {"ready": True}


def model_metadata(request: Request, name: str, version: str | None = None) -> ModelMetadata:
    model = served(request).get(name, version)
    return metadata(model, store.versions(model.path.parent))


def model_ready(request: Request, name: str, version: str | None = None) -> ModelReady:
    return {"name": served(request).get(name, version).name, "ready": True}
