"""The fast path on uvicorn's connection changes nothing that a client can see."""

import json
import socket
import time

import pytest

from tests.live import post as as_bytes
from tests.live import read_reply, serve
from tests.samples import FLOWER

pytestmark = pytest.mark.slow

BODY = json.dumps(FLOWER).encode()


def post(body=BODY, **options):
    return as_bytes(body, **options)


def exchange(server, pieces, count=1):
    """Send each piece on its own, and read `count` replies."""
    with server.connect() as link, link.makefile("rb") as stream:
        for piece in pieces:
            link.sendall(piece)
            time.sleep(0.02)
        return [read_reply(stream) for _ in range(count)]


@pytest.mark.parametrize(
    "request_",
    [
        post(),
        post(b"{}"),
        post(b""),
        post(path="/models/%69ris/predict_proba?coverage=0.9&version=1"),
        post(path="/models/iris/predict?coverage=2"),
        post(path="/models/iris/explain"),
        post(path="/models/none/predict"),
        post(path="/health"),
    ],
)
def test_a_request_in_one_piece_gets_the_reply_that_it_gets_in_two(server, request_):
    middle = request_.index(b"\r\n\r\n") + 5
    whole = exchange(server, [request_])
    assert whole == exchange(server, [request_[:middle], request_[middle:]])
    # A request that closes its connection goes through ASGI.
    [(status, headers, body)] = exchange(
        server, [request_.replace(b"\r\n", b"\r\nConnection: close\r\n", 1)]
    )
    assert headers.pop("connection") == "close"
    assert whole == [(status, headers, body)]


@pytest.mark.parametrize("hosts", [b"", b"Host: x\r\nHost: y\r\n"])
@pytest.mark.parametrize("path", ["/models/iris/predict", "/models/iris/explain"])
def test_a_request_must_name_one_host(server, hosts, path):
    [(status, _, _)] = exchange(server, [post(path=path).replace(b"Host: x\r\n", hosts)])
    assert status == 400


def test_pipelined_replies_keep_their_order(server):
    head = b"POST /models/iris/predict HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"
    chunked = head + b"".join(
        b"%x\r\n%b\r\n" % (len(part), part) for part in (BODY[:9], BODY[9:], b"")
    )
    requests = [
        post(path="/models/iris/explain"),
        post(),
        chunked,
        b"GET /models/none HTTP/1.1\r\nHost: x\r\n\r\n",
        post(b"{}"),
        post(),
    ]
    assert [reply[0] for reply in exchange(server, [b"".join(requests)], 6)] == [
        200,
        200,
        200,
        404,
        422,
        200,
    ]


def test_the_key_the_limit_and_the_counts_hold_on_the_fast_path(iris_folder):
    with serve(iris_folder, api_key="k", max_body_bytes=200) as live:
        key = "Authorization: Bearer k\r\n"
        requests = post(), post(extra=key), post(BODY + b" " * 200, extra=key)
        assert [exchange(live, [each])[0][0] for each in requests] == [401, 200, 413]
        live.client.headers["authorization"] = "Bearer k"
        assert live.traffic("iris")["rows"] == 1


@pytest.mark.parametrize("sent", [b"", b"POST /predict HTTP/1.1\r\nHo", post()])
def test_an_idle_or_unfinished_connection_is_closed(iris_folder, sent):
    with (
        serve(iris_folder, keep_alive_seconds=1) as live,
        socket.create_connection(("127.0.0.1", live.port), 30) as link,
    ):
        link.sendall(sent)
        with link.makefile("rb") as stream:
            assert (b"setosa" in stream.read()) == (sent == post())


def test_an_offer_of_http2_is_declined_and_the_body_is_kept(server):
    offer = post(
        extra="Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n"
    )
    assert exchange(server, [offer, offer[:-9], offer[-9:]], 2) == exchange(server, [post()]) * 2


def test_endless_headers_are_refused(server):
    [(status, _, text)] = exchange(server, [b"POST /predict HTTP/1.1\r\nX: " + b"a" * 66_000])
    assert (status, text) == (400, b"The headers are over 65,536 bytes.")
