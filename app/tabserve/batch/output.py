"""Scored rows as CSV text or as Arrow batches: the input's columns, then the answers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from tabserve.batch.columnar import FrameRows
from tabserve.inputs.columns import positional_names
from tabserve.inputs.numbers import is_number
from tabserve.inputs.rows import Indices, Matrix
from tabserve.inputs.schema import Label, Schema
from tabserve.inputs.spellings import as_text
from tabserve.table.parquet import arrow
from tabserve.table.reader import Table

_FORMULA = re.compile(r"\s*[=+\-@].|[\t\r]", re.S)
# Finds a line that may be a formula, passing over plain negative numbers.
_SUSPECT = re.compile(r"\n(?:[=+@]|[^\S\n]|-(?![0-9]+\.?[0-9]*\n))")
_SPECIAL = re.compile(r'[,;"\r\n\t]')


@dataclass(frozen=True)
class Answers:
    """What scoring adds to a block. A row that failed has no label, and NaN probabilities."""

    labels: Sequence[Label]
    label_names: Sequence[str]
    choices: Indices
    """Indices into the labels, or -1."""
    probabilities: Matrix
    notes: list[list[Any]]
    """The columns that follow, of text or of numbers: warnings, then whatever was asked for."""


def column_names(
    schema: Schema, table: Table, labels: Sequence[Label], extra: Sequence[str]
) -> tuple[str, ...]:
    """The input's columns, then the answers', prefixed where the input already has the name."""
    taken = table.header or positional_names(schema, table.width)
    names = ["label", *(f"probability_{as_text(label)}" for label in labels), "warnings", *extra]
    used = {name.casefold() for name in taken}
    for at, name in enumerate(names):
        while name.casefold() in used:
            name = names[at] = f"predicted_{name}"
    return (*taken, *names)


def csv_cell(text: str) -> str:
    """Quote where CSV needs it, and mark as text what a spreadsheet would run as a formula."""
    if _FORMULA.match(text) and not is_number(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _SPECIAL.search(text) else text


def csv_column(cells: Sequence[str]) -> Sequence[str]:
    """Most columns need no escaping, and one look at the whole column shows it."""
    joined = "\n".join(cells)
    if (
        joined.count("\n") < len(cells)
        and not any(mark in joined for mark in ',;"\r\t')
        and not _SUSPECT.search(f"\n{joined}\n")
    ):
        return cells
    escaped = {cell: csv_cell(cell) for cell in set(cells)}
    return list(map(escaped.__getitem__, cells))


def csv_header(names: Sequence[str]) -> bytes:
    return (",".join(map(csv_cell, names)) + "\n").encode()


def csv_rows(rows: Sequence[list[str]], answers: Answers) -> bytes:
    if not rows:
        return b""
    if isinstance(rows, FrameRows) and answers.choices.min() >= 0:
        names = list(answers.label_names)
        return rows.as_csv(names, answers.choices, answers.probabilities, answers.notes, csv_cell)
    labels = [*map(csv_cell, answers.label_names), ""]
    numbers = orjson.dumps(answers.probabilities, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    columns = [
        *map(csv_column, zip(*rows, strict=True)),
        map(labels.__getitem__, answers.choices.tolist()),
        numbers[2:-2].replace("null", "").split("],["),
        *(csv_column(list(map(str, column))) for column in answers.notes),
    ]
    return ("\n".join(map(",".join, zip(*columns, strict=True))) + "\n").encode()


def _arrow_column(name: str, values: list[Any]) -> Any:
    """Every batch must have the same types, even one whose rows all failed."""
    pa = arrow()
    if re.search(r"contribution_\d+$", name):
        return pa.array([None if value == "" else value for value in values], pa.float64())
    return pa.array(values, pa.string())


def arrow_batch(inputs: list[Any], answers: Answers, names: Sequence[str]) -> Any:
    pa, choices = arrow(), answers.choices
    columns = [
        *inputs,
        pa.array(answers.labels).take(pa.array(choices, mask=choices < 0)),
        *(pa.array(column, from_pandas=True) for column in answers.probabilities.T),
        *map(_arrow_column, names[-len(answers.notes) :], answers.notes, strict=True),
    ]
    return pa.Table.from_arrays(columns, names)
