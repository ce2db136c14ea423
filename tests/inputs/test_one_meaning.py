"""A value means the same however it arrives, and a fast path never changes that."""

import gzip
import json
import math
from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabserve.errors import CellError, InvalidInputError, TabserveError
from tabserve.inputs.cells import CellParser
from tabserve.inputs.columns import Columns
from tabserve.inputs.frames import from_frame
from tabserve.inputs.numbers import Notation
from tabserve.inputs.python import plain_records
from tabserve.inputs.schema import Feature, Schema
from tabserve.inputs.validation import Reading, Validator
from tabserve.table.notations import reading_of
from tabserve.table.options import ReadOptions
from tabserve.table.reader import open_table
from tabserve_training.data.loading import typed_rows
from tabserve_training.data.raw import read_raw

FEATURES = {
    "plain": {"kind": "number"},
    "gappy": {"kind": "number", "optional": True, "missing": ("-9999", "-")},
    "german": {"kind": "number", "decimal": ",", "thousands": True},
    "dollars": {"kind": "number", "decimal": ".", "thousands": True, "currency": "$"},
    "percent": {"kind": "number", "unit": "%", "maximum": 100},
    "weight": {"kind": "number", "unit": "kg", "censored": True},
    "code": {"kind": "category", "categories": ("09887", "3", "NA", "Plus"), "optional": True},
    "flag": {"kind": "boolean"},
    "day": {"kind": "date", "date_format": "%d/%m/%Y"},
}
NUMBERS = ["plain", "gappy", "german", "dollars", "percent", "weight"]
NOON = 19423.5


def schema_of(name):
    features = (Feature(name="x", **FEATURES[name]), Feature(name="n", kind="number"))
    return Schema(features=features, columns=("x", "n"))


def outcome(read):
    """The first feature's value, None for missing, or "refused"."""
    try:
        value = read().values[0, 0]
    except TabserveError:
        return "refused"
    return None if math.isnan(value) else value


def from_file(schema, path):
    with open_table(path, ReadOptions(), schema.names, known=True) as table:
        columns = Columns.of_table(schema, table.header, table.width)
        validator = Validator(schema, reading_of(table, schema, columns, strict=True))
        return columns.validate(validator, [r for b in table.blocks() for r in b.cells().rows])


def through_every_interface(schema, value, folder):
    record, validator = {"x": value, "n": 1}, Validator(schema)
    frame = pd.DataFrame([record])
    frame.to_parquet(folder / "t.parquet")
    frame.to_excel(folder / "t.xlsx", index=False)
    (folder / "t.jsonl.gz").write_bytes(gzip.compress(json.dumps(record).encode()))
    readers = {
        "JSON": lambda: validator.records([json.loads(json.dumps(record))]),
        "many records": lambda: validator.records([record] * 40),
        "tensor": lambda: validator.flat([value, 1] * 40),
        "DataFrame": lambda: from_frame(validator, frame),
        "NumPy scalars": lambda: validator.records(
            plain_records([{"x": frame.x.to_numpy()[0], "n": np.int8(1)}])
        ),
        "Parquet": lambda: from_file(schema, folder / "t.parquet"),
        "Excel": lambda: from_file(schema, folder / "t.xlsx"),
        "JSON Lines": lambda: from_file(schema, folder / "t.jsonl.gz"),
    }
    # Text cannot say that 8.125 is a typed number, so for one that is doubt, not a meaning.
    if isinstance(value, str) or schema.features[0].decimal != ",":
        frame.to_csv(folder / "t.tsv", sep="\t", index=False)
        readers["CSV"] = lambda: from_file(schema, folder / "t.tsv")
    return {name: outcome(read) for name, read in readers.items()}


@pytest.mark.parametrize(
    ("name", "value", "meaning"),
    [
        ("plain", "2024_01", "refused"),
        ("plain", True, "refused"),
        ("plain", "1,234", "refused"),
        ("plain", "<0.3", "refused"),
        ("plain", "95%", "refused"),
        ("plain", "３１.５", 31.5),
        ("plain", "1,208.66-", -1208.66),
        ("plain", "65-", "refused"),
        ("gappy", -9999, None),
        ("gappy", "-9999.0", None),
        ("gappy", "NaN", None),
        ("german", "8.200", 8200),
        ("german", 8.125, 8.125),
        ("german", "1.200,50", 1200.5),
        ("dollars", "$8,200", 8200),
        ("dollars", "1,23,456", 123456),
        ("dollars", "€8", "refused"),
        ("percent", "95%", 95),
        ("weight", "72kg", 72),
        ("weight", "< 0.3 kg", 0.3),
        ("weight", "72 lb", "refused"),
        ("code", 9887, 0),
        ("code", 3.0, 1),
        ("code", "3.0", 1),
        ("code", "NA", 2),
        ("code", " PLUS", 3),
        ("flag", "1.0", 1),
        ("flag", 0, 0),
        ("flag", "N", 0),
        ("day", "07/03/2023", 19423),
        ("day", "7 Mar 2023", 19423),
        ("day", "07.03.2023", 19423),
        ("day", "2023-03-07T13:00:00+01:00", NOON),
        ("day", "03/31/2023", "refused"),
    ],
)
def test_a_value_has_its_meaning_through_every_interface(tmp_path, name, value, meaning):
    found = through_every_interface(schema_of(name), value, tmp_path)
    assert found == dict.fromkeys(found, meaning)


values = st.one_of(
    st.integers(-10_000, 10_000),
    st.integers(-(10**6), 10**6).map(lambda number: number / 1000),
    st.booleans(),
    st.sampled_from(["NA", "inf", "nan", "1e3", "true", "plus", "2023-03-07", "-", "09887"]),
    st.from_regex(r"[$<(-]?[0-9]{1,4}([.,_ ][0-9]{1,3}){0,2}(%|kg|\))?", fullmatch=True),
)


@settings(max_examples=80)
@given(st.sampled_from(sorted(FEATURES)), values)
def test_no_two_interfaces_disagree(tmp_path_factory, name, value):
    found = through_every_interface(schema_of(name), value, tmp_path_factory.getbasetemp())
    assert len(set(found.values())) == 1, found


@settings(max_examples=400)
@given(
    st.sampled_from(sorted(FEATURES)),
    values | st.none() | st.floats(),
    st.sampled_from([Notation(), Notation(".", True), Notation(",", True), Notation(None)]),
)
def test_a_fast_path_gives_what_the_parser_gives(name, value, notation):
    feature = Feature(name="x", **FEATURES[name])
    try:
        expected = CellParser(feature, notation, from_table=True, settled=True)(value)
    except CellError:
        expected = "refused"
    schema = Schema(features=(feature, feature.model_copy(update={"name": "y"})), columns=())
    validator = Validator(schema, Reading(from_table=True, notations=(notation,) * 2))
    for count in 1, 40:
        found = outcome(lambda count=count: validator.rows([[value, value]] * count))
        assert found == ("refused" if expected != expected else expected)


@given(st.sampled_from(NUMBERS), st.lists(values.map(str), min_size=1, max_size=4))
def test_training_reads_a_file_as_scoring_does(tmp_path_factory, name, cells):
    path = tmp_path_factory.getbasetemp() / "both.csv"
    pd.DataFrame({"x": cells, "n": 1}).to_csv(path, index=False)
    schema = schema_of(name)
    trained = outcome(lambda: typed_rows(read_raw(path, ReadOptions(), "xn")[0], schema))
    scored = outcome(lambda: from_file(schema, path))
    assert "refused" in (trained, scored) or trained == scored


@pytest.mark.parametrize("value", [np.True_, np.float32("inf"), np.array([1.0]), 1j, b"1"])
def test_what_json_could_not_say_is_no_number(value):
    with pytest.raises(InvalidInputError):
        Validator(schema_of("plain")).records(plain_records([{"x": value, "n": 1}] * 40))


@pytest.mark.parametrize(
    "value", [date(2023, 3, 7), pd.Timestamp("2023-03-07"), np.datetime64("2023-03-07")]
)
def test_pythons_dates_are_dates(value):
    rows = Validator(schema_of("day")).records(plain_records([{"x": value, "n": 1}]))
    assert rows.values[0, 0] == 19423
