"""Scores and evaluates a table's blocks, for the command line and for CSV requests alike."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tabserve.columns import Columns
from tabserve.errors import InvalidInputError, invalid
from tabserve.evaluation import actual_labels, evaluate, target_of
from tabserve.manifest import Evaluation
from tabserve.model import Model
from tabserve.rows import Indices, Rows, Scores
from tabserve.table.output import Answers
from tabserve.table.reader import Cells, Table
from tabserve.validation import Validator


@contextmanager
def by_line(lines: Sequence[int]) -> Iterator[None]:
    """Add its line in the file to each problem with a row."""
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(
            [
                problem._replace(line=lines[row])
                if problem.loc and isinstance(row := problem.loc[0], int)
                else problem
                for problem in error.problems
            ]
        ) from None


def valid_rows(validator: Validator, columns: Columns, cells: Cells) -> Rows:
    with by_line(cells.lines):
        return columns.validate(validator, cells.whole().rows)


def answers(model: Model, scores: Scores) -> Answers:
    warnings = [""] * len(scores.choices)
    for row, notices in scores.warnings.items():
        warnings[row] = " ".join(f"{each['feature']}: {each['message']}" for each in notices)
    choices = scores.choices.tolist()
    return Answers(model.labels, model.label_names, choices, scores.probabilities, [warnings])


def answers_with_errors(
    model: Model, validator: Validator, columns: Columns, cells: Cells
) -> Answers:
    """Score the good rows, and give each bad one its reason in a further column."""
    errors, count = dict(cells.ragged), len(cells.rows)
    try:
        rows: Rows | None = columns.validate(validator, cells.rows, max_problems=sys.maxsize)
    except InvalidInputError as error:
        rows = None
        for (row, *field), message, *_ in error.problems:
            if row not in cells.ragged:
                reason = ": ".join([*map(str, field), message])
                errors[int(row)] = f"{errors.get(int(row), '')} {reason}".lstrip()
    good = [row for row in range(count) if row not in errors]
    if rows is None or errors:
        rows = columns.validate(validator, [cells.rows[row] for row in good])
    scored = answers(model, model.score(rows))
    choices, warnings = np.full(count, -1), np.full(count, "", object)
    probabilities = np.full((count, len(model.labels)), np.nan)
    choices[good], warnings[good] = scored.choices, np.array(scored.notes[0], object)
    probabilities[good] = scored.probabilities
    notes = [warnings.tolist(), [errors.get(row, "") for row in range(count)]]
    return Answers(model.labels, model.label_names, choices.tolist(), probabilities, notes)


def table_labels(model: Model, columns: Columns, cells: Cells) -> Indices:
    if columns.target is None:
        raise invalid((target_of(model),), "This column of true labels is required.", "missing")
    with by_line(cells.lines):
        return actual_labels(model, [row[columns.target] for row in cells.rows])


def evaluate_table(model: Model, table: Table) -> Evaluation:
    columns = Columns.of_table(model.schema, table.header, table.width, strict=False)
    validator = model.table_validator(table.decimal)
    parts = (block.cells() for block in table.blocks)
    return evaluate(
        model, ((valid_rows(validator, columns, c), table_labels(model, columns, c)) for c in parts)
    )
