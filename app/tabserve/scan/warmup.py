"""Runs each of this folder's kernels once, so that it is compiled before a request needs it."""

import numpy as np
import orjson

from tabserve.inputs.schema import Feature, Schema
from tabserve.inputs.validation import Validator
from tabserve.scan import writing
from tabserve.scan.delimited import ScannedRows, scanned_cells
from tabserve.scan.records import with_scanned_records
from tabserve.scan.spans import MIN_BYTES
from tabserve.table.delimited import Dialect, TextChunk
from tabserve.table.reader import Block


def compile_kernels() -> None:
    validator = Validator(Schema(features=(Feature(name="x", kind="number"),), columns=("x",)))
    count = MIN_BYTES // 2
    body = orjson.dumps([{"x": 1}] * count)
    validator.records(with_scanned_records(body, None, count, orjson.loads))
    cells = scanned_cells(Block(TextChunk("1\n" * count, 1, Dialect(",")), 1, 1, None))
    assert cells is not None
    assert isinstance(cells.rows, ScannedRows)
    column = writing.coded_column(["a"], np.zeros(count, np.int64))
    writing.csv_text([writing.escaped_cells(cells.rows, list), column])
