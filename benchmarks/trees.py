"""Imported boosters against their own libraries, ONNX Runtime, tl2cgen and MLServer."""

import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import httpx
import numpy as np
from threadpoolctl import threadpool_limits

import tabserve
from benchmarks.boosters import PACKAGES, Booster, Runner
from benchmarks.harness import (
    NO_TELEMETRY,
    ONE_THREAD,
    TABSERVE,
    peer_python,
    pinned,
    print_table,
    run,
)
from benchmarks.servers import Request, Server, free_port, serving, start_figures
from benchmarks.serving import race as serving_race
from tabserve.inputs.frames import from_frame
from tabserve.runtime.model import load_model

# (trees, numeric features, classes, whether there are also three columns of categories)
SHAPES = [(100, 10), (100, 200), (500, 30, 5), (500, 20, 2, True), (2000, 100)]
SERVED = (500, 30, 5)
MODEL = ["Library", "Trees", "Features", "Classes"]
ROWS = 10_000
SINGLE_ROWS = 200
BULK_ROWS = 100_000
ROUNDS = 3


def race(calls: Sequence[Callable[[], object]], least: float = 0.1) -> list[float]:
    """Each call's least processor seconds, over alternating rounds of at least `least` seconds."""
    best = [float("inf")] * len(calls)
    for _ in range(ROUNDS):
        for at, call in enumerate(calls):
            spent = 0.0
            while spent < least:
                start = time.process_time()
                call()
                seconds = time.process_time() - start
                best[at], spent = min(best[at], seconds), spent + seconds
    return best


def engines(booster: Booster) -> tuple[list[object], ...]:
    """The times for many rows and for one. Each single row differs from the last, as in service."""
    model, frame = load_model(booster.bundle), booster.table(ROWS, 1)[0]
    ours = Runner(lambda part: from_frame(model.validator, part), model.engine.run)
    runners = [ours, *booster.peers().values()]
    expected = booster.model.predict_proba(frame if booster.has_categories else frame.to_numpy())
    error = float(np.abs(ours.predict(ours.prepare(frame))[0] - expected).max())

    def row(parts: list[Any], unit: float, runners: list[Runner]) -> list[object]:
        def call(runner: Runner) -> Callable[[], object]:
            inputs = list(map(runner.prepare, parts))
            return lambda: list(map(runner.predict, inputs))

        times = [seconds / len(parts) * unit for seconds in race(list(map(call, runners)))]
        absent = [""] * (4 - len(times))
        return [*described(booster), *times, *absent, min(times[1:]) / times[0]]

    singles = [frame[at : at + 1] for at in range(SINGLE_ROWS)]
    many, one = [*row([frame], 1e3, runners), error], row(singles, 1e6, runners)
    if booster.library != "CatBoost":
        return many, one
    # A server has no `Pool` ready, and building one is much of what one row costs CatBoost.
    from_array = row(singles, 1e6, [ours, booster.from_array()])
    return many, one, ["CatBoost, from an array", *from_array[1:]]


def described(booster: Booster) -> list[object]:
    features = f"{booster.numbers} + 3 of categories" if booster.has_categories else booster.numbers
    return [booster.library, booster.trees, features, booster.classes]


def tensor(booster: Booster) -> Request:
    row = booster.table(2, 1)[0].iloc[0].tolist()
    inputs = [{"name": "x", "shape": [1, len(row)], "datatype": "FP64", "data": row}]
    return Request(f"/v2/models/{booster.name}/infer", {"inputs": inputs})


def served(booster: Booster) -> AbstractContextManager[Server]:
    command = [*TABSERVE, "serve", "--models", booster.bundle.parents[1], "--port"]
    return serving(
        lambda port: [*command, port], tensor(booster), TABSERVE_MAX_BODY_BYTES=str(2**27)
    )


def mlserver(booster: Booster, batch: bool) -> AbstractContextManager[Server]:
    folder = booster.folder / "mlserver"
    folder.mkdir(exist_ok=True)
    if booster.library == "XGBoost":
        runtime = "mlserver_xgboost.XGBoostModel"
        booster.model.save_model(path := folder / "model.json")
    else:
        runtime = "mlserver_lightgbm.LightGBMModel"
        booster.model.booster_.save_model(path := folder / "model.bst")
    model = {"name": booster.name, "implementation": runtime, "parameters": {"uri": str(path)}}
    if batch:
        model |= {"max_batch_size": 32, "max_batch_time": 0.002}
    (folder / "model-settings.json").write_text(json.dumps(model))

    def command(port: int) -> list[object]:
        ports = {"http_port": port, "grpc_port": free_port(), "metrics_port": free_port()}
        settings = {"host": "127.0.0.1", "debug": False, "parallel_workers": 0, **ports}
        settings |= dict.fromkeys(("metrics_dir", "environments_dir"), str(folder / "state"))
        (folder / "settings.json").write_text(json.dumps(settings))
        return [peer_python("mlserver-boosters").with_name("mlserver"), "start", folder]

    return serving(command, tensor(booster))


def over_http(booster: Booster) -> Iterator[list[object]]:
    request = tensor(booster)
    with served(booster) as ours:
        for batch in False, True:
            with mlserver(booster, batch) as theirs:
                rates = serving_race([(ours, request), (theirs, request)], "whole")
            yield [booster.library, "on" if batch else "off", *rates, rates[0] / rates[1]]


def interfaces(booster: Booster) -> list[object]:
    """Milliseconds for `ROWS` rows through each interface, and what a server costs to start."""
    frame, model = booster.table(ROWS, 1)[0], tabserve.load(booster.bundle.parent)
    records = frame.to_dict("records")
    body, headers = json.dumps(records), {"Content-Type": "application/json"}
    [in_python] = race([lambda: model.predict_proba(frame)])
    with served(booster) as server:
        url = f"{server.url}/models/{booster.name}/predict_proba"
        replies = [
            httpx.post(url, content=body, headers=headers, timeout=60) for _ in range(ROUNDS)
        ]
    as_json = min(reply.raise_for_status().elapsed for reply in replies)
    frame.to_csv(table := booster.folder / "rows.csv", index=False)
    header, _, lines = table.read_text().partition("\n")
    table.write_text(header + "\n" + lines * (BULK_ROWS // ROWS))
    out = booster.folder / "scored.csv"
    out.unlink(missing_ok=True)
    command = [*TABSERVE, "predict", booster.name, table, "--models", booster.bundle.parents[1]]
    bulk = run(pinned(0, [*command, "--output", out]), **ONE_THREAD)
    table.unlink()
    times = in_python, as_json.total_seconds(), bulk.seconds * ROWS / BULK_ROWS
    starting = start_figures(lambda: served(booster))
    return [*described(booster), *(seconds * 1e3 for seconds in times), *starting]


def main(_: Sequence[str]) -> None:
    """The engine alone. Each side gets its rows ready-made, in the form that it is fastest on."""
    os.environ.update(NO_TELEMETRY)
    every = [Booster(library, *shape) for library in PACKAGES for shape in SHAPES]
    with threadpool_limits(1):
        results = list(map(engines, every))
    many, one = [each[0] for each in results], [row for each in results for row in each[1:]]
    header = [*MODEL, "tabserve", "The library", "ONNX Runtime", "tl2cgen", "Against the fastest"]
    print_table("Milliseconds for 10,000 rows", [*header, "Largest error"], many)
    print_table("Microseconds for one row", header, one)


def through_interfaces(_: Sequence[str]) -> None:
    """The same models as their users reach them."""
    os.environ.update(NO_TELEMETRY)
    chosen = [Booster(library, *shape) for library in PACKAGES for shape in (SERVED, SHAPES[-1])]
    header = [*MODEL, "tabserve.load", "JSON", "Bulk CSV", "Start, s", "First GET, s", "MB"]
    print_table("Milliseconds for 10,000 rows, by interface", header, map(interfaces, chosen))
    header = ["Runtime", "MLServer's batching", "tabserve", "MLServer", "Ratio"]
    served_by_both = [each for each in chosen[::2] if each.library != "CatBoost"]
    rows = (row for booster in served_by_both for row in over_http(booster))
    print_table("One-row requests for each second of the server's CPU", header, rows)
