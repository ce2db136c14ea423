import io
import json
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import tabserve
from tests.samples import DATA, command, customers


def scored(result):
    assert result.returncode == 0, result.stderr
    return pd.read_csv(io.StringIO(result.stdout))


def test_train_predict_evaluate_and_list(tmp_path):
    customers().to_csv(tmp_path / "My Customers.csv", index=False)
    options = (
        "--target OUTCOME --estimator logistic --set options.C=0.5 --set columns.age.unit=years"
    )
    trained = command("train", "My Customers.csv", *options.split(), cwd=tmp_path)
    assert "set aside" in trained.stderr
    assert "majority baseline" in trained.stdout
    frame = scored(command("predict", "My-Customers", "My Customers.csv", cwd=tmp_path))
    assert list(frame) == [
        *customers(),
        "label",
        "probability_left",
        "probability_stayed",
        "warnings",
        "model_version",
    ]
    measures = json.loads(
        command("evaluate", "My-Customers", "My Customers.csv", "--json", cwd=tmp_path).stdout
    )
    assert measures["accuracy"] == (frame.label == frame.outcome).mean()
    listed = [
        line.split()[0] for line in command("models", cwd=tmp_path).stdout.splitlines() if line
    ]
    assert {"My-Customers", "iris", "tumor"} <= set(listed)


@pytest.mark.slow
def test_a_saved_recipe_repeats_its_run(tmp_path):
    customers().to_csv(tmp_path / "c.csv", index=False)
    command(
        "train",
        "c.csv",
        "--target",
        "last",
        "--estimator",
        "forest",
        "--set",
        "options.trees=10",
        cwd=tmp_path,
    )
    assert (
        command(
            "train", tmp_path / "models/c/1/recipe.toml", "--models", tmp_path / "models"
        ).returncode
        == 0
    )
    first, second = (tabserve.load(tmp_path / "models/c" / version) for version in "12")
    assert first.predict_proba(customers(seed=1)).equals(second.predict_proba(customers(seed=1)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train nothing.csv --target y", "no such file"),
        ("train iris.csv", "--target"),
        ("train iris.csv --target specis", "Did you mean 'species'?"),
        ("train iris.csv --target species --estimator magic", "gradient-ascent"),
        ("train iris.csv --target species --name ../up", "cannot name a model"),
        ("train iris.csv --target species --set sead=1", "Did you mean 'seed'?"),
        ("predict iris tumor.csv", "sepal_length: This column is required"),
        ("predict rose iris.csv", "'iris'"),
        ("predict iris iris.csv --encoding klingon", "unknown encoding"),
        ("import iris.csv --data iris.csv --name x", "not a joblib"),
        ("serve --workers none", "workers"),
    ],
)
def test_a_mistake_gets_one_message_and_no_traceback(iris_folder, arguments, message):
    result = command(*arguments.split(), "--models", iris_folder, cwd=DATA)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert [path.name for path in iris_folder.glob("*/*")] == ["1"]


@pytest.mark.slow
def test_ctrl_c_leaves_the_models_untouched(tmp_path, iris_folder):
    customers(3000).to_csv(table := tmp_path / "iris.csv", index=False)
    line = [
        sys.executable,
        "-m",
        "tabserve",
        "train",
        table,
        "--target",
        "outcome",
        "--models",
        iris_folder,
    ]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        next(text for text in process.stderr if text.startswith("Fitting"))
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert [path.name for path in iris_folder.glob("*/*")] == ["1"]


@pytest.mark.slow
def test_a_long_table_keeps_its_order_across_workers(tmp_path, models):
    frame = customers(200_000, seed=4)
    frame.to_csv(table := tmp_path / "long.csv", index=False)
    found = scored(command("predict", "customers", table, "--models", models))
    pd.testing.assert_frame_equal(found[frame.columns], frame)
    np.testing.assert_array_equal(
        found.probability_left, tabserve.load(models / "customers").predict_proba(frame)["left"]
    )


BAD = """sepal_length,sepal_width,petal_length,petal_width,label
5,3,1,0.2,=A1
5,wide,1,0.2,b
5,3
7,3,6,2.9,-1
"""


def test_a_bad_row_fails_the_run_and_writes_nothing(tmp_path):
    (table := tmp_path / "bad.csv").write_text(BAD.replace("5,3\n", ""))
    (output := tmp_path / "out.csv").write_text("earlier")
    for extra in [], ["--output", output]:
        result = command("predict", "iris", table, *extra)
        assert (result.returncode, result.stdout) == (1, "")
        assert "Line 3, sepal_width" in result.stderr
    assert output.read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 2


def test_keep_going_keeps_bad_rows_with_their_reasons(tmp_path):
    (table := tmp_path / "bad.csv").write_text(BAD)
    found = scored(command("predict", "iris", table, "--keep-going")).astype(object).fillna("")
    assert found.predicted_label.tolist() == ["setosa", "", "", "virginica"]
    assert found.label.tolist() == ["'=A1", "b", "", "-1"]
    assert [error[:12] for error in found.error] == ["", "sepal_width:", "It has 2 val", ""]
    assert found.warnings[3].startswith("petal_width: Outside")


@pytest.mark.parametrize("source", ["csv", "parquet"])
def test_parquet_output_keeps_numbers_as_numbers(tmp_path, models, source):
    frame, table = customers(50), tmp_path / f"in.{source}"
    getattr(frame, f"to_{source}")(table, index=False)
    assert (
        command(
            "predict", "digits", table, "--models", models, "--output", tmp_path / "o.parquet"
        ).returncode
        == 0
    )
    found = pd.read_parquet(tmp_path / "o.parquet")
    assert found.spend.equals(frame.spend)
    assert found.id.tolist() == frame.id.tolist()
    assert found.label.tolist() == tabserve.load(models / "digits").predict(frame).tolist()


def test_listing_models_imports_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tabserve", "models"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "pandas", "sklearn", "fastapi"}


def test_parquet_output_keeps_numbers_that_came_with_their_unit(tmp_path):
    (table := tmp_path / "in.csv").write_text(BAD.splitlines()[0] + "\n5.1 cm,3.5,1.4,0.2,a\n")
    assert command("predict", "iris", table, "--output", tmp_path / "o.parquet").returncode == 0
    assert pd.read_parquet(tmp_path / "o.parquet").sepal_length.tolist() == [5.1]
