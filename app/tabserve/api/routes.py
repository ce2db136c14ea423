"""The routes that take a body. Each is a plain function, so it runs anywhere a call is sent."""

from collections.abc import Callable
from functools import cache, lru_cache
from re import Pattern

from starlette.routing import compile_path

from tabserve.api import mlflow, native, v2
from tabserve.api.bodies import inflate
from tabserve.api.exchange import Call, Reply, error_reply
from tabserve.api.service import Service
from tabserve.errors import TabserveError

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


def answer(service: Service, call: Call) -> Reply:
    try:
        if encoding := call.headers.pop(b"content-encoding", None):
            call.body = inflate(call.body, encoding, service.settings)
        return ROUTES[call.route](service, call)
    except TabserveError as error:
        return error_reply(error, call.route)
