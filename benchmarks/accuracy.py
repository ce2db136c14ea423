"""`tabserve train` against AutoGluon, on the same splits of real tables."""

import json
import resource
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from hashlib import sha256
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import pandas as pd
from numpy.typing import NDArray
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
from benchmarks.tables import Table, design_tables, generated, held_out_tables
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
    range_holds: bool
    loss: float
    peer_loss: float
    ratio: float
    cpu_seconds: float
    peer_cpu_seconds: float
    microseconds: float
    megabytes: float
    random_ratio: float
    """On a random split, which rewards recognising old subjects and reading the future."""


HEADER = [
    "Table",
    "Rows",
    "Reported log-loss",
    "Its interval holds the test's",
    "So does the range for a new test",
    "Test log-loss",
    "AutoGluon's",
    "Ratio",
    "CPU s",
    "AutoGluon's",
    "One row, µs",
    "Bundle, MB",
    "Ratio on a random split",
]


def tested_rows(table: Table) -> NDArray[np.bool_]:
    """A quarter of the rows: the latest, or those of some subjects, or else any distinct ones."""
    frame = table.frame
    if table.time:
        times = pd.to_datetime(frame[table.time])
        return (times > times.quantile(0.75)).to_numpy()
    features = frame[[table.subject]] if table.subject else frame.drop(columns=table.target)
    groups = pd.factorize(pd.util.hash_pandas_object(features, index=False))[0]
    folds = StratifiedGroupKFold(4, shuffle=True, random_state=0)
    test = next(folds.split(frame, pd.factorize(frame[table.target])[0], groups))[1]
    return np.isin(np.arange(len(frame)), test)


def write_split(table: Table) -> Path:
    """A folder with train.csv and test.csv."""
    is_tested, folder = tested_rows(table), WORK / "accuracy" / table.name
    folder.mkdir(parents=True, exist_ok=True)
    table.frame[~is_tested].to_csv(folder / "train.csv", index=False)
    table.frame[is_tested].to_csv(folder / "test.csv", index=False)
    return folder


def at_random(table: Table) -> Table:
    return replace(table, name=f"{table.name}-random", subject=None, time=None)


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
    def spelled(label: object) -> str:
        return str(label).lower().removesuffix(".0")

    ordered = probabilities.rename(columns=spelled).sort_index(axis=1)
    ordered = ordered.div(ordered.sum(axis=1), axis=0)
    return float(log_loss(actual.map(spelled), ordered, labels=ordered.columns))


def our_answers(folder: Path, test: pd.DataFrame, target: str) -> pd.DataFrame:
    """A row whose every feature is blank is refused, so it is charged the classes' shares."""
    features = load_model(folder / "train" / "1").schema.names
    is_blank = test[list(features)].isna().all(axis=1)
    answers = tabserve.load(folder / "train").predict_proba(test[~is_blank]).reindex(test.index)
    shares = pd.read_csv(folder / "train.csv")[target].value_counts(normalize=True)
    return answers.fillna(shares)


def compare(table: Table, budget: int | None) -> Result:
    folder, target = write_split(table), table.target
    peer_answers, peer_spent = autogluon(folder, target, budget)
    shutil.rmtree(folder / "train", ignore_errors=True)
    command = [*TABSERVE, "train", folder / "train.csv", "--target", target, "--models", folder]
    spent = cpu_seconds([*command, *(["--budget", budget] if budget else [])])
    test, bundle = pd.read_csv(folder / "test.csv"), folder / "train" / "1"
    actual = test.pop(target)
    loss = loss_on(actual, our_answers(folder, test, target))
    peer_loss = loss_on(actual, peer_answers)
    model = load_model(bundle)
    evaluation = model.manifest.evaluation
    low, high = evaluation.log_loss_interval
    row = from_frame(model.validator, test.head(1))
    is_random = not (table.subject or table.time)
    return Result(
        table=table.name,
        rows=len(table.frame),
        reported=evaluation.log_loss,
        interval_holds=low <= loss <= high,
        range_holds=evaluation.new_test.low <= loss <= evaluation.new_test.high,
        loss=loss,
        peer_loss=peer_loss,
        ratio=loss / peer_loss,
        cpu_seconds=spent,
        peer_cpu_seconds=peer_spent,
        microseconds=best_seconds(lambda: model.score(row)) * 1e6,
        megabytes=sum(file.stat().st_size for file in bundle.rglob("*")) / 1e6,
        random_ratio=loss / peer_loss if is_random else compare(at_random(table), budget).ratio,
    )


def main(extra: Sequence[str]) -> None:
    """Against its default. `extra` is `design`, names of held-out tables, or FILE.csv:TARGET."""
    _report("its default", _tables(extra), None)


def best_quality(extra: Sequence[str]) -> None:
    """Both get the same seconds by the clock, so this needs a quiet machine."""
    _report(f"`best_quality`, both given {BUDGET_SECONDS} s", _tables(extra), BUDGET_SECONDS)


def _tables(extra: Sequence[str]) -> list[Table]:
    if not extra:
        return held_out_tables()
    if list(extra) == ["design"]:
        return design_tables()
    if not any(":" in each for each in extra):
        return [table for table in held_out_tables() if table.name in extra]
    pairs = [each.rsplit(":", 1) for each in extra]
    return [Table(Path(path).stem, pd.read_csv(path), target) for path, target in pairs]


def _report(title: str, tables: list[Table], budget: int | None) -> None:
    results: list[Result] = []

    def rows() -> Iterator[Sequence[object]]:
        for table in tables:
            results.append(compare(table, budget))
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
        *_of_ratios("With no options", [each.ratio for each in results]),
        *_of_ratios("With every split random", [each.random_ratio for each in results]),
        ("CPU time ratio, in total", spent / sum(each.peer_cpu_seconds for each in results)),
        ("Intervals that hold the test's log-loss", sum(each.interval_holds for each in results)),
        ("Ranges for a new test that hold it", sum(each.range_holds for each in results)),
        ("One row, µs, median", median(times)),
        ("One row, µs, worst", max(times)),
        ("Tables under 100 µs", sum(each < 100 for each in times)),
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
