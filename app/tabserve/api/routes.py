"""The routes that take a body. Each is a plain function, so it runs anywhere a call is sent."""

import logging
import math
import sys
import traceback
from collections.abc import Callable
from functools import cache, lru_cache
from re import Pattern
from urllib.parse import unquote

from starlette.routing import compile_path

from tabserve.api import mlflow, native, v2
from tabserve.api.bodies import inflate
from tabserve.api.exchange import (
    Call,
    HttpError,
    MovedError,
    Query,
    Reply,
    error_reply,
    parse_query,
)
from tabserve.api.service import THREAD_BYTES, Service
from tabserve.errors import TabserveError

log = logging.getLogger("tabserve")

ROUTES: dict[str, Callable[[Service, Call], Reply]] = {
    "/predict": native.predict,
    "/predict_proba": native.predict,
    "/models/{name}/predict": native.predict,
    "/models/{name}/predict_proba": native.predict,
    "/models/{name}/explain": native.explain,
    "/models/{name}/evaluate": native.evaluate_rows,
    "/v2/models/{name}/infer": v2.infer,
    "/v2/models/{name}/versions/{version}/infer": v2.infer,
    "/invocations": mlflow.invoke,
}


@cache
def _patterns() -> dict[str, Pattern[str]]:
    return {route: compile_path(route)[0] for route in ROUTES}


@lru_cache(maxsize=1024)
def match(path: str) -> tuple[str, str | None, str | None] | None:
    """The route's template, and the model name and version in the path."""
    for route, pattern in _patterns().items():
        if found := pattern.match(path.removesuffix("/")):
            return route, found.groupdict().get("name"), found.groupdict().get("version")
    return None


@lru_cache(maxsize=1024)
def match_url(url: bytes) -> tuple[str, str | None, str | None, Query] | None:
    """As `match`, with the query too, for a request's URL as it was sent."""
    path, _, raw_query = url.partition(b"?")
    found = match(unquote(path)) if url.isascii() else None
    try:
        query = parse_query(raw_query)
    except TabserveError:
        return None
    return found and (found[0], found[1], found[2] or query.version, query)


def answer(service: Service, call: Call) -> Reply:
    try:
        if b"content-encoding" in call.headers:
            inflate(
                call, service.settings, THREAD_BYTES if call.patience < math.inf else sys.maxsize
            )
        return ROUTES[call.route](service, call)
    except TabserveError as error:
        return error_reply(error, call.route)
    except MovedError:
        raise
    except Exception as error:
        # The error's message is left out, since it may quote a feature's value.
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.error("%s failed with %s\n%s", call.route, type(error).__name__, frames)
        return error_reply(HttpError(500, "Internal error."), call.route)
