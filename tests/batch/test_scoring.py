"""Tables are lenient, and each column is read one way: as in training, unless it shows another."""

import io
import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pandas as pd
import psutil
import pytest

import tabserve
from tabserve.batch.destination import check_destination
from tabserve.batch.scoring import read_rows
from tabserve.errors import InvalidInputError, TabserveError
from tabserve.runtime.model import load_model
from tabserve.table.options import ReadOptions
from tabserve.table.reader import read_text
from tests.samples import FLOWER, command, customers, draft_for, model_for, records

AMOUNTS = np.random.default_rng(0).integers(0, 9000, 120)


def trained_on(tmp_path, amount, separator):
    noise = np.random.default_rng(1).normal(0, 2000, len(AMOUNTS))
    labels = np.where(AMOUNTS + noise > 4500, "yes", "no")
    frame = pd.DataFrame({"amount": list(map(amount, AMOUNTS)), "age": AMOUNTS % 61, "y": labels})
    frame.to_csv(path := tmp_path / "t.csv", sep=separator, index=False)
    return model_for(
        path,
        tmp_path,
        target="y",
        estimator="lda",
        read={"decimal": "," if separator == ";" else None},
    )


def amounts(model, text, strict=False):
    table = read_text(io.BytesIO(text.encode()), ReadOptions(), model.schema.names, known=True)
    return read_rows(model, table, strict=strict, max_rows=10**6).rows.values[:, 0].tolist()


@pytest.fixture(scope="module")
def german(tmp_path_factory):
    return trained_on(tmp_path_factory.mktemp("de"), lambda n: f"{n:,}".replace(",", "."), ";")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return trained_on(tmp_path_factory.mktemp("plain"), str, ",")


def test_rows_written_as_in_training_are_read_as_in_training(german, tmp_path):
    assert amounts(german, "amount;age\n8.200;30\n") == [8200]
    assert german.validator.records([{"amount": "8.200", "age": 1}]).values[0, 0] == 8200
    american = trained_on(tmp_path, lambda number: f"${number:,}", ",")
    assert american.schema.features[0].high > 8000
    assert amounts(american, 'amount,age\n"8,200",30\n') == [8200]


def test_a_file_that_shows_another_notation_is_read_in_that_one(german):
    assert amounts(german, "amount,age\n8.200,30\n0.5,30\n") == [8.2, 0.5]
    with pytest.raises(InvalidInputError, match="--decimal"):
        amounts(german, "amount,age\n8.200,30\n")


@pytest.mark.parametrize("rows", [10, 1000, 60_000])
def test_late_evidence_settles_the_whole_column(plain, rows):
    text = "amount;age\n" + "900;30\n" * rows + "4.500;30\n" + "900;30\n" * rows + "1.200,50;30\n"
    assert sorted(set(amounts(plain, text))) == [900, 1200.5, 4500]


def test_a_column_with_both_marks_is_refused_by_line(plain, tmp_path):
    text = "amount;age;y\n" + "0.5;30;yes\n1;2;no\n" * 600 + "1.200,50;30;no\n"
    with pytest.raises(InvalidInputError, match=r"Line 1202, amount: .* decimal comma"):
        amounts(plain, text)
    (path := tmp_path / "mixed.csv").write_text(text)
    with pytest.raises(TabserveError, match=r"line 1202: .* decimal comma"):
        draft_for(path, target="y")


def test_a_point_that_could_be_either_is_refused_among_semicolons(plain):
    with pytest.raises(InvalidInputError, match="--decimal"):
        amounts(plain, "amount;age\n1.234;5\n")


def test_a_percentage_is_a_fraction_for_a_model_that_learned_fractions(tmp_path):
    model = trained_on(tmp_path, lambda number: round(number / 9000, 2), ",")
    assert amounts(model, "amount,age\n95%,1\n12.3%,1\n") == [0.95, 0.123]


def test_a_table_is_lenient_and_a_record_is_strict(models):
    model, frame = tabserve.load(models / "customers"), customers(30).astype({"age": float})
    frame.loc[1, "age"], frame.loc[2, "plan"] = np.nan, "Gold"
    frame["extra"] = 1
    codes = {row: [w["code"] for w in found] for row, found in model.warnings(frame).items()}
    assert codes == {1: ["blank"], 2: ["new_value"]}
    age, *_ = model.schema.features
    assert model.predict_proba(frame.iloc[1]) == model.predict_proba(
        frame.iloc[1].fillna({"age": age.typical})
    )
    with pytest.raises(InvalidInputError, match="Row 1, age"):
        model.predict(frame, strict=True)
    sent = records(frame.drop(columns="extra"))
    with pytest.raises(InvalidInputError, match="strict=False"):
        model.predict(sent)
    assert model.predict(sent, strict=False) == model.predict(frame).tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.assign(plan="Gold"), "right table"),
        (lambda frame: frame.assign(age="old"), "finite number"),
        (
            lambda frame: frame.where(frame.index.to_series() != 3, axis=0),
            "Row 3: Expected a value",
        ),
    ],
)
def test_some_tables_are_refused_even_so(models, change, message):
    with pytest.raises(InvalidInputError, match=message):
        tabserve.load(models / "customers").predict(change(customers(30)))


def test_the_command_sums_up_what_it_let_through(models, tmp_path):
    frame = customers(30_000)
    frame.loc[:9_999, "plan"] = "Gold"
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    line = "predict", "customers", path, "--models", models
    assert "plan: 10,000 of 30,000 rows were new" in command(*line).stderr
    assert "Line 2, plan: Unknown category" in command(*line, "--strict").stderr


def test_a_csv_body_keeps_the_readers_notes(models):
    model, text = load_model(models / "customers/1"), "March\n" + customers(3).to_csv(index=False)
    table = read_text(io.BytesIO(text.encode()), ReadOptions(), model.schema.names, known=True)
    assert "as a title" in read_rows(model, table, strict=False, max_rows=9).notes[0]


def test_an_output_never_replaces_its_input(tmp_path):
    (table := tmp_path / "in.csv").touch()
    (link := tmp_path / "link.csv").symlink_to(table)
    (twin := tmp_path / "twin.csv").hardlink_to(table)
    for output, source in (
        (table, table),
        (link, table),
        (twin, table),
        (tmp_path / "o.pq", tmp_path),
    ):
        with pytest.raises(TabserveError, match="would replace or join"):
            check_destination(output, source)
    with pytest.raises(TabserveError, match="CSV or Parquet"):
        check_destination(tmp_path / "book.xlsm", table)


@pytest.mark.slow
def test_a_run_records_its_rows_once_and_a_failed_one_records_none(tmp_path):
    for kind in "lda", "logistic":
        model_for(customers(), tmp_path, estimator=kind, id="id")
    frame, table = customers(9000, seed=1).astype({"age": object}), tmp_path / "new.csv"
    places = "--models", tmp_path, "--journal", tmp_path / "journal.db"
    frame.assign(age=frame.age.where(frame.index != 8990, "old")).to_csv(table, index=False)
    assert command("predict", "model", table, *places).returncode == 1
    frame.to_csv(table, index=False)
    scored = pd.read_csv(io.StringIO(command("predict", "model", table, *places).stdout))
    assert scored.prediction_id.equals(frame.id)
    with closing(sqlite3.connect(tmp_path / "journal.db")) as journal:
        assert journal.execute("select count(*) from tabserve_predictions").fetchone() == (9000,)
    frame[["id", "outcome"]][:500].to_csv(table, index=False)
    assert command("outcomes", "model", table, *places).returncode == 0
    assert json.loads(command("compare", "model", 1, 2, "--json", *places).stdout)["rows"] == 500


@pytest.mark.slow
def test_no_worker_outlives_a_killed_run(tmp_path):
    table = tmp_path / "t.csv"
    # Text that is parted by spaces is read in Python, and so by worker processes.
    table.write_text(" ".join(FLOWER) + "\n" + "5.1 3.5 1.4 0.2\n" * 1_000_000)
    line = [sys.executable, "-m", "tabserve", "predict", "iris", table, "--jobs", "2"]
    with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        for _ in range(20):  # It cannot finish while the rest stays unread.
            process.stdout.read(100_000)
        children = psutil.Process(process.pid).children()
        process.kill()
    assert children
    alive = psutil.wait_procs(children, timeout=30)[1]
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
