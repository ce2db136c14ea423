"""polars reads and writes what the table reader and the parser would, or else gives up."""

import csv
import io
import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

from tabserve.batch import columnar
from tabserve.batch.bulk import BulkOptions, score_table
from tabserve.batch.output import Answers, csv_rows
from tabserve.batch.scoring import read_rows
from tabserve.batch.series import plain_values
from tabserve.errors import InvalidInputError, TooLargeError
from tabserve.inputs.cells import CellParser
from tabserve.inputs.columns import Columns
from tabserve.inputs.numbers import Notation
from tabserve.inputs.schema import Feature, Schema
from tabserve.inputs.validation import Reading, Validator
from tabserve.runtime.model import load_model
from tabserve.table.delimited import Dialect, TextChunk
from tabserve.table.options import ReadOptions
from tabserve.table.reader import Block, open_table, read_text
from tests.inputs.outcomes import outcome
from tests.samples import customers

FEATURES = (
    Feature(name="n", kind="number", typical=1, minimum=-1000),
    Feature(name="gappy", kind="number", optional=True, missing=("-9",)),
    Feature(name="code", kind="category", categories=("007", "3", "a,b", 'é"'), typical=0),
    Feature(name="flag", kind="boolean", optional=True),
    Feature(name="note", kind="text"),
    Feature(name="day", kind="date", optional=True),
)
SCHEMA = Schema(features=FEATURES, columns=(*(each.name for each in FEATURES), "other"))
USUAL = {
    "n": [1, -2.5, 0, 1e-5, 0.1 + 0.2, 12345678901234567890, "4", "+5", "007", ".5"],
    "gappy": [None, -9, 3.25, "NA"],
    "code": [7, 3.0, "007", "a,b", 'É"'],
    "flag": [True, 0, 1, "no", None],
    "note": ["hello", "=1+1", "-x", "-5", "-1.2.3", "-", "a;b", "\xa0@x", "it's", "年龄", "\\"],
    "day": ["2024-01-31", None, "2024-01-31 23:59:59", "1901-02-03T04:05:06.7Z", "3 Mar 2024"],
    "other": ["", 5, -0.5, "+1", "\tx", 'say "hi"', "''"],
}
ODD = [None, "\t", "x", -1001, 1e31, "1,5", "1_0", "inf", " 5", "5 ", "5\t", "a\nb", "a\rb", "\0"]


def some_records(rng):
    names = [name for name in USUAL if name != "other" or rng.random() < 0.9]
    rng.shuffle(names)
    return [
        {name: rng.choice(ODD if rng.random() < 0.02 else USUAL[name]) for name in names}
        for _ in range(rng.randint(2, 6))
    ]


def damaged(rng, text):
    """Mostly the same text, and sometimes with a character put in or taken out."""
    at = rng.randrange(len(text))
    if rng.random() < 0.7:
        return text
    return text[:at] + rng.choice(["", *'"\n\r, 0\\']) + text[at + rng.randint(0, 1) :]


def some_block(rng):
    records, out = some_records(rng), io.StringIO()
    dialect = Dialect(rng.choice(",;\t|"), rng.choice('""\''))
    writer = csv.writer(
        out,
        delimiter=dialect.delimiter,
        quotechar=dialect.quote,
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC]),
        lineterminator=rng.choice(["\n", "\r\n"]),
    )
    header, rows = list(records[0]), [list(record.values()) for record in records]
    if rng.random() < 0.1:
        rows.insert(1, rng.choice([header, [""] * len(header), ["\t"] * len(header), []]))
    writer.writerows([header, *rows])
    return Block(TextChunk(damaged(rng, out.getvalue()), 1, dialect), 2, len(header), header)


def test_a_block_is_read_and_written_as_it_is_row_by_row():
    rng, accepted = random.Random(0), 0
    validators = [
        Validator(SCHEMA, Reading(strict, from_table=True, notations=(notation,) * len(FEATURES)))
        for strict in (True, False)
        for notation in (Notation(), Notation(), Notation(",", thousands=True), Notation(None))
    ]
    for _ in range(500):
        block, validator = some_block(rng), rng.choice(validators)
        columns = Columns.of_table(SCHEMA, block.header, block.width)
        if (found := columnar.read_block(block, validator, columns)) is None:
            continue
        ours, theirs = found[0], block.cells().whole()
        assert (list(ours.rows), list(ours.lines)) == (theirs.rows, list(theirs.lines))
        assert columnar.column_at(ours.rows, 1) == [row[1] for row in theirs.rows]
        assert outcome(found.__getitem__, 1) == outcome(columns.validate, validator, theirs.rows)
        count = len(theirs.rows)
        notes = [rng.choices(["", "a, b"], k=count), rng.choices([-0.25, 1e-7, ""], k=count)]
        probabilities = np.array([[rng.random() ** 20, rng.randint(0, 1)] for _ in range(count)])
        answers = Answers(["=a", 1], ["=a", "1"], np.arange(count) % 2, probabilities, notes)
        assert csv_rows(ours.rows, answers) == csv_rows(theirs.rows, answers)
        accepted += 1
    assert accepted > 100


def test_a_time_is_read_as_the_parser_reads_it_or_is_left_to_it():
    rng, parse = random.Random(0), CellParser(FEATURES[-1], Notation())

    def some_time():
        year = rng.choice([1, 1899, 1900, 1969, 1970, 2024, 2100, 2199, 2200, 9999])
        day = f"{year:04}-{rng.randint(0, 13):02}-{rng.choice([0, 1, 28, 29, 30, 31]):02}"
        clock = ":".join(f"{rng.choice([0, 7, 23, 23, 24, 59, 60]):02}" for _ in range(3))
        fraction = f"{rng.random():.10f}"[1 : rng.randint(1, 12)]
        return day + rng.choice(" T") + clock + fraction + rng.choice(["", "", "Z", "+02:00", "\n"])

    texts = [some_time() for _ in range(4000)]
    days = plain_values(pl.Series(texts), parse)
    read = np.flatnonzero(~np.isnan(days))
    assert len(read) > 200
    assert days[read].tolist() == [parse(texts[at]) for at in read]


@pytest.fixture
def model(models):
    return load_model(models / "customers" / "1")


def table_of(model, text):
    return read_text(io.BytesIO(text.encode()), ReadOptions(), model.schema.names, known=True)


def test_a_table_in_many_blocks_is_scored_the_same_either_way(model, tmp_path, monkeypatch):
    monkeypatch.setattr("tabserve.table.delimited.CHUNK_CHARACTERS", 2000)
    good = "A title\n" + customers(600, seed=3).to_csv(index=False)
    bad = good + "C9,old,1,1,Plus,north,True,left\n"

    def scored(text, **options):
        out = tmp_path / "out.csv"
        totals = score_table(
            model, table_of(model, text), out, BulkOptions(**options), lambda: None
        )
        return out.read_bytes(), totals

    expected = scored(good), scored(bad, keep_going=True)
    monkeypatch.setattr(columnar, "MIN_CHARACTERS", 5000)
    monkeypatch.delattr("tabserve.batch.bulk.in_order")
    assert (scored(good), scored(bad, keep_going=True)) == expected
    with pytest.raises(InvalidInputError, match="Line 603"):
        scored(bad)


@pytest.mark.parametrize(
    ("source", "result"), [("csv", "parquet"), ("parquet", "csv"), ("parquet", "parquet")]
)
def test_parquet_is_read_and_written_the_same_either_way(
    model, tmp_path, monkeypatch, source, result
):
    monkeypatch.setattr("tabserve.table.delimited.CHUNK_CHARACTERS", 2000)
    monkeypatch.setattr("tabserve.table.parquet.CHUNK_CELLS", 300)
    frame = customers(600, seed=3).assign(
        seen=pd.Timestamp("2024-01-31 12:00", tz="UTC"),
        note=pd.Categorical(["=1+1", "a\nb", None] * 200),
        tags=[[1, 2]] * 600,
    )
    frame.iloc[500, 1] = None
    given, out = tmp_path / f"in.{source}", tmp_path / f"out.{result}"
    if source == "csv":
        frame.drop(columns="note").to_csv(given, index=False)
    else:
        frame.to_parquet(given)

    def scored():
        with open_table(given, ReadOptions(), model.schema.names, known=True) as table:
            totals = score_table(model, table, out, BulkOptions(), lambda: None)
        return out.read_bytes() if result == "csv" else pq.read_table(out), totals

    expected = scored()
    monkeypatch.setattr(columnar, "MIN_CHARACTERS", 5000)
    monkeypatch.delattr("tabserve.batch.bulk.in_order")
    monkeypatch.delattr("tabserve.batch.bulk._score_by_rows")
    assert scored() == expected


def test_a_large_body_is_read_whole_and_within_its_limit(model, monkeypatch):
    text = customers(50, seed=3).to_csv(index=False)
    expected = read_rows(model, table_of(model, text), strict=False, max_rows=50)
    monkeypatch.setattr(columnar, "MIN_CHARACTERS", 0)
    found = read_rows(model, table_of(model, text), strict=False, max_rows=50)
    assert isinstance(found.cells.rows, columnar.FrameRows)
    np.testing.assert_array_equal(found.rows.values, expected.rows.values)
    with pytest.raises(TooLargeError):
        read_rows(model, table_of(model, text), strict=False, max_rows=49)
