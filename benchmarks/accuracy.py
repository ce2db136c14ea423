"""`tabserve train` against AutoGluon, on the same splits of real tables."""

import json
import resource
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from hashlib import sha256
from pathlib import Path
from statistics import geometric_mean, median

import pandas as pd
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedGroupKFold

import tabserve
from benchmarks.harness import (
    HERE,
    ONE_THREAD,
    PEER_PACKAGES,
    TABSERVE,
    WORK,
    best_seconds,
    peer_python,
    print_table,
    run,
)
from benchmarks.tables import Tables, design_tables, generated, held_out_tables
from tabserve.inputs.frames import from_frame
from tabserve.runtime.model import load_model

BUDGET_SECONDS = 90
TIE = 0.01


@dataclass(frozen=True)
class Result:
    table: str
    rows: int
    reported: float
    interval_holds: bool
    loss: float
    peer_loss: float
    ratio: float
    cpu_seconds: float
    peer_cpu_seconds: float
    microseconds: float
    megabytes: float
    shuffled_ratio: float
    """With `--no-group --no-time`, which says that new rows are a random sample, as here."""


HEADER = [
    "Table",
    "Rows",
    "Reported log-loss",
    "Its interval holds the test's",
    "Test log-loss",
    "AutoGluon's",
    "Ratio",
    "CPU s",
    "AutoGluon's",
    "One row, µs",
    "Bundle, MB",
    "Ratio, told that the split is random",
]


def write_split(name: str, frame: pd.DataFrame, target: str) -> Path:
    """A folder with train.csv and test.csv: a quarter for testing, and no row in both."""
    hashes = pd.util.hash_pandas_object(frame.drop(columns=target), index=False)
    folds = StratifiedGroupKFold(4, shuffle=True, random_state=0)
    train, test = next(folds.split(frame, pd.factorize(frame[target])[0], pd.factorize(hashes)[0]))
    folder = WORK / "accuracy" / name
    folder.mkdir(parents=True, exist_ok=True)
    frame.iloc[train].to_csv(folder / "train.csv", index=False)
    frame.iloc[test].to_csv(folder / "test.csv", index=False)
    return folder


def cpu_seconds(command: Sequence[object], **environment: str) -> float:
    """User and system time of a command, and of every process that it waited for."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run(command, **environment)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def autogluon(folder: Path, target: str, budget: int | None) -> tuple[pd.DataFrame, float]:
    """Its probabilities for the test rows and its CPU time, kept by table, version and budget."""
    train, test = folder / "train.csv", folder / "test.csv"
    key = sha256(train.read_bytes() + repr((target, PEER_PACKAGES["autogluon"], budget)).encode())
    answers = folder / f"autogluon-{key.hexdigest()[:12]}.csv"
    timing = answers.with_suffix(".json")
    if not timing.exists():
        script = HERE / "peers" / "autogluon_fit.py"
        command = [peer_python("autogluon"), script, train, test, target, answers]
        spent = cpu_seconds([*command, budget]) if budget else cpu_seconds(command, **ONE_THREAD)
        timing.write_text(json.dumps(spent))
    return pd.read_csv(answers), json.loads(timing.read_text())


def loss_on(actual: pd.Series, probabilities: pd.DataFrame) -> float:
    ordered = probabilities.rename(columns=lambda name: str(name).lower()).sort_index(axis=1)
    ordered = ordered.div(ordered.sum(axis=1), axis=0)
    return float(log_loss(actual.astype(str).str.lower(), ordered, labels=ordered.columns))


def tested(folder: Path, target: str, name: str, options: Sequence[object]) -> tuple[float, float]:
    """The test log-loss of a model that is trained afresh, and the CPU time of training it."""
    shutil.rmtree(folder / name, ignore_errors=True)
    command = [*TABSERVE, "train", folder / "train.csv", "--target", target, "--models", folder]
    spent = cpu_seconds([*command, "--name", name, *options])
    test = pd.read_csv(folder / "test.csv")
    probabilities = tabserve.load(folder / name).predict_proba(test.drop(columns=target))
    return loss_on(test[target], probabilities), spent


def compare(name: str, frame: pd.DataFrame, target: str, budget: int | None) -> Result:
    folder, options = write_split(name, frame, target), ["--budget", budget] if budget else []
    peer_answers, peer_spent = autogluon(folder, target, budget)
    loss, spent = tested(folder, target, "train", options)
    test = pd.read_csv(folder / "test.csv")
    peer_loss = loss_on(test[target], peer_answers)
    bundle = folder / "train" / "1"
    model = load_model(bundle)
    evaluation = model.manifest.evaluation
    low, high = evaluation.log_loss_interval
    row = from_frame(model.validator, test.drop(columns=target).head(1))
    shuffled_loss = loss
    if model.manifest.provenance.group or model.manifest.provenance.time:
        shuffled_loss = tested(folder, target, "told", [*options, "--no-group", "--no-time"])[0]
    return Result(
        table=name,
        rows=len(frame),
        reported=evaluation.log_loss,
        interval_holds=low <= loss <= high,
        loss=loss,
        peer_loss=peer_loss,
        ratio=loss / peer_loss,
        cpu_seconds=spent,
        peer_cpu_seconds=peer_spent,
        microseconds=best_seconds(lambda: model.score(row)) * 1e6,
        megabytes=sum(file.stat().st_size for file in bundle.rglob("*")) / 1e6,
        shuffled_ratio=shuffled_loss / peer_loss,
    )


def main(extra: Sequence[str]) -> None:
    """Against its default. `extra` is `design`, names of held-out tables, or FILE.csv:TARGET."""
    _report("its default", _tables(extra), None)


def best_quality(extra: Sequence[str]) -> None:
    """Both get the same seconds by the clock, so this needs a quiet machine."""
    _report(f"`best_quality`, both given {BUDGET_SECONDS} s", _tables(extra), BUDGET_SECONDS)


def _tables(extra: Sequence[str]) -> Tables:
    if not extra:
        return held_out_tables()
    if list(extra) == ["design"]:
        return design_tables()
    if not any(":" in each for each in extra):
        return {name: table for name, table in held_out_tables().items() if name in extra}
    pairs = [each.rsplit(":", 1) for each in extra]
    return {Path(path).stem: (pd.read_csv(path), target) for path, target in pairs}


def _report(title: str, tables: Tables, budget: int | None) -> None:
    results: list[Result] = []

    def rows() -> Iterator[Sequence[object]]:
        for name, (frame, target) in tables.items():
            results.append(compare(name, frame, target, budget))
            yield [str(cell) if isinstance(cell, bool) else cell for cell in astuple(results[-1])]

    print_table(f"Against AutoGluon: {title}", HEADER, rows())
    print_table("In all", ["Measure", "Result"], summary(results))


def _of_ratios(title: str, ratios: Sequence[float]) -> list[tuple[str, object]]:
    wins, losses = sum(each < 1 - TIE for each in ratios), sum(each > 1 + TIE for each in ratios)
    return [
        (f"{title}: log-loss ratio, geometric mean", geometric_mean(ratios)),
        ("The median", median(ratios)),
        ("The worst", max(ratios)),
        ("Wins, ties within 1%, losses", f"{wins}, {len(ratios) - wins - losses}, {losses}"),
    ]


def summary(results: Sequence[Result]) -> list[tuple[str, object]]:
    spent = sum(each.cpu_seconds for each in results)
    times = [each.microseconds for each in results]
    return [
        *_of_ratios("By default", [each.ratio for each in results]),
        *_of_ratios("Told that the split is random", [each.shuffled_ratio for each in results]),
        ("CPU time ratio, in total", spent / sum(each.peer_cpu_seconds for each in results)),
        ("Intervals that hold the test's log-loss", sum(each.interval_holds for each in results)),
        ("One row, µs, median", median(times)),
        ("One row, µs, worst", max(times)),
        ("Largest bundle, MB", max(each.megabytes for each in results)),
    ]


def scaling(_: Sequence[str]) -> None:
    """Time and memory on tables of 20 columns, up to a million rows."""

    def rows() -> Iterator[list[object]]:
        for count in 100_000, 1_000_000:
            generated(count, 12, 8).to_csv(path := WORK / "scaling.csv", index=False)
            done = run([*TABSERVE, "train", path, "--target", "y", "--models", WORK / "scaling"])
            shutil.rmtree(WORK / "scaling")
            yield [count, done.seconds, done.peak_megabytes]

    print_table("Training by size", ["Rows", "Seconds", "Peak MB, all processes"], rows())
