"""Whole commands, from their start to their exit."""

import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence

from benchmarks.engine import trained
from benchmarks.harness import HERE, TABSERVE, WORK, best_seconds, print_table, run
from benchmarks.tables import generated
from tabserve_training.recipe import SHIPPED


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
        return best_seconds(lambda: subprocess.run(command, capture_output=True, check=True))

    print_table(
        "Commands",
        ["tabserve ...", "Seconds"],
        ([name, seconds(each)] for name, each in commands.items()),
    )


def bulk(_: Sequence[str]) -> None:
    def rows() -> Iterator[list[object]]:
        folder, table, out = WORK / "bulk", WORK / "million.csv", WORK / "scored.csv"
        for numbers, categories, kind in (4, 0, "logistic"), (6, 8, "boosting"), (30, 0, "forest"):
            shutil.rmtree(folder, ignore_errors=True)
            model = trained(generated(5000, numbers, categories), "bulk", folder, estimator=kind)
            generated(1_000_000, numbers, categories, seed=1).drop(columns="y").to_csv(
                table, index=False
            )
            script = [
                sys.executable,
                HERE / "peers" / "pandas_script.py",
                model.path / "pipeline.joblib",
            ]
            ours = run([*TABSERVE, "predict", "bulk", table, "--models", folder, "--output", out])
            theirs = run([*script, table, out])
            name = f"{kind}, {numbers} numbers and {categories} categories"
            yield [
                name,
                ours.seconds,
                theirs.seconds,
                theirs.seconds / ours.seconds,
                ours.peak_megabytes,
                theirs.peak_megabytes,
            ]

    header = [
        "Model and table",
        "tabserve, s",
        "pandas script, s",
        "Ratio",
        "Peak MB",
        "The script's",
    ]
    print_table("A million-row CSV", header, rows())
