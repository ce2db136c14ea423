"""A table's own columns, with the types that they have in Parquet output."""

from typing import Any

from pydantic_core import SchemaValidator, core_schema

from tabserve.batch.columnar import FrameRows, arrow_texts
from tabserve.inputs.cells import CellParser
from tabserve.inputs.columns import Columns
from tabserve.inputs.numbers import Notation
from tabserve.inputs.schema import Feature, Schema
from tabserve.inputs.shortcuts import cell_schema
from tabserve.inputs.validation import Reading
from tabserve.table.parquet import ArrowChunk, arrow
from tabserve.table.reader import Block, Cells


def arrow_inputs(
    block: Block, cells: Cells, schema: Schema, reading: Reading, columns: Columns
) -> list[Any]:
    """As they were if from Parquet. Otherwise, number features as numbers and the rest as text."""
    if isinstance(block.chunk, ArrowChunk):
        return list(block.chunk.table.columns)
    rows = cells.rows
    found = [arrow_texts(rows, place) for place in range(block.width)]
    for feature, notation, place in zip(
        schema.features, reading.notations, columns.places, strict=True
    ):
        if feature.kind != "number" or place is None:
            continue
        if isinstance(rows, FrameRows) and str(place) in rows.numbers:
            found[place] = rows.frame.to_series(place).cast(float).to_arrow()
        else:
            found[place] = _as_written(found[place], feature, notation)
    return found


def _as_written(texts: Any, feature: Feature, notation: Notation) -> Any:
    """Each number, whatever the model makes of it, and null for a cell that has none."""
    anything = {"minimum": None, "maximum": None, "allowed": (), "missing": ()}
    parse = CellParser(feature.model_copy(update=anything), notation, from_table=True, settled=True)
    cell = core_schema.with_default_schema(cell_schema(parse), default=None, on_error="default")
    distinct = texts.dictionary_encode()
    numbers = SchemaValidator(core_schema.list_schema(cell)).validate_python(
        distinct.dictionary.to_pylist()
    )
    return arrow().array(numbers, arrow().float64(), from_pandas=True).take(distinct.indices)
