"""The routes that describe the models."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from tabserve.api.protocols.exchange import Get, json_response, served
from tabserve.api.protocols.native.errors import ERRORS
from tabserve.bundles import store
from tabserve.bundles.manifest import REPORT, DecisionRule, Evaluation, Provenance, read_file
from tabserve.bundles.report import with_version
from tabserve.errors import NotFoundError
from tabserve.inputs.schema import Label, Schema, Value
from tabserve.runtime.model import Model
from tabserve.runtime.registry import Registry

Version = Annotated[str | None, Field(description="A stored version other than the current one.")]

REPORT_PATH = "/models/{name}/report"
# A report is a file from a bundle, and bundles are untrusted: it may show, and do nothing else.
REPORT_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"


class TrialSummary(BaseModel):
    version: str
    share: float | None
    """The share of requests that it answers, or null in shadow."""


class ModelSummary(BaseModel):
    name: str
    version: str
    created: str
    """When this version was made. It tells a model from an earlier one of its name and number."""
    versions: list[str]
    trial: TrialSummary | None
    description: str | None
    labels: tuple[Label, ...]
    features: tuple[str, ...]
    engine: Literal["compiled", "joblib"]
    accuracy: float | None


class ModelList(BaseModel):
    models: list[ModelSummary]


class ModelDetail(ModelSummary):
    schema_: Schema = Field(alias="schema")
    example: dict[str, Value]
    zero_or_one: list[str]
    """The number features whose typical rows hold nothing but 0 and 1."""
    rule: DecisionRule | None
    limits: tuple[str, ...]
    evaluation: Evaluation | None
    provenance: Provenance


def _summary(model: Model, registry: Registry) -> dict[str, Any]:
    manifest, trial = model.manifest, registry.trials.get(model.name)
    return {
        "name": model.name,
        "version": model.version,
        "created": manifest.provenance.created,
        "versions": store.versions(model.path.parent),
        "trial": trial and trial._asdict(),
        "description": manifest.description,
        "labels": model.labels,
        "features": model.schema.names,
        "engine": manifest.engine,
        "accuracy": manifest.evaluation and manifest.evaluation.accuracy,
    }


def _zero_or_one(model: Model) -> list[str]:
    found = []
    for feature, column in zip(model.schema.features, model.sections.background.T, strict=True):
        has_that_range = feature.kind == "number" and (feature.low, feature.high) == (0, 1)
        if has_that_range and np.isin(column[~np.isnan(column)], (0, 1)).all():
            found.append(feature.name)
    return found


def models(request: Request) -> Response:
    registry = served(request)
    summaries = [ModelSummary(**_summary(each, registry)) for each in registry.models.values()]
    return json_response(ModelList(models=summaries))


def model(request: Request, name: str, version: Version = None) -> Response:
    found = served(request).get(name, version)
    manifest = found.manifest
    detail = ModelDetail(
        **_summary(found, served(request)),
        schema=found.schema,
        example=found.schema.example(),
        zero_or_one=_zero_or_one(found),
        rule=manifest.rule,
        limits=manifest.limits,
        evaluation=manifest.evaluation,
        provenance=manifest.provenance,
    )
    return json_response(detail)


def report(request: Request, name: str, version: Version = None) -> Response:
    found = served(request).get(name, version)
    if REPORT not in found.manifest.checksums:
        raise NotFoundError(f"Version {found.version} of {name!r} has no report.")
    page = with_version(read_file(found.path, found.manifest, REPORT), found.version)
    return HTMLResponse(page, headers={"content-security-policy": REPORT_POLICY})


ROUTES = (
    Get("/models", ERRORS, models, "Models", "List the models", {"response_model": ModelList}),
    Get(
        "/models/{name}",
        ERRORS,
        model,
        "Models",
        "Describe a model",
        {"response_model": ModelDetail},
        parameters=("version",),
    ),
    Get(
        REPORT_PATH,
        ERRORS,
        report,
        "Models",
        "Read a model's report",
        {"response_class": HTMLResponse},
        parameters=("version",),
    ),
)
