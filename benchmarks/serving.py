"""Each server on one core, with wrk on the other. A peer and tabserve always get the same body."""

import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from statistics import median

from benchmarks import subjects
from benchmarks.chart import draw
from benchmarks.harness import HERE, TABSERVE, WORK, megabytes, peer_python, print_table
from benchmarks.servers import Request, Server, free_port, serving
from benchmarks.subjects import Subject

PEERS = HERE / "peers"
ROUNDS = 3


def named(subject: Subject, count: int) -> Request:
    records = subject.rows(count).to_dict("records")
    rows = {"features": records[0]} if count == 1 else {"instances": records}
    return Request("/predict", {"model": subject.name, **rows})


def tensor(subject: Subject, count: int) -> Request:
    rows = subject.rows(count).to_numpy()
    inputs = [{"name": "x", "shape": rows.shape, "datatype": "FP64", "data": rows.ravel().tolist()}]
    body = {"inputs": inputs, "outputs": [{"name": "predict"}]}
    return Request(f"/v2/models/{subject.name}/infer", body)


def arrays(subject: Subject, count: int, path: str = "/invocations") -> Request:
    return Request(path, {"inputs": subject.rows(count).to_numpy().tolist()})


def tabserve(subject: Subject, **extra: str) -> AbstractContextManager[Server]:
    command = [*TABSERVE, "serve", "--models", subject.folder / "models", "--port"]
    return serving(lambda port: [*command, port], named(subject, 1), **extra)


def on_uvicorn(module: str, subject: Subject) -> AbstractContextManager[Server]:
    """With the same uvicorn settings as `tabserve serve`."""
    options = (
        "--no-access-log --no-proxy-headers --no-server-header --no-date-header --lifespan off"
    )
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        f"{module}:app",
        "--app-dir",
        PEERS,
        *options.split(),
    ]
    return serving(
        lambda port: [*command, "--port", port], named(subject, 1), SUBJECT=str(subject.folder)
    )


def onnx_service(subject: Subject) -> AbstractContextManager[Server]:
    if subject.name == "auto-origin":
        graph = subjects.auto_origin_onnx(subject)
    else:
        graph = subjects.onnx_bytes(subject.pipeline, subject.frame.shape[1])
    (subject.folder / "model.onnx").write_bytes(graph)
    (subject.folder / "names.json").write_text(json.dumps(list(subject.frame)))
    return on_uvicorn("onnx_service", subject)


def mlserver(subject: Subject, batch: bool) -> AbstractContextManager[Server]:
    def command(port: int) -> list[object]:
        ports = {"http_port": port, "grpc_port": free_port(), "metrics_port": free_port()}
        settings = {"host": "127.0.0.1", "debug": False, "parallel_workers": 0, **ports}
        settings |= dict.fromkeys(
            ("metrics_dir", "environments_dir"), str(subject.folder / "state")
        )
        model = {"name": subject.name, "implementation": "mlserver_sklearn.SKLearnModel"}
        model |= {"max_batch_size": 32, "max_batch_time": 0.002} if batch else {}
        (subject.folder / "settings.json").write_text(json.dumps(settings))
        (subject.folder / "model-settings.json").write_text(json.dumps(model))
        return [peer_python("mlserver").with_name("mlserver"), "start", subject.folder]

    return serving(command, tensor(subject, 1))


def bentoml(subject: Subject, batch: bool) -> AbstractContextManager[Server]:
    command = [peer_python("bentoml").with_name("bentoml"), "serve", "bento_service:Service"]
    command += ["--working-dir", PEERS, "--host", "127.0.0.1", "--port"]
    extra = {
        "SUBJECT": str(subject.folder),
        "BATCH": str(int(batch)),
        "BENTOML_HOME": str(WORK / "bento"),
    }
    return serving(lambda port: [*command, port], arrays(subject, 1, "/predict"), **extra)


def mosec(subject: Subject) -> AbstractContextManager[Server]:
    command = [peer_python("mosec"), PEERS / "mosec_service.py", "--address", "127.0.0.1"]
    command += ["--log-level", "error", "--timeout", "30000", "--port"]
    first = arrays(subject, 1, "/inference")
    return serving(lambda port: [*command, port], first, SUBJECT=str(subject.folder))


def race(ours: Server, mine: Request, theirs: Server, other: Request, rows: int) -> list[float]:
    """Each side's median rows a second, over alternating rounds."""
    connections = 32 if rows == 1 else 4
    sides = (ours, mine), (theirs, other)
    rounds = [
        [server.throughput(request, connections, 2) for server, request in sides]
        for _ in range(ROUNDS)
    ]
    return [median(side) * rows for side in zip(*rounds, strict=True)]


def comparisons(subject: Subject, only: Sequence[str]) -> Iterator[list[object]]:
    peers = {"ONNX service": (lambda: onnx_service(subject), named, None, (1, 1000))}
    if subject.name == "iris":
        peers["empty ASGI app"] = (lambda: on_uvicorn("empty", subject), named, None, (1,))
    if subject.name != "auto-origin":
        peers |= {
            "MLServer": (lambda: mlserver(subject, False), tensor, None, (1, 1000)),
            "MLServer, batching": (lambda: mlserver(subject, True), tensor, None, (1,)),
            "BentoML": (lambda: bentoml(subject, False), arrays, "/predict", (1, 1000)),
            "BentoML, batching": (lambda: bentoml(subject, True), arrays, "/predict", (1,)),
            "mosec, batching": (lambda: mosec(subject), arrays, "/inference", (1, 1000)),
        }
    with tabserve(subject) as ours:
        for peer, (start, request_for, path, sizes) in peers.items():
            if only and not any(word.lower() in peer.lower() for word in only):
                continue
            with start() as theirs:
                for rows in sizes:
                    mine = request_for(subject, rows)
                    rates = race(ours, mine, theirs, Request(path or mine.path, mine.body), rows)
                    yield [subject.name, rows, peer, *rates, rates[0] / rates[1]]


def starts(subject: Subject) -> list[object]:
    with tempfile.TemporaryDirectory() as cache:
        with tabserve(subject, NUMBA_CACHE_DIR=cache) as cold:
            cold_figures = cold.start_seconds, megabytes(cold.pid)
        with tabserve(subject, NUMBA_CACHE_DIR=cache) as warm:
            return [subject.name, warm.start_seconds, megabytes(warm.pid), *cold_figures]


def main(only: Sequence[str]) -> None:
    """`only` names the peers to run, such as `onnx empty`."""
    every = [subjects.iris(), subjects.forest(), subjects.auto_origin()]
    results: list[list[object]] = []
    rows = (results.append(row) or row for subject in every for row in comparisons(subject, only))
    print_table(
        "Rows a second", ["Model", "Rows a request", "Peer", "tabserve", "The peer", "Ratio"], rows
    )
    header = ["Model", "Seconds", "MB", "Seconds, nothing cached", "MB, nothing cached"]
    print_table("From the start to the first answer", header, map(starts, every))
    draw(results, WORK / "throughput.svg")
