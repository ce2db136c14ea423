"""Whole commands, from their start to their exit."""

import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from operator import attrgetter

import numpy as np
import pandas as pd
import polars

from benchmarks.engine import trained
from benchmarks.harness import (
    HERE,
    TABSERVE,
    WORK,
    Finished,
    best_seconds,
    environment,
    print_table,
    run,
)
from benchmarks.tables import generated
from tabserve_training.recipe import SHIPPED

# (numbers, categories, estimator, alternating rounds)
BULK_CASES = (4, 0, "logistic", 5), (6, 8, "boosting", 3), (30, 0, "forest", 1)


def main(_: Sequence[str]) -> None:
    folder, table = WORK / "commands", SHIPPED / "data" / "iris.csv"
    shutil.rmtree(folder, ignore_errors=True)
    run([*TABSERVE, "train", "iris", "--models", folder / "one"])
    for at in range(50):
        shutil.copytree(folder / "one" / "iris", folder / "fifty" / f"iris-{at}")
    one = ["--models", folder / "one"]
    commands = {
        "--help": ["--help"],
        "models": ["models"],
        "models, with 50": ["models", "--models", folder / "fifty"],
        "promote": ["promote", "iris", "1", *one],
        "predict, 150 rows": ["predict", "iris", table, *one],
        "evaluate, 150 rows": ["evaluate", "iris", table, *one],
        "import, iris": [
            "import",
            folder / "one/iris/1/pipeline.joblib",
            "--data",
            table,
            "--name",
            "i",
            *one,
        ],
        "train iris": ["train", "iris", *one],
    }

    def seconds(arguments: Sequence[object]) -> float:
        command = [*TABSERVE, *map(str, arguments)]
        return best_seconds(
            lambda: subprocess.run(command, capture_output=True, check=True, env=environment())
        )

    print_table(
        "Commands",
        ["tabserve ...", "Seconds"],
        ([name, seconds(each)] for name, each in commands.items()),
    )


def bulk(_: Sequence[str]) -> None:
    header = [
        "Model and table",
        "tabserve, s",
        "polars script, s",
        "Ratio",
        "Peak MB",
        "The script's",
    ]
    print_table("A million-row CSV", header, (_against_polars(*case) for case in BULK_CASES))
    print_table("A million narrow rows", ["Table", "Input", "Output", "Seconds"], _by_format())


def _by_format() -> Iterator[list[object]]:
    def with_times(rows: int, seed: int) -> pd.DataFrame:
        seconds = np.random.default_rng(seed).integers(1_600_000_000, 1_700_000_000, rows)
        return generated(rows, 4, seed=seed).assign(at=pd.to_datetime(seconds, unit="s"))

    makers = {"4 numbers": partial(generated, numbers=4), "4 numbers and a time": with_times}
    for name, make in makers.items():
        shutil.rmtree(folder := WORK / "bulk", ignore_errors=True)
        trained(make(5000, seed=0), "bulk", folder, estimator="logistic")
        rows = polars.from_pandas(make(1_000_000, seed=1).drop(columns="y"))
        rows.write_csv(WORK / "million.csv")
        rows.write_parquet(WORK / "million.parquet")
        for source, result in product(("csv", "parquet"), repeat=2):
            files = [WORK / f"million.{source}", "--output", WORK / f"scored.{result}"]
            command = [*TABSERVE, "predict", "bulk", *files, "--models", folder]
            yield [name, source, result, _median([run(command) for _ in range(3)]).seconds]


def _against_polars(numbers: int, categories: int, kind: str, rounds: int) -> list[object]:
    folder, table, out = WORK / "bulk", WORK / "million.csv", WORK / "scored.csv"
    shutil.rmtree(folder, ignore_errors=True)
    model = trained(generated(5000, numbers, categories), "bulk", folder, estimator=kind)
    rows = generated(1_000_000, numbers, categories, seed=1).drop(columns="y")
    polars.from_pandas(rows).write_csv(table)
    ours = [*TABSERVE, "predict", "bulk", table, "--models", folder, "--output", out]
    theirs = [sys.executable, HERE / "peers" / "polars_script.py", model.path / "pipeline.joblib"]
    run(ours)  # The first run may have kernels to compile.
    runs = []
    for _ in range(rounds):
        for command in ours, [*theirs, table, out]:
            out.unlink()
            runs.append(run(command))
    our, their = _median(runs[::2]), _median(runs[1::2])
    name = f"{kind}, {numbers} numbers and {categories} categories"
    ratio = their.seconds / our.seconds
    return [name, our.seconds, their.seconds, ratio, our.peak_megabytes, their.peak_megabytes]


def _median(runs: list[Finished]) -> Finished:
    return sorted(runs, key=attrgetter("seconds"))[len(runs) // 2]
