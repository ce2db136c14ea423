"""Long and unfriendly loads: a soak with reloads and a killed worker, and a noisy neighbour."""

import json
import shutil
import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from http.client import HTTPConnection, HTTPException

import httpx
import numpy as np
import psutil

import tabserve
from benchmarks.harness import TABSERVE, WORK, megabytes, print_table, run
from benchmarks.servers import Request, serving
from benchmarks.tables import shipped
from tabserve.bundles import store

FOLDER = WORK / "reliability"
CLIENTS = 4
MAX_SECONDS = 900


def _records() -> list[dict[str, float]]:
    return shipped("iris").drop(columns="species").to_dict("records")


def _prepare() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    for kind in "lda", "forest":
        run([*TABSERVE, "train", "iris", "--estimator", kind, "--models", FOLDER])


def _check_answers(
    address: str, count: int, expected: dict[str, list[dict[str, float]]]
) -> Counter[str]:
    """Send requests one after another, and check each answer against the version that it names."""
    bodies, outcomes = [json.dumps(record).encode() for record in _records()], Counter[str]()
    connection, deadline = HTTPConnection(address, timeout=30), time.monotonic() + MAX_SECONDS
    for sent in range(count):
        if time.monotonic() > deadline:
            break
        try:
            connection.request("POST", "/models/iris/predict_proba", bodies[sent % len(bodies)])
            answer = json.loads(connection.getresponse().read())
        except OSError, HTTPException:
            outcomes["connection lost"] += 1
            connection.close()
            continue
        right = (
            "version" in answer
            and answer["probabilities"] == expected[answer["version"]][sent % len(bodies)]
        )
        outcomes[f"right, from version {answer['version']}" if right else "wrong or refused"] += 1
    return outcomes


def _workers(pid: int) -> list[psutil.Process]:
    return [
        child
        for child in psutil.Process(pid).children()
        if "spawn_main" in " ".join(child.cmdline())
    ]


def soak(arguments: Sequence[str]) -> None:
    total = int(arguments[0]) if arguments else 1_000_000
    _prepare()
    expected = {v: tabserve.load(FOLDER / "iris" / v).predict_proba(_records()) for v in "12"}
    command = [*TABSERVE, "serve", "--models", FOLDER, "--workers", 2, "--port"]
    first = Request("/models/iris/predict?trial=true", _records()[0])
    with (
        ProcessPoolExecutor(CLIENTS) as pool,
        serving(lambda port: [*command, port], first, pin=False) as server,
    ):
        time.sleep(3)
        address, memory = server.url.removeprefix("http://"), []
        clients = [
            pool.submit(_check_answers, address, total // CLIENTS, expected) for _ in range(CLIENTS)
        ]
        while not all(client.done() for client in clients):
            time.sleep(1)
            store.set_current(FOLDER / "iris", "12"[len(memory) % 2])
            workers = sorted(_workers(server.pid), key=lambda worker: worker.create_time())
            memory.append(megabytes(workers[0].pid))
            if len(memory) == 15:
                workers[-1].kill()
        outcomes = sum((client.result() for client in clients), Counter[str]())
        counted = httpx.get(f"{server.url}/metrics").json()["models"]["iris"]["traffic"]["rows"]
    rows = [*sorted(outcomes.items()), ("rows in /metrics", counted), ("reloads", len(memory))]
    rows += [
        (f"a worker's MB, {share:.0%} through", memory[int(share * (len(memory) - 1))])
        for share in (0.1, 0.5, 1)
    ]
    print_table("Soak", ["Outcome", "Count"], rows)


def noisy_neighbour(_: Sequence[str]) -> None:
    """One client sends the largest bodies without a pause, while another sends single rows."""
    _prepare()
    record = _records()[0]
    padded = {name: value + 1e-13 for name, value in record.items()}
    loads = {
        "32 MB of JSON, 100,000 rows": Request(
            "", json.dumps([padded] * 100_000).encode().replace(b", ", b"," + b" " * 47)
        ),
        "100,000 rows of CSV": Request(
            "", b"5.1,3.5,1.4,0.2\n" * 100_000, {"Content-Type": "text/csv"}
        ),
        "12,000 rows of JSON": Request("", [record] * 12_000),
    }
    small = Request("/models/iris/predict", record)
    command = [*TABSERVE, "serve", "--models", FOLDER, "--port"]

    def measure(name: str) -> list[object]:
        with serving(lambda port: [*command, port], small, pin=False) as server:
            address, end, statuses = server.url.removeprefix("http://"), time.monotonic() + 10, []

            def send(request: Request, connection: HTTPConnection) -> int:
                connection.request("POST", small.path, request.content, request.headers)
                response = connection.getresponse()
                response.read()
                return response.status

            def flood() -> None:
                request, connection = (
                    Request("", loads[name].content, loads[name].headers),
                    HTTPConnection(address),
                )
                while time.monotonic() < end:
                    statuses.append(send(request, connection))

            (thread := threading.Thread(target=flood)).start()
            connection, times, peak = HTTPConnection(address), [], 0.0
            while time.monotonic() < end:
                start = time.perf_counter()
                send(small, connection)
                times.append(time.perf_counter() - start)
                peak = max(peak, megabytes(server.pid)) if len(times) % 20 == 0 else peak
                time.sleep(0.005)
            thread.join()
        return [
            name,
            statuses.count(200),
            len(statuses),
            *(np.quantile(times, [0.5, 0.99, 1]) * 1e3).tolist(),
            peak,
        ]

    header = ["Large bodies", "Answered", "Sent", "One row: p50, ms", "p99", "Slowest", "Peak MB"]
    print_table("Beside the largest bodies", header, map(measure, loads))
