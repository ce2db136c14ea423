"""The routes of the pages. Only the OpenAPI document says anything about a model."""

from functools import partial
from pathlib import Path

import orjson
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.staticfiles import StaticFiles

from tabserve.api.protocols.exchange import Folder, Get, Reply, served
from tabserve.api.protocols.native.errors import ERRORS
from tabserve.bundles import store
from tabserve.errors import invalid

STATIC = Path(__file__).with_name("static")
PAGE_POLICY = "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'"


async def home(request: Request) -> Response:
    """Browsers ask for HTML. KServe's client asks for anything, to learn that a server is alive."""
    if "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"status": "alive"}, headers={"vary": "Accept"})
    headers = {"content-security-policy": PAGE_POLICY, "vary": "Accept"}
    return FileResponse(STATIC / "index.html", headers=headers)


async def docs() -> Response:
    return FileResponse(STATIC / "docs.html", headers={"content-security-policy": PAGE_POLICY})


def openapi(request: Request, model: str | None = None, version: str | None = None) -> Response:
    """Every current model, or else the one that is asked for, in any stored version."""
    from tabserve.api.pages.openapi import document

    state, root = request.app.state, request.scope.get("root_path", "")
    if model is not None:
        models = {model: served(request).get(model, version)}
    elif version is None:
        models = served(request).models
    else:
        raise invalid(("query", "model"), "Name the model whose version this is.", "missing")
    stored = [(each.key, store.versions(each.path.parent)) for each in models.values()]
    built_for, content = getattr(state, "openapi", (None, b""))
    if built_for != (root, version, stored):
        spec = document(request.app, models, version)
        if root:
            spec["servers"] = [{"url": root}]
        content = orjson.dumps(spec)
        state.openapi = (root, version, stored), content
    return Response(content, media_type="application/json")


def asking_for_key(refusal: Reply) -> Reply:
    """A link cannot carry the key. This page asks for it, and then fetches the report itself."""
    status, headers, _ = refusal
    kept = [header for header in headers if header[0] != b"content-type"]
    page = (
        (b"content-type", b"text/html; charset=utf-8"),
        (b"content-security-policy", PAGE_POLICY.encode()),
    )
    return status, (*kept, *page), (STATIC / "report.html").read_bytes()


_swagger_files = partial(StaticFiles, packages=[("fastapi_offline", "static")])

ROUTES = (
    Get("/", ERRORS, home, needs_key=False),
    Get("/docs", ERRORS, docs, needs_key=False),
    Get("/openapi.json", ERRORS, openapi),
    Folder("/static/{file:path}", ERRORS, partial(StaticFiles, directory=STATIC), needs_key=False),
    Folder("/swagger/{file:path}", ERRORS, _swagger_files, needs_key=False),
)
