"""The OpenAPI document: the table of routes, with each model's real fields, labels and replies."""

from collections.abc import Mapping, Sequence
from urllib.parse import quote

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import TypeAdapter

from tabserve import __version__
from tabserve.api.pages.examples import Examples
from tabserve.api.protocols.exchange import Action, Json, Post, Route, Scoring
from tabserve.api.protocols.shapes import label_schema, plain_markdown, record_schema, ref, titled
from tabserve.bundles import store
from tabserve.errors import MAX_LISTED
from tabserve.runtime.model import Model

INTRODUCTION = (
    "Classifiers over HTTP. Each model's routes show its fields, its labels, and examples with "
    "their real replies. The [home page](./) has a form to try each model with."
)
FAILURES = {
    400: "The body cannot be read",
    401: "The API key is missing or wrong",
    404: "No such model or version",
    408: "The body took too long to arrive",
    409: "That version's bundle is refused",
    413: "Past a limit on bytes, rows, cells or nesting",
    415: "An encoding or format that this route does not take",
    503: "Too busy, or no model is loaded",
}


def document(app: FastAPI, models: Mapping[str, Model], version: str | None) -> Json:
    """`version` is given if the models are not the current ones, so requests must name it."""
    settings, routes = app.state.settings, app.state.routes
    if settings.journal is None:
        routes = [route for route in routes if not isinstance(route, Action)]
    spec = get_openapi(
        title="tabserve",
        version=__version__,
        description=INTRODUCTION,
        routes=app.routes,
        separate_input_output_schemas=False,
    )
    spec["components"]["schemas"] = _schemas(spec["components"]["schemas"], routes, models)
    spec["tags"] = [{"name": "Any model"}] + [
        {"name": name, "description": _introduction(model, version is None)}
        for name, model in models.items()
    ]
    if settings.api_key is not None:
        spec["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    posts: Json = {}
    examples = Examples(settings, models, app.state.answer)
    for route in routes:
        operations = {}
        if isinstance(route, Post) and route.describe and models:
            operations = route.describe(route.path, models)
            posts |= {path: {"post": each} for path, each in operations.items()}
        elif route.path in spec["paths"]:
            operations = {route.path: spec["paths"][route.path]["get"]}
        for path, operation in operations.items():
            _add_refusals(route, operation)
            _fill_parameters(operation, models, version)
            if settings.api_key is not None and route.needs_key:
                operation["security"] = [{"key": []}]
            if isinstance(route, Scoring):
                examples.add_replies(route, path, operation)
    spec["paths"] = posts | spec["paths"]
    return spec


def _introduction(model: Model, is_current: bool) -> str:
    name, target = quote(model.name), model.schema.target
    labels = ", ".join(model.label_names[:MAX_LISTED])
    if len(model.labels) > MAX_LISTED:
        labels += f" and {len(model.labels) - MAX_LISTED} more"
    version = f"**Version {model.version}**"
    sentences = [
        f"{version}, the current one," if is_current else version,
        plain_markdown(f"predicts {target or 'a label'} as one of: {labels}."),
        plain_markdown(model.manifest.description or ""),
        f"Read its [report](models/{name}/report?version={model.version}).",
    ]
    others = [each for each in store.versions(model.path.parent) if each != model.version]
    if others:
        links = [f"[{each}](docs?model={name}&version={each})" for each in others[-MAX_LISTED:]]
        sentences.append(f"Other versions: {', '.join(links)}.")
    return " ".join(filter(None, sentences))


def _schemas(known: Json, routes: Sequence[Route], models: Mapping[str, Model]) -> Json:
    posts = [route for route in routes if isinstance(route, Post)]
    shapes = [route.errors.shape for route in routes]
    shapes += [shape for route in posts for shape in route.shapes]
    _, definitions = TypeAdapter.json_schemas(
        [(shape, "validation", TypeAdapter(shape)) for shape in dict.fromkeys(shapes)],
        ref_template="#/components/schemas/{model}",
    )
    schemas: Json = known | definitions["$defs"]
    # FastAPI describes refusals of its own, which no route here gives.
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    for model in models.values():
        schemas |= titled(model, {"record": record_schema(model), "label": label_schema(model)})
        for route in posts:
            if route.own_shapes:
                schemas |= titled(model, route.own_shapes(model))
    return schemas


def _add_refusals(route: Route, operation: Json) -> None:
    invalid = {route.errors.invalid_status: "The input does not fit"}
    if isinstance(route, Post):
        failures = FAILURES | invalid
    elif route.needs_key:
        failures = {status: FAILURES[status] for status in (401, 404, 409)} | invalid
    else:
        failures = {503: FAILURES[503]}
    operation["responses"].pop("422", None)
    for status, description in sorted(failures.items()):
        content = {"application/json": {"schema": ref(route.errors.shape.__name__)}}
        operation["responses"][str(status)] = {"description": description, "content": content}


def _fill_parameters(operation: Json, models: Mapping[str, Model], version: str | None) -> None:
    for parameter in operation.get("parameters", ()):
        if parameter["name"] == "name" and models:
            parameter["schema"]["enum"] = list(models)
            parameter["example"] = next(iter(models))
        elif parameter["name"] == "version" and version:
            parameter["example"] = version
