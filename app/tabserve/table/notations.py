"""How a table that is to be scored writes the numbers of a model's features."""

from collections.abc import Mapping, Sequence

from tabserve.errors import TableError
from tabserve.inputs.columns import Columns
from tabserve.inputs.notations import Evidence, proven_mark, settle
from tabserve.inputs.numbers import Decimal
from tabserve.inputs.schema import Schema
from tabserve.inputs.validation import Reading
from tabserve.table.reader import Table


def reading_of(table: Table, schema: Schema, columns: Columns, *, strict: bool) -> Reading:
    """Call this before a pass over the rows, since it may need a pass of its own."""
    numbers = {
        at: place
        for at, place in enumerate(columns.places)
        if place is not None and schema.features[at].kind == "number"
    }
    _refuse_hidden_percentages(table, schema, numbers)
    typed = {at for at, place in numbers.items() if place in table.source.typed}
    written = {at: place for at, place in numbers.items() if at not in typed}
    proofs = _proofs(table.sample, written, schema)
    # One proof is enough to go on with. A later cell that departs from it is refused.
    for block in table.blocks() if written and not proofs else ():
        if block.chunk.may_have_marks() and (
            proofs := _proofs(block.cells().rows, written, schema)
        ):
            break
    evidence = Evidence(proofs, typed, table.source.delimiter, table.decimal)
    notations = settle(evidence, schema.notations, schema.delimiter)
    return Reading(strict, from_table=True, notations=notations)


def _proofs(
    rows: Sequence[list[str]], places: Mapping[int, int], schema: Schema
) -> dict[int, Decimal]:
    proofs = {}
    for at, place in places.items():
        cells = (row[place] for row in rows if place < len(row))
        if mark := proven_mark(cells, schema.features[at].unit):
            proofs[at] = mark
    return proofs


def _refuse_hidden_percentages(table: Table, schema: Schema, numbers: Mapping[int, int]) -> None:
    for at, place in numbers.items() if table.source.hides_percent else ():
        if schema.features[at].unit == "%" and place in table.source.typed:
            raise TableError(
                f"Column {schema.names[at]!r} holds percentages, and this kind of workbook does "
                "not tell 0.95 from 95%. Save it as .xlsx or CSV."
            )
