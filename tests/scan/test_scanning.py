"""Scanning gives what `float`, `csv`, `json` and the one parser give, or else gives up."""

import csv
import io
import json
import math
import random
import struct

import numpy as np
import orjson
import pytest

from tabserve.batch.output import Answers, csv_rows
from tabserve.errors import TabserveError
from tabserve.inputs.columns import Columns
from tabserve.inputs.numbers import Notation
from tabserve.inputs.scanned import Scanned, column_at, field_of
from tabserve.inputs.schema import Feature, Schema
from tabserve.inputs.validation import Reading, Validator
from tabserve.scan.delimited import scanned_cells
from tabserve.scan.numbers import read_numbers
from tabserve.scan.records import with_scanned_records
from tabserve.scan.writing import coded_column
from tabserve.table.delimited import Dialect, TextChunk
from tabserve.table.reader import Block
from tests.inputs.outcomes import outcome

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
    "n": [1, -2.5, 0, 1e-5, 0.1 + 0.2, 12345678901234567890, "4", " 5", "007", ".5"],
    "gappy": [None, -9, 3.25, "NA"],
    "code": [7, 3.0, "007", "a,b", 'É"'],
    "flag": [True, 0, 1, "no", None],
    "note": ["hello", "=1+1", "-x", "-5", "-1.2.3", "-", "a;b", "\xa0@x", "it's", "年龄", "\\"],
    "day": ["2024-01-31", None],
    "other": ["", 5, -0.5, "+1", "\tx", 'say "hi"', "''"],
}
ODD = [None, "", "\t", "x", -1001, 1e31, "1,5", "1_0", True, "a\nb", "a\rb", "new", 42, [1], "\0"]


@pytest.fixture(autouse=True)
def _scan_however_small(monkeypatch):
    monkeypatch.setattr("tabserve.scan.delimited.MIN_BYTES", 0)
    monkeypatch.setattr("tabserve.scan.records.MIN_BYTES", 0)


def numbers_of(texts, mark="."):
    spans, out = coded_column(texts, np.arange(len(texts))), np.empty((len(texts), 1))
    read_numbers(spans.text, spans.starts, spans.ends, np.array([ord(mark)], np.uint8), out)
    return out[:, 0].tolist()


def test_a_number_is_read_to_the_last_bit():
    rng = random.Random(0)
    values = [rng.uniform(-1, 1) * 10 ** rng.randint(-4, 15) for _ in range(10_000)]
    texts = [form % value for value in values for form in ("%r", "%.3f", "%.17g", "%.16e", "%.5E")]
    # These lie exactly halfway between two floats.
    texts += [f"{2**52 + at}.5" for at in range(100)] + [f"{2**53 + at}.0" for at in range(100)]
    read = [pair for pair in zip(texts, numbers_of(texts), strict=True) if not math.isnan(pair[1])]
    assert len(read) > 0.95 * len(texts)
    for text, number in read:
        assert struct.pack("d", number) == struct.pack("d", float(text)), text


def test_only_what_json_calls_a_number_is_read():
    rng = random.Random(0)
    texts = ["".join(rng.choices("0019.-+eE ,", k=rng.randint(0, 6))) for _ in range(20_000)]
    for text, number in zip(texts, numbers_of(texts), strict=True):
        assert math.isnan(number) or json.loads(text) == number
    np.testing.assert_equal(numbers_of(["1,5", "1.5", "-2"], ","), [1.5, np.nan, -2])
    np.testing.assert_equal(numbers_of(["1,5", "1.5", "-20"], "0"), [np.nan, np.nan, -20])


def some_records(rng):
    names = [name for name in USUAL if name in ("n", "code", "note") or rng.random() < 0.9]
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
    return text[:at] + rng.choice(["", *'"\n\r, ]}0\\']) + text[at + rng.randint(0, 1) :]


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


def test_scanned_text_is_read_and_written_as_any_other():
    rng, scanned, accepted = random.Random(0), 0, 0
    validators = [
        Validator(SCHEMA, Reading(strict, from_table=True, notations=(notation,) * len(FEATURES)))
        for strict in (True, False)
        for notation in (Notation(), Notation(), Notation(",", thousands=True), Notation(None))
    ]
    for _ in range(1000):
        block, validator = some_block(rng), rng.choice(validators)
        if (ours := scanned_cells(block)) is None:
            continue
        theirs, columns = block.cells(), Columns.of_table(SCHEMA, block.header, block.width)
        assert (list(ours.rows), list(ours.lines)) == (theirs.whole().rows, list(theirs.lines))
        assert column_at(ours.rows, 1) == column_at(theirs.rows, 1)
        expected = outcome(columns.validate, validator, theirs.rows)
        assert outcome(columns.validate, validator, ours.rows) == expected
        count = len(theirs.rows)
        notes = [rng.choices(["", "a, b"], k=count), ["1"] * count, [-0.25, *[1e-7] * (count - 1)]]
        probabilities = np.array([[rng.random(), 1e-20] for _ in range(count)])
        answers = Answers(["=a", 1], ["=a", "1"], np.arange(count) % 2, probabilities, notes)
        assert csv_rows(ours.rows, answers) == csv_rows(theirs.rows, answers)
        scanned += 1
        if not isinstance(expected, str):
            accepted += validator.scanned(ours.rows, columns.places) is not None
    assert scanned > 500
    assert accepted > 200


def parsed(body):
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise TabserveError(str(error)) from None


def test_scanned_records_are_read_as_any_others():
    rng, scanned = random.Random(0), 0
    validators = [Validator(SCHEMA), Validator(SCHEMA, Reading(strict=False, decimal=","))]
    for _ in range(1000):
        records, key = some_records(rng), rng.choice([None, "instances"])
        content = {"model": "m", key: records, "ids": [1]} if key else records
        text = json.dumps(content, indent=rng.choice([None, 1]), ensure_ascii=rng.random() < 0.5)
        body = damaged(rng, text).encode()
        try:
            theirs = parsed(body)
        except TabserveError:
            with pytest.raises(TabserveError):
                with_scanned_records(body, key, 100, parsed)
            continue
        ours = with_scanned_records(body, key, 100, parsed)
        if key and key in theirs:
            assert ours | {key: 0} == theirs | {key: 0}
            ours, theirs = ours[key], theirs[key]
        if not isinstance(ours, Scanned):
            assert ours == theirs
            continue
        scanned += 1
        assert (list(ours), ours[0], len(ours)) == (theirs, theirs[0], len(theirs))
        assert field_of(ours, "other") == field_of(theirs, "other")
        validator = rng.choice(validators)
        assert outcome(validator.records, ours) == outcome(validator.records, theirs)
    assert scanned > 500


@pytest.mark.parametrize(
    "body",
    [
        b'{"a": {"instances": [{"n": 1}, {"n": 2}]}, "instances": []}',
        b'{"instances": [{"n": 1}, {"n": 2}], "instances": [{"n": 3}]}',
        b'{"instances": [{"n": 1, "n": 2}, {"n": 3, "n": 4}]}',
        b'{"instances": [{"n": 1}, {"n": 2}, {"n": 3}, {"n": 4}]}',
        b'[{"instances": [{"n": 1}, {"n": 2}]}]',
    ],
)
def test_an_array_that_is_not_what_it_seems_or_is_too_long_is_parsed_as_usual(body):
    assert with_scanned_records(body, "instances", 3, parsed) == json.loads(body)
