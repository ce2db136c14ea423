"""The FastAPI app that serves the routes without a body."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from tabserve.api.protocols.exchange import Folder, Get
from tabserve.api.routes import ROUTES, match
from tabserve.errors import TabserveError


def bodiless_app(**state: Any) -> FastAPI:
    """The routes find what is in `state` at `request.app.state`."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    for name, value in {"routes": ROUTES, **state}.items():
        setattr(app.state, name, value)
    app.add_exception_handler(TabserveError, _refuse)
    app.add_exception_handler(404, _not_found)
    for route in ROUTES:
        if isinstance(route, Folder):
            app.mount(route.path.removesuffix("/{file:path}"), route.files())
        elif isinstance(route, Get):
            app.add_api_route(
                route.path,
                route.endpoint,
                tags=[route.tag],
                summary=route.summary,
                include_in_schema=route.summary is not None,
                **route.options,
            )
    return app


async def _not_found(request: Request, _: Exception) -> Response:
    """With the key of each protocol's errors, so that any client can show it."""
    return JSONResponse({"detail": "Not Found", "error": "Not Found"}, 404)


async def _refuse(request: Request, error: Exception) -> Response:
    assert isinstance(error, TabserveError)
    status, headers, content = match(request.scope["route"].path).route.errors.reply(error)
    return Response(content, status, {name.decode(): value.decode() for name, value in headers})
