"""Starts a server on one core, and loads it with wrk from the other."""

import json
import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import httpx
import psutil

from benchmarks.harness import ONE_THREAD, WORK, environment, family, pinned

START_SECONDS = 120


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

    def throughput(self, request: Request, connections: int = 32, seconds: int = 4) -> float:
        """Requests a second, after a warm-up. Any failed request fails the measurement."""
        (body := WORK / "body").write_bytes(request.content)
        lines = ['wrk.method = "POST"', f'wrk.body = io.open("{body}", "rb"):read("*a")']
        lines += [f'wrk.headers["{name}"] = "{value}"' for name, value in request.headers.items()]
        (script := WORK / "post.lua").write_text("\n".join(lines))
        for duration in 1, seconds:
            wrk = [
                "wrk",
                "-t1",
                f"-c{connections}",
                f"-d{duration}s",
                "--timeout=30s",
                "-s",
                script,
            ]
            report = subprocess.check_output(pinned(1, [*wrk, self.url + request.path]), text=True)
            self.post(request)  # Waits until the abandoned requests have drained.
        if "Non-2xx" in report:
            raise RuntimeError(report)
        return float(re.findall(r"Requests/sec:\s+([\d.]+)", report)[0])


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


def _stop(process: "subprocess.Popen[bytes]") -> None:
    with suppress(psutil.NoSuchProcess):
        members = family(process.pid)
        process.terminate()
        for straggler in psutil.wait_procs(members, timeout=5)[1]:
            straggler.kill()
    process.wait()
