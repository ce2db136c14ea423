"""The connection against a stand-in socket, where a test can see which way a request went."""

import asyncio
import io
import json
import random

import pytest
import uvicorn
from uvicorn.server import ServerState

from tabserve.api.server.app import create_app
from tabserve.api.server.connection import Connection
from tabserve.api.settings import Settings
from tests.live import post, read_reply
from tests.samples import FLOWER

BODY = json.dumps(FLOWER).encode()


class Wire(asyncio.Transport):
    def __init__(self):
        super().__init__()
        self.sent, self.is_closed = b"", False

    def write(self, data):
        self.sent += data

    def close(self):
        self.is_closed = True

    def is_closing(self):
        return self.is_closed

    def pause_reading(self):
        pass

    resume_reading = pause_reading


def converse(worker, clients, **limits):
    """Each client's reply, and how many ASGI calls there were. Clients take turns by piece."""
    calls, state = [], ServerState()
    state.default_headers = [(b"date", b"Mon, 01 Jan 2024 00:00:00 GMT")]

    async def app(scope, receive, send):
        calls.append(scope["path"])
        await worker(scope, receive, send)

    async def run():
        config = uvicorn.Config(app, ws="none", log_config=None, proxy_headers=False, **limits)
        links = [Connection(config, state, {"gate": worker.gate}) for _ in clients]
        for link in links:
            link.connection_made(Wire())
        for pieces in zip(*clients, strict=True):
            for link, piece in zip(links, pieces, strict=True):
                link.data_received(piece)
            await asyncio.sleep(0)
        await asyncio.gather(*state.tasks)
        return [read_reply(io.BytesIO(link.transport.sent)) for link in links]

    replies = asyncio.run(run())
    assert state.total_requests == len(clients)
    return replies, len(calls)


@pytest.fixture
def worker(iris_folder):
    made = create_app(Settings(models=iris_folder, cors_origins="https://a.example", api_key="k"))
    yield made
    made.close()


EXTRA = "Authorization: Bearer k\r\nOrigin: https://a.example\r\n"


def test_both_framings_take_the_fast_path_with_a_key_and_cors(worker):
    request = post(BODY, extra=EXTRA)
    head = request.removesuffix(BODY)
    [whole], calls = converse(worker, [[request]])
    assert (whole[0], whole[1]["access-control-allow-origin"], calls) == (
        200,
        "https://a.example",
        0,
    )
    assert converse(worker, [[head, BODY]]) == ([whole], 0)
    assert converse(worker, [[request[at : at + 1] for at in range(len(request))]]) == ([whole], 0)
    chunked = head.replace(b"Content-Length: %d" % len(BODY), b"Transfer-Encoding: chunked")
    assert converse(worker, [[chunked, b"%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY)]]) == (
        [whole],
        1,
    )


@pytest.mark.parametrize("bad_share", [0, 0.2])
def test_requests_that_arrive_together_get_the_replies_that_they_get_alone(worker, bad_share):
    chance, requests = random.Random(0), []
    for _ in range(90):
        row = {name: round(chance.uniform(0.1, 9), 1) for name in FLOWER}
        if chance.random() < bad_share:
            row["petal_width"] = "wide"
        matrix = {"name": "x", "datatype": "FP64", "shape": [1, 4], "data": [list(row.values())]}
        columns = [matrix | {"name": key, "shape": [1], "data": [row[key]]} for key in row]
        path, body = chance.choice(
            [
                ("/predict", {"model": "iris", "features": row}),
                ("/predict_proba?coverage=0.9", {"model": "iris", "instances": [row]}),
                ("/models/iris/predict_proba", row),
                ("/models/iris/predict_proba", [row]),
                ("/models/iris/predict?trial=true", row),
                ("/v2/models/iris/infer", {"id": str(len(requests)), "inputs": [matrix]}),
                ("/v2/models/iris/infer", {"inputs": columns}),
                ("/invocations", {"inputs": [list(row.values())]}),
                ("/invocations", {"inputs": dict(reversed(row.items()))}),
            ]
        )
        requests.append([post(json.dumps(body).encode(), path, EXTRA)])
    together, calls = converse(worker, requests)
    counted = worker.traffic.totals().labels["iris", "1"]
    assert together == [converse(worker, [request])[0][0] for request in requests]
    assert calls == 0
    assert worker.traffic.totals().labels["iris", "1"] == counted + counted


def test_a_connection_waits_for_company_only_after_another_has_sent(worker):
    async def run():
        config, state = uvicorn.Config(worker, ws="none", log_config=None), ServerState()
        first, second = (Connection(config, state, {"gate": worker.gate}) for _ in range(2))
        answered_at_once = []
        for link in first, second:
            link.connection_made(Wire())
        for link in first, first, first, second, first:
            link.transport.sent = b""
            link.data_received(post(BODY, extra=EXTRA))
            answered_at_once.append(b"setosa" in link.transport.sent)
            await asyncio.sleep(0)
            assert link.transport.sent.count(b"setosa") == 1
        return answered_at_once

    assert asyncio.run(run()) == [False, True, True, False, False]


def test_uvicorns_own_limits_hold(worker):
    request = [post(BODY, extra=EXTRA)]
    replies, _ = converse(worker, [request] * 3, limit_concurrency=2)
    assert [status for status, _, _ in replies] == [503] * 3
    [(status, headers, _)], _ = converse(worker, [request], limit_connection_max_age=1e-9)
    assert (status, headers["connection"]) == (200, "close")
