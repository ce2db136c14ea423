"""A request with a body, its reply, and the one place where errors become statuses."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tabserve.errors import (
    MAX_PROBLEMS,
    BundleError,
    InvalidInputError,
    NotFoundError,
    Problem,
    TableError,
    TabserveError,
    TooLargeError,
)

JSON = b"application/json"
CSV = b"text/csv; charset=utf-8"

Headers = tuple[tuple[bytes, bytes], ...]


class HttpError(TabserveError):
    """A refusal that is about the request and not about its rows."""

    def __init__(self, status: int, message: str, headers: Headers = ()) -> None:
        super().__init__(status, message, headers)
        self.status, self.message, self.headers = status, message, headers

    def __str__(self) -> str:
        return self.message


def unavailable(message: str) -> HttpError:
    return HttpError(503, message, ((b"retry-after", b"1"),))


class Query(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: str | None = Field(None, description="A stored version other than the current one.")
    coverage: float | None = Field(
        None, gt=0, lt=1, description="Adds `set`: the labels that hold the truth this often."
    )
    trial: bool = Field(False, description="Leaves the request out of traffic and drift.")
    model: str | None = Field(None, description="Which model answers, if several are served.")
    decimal: Literal[".", ","] | None = Field(None, description="A CSV body's decimal mark.")
    delimiter: str | None = Field(None, description="A CSV body's separator.")
    encoding: str | None = Field(None, description="A CSV body's encoding.")


@lru_cache(maxsize=256)
def parse_query(query: bytes) -> Query:
    try:
        return Query.model_validate(dict(parse_qsl(query.decode("latin-1"), errors="replace")))
    except ValidationError as error:
        raise from_pydantic(error, "query") from None


@dataclass(slots=True)
class Call:
    """A POST request, in a form that can go to a thread or to another process."""

    route: str
    name: str | None
    version: str | None
    query: Query
    headers: dict[bytes, bytes]
    body: bytes
    patience: float
    """How many seconds of scoring may be done where the call is now."""
    counted_model: str = ""
    """The model whose traffic this call is, once that is known."""
    served: dict[str, tuple[Path, str]] | None = None
    """For the helper process: the bundle and key of each model that its worker is serving."""


Reply = tuple[int, Headers, bytes]


class MovedError(Exception):
    """The call needs more time than it may take where it is now."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = seconds


JSON_HEADERS: Headers = ((b"content-type", JSON),)
CSV_HEADERS: Headers = ((b"content-type", CSV), (b"x-content-type-options", b"nosniff"))
STATUSES = {NotFoundError: 404, TooLargeError: 413, BundleError: 409}


def from_pydantic(error: ValidationError, *place: str) -> InvalidInputError:
    found = error.errors(include_url=False, include_input=False)[:MAX_PROBLEMS]
    return InvalidInputError([Problem((*place, *e["loc"]), e["msg"], e["type"]) for e in found])


def error_reply(error: TabserveError, path: str) -> Reply:
    """The error, in the shape that the route's clients expect."""
    if isinstance(error, TableError):
        error = InvalidInputError([Problem(("body",), str(error), "csv_invalid")])
    status, headers = STATUSES.get(type(error), 422), JSON_HEADERS
    if isinstance(error, HttpError):
        status, headers = error.status, headers + error.headers
    content: dict[str, object] = {"detail": str(error)}
    if path.startswith("/v2"):
        status, content = 400 if status == 422 else status, {"error": str(error)}
    elif path == "/invocations":
        status = 400 if status == 422 else status
        content = {"error_code": MLFLOW_CODES.get(status, "BAD_REQUEST"), "message": str(error)}
    elif isinstance(error, InvalidInputError):
        content = {"detail": [_detail(problem) for problem in error.problems[:MAX_PROBLEMS]]}
    return status, headers, orjson.dumps(content)


MLFLOW_CODES = {
    401: "UNAUTHENTICATED",
    404: "RESOURCE_DOES_NOT_EXIST",
    500: "INTERNAL_ERROR",
    503: "TEMPORARILY_UNAVAILABLE",
}


def _detail(problem: Problem) -> dict[str, object]:
    loc = problem.loc if problem.loc[:1] in (("body",), ("query",)) else ("body", *problem.loc)
    message = problem.msg if problem.line is None else f"Line {problem.line}: {problem.msg}"
    return {"loc": loc, "msg": message, "type": problem.type}


class Place(NamedTuple):
    """Where rows were in a body. A single record's problems carry no row number."""

    keys: tuple[str, ...]
    single: bool

    def locate(self, error: InvalidInputError) -> InvalidInputError:
        return InvalidInputError(
            [p._replace(loc=("body", *self.keys, *p.loc[self.single :])) for p in error.problems]
        )
