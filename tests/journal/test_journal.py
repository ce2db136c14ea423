"""The journal by itself, on both databases."""

import random
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, log_loss, recall_score

from tabserve.api.settings import Settings
from tabserve.batch.exporting import export_table
from tabserve.errors import InvalidInputError, TabserveError
from tabserve.inputs.validation import Reading
from tabserve.journal import erasing, live, tables
from tabserve.journal.database import Journal, JournalError, UnavailableError, open_journal
from tabserve.journal.entries import entry_of, now
from tabserve.journal.export import labelled_rows
from tabserve.journal.outcomes import Outcome, Receipt, store_outcomes
from tabserve.journal.recording import Recording, record_block
from tabserve.journal.writer import Writer
from tabserve.runtime.model import load_model
from tests.conftest import BUILTIN
from tests.live import wait_for
from tests.samples import DATA, FLOWER, customers, model_for, records

IRIS = load_model(BUILTIN / "iris" / "1")
FLOWERS = records(pd.read_csv(DATA / "iris.csv"))
DAY = 24 * tables.HOUR


def entry(ids, rows=None, time=None, model=IRIS, is_shadow=False):
    rows = rows or [FLOWER] * len(ids)
    valid = model.validator_for(Reading(strict=False)).records(rows)

    def column(name):
        return [row.get(name) for row in rows]

    times = [time or now()] * len(ids)
    return entry_of(model, valid, model.score(valid), ids, times, column, is_shadow)


def stored(journal, column="id"):
    query = sa.select(tables.predictions.c[column]).order_by(tables.predictions.c.number)
    with journal.transaction() as connection:
        return list(connection.scalars(query))


@pytest.fixture
def journal(address):
    with open_journal(address, create=True) as opened:
        yield opened


def test_the_measures_are_those_of_a_plain_join_however_outcomes_arrive(journal):
    chance, recording, made, truth = random.Random(0), Recording(journal), [], {}
    for step in range(1, 31):
        ids = [str(each) for each in chance.sample(range(40), 12)]
        time = chance.randrange(1, 100) * DAY // 10 + step
        recording.write(new := entry(ids, chance.sample(FLOWERS, 12), time))
        made += zip(ids, [time] * 12, new.probabilities.tolist(), strict=True)
        sent = [
            Outcome(
                str(chance.randrange(45)), chance.choice(IRIS.labels), chance.randrange(11 * DAY)
            )
            for _ in range(15)
        ]
        unknown = 0
        for outcome in sent:
            before = [row for row in made if row[0] == outcome.id and row[1] <= outcome.time]
            unknown += not before
            if before:
                latest = max(before, key=lambda row: row[1])
                truth[latest[:2]] = outcome.label, latest[2]
        for _ in range(chance.choice([1, 2])):
            assert len(store_outcomes(journal, "iris", sent).unknown) == unknown
    erasing.erase(journal, "iris", ["3", "4"])
    truth = {key: value for key, value in truth.items() if key[0] not in ("3", "4")}

    actual, probabilities = zip(*truth.values(), strict=True)
    predicted = [IRIS.labels[np.argmax(each)] for each in probabilities]
    found = live.report(journal).served["iris"]["1"]
    assert found.rows == len(truth) == sum(each.rows for each in found.periods.values())
    assert found.accuracy == pytest.approx(accuracy_score(actual, predicted))
    assert found.log_loss == pytest.approx(log_loss(actual, probabilities))
    interval = binomtest(round(found.accuracy * found.rows), found.rows).proportion_ci(
        method="wilson"
    )
    assert found.accuracy_interval == pytest.approx(tuple(interval))
    recalls = [each.recall for each in found.per_class.values()]
    assert recalls == pytest.approx(recall_score(actual, predicted, average=None))
    assert found.periods["1970-01-02"].rows == sum(time // DAY == 1 for _, time in truth)
    assert (found.has_fallen, found.promised.accuracy) == (True, IRIS.manifest.evaluation.accuracy)
    assert sorted(
        label for block in labelled_rows(journal, "iris") for label in block.labels
    ) == sorted(actual)


@pytest.mark.parametrize("chunk_rows", [1, 5000])
def test_an_outcome_that_may_have_been_sent_again_needs_a_time(journal, monkeypatch, chunk_rows):
    monkeypatch.setattr("tabserve.journal.outcomes.CHUNK_ROWS", chunk_rows)
    recording, sent = Recording(journal), [Outcome(each, "setosa") for each in "abc"]
    for time in DAY, 2 * DAY:
        recording.write(entry(list("abc"), time=time))
        recording.write(entry(list("abc"), time=time, is_shadow=True))
        if time == DAY:
            store_outcomes(journal, "iris", sent)
    with pytest.raises(InvalidInputError, match="predicted again since: 'c'"):
        store_outcomes(journal, "iris", [Outcome("a", "virginica"), sent[2]])
    timed = [each._replace(time=DAY + 1) for each in sent]
    assert store_outcomes(journal, "iris", timed) == Receipt(unchanged=3)
    found = live.report(journal)
    assert (found.served["iris"]["1"].rows, found.shadow["iris"]["1"].rows) == (3, 3)

    new = [Outcome("a", "setosa", 3 * DAY), Outcome("b", "virginica")]
    assert store_outcomes(journal, "iris", new) == Receipt(added=2)
    assert store_outcomes(journal, "iris", new) == Receipt(unchanged=2)
    assert store_outcomes(journal, "iris", [Outcome("b", "setosa")]) == Receipt(corrected=1)


@pytest.mark.parametrize("chunk_rows", [1, 5000])
def test_the_last_of_a_batchs_outcomes_for_one_row_counts(journal, monkeypatch, chunk_rows):
    monkeypatch.setattr("tabserve.journal.outcomes.CHUNK_ROWS", chunk_rows)
    Recording(journal).write(entry(["u", "v"]))
    sent = [Outcome("u", "setosa"), Outcome("v", "setosa"), Outcome("u", "virginica")]
    assert store_outcomes(journal, "iris", sent) == Receipt(added=2, unchanged=1)
    assert store_outcomes(journal, "iris", sent) == Receipt(unchanged=3)
    assert next(labelled_rows(journal, "iris")).labels == ["virginica", "setosa"]


def test_an_old_fall_is_not_a_recent_one(journal):
    recording = Recording(journal)
    for day, label in (1, "virginica"), (2, "setosa"):
        ids = [f"{day}-{at}" for at in range(500)]
        recording.write(entry(ids, time=day * DAY))
        store_outcomes(journal, "iris", [Outcome(each, label) for each in ids])
        assert live.report(journal).served["iris"]["1"].has_fallen == (day == 1)


def test_a_shadows_rows_get_the_outcome_whichever_comes_first(journal):
    recording = Recording(journal)
    recording.write(entry(["early", "late"], time=5))
    store_outcomes(journal, "iris", [Outcome("early", "setosa")])
    recording.write(entry(["early", "late"], time=5, is_shadow=True))
    assert store_outcomes(journal, "iris", [Outcome("late", "virginica")]).added == 1
    found = live.report(journal)
    assert found.shadow == found.served
    assert (found.served["iris"]["1"].rows, len(next(labelled_rows(journal, "iris")).ids)) == (2, 2)


def test_a_batch_whose_confirmation_was_lost_is_written_once(journal, monkeypatch):
    real, failures = journal.transaction, [UnavailableError("The connection was cut")]

    @contextmanager
    def cut_after_commit():
        with real() as connection:
            yield connection
        if failures:
            raise failures.pop()

    monkeypatch.setattr(journal, "transaction", cut_after_commit)
    writer = Writer(journal, 2**20)
    writer.add(entry(["a", "b"]))
    wait_for(lambda: writer.written)
    writer.add(entry(["c"]))
    writer.close()
    assert (stored(journal), writer.written, failures) == (["a", "b", "c"], 3, [])


def test_the_queue_is_bounded_and_what_it_drops_is_counted(tmp_path, caplog):
    with Journal(str(tmp_path / "later" / "journal.db"), create=True) as journal:
        writer = Writer(journal, 20_000)
        for at in range(100):
            writer.add(entry([str(at)]))
        wait_for(lambda: writer.is_failing)
        (tmp_path / "later").mkdir()
        writer.close()
        assert 0 < writer.lost < 100
        assert stored(journal) == [str(at) for at in range(100 - writer.lost)]
    assert "queue is full" in caplog.text


def test_the_default_queue_holds_a_minute_of_a_wide_models_single_rows():
    one = entry(["a"])
    one.rows.values = np.zeros((1, 400))
    assert one.size() * 60_000 < Settings().journal_queue_bytes


def test_old_rows_expire_and_their_measures_stay(journal):
    recording = Recording(journal)
    recording.write(entry(["old"], time=now() - 3 * DAY))
    recording.write(entry(["new"]))
    store_outcomes(journal, "iris", [Outcome("old", "setosa"), Outcome("new", "setosa")])
    writer = Writer(journal, 2**20, days=2)
    wait_for(lambda: stored(journal) == ["new"])
    writer.close()
    assert [block.ids for block in labelled_rows(journal, "iris")] == [["new"]]
    assert live.report(journal).served["iris"]["1"].rows == 2


def test_an_erased_id_is_in_none_of_the_files(tmp_path):
    with open_journal(str(tmp_path / "j.db"), create=True) as journal:
        Recording(journal).write(
            entry(["someone", "other"], [FLOWER | {"petal_width": 1.2345}, FLOWER])
        )
        assert erasing.erase(journal, "iris", ["someone"]) == 1
        content = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        assert (b"other" in content, b"someone" in content, b"1.2345" in content) == (
            True,
            False,
            False,
        )
        assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}


def test_an_export_has_the_values_that_were_sent_in_trainings_notation(journal, tmp_path):
    frame = customers(120)
    frame["share"] = [f"{at % 50},5%" for at in range(120)]
    frame["joined"] = [f"{at % 28 + 1:02}/{at % 12 + 1:02}/2024" for at in range(120)]
    model = model_for(frame, tmp_path, target="outcome", id="id", estimator="logistic")
    sent = frame[:4].copy()
    sent["plan"], sent["age"] = ['Brand "new", too', "=1+1", "Plus", "nul\0"], [30, None, 50, 999]
    Recording(journal).write(entry(list(sent.id), records(sent), model=model))
    store_outcomes(journal, "model", list(map(Outcome, sent.id, sent.outcome, strict=True)))
    export_table(journal, "model", tmp_path / "out.parquet")
    exported = pd.read_parquet(tmp_path / "out.parquet")
    exported = exported.astype({"age": float, "spend": float, "visits": int})
    assert records(exported.assign(member=exported.member == "true")) == records(sent)
    with pytest.raises(TabserveError, match=r"'plan' has '=1\+1'.*\.parquet"):
        export_table(journal, "model", tmp_path / "out.csv")


@pytest.mark.parametrize("column", ["plan", "outcome"])
def test_values_with_a_sign_come_back_from_an_export_unchanged(journal, tmp_path, column):
    frame = customers(120)
    frame[column] = ["+1 up", "-x"] * 60
    settings = {"target": "outcome", "id": "id", "estimator": "logistic"}
    model = model_for(frame, tmp_path, **settings)
    Recording(journal).write(entry(list(frame.id), records(frame), model=model))
    store_outcomes(journal, "model", list(map(Outcome, frame.id, frame.outcome, strict=True)))
    with pytest.raises(TabserveError, match=rf"'{column}' has '\+1 up'.*\.parquet"):
        export_table(journal, "model", tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()
    export_table(journal, "model", tmp_path / "out.parquet")
    assert list(pd.read_parquet(tmp_path / "out.parquet")[column]) == list(frame[column])


def test_a_csv_export_marks_ids_and_leaves_negative_numbers(journal, tmp_path):
    frame = customers(120)
    frame["share"] = [f"-{at % 50},5%" for at in range(120)]
    frame["owed"] = [f"$-{at % 50}.5" for at in range(120)]
    model = model_for(frame, tmp_path, target="outcome", id="id", estimator="logistic")
    ids, sent = ["=1+1", "it's"], frame[:2]
    Recording(journal).write(entry(ids, records(sent), model=model))
    store_outcomes(journal, "model", list(map(Outcome, ids, sent.outcome, strict=True)))
    assert export_table(journal, "model", tmp_path / "out.csv").marked == 1
    exported = pd.read_csv(tmp_path / "out.csv")
    assert list(exported.id) == ["'=1+1", "it's"]
    assert records(exported[["share", "owed"]]) == records(sent[["share", "owed"]])


def test_any_process_can_record_a_block(address):
    rows = IRIS.validator.records(FLOWERS * 40)
    ids = record_block(address, IRIS, rows, IRIS.score(rows), lambda name: None)
    with open_journal(address) as journal:
        assert stored(journal) == ids
    assert len(set(ids)) == 6000


def test_a_journal_of_the_first_schema_still_opens(tmp_path):
    with closing(sqlite3.connect(tmp_path / "j.db")) as database:
        database.executescript(Path(__file__).with_name("schema_1.sql").read_text())
    with open_journal(str(tmp_path / "j.db")) as journal:
        Recording(journal).write(entry(["new"]))
        receipt = store_outcomes(
            journal, "iris", [Outcome(each, "setosa") for each in ("a", "b", "new")]
        )
        assert (receipt.unchanged, receipt.added) == (1, 2)
        assert next(labelled_rows(journal, "iris")).records == [FLOWER] * 3


def test_a_newer_schema_is_refused(journal, address):
    with journal.transaction() as connection:
        connection.execute(sa.update(tables.state).values(schema=99))
    with pytest.raises(JournalError, match=r"schema 99.*Upgrade") as refusal:
        open_journal(address, create=True)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("absent.db", "no journal at"),
        ("table.csv", "not a database"),
        ("mysql://x/y", "postgresql://"),
    ],
)
def test_what_is_no_journal_is_named_and_left_alone(tmp_path, monkeypatch, name, words):
    monkeypatch.chdir(tmp_path)
    Path("table.csv").write_text("a,b\n" * 100)
    with pytest.raises(JournalError, match=words):
        open_journal(name, create=name != "absent.db")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("table.csv", "a,b\n" * 100)
    ]
