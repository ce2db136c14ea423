"""Explanations: their speed and their error, beside shap's and XGBoost's own."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import joblib
import numpy as np
import shap
from threadpoolctl import threadpool_limits

from benchmarks.engine import trained
from benchmarks.harness import TABSERVE, WORK, best_seconds, print_table, run
from benchmarks.tables import generated
from tabserve.analysis.explain import explain
from tabserve.inputs.frames import from_frame
from tabserve.inputs.rows import Matrix, Rows
from tabserve.runtime.model import Model, load_model

FOLDER = WORK / "reasons"
ROWS = 20


def timed(call: Callable[[], Matrix]) -> tuple[float, Matrix]:
    """Milliseconds for each explained row, and the contributions."""
    start = time.process_time()
    found = call()
    return (time.process_time() - start) / len(found) * 1e3, found


def by_shap(
    model: Model, background: Matrix, rows: Matrix, permutations: int, seed: int = 0
) -> Matrix:
    """shap is given tabserve's compiled model, which is the fastest that it could have."""

    def predict(values: Matrix) -> Matrix:
        return model.engine.run(Rows(np.ascontiguousarray(values), {}, {}))[0][:, 1]

    masker = shap.maskers.Independent(background, max_samples=len(background))
    explainer = shap.explainers.Permutation(predict, masker, seed=seed)
    return explainer(rows, max_evals=permutations * (2 * rows.shape[1] + 1), silent=True).values


def against_shap(kind: str) -> Iterator[list[object]]:
    table = generated(5000, 6, 8)
    model = trained(table, kind, FOLDER, estimator=kind)
    every = np.random.default_rng(0).permutation(from_frame(model.validator, table).values)
    rows, labels = from_frame(model.validator, generated(ROWS, 6, 8, seed=1)), np.ones(ROWS, int)
    parts = enumerate(np.array_split(every, 100), start=1)
    truth = np.mean([by_shap(model, part, rows.values, 1, seed) for seed, part in parts], axis=0)

    def line(name: str, milliseconds: float, found: Matrix) -> list[object]:
        return [kind, name, milliseconds, float(np.sqrt(np.mean((found - truth) ** 2)))]

    one = best_seconds(partial(explain, model, rows.take(np.arange(1)), labels[:1])) * 1e3
    yield [kind, "tabserve, one row alone", one, ""]
    yield line("tabserve", *timed(lambda: explain(model, rows, labels).contributions))
    for size, permutations in (100, 1), (100, 17), (200, 2), (400, 4), (1000, 6):
        name = f"shap, {size} rows and {permutations} permutations"
        yield line(name, *timed(partial(by_shap, model, every[:size], rows.values, permutations)))


def against_xgboost(trees: int, features: int) -> list[object]:
    import xgboost

    table, name = generated(5000, features), f"xgboost-{trees}-{features}"
    frame, fresh = table.drop(columns="y"), generated(100, features, seed=1).drop(columns="y")
    fitted = xgboost.XGBClassifier(n_estimators=trees, n_jobs=1).fit(frame, table.y == "yes")
    joblib.dump(fitted, path := FOLDER / "model.joblib")
    frame.to_csv(sample := FOLDER / "sample.csv", index=False)
    run([*TABSERVE, "import", path, "--data", sample, "--name", name, "--models", FOLDER])
    model = load_model(FOLDER / name / "1")
    rows, labels = from_frame(model.validator, fresh), np.ones(len(fresh), int)
    explain(model, rows.take(np.arange(1)), labels[:1])
    ours = timed(lambda: explain(model, rows, labels).contributions)[0]
    booster, matrix = fitted.get_booster(), xgboost.DMatrix(fresh)
    theirs = timed(lambda: booster.predict(matrix, pred_contribs=True))[0]
    return [trees, features, ours, theirs, theirs / ours]


def main(_: Sequence[str]) -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    with threadpool_limits(1):
        lines = (line for kind in ("auto", "logistic") for line in against_shap(kind))
        print_table("Against shap", ["Model", "Explainer", "ms a row", "Error"], lines)
        header = ["Trees", "Features", "tabserve, ms a row", "XGBoost's own", "Ratio"]
        shapes = (100, 10), (500, 23), (500, 100), (100, 200)
        print_table("Against XGBoost", header, (against_xgboost(*shape) for shape in shapes))
