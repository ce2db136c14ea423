"""Short DataFrames and sparse records take ways of their own, to the same rows."""

import json
import random
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from tabserve.inputs.frames import FrameReader, _cells_by_block, from_frame
from tabserve.inputs.schema import Feature, Schema
from tabserve.inputs.uniform import decode_uniform, field_of
from tabserve.inputs.validation import Reading, Validator
from tests.inputs.outcomes import outcome

KINDS = ("number", "category", "boolean", "text", "date")
COLUMNS = [
    *(pd.Series([1, 0], dtype=dtype) for dtype in ("int8", "uint64", "bool", "longdouble")),
    *(pd.Series([1, None], dtype=dtype) for dtype in ("float32", "Int64", "boolean", "Float64")),
    *(pd.Series(["a", None], dtype=dtype) for dtype in ("str", "string[python]", "category", "O")),
    pd.Series(["1,5", "2,125"]),
    pd.Series([Decimal("1.5"), pd.NA]),
    pd.Series([1.5, None], dtype="float64[pyarrow]"),
    pd.Series([1, np.nan], dtype="Sparse[float]"),
    pd.Series(pd.to_datetime(["2024-01-31 10:00", None])),
    pd.Series(pd.to_datetime(["2024-01-31 10:00+02:00", None])),
    pd.Series(pd.to_timedelta(["90s", None])),
]


def optional(name, kind):
    categories = ("1", "a") if kind == "category" else ()
    return Feature(name=name, kind=kind, optional=True, categories=categories)


def schema_of(*features):
    return Schema(features=features, columns=(*(each.name for each in features), "other"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_short_frame_is_read_as_a_long_one(kind, monkeypatch):
    validator = Validator(schema_of(optional("x", kind), Feature(name="n", kind="number")))
    frames = [pd.DataFrame({"n": [1.0, 2.0], "other": each, "x": each}) for each in COLUMNS]
    assert all(_cells_by_block(frame) for frame in frames)
    short = [outcome(from_frame, validator, frame) for frame in frames]
    reader = FrameReader(validator.schema, lambda how: Validator(validator.schema, how))
    for frame in frames:
        row = frame.astype(object).iloc[0]
        assert outcome(reader.read, row, True) == outcome(reader.read, frame[:1], True)
    monkeypatch.setattr("tabserve.inputs.frames.FEW_ROWS", 0)
    for frame, expected in zip(frames, short, strict=True):
        found = outcome(from_frame, validator, frame)
        # A refusal may quote 1 as 1.0.
        assert found == expected or (isinstance(found, str) and found[:20] == expected[:20])


@pytest.mark.parametrize("strict", [True, False])
def test_sparse_records_are_read_as_any_others(strict, monkeypatch):
    rng = random.Random(0)
    features = [
        optional(f"{kind}{at}", kind)
        for kind in ("number", "category", "boolean", "text")
        for at in range(8)
    ]
    required = Feature(name="n", kind="number"), Feature(name="t", kind="text")
    validator = Validator(schema_of(*required, *features), Reading(strict))

    def record():
        names = ["n", "t", "other", *rng.sample(validator.schema.names, 3), "unknown"]
        return {
            name: rng.choice([None, "b", 2]) if rng.random() < 0.01 else "1"
            for name in names
            if rng.random() < (0.01 if name == "unknown" else 0.98)
        }

    batches = [[record() for _ in range(10)] for _ in range(100)]
    sparse = [outcome(validator.records, batch) for batch in batches]
    assert sum(not isinstance(each, str) for each in sparse) > 30
    monkeypatch.setattr("tabserve.inputs.absent.SPARSE_SHARE", 0)
    assert sparse == [outcome(validator.records, batch) for batch in batches]


@pytest.mark.parametrize("kind", ["number", "category"])
def test_uniform_records_are_read_as_any_others(kind, monkeypatch):
    monkeypatch.setattr("tabserve.inputs.uniform.MIN_BYTES", 0)
    rng, decoded = random.Random(0), 0
    bounded = Feature(name="größe", kind="number", maximum=5)
    validator = Validator(schema_of(bounded, optional("a b", kind)))
    for _ in range(300):
        names = ["größe", *(name for name in ("a b", "other", "new") if rng.random() < 0.8)]
        rng.shuffle(names)
        odd = [None, True, "1", 6, 1e31, [1]]
        records = [
            {name: rng.choice(odd if rng.random() < 0.05 else [1, 1.0]) for name in names}
            for _ in range(3)
        ]
        keys = rng.choice([(), ("instances", "model", "ids")])
        body = json.dumps({"model": "m", "instances": records} if keys else records).encode()
        if (ours := decode_uniform(body, keys)) is None:
            continue
        if keys:
            assert ours.keys() == {"model", "instances"}
            ours = ours["instances"]
        assert json.dumps(list(ours)) == json.dumps(records)
        assert field_of(ours, "other") == field_of(records, "other")
        assert outcome(validator.records, ours) == outcome(validator.records, records)
        decoded += 1
    assert decoded > 150


@pytest.mark.parametrize(
    "body",
    [
        b'[{"a": 1}, {"b": 1}]',
        b'[{"a": 1}, {}]',
        b'[{"a": 1}',
        b'[{"a\\"": 1e999}]',
        b'{"x": [{"a": 1}]}',
    ],
)
def test_any_other_body_is_left_to_the_usual_decoder(body, monkeypatch):
    monkeypatch.setattr("tabserve.inputs.uniform.MIN_BYTES", 0)
    assert decode_uniform(body) is None


def test_a_huge_integer_means_the_same_in_a_large_body_as_in_a_small_one(monkeypatch):
    monkeypatch.setattr("tabserve.inputs.uniform.MIN_BYTES", 0)
    for first in 1, "a":
        assert decode_uniform(json.dumps([{"id": first}, {"id": 10**20}]).encode()) is None
    body = json.dumps({"instances": [{"a": 1}], "ids": [10**20 + 1]}).encode()
    assert decode_uniform(body, ["instances", "ids"])["ids"] == [1e20]
