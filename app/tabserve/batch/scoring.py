"""Scores and evaluates a table's blocks, for the command line and for CSV requests alike."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from tabserve.analysis.evaluation import actual_labels, target_of
from tabserve.batch.columnar import column_at, is_worth_trying, read_block
from tabserve.batch.output import Answers
from tabserve.errors import InvalidInputError, TooLargeError, invalid
from tabserve.inputs import leniency
from tabserve.inputs.columns import Columns
from tabserve.inputs.rows import Indices, Rows, Scores
from tabserve.inputs.validation import Validator
from tabserve.runtime.model import Model
from tabserve.table.delimited import TextChunk
from tabserve.table.notations import reading_of
from tabserve.table.reader import Block, Cells, Table


@contextmanager
def by_line(lines: Sequence[int]) -> Iterator[None]:
    """Add its line in the file to each problem with a row."""
    try:
        yield
    except InvalidInputError as error:
        located = [
            problem if problem.row is None else problem._replace(line=lines[problem.row])
            for problem in error.problems
        ]
        raise InvalidInputError(located) from None


def valid_rows(validator: Validator, columns: Columns, cells: Cells) -> Rows:
    with by_line(cells.lines):
        return columns.validate(validator, cells.whole().rows)


@dataclass(frozen=True)
class TableRows:
    """A whole table in memory, as valid rows."""

    table: Table
    columns: Columns
    cells: Cells
    rows: Rows
    notes: tuple[str, ...]
    """What was worked out or let through, which the caller should hear of."""


def read_rows(model: Model, table: Table, *, strict: bool, max_rows: int) -> TableRows:
    columns = Columns.of_table(model.schema, table.header, table.width)
    reading = reading_of(table, model.schema, columns, strict=strict)
    validator = model.validator_for(reading)
    found = _read_whole(table, validator, columns, max_rows)
    if found is None:
        cells = _all_cells(table, max_rows)
        found = cells, valid_rows(validator, columns, cells)
    cells, rows = found
    let_through = leniency.summary(leniency.tally(rows.warnings), len(cells.lines))
    return TableRows(table, columns, cells, rows, (*table.notes, *let_through))


def _read_whole(
    table: Table, validator: Validator, columns: Columns, max_rows: int
) -> tuple[Cells, Rows] | None:
    """Large delimited text in one piece, unless it may have too many rows."""
    if table.source.delimiter is None:
        return None
    [whole] = table.blocks(sys.maxsize)
    if not isinstance(whole.chunk, TextChunk) or not is_worth_trying(whole):
        return None
    if whole.chunk.text.count("\n") + 1 - (table.first_line or 0) > max_rows:
        return None
    found = read_block(whole, validator, columns)
    return found if found and len(found[0].lines) <= max_rows else None


def _all_cells(table: Table, max_rows: int) -> Cells:
    rows: list[list[str]] = []
    lines: list[int] = []
    for block in table.blocks():
        part = block.cells().whole()
        rows += part.rows
        lines += part.lines
        if len(lines) > max_rows:
            raise TooLargeError(f"The table is over the limit of {max_rows:,} rows.")
    return Cells(rows, lines)


def table_labels(model: Model, columns: Columns, cells: Cells) -> Indices:
    if columns.target is None:
        raise invalid((target_of(model),), "This column of true labels is required.", "missing")
    with by_line(cells.lines):
        return actual_labels(model, column_at(cells.rows, columns.target))


@dataclass(frozen=True)
class Sifted:
    """The rows of a block that could be scored, and why the others could not."""

    good: Sequence[int]
    rows: Rows
    scores: Scores
    errors: dict[int, str]


def score_all(model: Model, validator: Validator, columns: Columns, cells: Cells) -> Sifted:
    """Score every row, or fail by line."""
    rows = valid_rows(validator, columns, cells)
    with by_line(cells.lines):
        return Sifted(range(len(cells.rows)), rows, model.score(rows), {})


def score_columnar(
    model: Model, validator: Validator, columns: Columns, block: Block
) -> tuple[Cells, Sifted] | None:
    """Score every row of a tidy block, or leave it to `score_all` and `score_good`."""
    if found := read_block(block, validator, columns):
        cells, rows = found
        with suppress(InvalidInputError):
            return cells, Sifted(range(len(cells.rows)), rows, model.score(rows), {})
    return None


def score_good(model: Model, validator: Validator, columns: Columns, cells: Cells) -> Sifted:
    """Score the rows that can be. Validating and scoring each name all the rows they refuse."""
    errors = dict(cells.ragged)
    while True:
        good: Sequence[int] = range(len(cells.rows))
        kept = cells.rows
        if errors:
            good = [row for row in good if row not in errors]
            kept = [cells.rows[row] for row in good]
        try:
            rows = columns.validate(validator, kept, max_problems=sys.maxsize)
            return Sifted(good, rows, model.score(rows), errors)
        except InvalidInputError as error:
            for problem in error.problems:
                if problem.row is None:
                    raise
                row, reason = (
                    good[problem.row],
                    ": ".join(map(str, [*problem.loc[1:], problem.msg])),
                )
                errors[row] = f"{errors[row]} {reason}" if row in errors else reason


def answers(model: Model, scores: Scores) -> Answers:
    warnings = [""] * len(scores.choices)
    for row, notices in scores.warnings.items():
        warnings[row] = " ".join(f"{each['feature']}: {each['message']}" for each in notices)
    return Answers(
        model.labels, model.label_names, scores.choices, scores.probabilities, [warnings]
    )


def spread(found: Answers, good: Sequence[int], count: int) -> Answers:
    """Answers for some of a block's rows, with gaps for the others."""
    if len(good) == count:
        return found
    choices = np.full(count, -1)
    probabilities = np.full((count, len(found.labels)), np.nan)
    notes = np.full((len(found.notes), count), "", object)
    choices[good], probabilities[good] = found.choices, found.probabilities
    notes[:, good] = np.array(found.notes, object)
    return Answers(found.labels, found.label_names, choices, probabilities, notes.tolist())
