"""What every protocol is made of: its routes, a request with a body, and a reply."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import parse_qsl

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from tabserve.api.monitoring.journalling import Journalling
from tabserve.api.service import Job, Scored, Service
from tabserve.errors import (
    MAX_PROBLEMS,
    BundleError,
    InvalidInputError,
    NotFoundError,
    Problem,
    TabserveError,
    TooLargeError,
    suggestion,
)
from tabserve.runtime.model import Model
from tabserve.runtime.registry import Registry

Json = dict[str, Any]
Headers = tuple[tuple[bytes, bytes], ...]
Reply = tuple[int, Headers, bytes]

JSON_HEADERS: Headers = ((b"content-type", b"application/json"),)
STATUSES = {NotFoundError: 404, TooLargeError: 413, BundleError: 409}


class HttpError(TabserveError):
    """A refusal that is about the request and not about its rows."""

    def __init__(self, status: int, message: str, headers: Headers = ()) -> None:
        super().__init__(status, message, headers)
        self.status, self.message, self.headers = status, message, headers

    def __str__(self) -> str:
        return self.message


def unavailable(message: str) -> HttpError:
    return HttpError(503, message, ((b"retry-after", b"1"),))


def from_pydantic(error: ValidationError, *place: str) -> InvalidInputError:
    found = error.errors(include_url=False, include_input=False)[:MAX_PROBLEMS]
    return InvalidInputError([Problem((*place, *e["loc"]), e["msg"], e["type"]) for e in found])


@dataclass(frozen=True)
class Errors:
    """How one protocol's clients expect a refusal."""

    invalid_status: int
    """The status for input that does not fit."""
    content: Callable[[TabserveError, int], Json]
    shape: Any
    """The content's type, for OpenAPI."""

    def reply(self, error: TabserveError) -> Reply:
        if isinstance(error, HttpError):
            status, headers = error.status, JSON_HEADERS + error.headers
        else:
            status, headers = STATUSES.get(type(error), self.invalid_status), JSON_HEADERS
        return status, headers, orjson.dumps(self.content(error, status))


class Query(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: str | None = Field(None, description="A stored version other than the current one.")
    coverage: float | None = Field(
        None, gt=0, lt=1, description="Adds `set`: the labels that hold the truth this often."
    )
    trial: bool = Field(False, description="Leaves the request out of traffic and drift.")
    model: str | None = Field(None, description="Which model answers, if several are served.")
    label: str | None = Field(None, description="The label to explain, if not the predicted one.")
    strict: bool | None = Field(
        None,
        description="Whether to refuse a blank or a category that training never saw. By default "
        "records are strict, and tables are not.",
    )
    decimal: Literal[".", ","] | None = Field(
        None, description="The decimal mark of numbers that are written as text."
    )
    delimiter: str | None = Field(None, description="A CSV body's separator.")
    encoding: str | None = Field(None, description="A CSV body's encoding.")
    header: bool | None = Field(None, description="Whether a table's first row names its columns.")
    sheet: str | None = Field(None, description="The sheet to read, if a workbook has several.")
    reasons: int = Field(
        0, ge=0, description="Adds this many of each row's strongest reasons to a CSV reply."
    )


def parse_query(query: bytes, known: tuple[str, ...] = tuple(Query.model_fields)) -> Query:
    """A misspelt parameter is refused, since `?verison=2` would get the wrong version's answer."""
    given = dict(parse_qsl(query.decode("latin-1"), errors="replace"))
    problems = [
        Problem(
            ("query", name[:200]),
            f"Unknown query parameter. {suggestion(name, known)}",
            "extra_forbidden",
        )
        for name in [name for name in given if name not in known][:MAX_PROBLEMS]
    ]
    if problems:
        raise InvalidInputError(problems)
    try:
        return Query.model_validate(given)
    except ValidationError as error:
        raise from_pydantic(error, "query") from None


@dataclass(slots=True)
class Call:
    """A POST request, in a form that can go to a thread or to another process."""

    route: Post
    name: str | None
    """The model's name. Where it is not in the path, decoding finds it."""
    version: str | None
    query: Query
    headers: dict[bytes, bytes]
    body: bytes

    @property
    def is_traffic(self) -> bool:
        return self.route.is_traffic and not self.query.trial


Encode = Callable[[Service, Call, Job, Scored], Reply]


@dataclass(frozen=True, eq=False)
class Route:
    path: str
    errors: Errors
    needs_key: bool = field(default=True, kw_only=True)


@dataclass(frozen=True, eq=False)
class Post(Route):
    """A route with a body, which the gate answers without FastAPI."""

    describe: Callable[[str, Mapping[str, Model]], dict[str, Json]] | None
    """From the route's path and the models, the OpenAPI operation for each real path."""
    shapes: tuple[Any, ...] = field(default=(), kw_only=True)
    """The types that those operations refer to."""
    own_shapes: Callable[[Model], Json] | None = field(default=None, kw_only=True)
    """The schemas that they refer to for one model, by name."""
    is_traffic: bool = field(default=True, kw_only=True)
    """Whether its rows are predictions that someone acts on."""


@dataclass(frozen=True, eq=False)
class Scoring(Post):
    """Its body has rows to score. Decoding and encoding can run in any thread or process."""

    decode: Callable[[Service, Call], tuple[Job, Encode]]


@dataclass(frozen=True, eq=False)
class Action(Post):
    """Its body has nothing to score."""

    act: Callable[[Service, Journalling | None, Call], Awaitable[Reply]]
    is_traffic: bool = field(default=False, kw_only=True)


@dataclass(frozen=True, eq=False)
class Get(Route):
    """A route that FastAPI serves, and describes unless it has no summary."""

    endpoint: Callable[..., Any]
    tag: str = ""
    summary: str | None = None
    options: Json = field(default_factory=dict)
    parameters: tuple[str, ...] | None = None
    """If given, any other query parameter is refused."""


@dataclass(frozen=True, eq=False)
class Folder(Route):
    """Files, under a path that ends in `/{file:path}`."""

    files: Callable[[], ASGIApp]


def served(request: Request) -> Registry:
    registry: Registry = request.app.state.registry
    return registry


def require_a_model(registry: Registry) -> None:
    if not registry.models:
        raise unavailable("No model is loaded. The server's log says why.")


def json_response(content: BaseModel) -> Response:
    """Skips FastAPI's second validation of what pydantic has just built."""
    return Response(content.model_dump_json(by_alias=True), media_type="application/json")
