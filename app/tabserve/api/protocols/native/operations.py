"""The routes that probes and scrapers call."""

from typing import Literal

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response

from tabserve.api.monitoring.metrics import Metrics, Snapshot
from tabserve.api.protocols.exchange import Get, json_response, require_a_model, served
from tabserve.api.protocols.native.errors import ERRORS

TAG = "Operations"


class Alive(BaseModel):
    status: Literal["ok"]


class Ready(BaseModel):
    status: Literal["ready"]


async def health() -> Alive:
    return Alive(status="ok")


async def ready(request: Request) -> Ready:
    require_a_model(served(request))
    return Ready(status="ready")


def metrics(request: Request, format: Literal["json", "prometheus"] | None = None) -> Response:
    from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

    from tabserve.api.monitoring.prometheus import exposition

    accept = request.headers.get("accept", "")
    snapshot = Snapshot.take(served(request), request.app.state.traffic, request.app.state.journal)
    scraper = "json" not in accept and ("openmetrics" in accept or "text/plain" in accept)
    if format == "prometheus" or (format is None and scraper):
        return Response(exposition(snapshot), media_type=CONTENT_TYPE_PLAIN_0_0_4)
    return json_response(snapshot.as_json())


ROUTES = (
    Get("/health", ERRORS, health, TAG, "Whether the server is alive", needs_key=False),
    Get("/ready", ERRORS, ready, TAG, "Whether the server can predict", needs_key=False),
    Get(
        "/metrics",
        ERRORS,
        metrics,
        TAG,
        "Each model's evaluation, traffic, drift and live measures",
        {
            "description": "JSON, or the exposition format where Prometheus asks for it.",
            "response_model": Metrics,
            "responses": {200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
        },
        parameters=("format",),
    ),
)
