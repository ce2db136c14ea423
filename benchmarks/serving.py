"""Each server on one core, with its client on the other. Both sides get the same body.

Rates are for each second of the server's CPU, so they do not depend on how fast the client is.
"""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from statistics import median

import joblib
import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from benchmarks import subjects
from benchmarks.chart import Result, draw
from benchmarks.harness import HERE, TABSERVE, WORK, peer_python, print_table, run
from benchmarks.servers import Request, Server, free_port, serving, start_figures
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
    options = "--no-access-log --no-proxy-headers --no-server-header --lifespan off"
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


@dataclass(frozen=True)
class Peer:
    name: str
    start: Callable[[Subject], AbstractContextManager[Server]]
    request: Callable[[Subject, int], Request]
    path: str | None = None
    """Where the peer takes the body, if not where tabserve does."""
    loads: tuple[str, ...] = ("whole", "1,000 rows")
    models: tuple[str, ...] = ("iris", "forest")


# Each load's rows a request, its connections, and whether its head and body are sent apart.
LOADS = {
    "whole": (1, 32, False),
    "split": (1, 32, True),
    "whole, 1 connection": (1, 1, False),
    "1,000 rows": (1000, 4, False),
}
ONNX = Peer("ONNX service", onnx_service, named, None, (*LOADS,), ("iris", "forest", "auto-origin"))
FASTEST = (
    ONNX,
    Peer("mosec, batching", mosec, arrays, "/inference", ("whole", "split", "1,000 rows")),
)
OTHERS = (
    Peer(
        "empty ASGI app", partial(on_uvicorn, "empty"), named, None, ("whole", "split"), ("iris",)
    ),
    Peer("MLServer", partial(mlserver, batch=False), tensor),
    Peer("MLServer, batching", partial(mlserver, batch=True), tensor, loads=("whole",)),
    Peer("BentoML", partial(bentoml, batch=False), arrays, "/predict"),
    Peer("BentoML, batching", partial(bentoml, batch=True), arrays, "/predict", ("whole",)),
)


def race(sides: Sequence[tuple[Server, Request]], load: str, settle: float = 0) -> list[float]:
    """Each side's median rows for a second of CPU, over alternating rounds after a warm-up."""
    rows, connections, split = LOADS[load]
    for server, request in sides:
        server.efficiency(request, True, connections, seconds=0.2, settle=settle)
    rounds = [
        [server.efficiency(request, split, connections, settle=settle) for server, request in sides]
        for _ in range(ROUNDS)
    ]
    return [median(side) * rows for side in zip(*rounds, strict=True)]


def comparisons(subject: Subject, peers: Sequence[Peer]) -> Iterator[Result]:
    with tabserve(subject) as ours:
        for peer in peers:
            if subject.name not in peer.models:
                continue
            with peer.start(subject) as theirs:
                for load in peer.loads:
                    mine = peer.request(subject, LOADS[load][0])
                    other = Request(peer.path or mine.path, mine.body)
                    rate, their_rate = race([(ours, mine), (theirs, other)], load)
                    yield Result(subject.name, load, peer.name, rate, their_rate, rate / their_rate)


def starts(subject: Subject) -> list[object]:
    with tempfile.TemporaryDirectory() as cache:
        with tabserve(subject, NUMBA_CACHE_DIR=cache) as cold:
            cold_seconds = cold.start_seconds
        warm_figures = start_figures(partial(tabserve, subject, NUMBA_CACHE_DIR=cache))
        return [subject.name, *warm_figures, cold_seconds]


def compare(peers: Sequence[Peer], only: Sequence[str]) -> list[Subject]:
    """Print the table, and draw the chart from these and any earlier results."""
    every = [subjects.iris(), subjects.forest(), subjects.auto_origin()]
    if only:
        peers = [peer for peer in peers if any(word.lower() in peer.name.lower() for word in only)]
    results = []

    def measure() -> Iterator[Result]:
        for subject in every:
            for result in comparisons(subject, peers):
                results.append(result)
                yield result

    header = ["Model", "Request", "Peer", "tabserve", "The peer", "Ratio"]
    print_table("Rows for each second of the server's CPU", header, measure())
    kept = WORK / "serving.json"
    earlier = [Result(*row) for row in json.loads(kept.read_text())] if kept.exists() else []
    latest = list({result[:3]: result for result in [*earlier, *results]}.values())
    kept.write_text(json.dumps(latest))
    draw(latest, WORK / "throughput.svg")
    return every


def main(only: Sequence[str]) -> None:
    """The fastest peers, with both framings. `only` names the peers to run, such as `onnx`."""
    every = compare(FASTEST, only)
    header = ["Model", "Seconds", "First GET, s", "MB", "Seconds, nothing cached"]
    print_table("From the start to the first answer", header, map(starts, every))


def peers(only: Sequence[str]) -> None:
    """The general model servers, and an app that does nothing."""
    compare(OTHERS, only)


def pickles(_: Sequence[str]) -> None:
    """A model that stays a pickle. With one connection, each request is scored by itself."""
    subject, folder = subjects.forest(), WORK / "pickled"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    # A step with the user's own function cannot be compiled.
    joblib.dump(
        make_pipeline(FunctionTransformer(np.asarray), subject.pipeline), folder / "model.joblib"
    )
    subject.frame[:200].to_csv(folder / "sample.csv", index=False)
    shared = ["--models", folder / "models", "--allow-pickle"]
    named_as = ["--data", folder / "sample.csv", "--name", subject.name]
    run([*TABSERVE, "import", folder / "model.joblib", *named_as, *shared])
    request = named(subject, 1)
    with serving(lambda port: [*TABSERVE, "serve", *shared, "--port", port], request) as server:
        alone, together = (server.efficiency(request, False, each, 4) for each in (1, 32))
    header = ["1 connection", "32 connections", "Ratio"]
    print_table(
        "A pickled forest: requests for each second of CPU",
        header,
        [[alone, together, together / alone]],
    )
