"""What the suites share: peers' environments, pinned processes, timing and tables."""

import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import psutil

HERE = Path(__file__).parent
WORK = HERE / ".work"
TABSERVE = [sys.executable, "-m", "tabserve"]
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "BENTOML_DO_NOT_TRACK": "True",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")

# Each peer has an environment of its own, since their pins conflict.
SKLEARN = "scikit-learn==1.9.1"
PEER_PACKAGES = {
    "autogluon": ["autogluon.tabular[lightgbm,catboost,xgboost,fastai]==1.6.3", "torch==2.13.0"],
    "mlserver": ["mlserver==1.7.1", "mlserver-sklearn==1.7.1", SKLEARN],
    "mlserver-boosters": ["mlserver==1.7.1", "mlserver-xgboost==1.7.1", "mlserver-lightgbm==1.7.1"],
    "bentoml": ["bentoml", "pandas", SKLEARN],
    "mosec": ["mosec", "orjson", SKLEARN],
}
NEED_OLDER_PYTHON = "autogluon", "mlserver"


def peer_python(name: str) -> Path:
    folder = WORK / "environments" / name
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        print(f"Installing {name}", file=sys.stderr)
        base = ">=3.11,<3.13" if name.startswith(NEED_OLDER_PYTHON) else sys.executable
        create = ["venv", "-q", "--clear", "--no-project", "--python", base, folder]
        install = ["pip", "install", "-q", "--compile-bytecode", "--python", python]
        for command in create, [*install, *PEER_PACKAGES[name]]:
            subprocess.run([sys.executable, "-m", "uv", *command], check=True)
        (folder / "ready").touch()
    return python


def environment(**extra: str) -> dict[str, str]:
    """Python may keep its bytecode, as it does for every installed package."""
    return os.environ | NO_TELEMETRY | {"PYTHONDONTWRITEBYTECODE": ""} | extra


def pinned(core: int, command: Sequence[object]) -> list[str]:
    """The command, on the first or the second core that this process may use."""
    return ["taskset", "-c", str(sorted(os.sched_getaffinity(0))[core]), *map(str, command)]


def family(pid: int) -> list[psutil.Process]:
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def megabytes(pid: int) -> float:
    """The resident memory of a process and all its children."""
    total = 0
    with suppress(psutil.Error):
        for process in family(pid):
            total += process.memory_info().rss
    return total / 2**20


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_megabytes: float


def run(command: Sequence[object], **extra: str) -> Finished:
    """Time a whole command, from its start to its exit."""
    log = WORK / "last.log"
    with log.open("w") as out:
        start, peak = time.perf_counter(), 0.0
        process = subprocess.Popen(
            list(map(str, command)), stdout=out, stderr=out, env=environment(**extra)
        )
        while process.poll() is None:
            peak = max(peak, megabytes(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
        seconds = time.perf_counter() - start
    if process.returncode:
        raise RuntimeError(f"{command} failed:\n{log.read_text()[-2000:]}")
    return Finished(seconds, peak)


def best_seconds(call: Callable[[], object], budget: float = 0.3) -> float:
    """The best of five batches of calls."""
    call()
    number = max(1, int(budget / 5 / timeit.timeit(call, number=1)))
    return min(timeit.repeat(call, number=number, repeat=5)) / number


def mean_ratio(ratios: Iterable[float]) -> str:
    return f"{geometric_mean(ratios):.2f}"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, a line at a time, so that a long suite shows its progress."""

    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return f"{value:,}" if isinstance(value, int) else str(value)

    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{' --- |' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(cell, row))} |", flush=True)
