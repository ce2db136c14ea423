"""Starts a server on one core, and loads it with wrk from the other."""

import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from statistics import median

import httpx
import psutil

from benchmarks.harness import ONE_THREAD, WORK, environment, family, megabytes, pinned

START_SECONDS = 120
REPLY_HEAD = re.compile(rb"(?is).*?content-length: *(\d+).*?\r\n\r\n")


@dataclass(frozen=True)
class Request:
    path: str
    body: object
    """Bytes, or anything else to be sent as JSON."""
    headers: dict[str, str] = field(default_factory=lambda: {"Content-Type": "application/json"})

    @property
    def content(self) -> bytes:
        return self.body if isinstance(self.body, bytes) else json.dumps(self.body).encode()


@dataclass(frozen=True)
class Server:
    url: str
    pid: int
    start_seconds: float
    """From the launch to the first right answer."""

    def post(self, request: Request) -> httpx.Response:
        return httpx.post(self.url + request.path, content=request.content, headers=request.headers)

    def cpu_seconds(self) -> float:
        """User and system time, of the server and all its children."""
        return sum(sum(process.cpu_times()[:2]) for process in family(self.pid))

    def throughput(self, request: Request, connections: int = 32, seconds: int = 4) -> float:
        """Requests a second, after a warm-up. Any failed request fails the measurement."""
        self._wrk(request, connections, 1)
        return float(
            re.findall(r"Requests/sec:\s+([\d.]+)", self._wrk(request, connections, seconds))[0]
        )

    def efficiency(
        self,
        request: Request,
        split: bool,
        connections: int = 32,
        seconds: float = 1,
        settle: float = 0,
    ) -> float:
        """Requests for each second of the server's CPU, each sent whole or split in two.

        What the server does in the `settle` seconds after its last reply is counted too.
        """
        before = self.cpu_seconds()
        if split:
            count = self._split(request, connections, seconds)
        else:
            count = int(
                re.findall(r"(\d+) requests in", self._wrk(request, connections, seconds))[0]
            )
        time.sleep(settle)
        return count / (self.cpu_seconds() - before)

    def _wrk(self, request: Request, connections: int, seconds: float) -> str:
        (body := WORK / "body").write_bytes(request.content)
        lines = ['wrk.method = "POST"', f'wrk.body = io.open("{body}", "rb"):read("*a")']
        lines += [f'wrk.headers["{name}"] = "{value}"' for name, value in request.headers.items()]
        (script := WORK / "post.lua").write_text("\n".join(lines))
        wrk = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", "-s", script]
        report = subprocess.check_output(pinned(1, [*wrk, self.url + request.path]), text=True)
        self.post(request)  # Waits until the abandoned requests have drained.
        if "Non-2xx" in report:
            raise RuntimeError(report)
        return report

    def _split(self, request: Request, connections: int, seconds: float) -> int:
        """Send the head and the body apart, as httpx and `http.client` do. wrk cannot.

        The pause after the heads makes sure that every server, slow or fast, reads them apart.
        """
        body, port = request.content, int(self.url.rpartition(":")[2])
        fields = {"Host": "127.0.0.1", **request.headers, "Content-Length": len(body)}
        lines = [f"POST {request.path} HTTP/1.1", *(f"{k}: {v}" for k, v in fields.items())]
        head, count, end = "\r\n".join([*lines, "", ""]).encode(), 0, time.monotonic() + seconds
        with ExitStack() as stack:
            cores = os.sched_getaffinity(0)
            stack.callback(os.sched_setaffinity, 0, cores)
            os.sched_setaffinity(0, {sorted(cores)[1]})
            links = [
                stack.enter_context(socket.create_connection(("127.0.0.1", port), 30))
                for _ in range(connections)
            ]
            for link in links:
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while time.monotonic() < end:
                for link in links:
                    link.sendall(head)
                time.sleep(0.001)
                for link in links:
                    link.sendall(body)
                for link in links:
                    _read_reply(link)
                count += connections
        return count


def _read_reply(link: socket.socket) -> None:
    reply, length = b"", None
    while length is None or len(reply) < length:
        if not (more := link.recv(65536)):
            raise RuntimeError("The server closed the connection.")
        reply += more
        if found := REPLY_HEAD.match(reply):
            length = found.end() + int(found[1])
    if not reply.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(reply)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def serving(
    command: Callable[[int], Sequence[object]], first: Request, *, pin: bool = True, **extra: str
) -> Iterator[Server]:
    port, log = free_port(), WORK / "server.log"
    url, arguments = f"http://127.0.0.1:{port}", list(map(str, command(port)))
    with log.open("w") as out, httpx.Client() as client:
        start = time.perf_counter()
        process = subprocess.Popen(
            pinned(0, arguments) if pin else arguments,
            stdout=out,
            stderr=out,
            env=environment(**ONE_THREAD, **extra),
        )
        try:
            while True:
                with suppress(httpx.TransportError):
                    if client.post(
                        url + first.path, content=first.content, headers=first.headers
                    ).is_success:
                        break
                if process.poll() is not None or time.perf_counter() - start > START_SECONDS:
                    raise RuntimeError(f"{arguments} did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.02)
            yield Server(url, process.pid, time.perf_counter() - start)
        finally:
            _stop(process)


def start_figures(start: Callable[[], AbstractContextManager[Server]]) -> list[float]:
    """Medians of five starts: the seconds to the first prediction, the seconds that a first GET
    then takes, and the megabytes after both."""
    found = []
    for _ in range(5):
        with start() as server:
            get = httpx.get(f"{server.url}/ready").raise_for_status().elapsed.total_seconds()
            found.append((server.start_seconds, get, megabytes(server.pid)))
    return list(map(median, zip(*found, strict=True)))


def _stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(psutil.NoSuchProcess):
        members = family(process.pid)
        process.terminate()
        for straggler in psutil.wait_procs(members, timeout=5)[1]:
            straggler.kill()
    process.wait()
