"""A real server process on loopback, or its app in this process."""

import http.client
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
from anyio.from_thread import start_blocking_portal

from tabserve.api.server.app import create_app
from tabserve.api.settings import Settings


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=30):
    """Poll until the condition holds. The limit only stops a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if result := condition():
                return result
        time.sleep(0.05)
    raise AssertionError("The condition never held.")


@dataclass
class Live:
    process: subprocess.Popen
    client: httpx.Client
    port: int
    log_path: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return self.log_path.read_text()

    def spawned(self):
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                if "spawn_main" in " ".join(child.cmdline()):
                    found.append(child)
        return found

    def connect(self):
        link = socket.create_connection(("127.0.0.1", self.port), timeout=30)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return link

    def megabytes(self):
        return psutil.Process(self.process.pid).memory_info().rss / 2**20

    def traffic(self, name):
        return self.client.get("/metrics").json()["models"][name]["traffic"]


@contextmanager
def running(line, port, probe="/health", cwd=None, **variables):
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        env = os.environ | variables
        process = subprocess.Popen(
            list(map(str, line)), stdout=log, stderr=log, env=env, cwd=cwd, process_group=0
        )
        try:
            with httpx.Client(
                base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False
            ) as client:
                live = Live(process, client, port, Path(log.name))
                wait_for(lambda: process.poll() is not None or client.get(probe).is_success, 120)
                assert process.poll() is None, live.log
                yield live
        finally:
            with suppress(psutil.NoSuchProcess):
                family = psutil.Process(process.pid).children(recursive=True)
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(20)
                for straggler in psutil.wait_procs(family, timeout=0.5)[1]:
                    straggler.kill()
            process.kill()
            process.wait()


def serve(models, *arguments, **settings):
    port = free_port()
    line = [
        sys.executable,
        "-m",
        "tabserve",
        "serve",
        "--models",
        models,
        "--port",
        port,
        *arguments,
    ]
    return running(
        line, port, **{f"TABSERVE_{key.upper()}": str(value) for key, value in settings.items()}
    )


@contextmanager
def in_process(models, **settings):
    """The app without a server, for the quick tests. Gives a client and the worker."""
    worker = create_app(Settings(models=models, **settings))
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(worker.lifespan()),
        httpx.Client(transport=_Portal(portal, worker), base_url="http://test") as client,
    ):
        yield client, worker


class _Portal(httpx.BaseTransport):
    def __init__(self, portal, app):
        self.portal, self.transport = portal, httpx.ASGITransport(app)

    def handle_request(self, request):
        async def exchange():
            reply = await self.transport.handle_async_request(request)
            return httpx.Response(
                reply.status_code, headers=reply.headers, content=await reply.aread()
            )

        return self.portal.call(exchange)


def post(body, path="/models/iris/predict", extra=""):
    """A request as bytes."""
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\n{extra}Content-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def read_reply(stream):
    """The status, the headers but for the date, and the body."""
    status, headers = int(stream.readline().split()[1]), http.client.parse_headers(stream)
    assert headers["date"].endswith("GMT")
    del headers["date"]
    return status, dict(headers), stream.read(int(headers["content-length"]))
