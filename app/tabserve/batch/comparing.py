"""Measures one version, or compares two, on a labelled table."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tabserve.analysis.comparison import Comparison, compare, in_order_of
from tabserve.analysis.decisions import Labelled, label_of_interest
from tabserve.analysis.evaluation import METHOD, target_of
from tabserve.analysis.judging import Judge, Judged, joined
from tabserve.analysis.measures import measure
from tabserve.analysis.segments import Segments, by_segment
from tabserve.batch.scoring import by_line, table_labels, valid_rows
from tabserve.bundles.manifest import Evaluation
from tabserve.errors import TabserveError, invalid, listed, suggestion
from tabserve.inputs import leniency
from tabserve.inputs.columns import Columns
from tabserve.inputs.notations import proven_mark
from tabserve.inputs.numbers import Notation
from tabserve.inputs.rows import Indices, Matrix
from tabserve.inputs.spellings import Spellings
from tabserve.inputs.weights import row_weights
from tabserve.runtime.model import Model
from tabserve.table.memory import table_of
from tabserve.table.notations import reading_of
from tabserve.table.reader import Table


@dataclass(frozen=True, eq=False)
class JudgedRows:
    """A labelled table, as a model predicts it."""

    actual: Indices
    judged: Judged
    weights: Matrix | None
    """From the model's weight column, if it has one and the table does too."""
    cells: dict[str, list[str]]
    """The column that was asked for, and that of the model's subjects."""
    let_through: list[str]


@dataclass(frozen=True)
class Measured:
    evaluation: Evaluation
    segments: Segments | None
    let_through: list[str]
    """A summary of what lenient reading let through."""


def judged_rows(
    model: Model, table: Table, *, strict: bool = False, by: str | None = None, fairly: bool = True
) -> JudgedRows:
    """If `fairly`, a row that the model was trained on gets its stored out-of-fold prediction."""
    source, spellings = model.manifest.provenance, Spellings(tuple(table.names))
    judge = Judge(model) if fairly else None
    if by is not None and spellings.find(by) is None:
        raise TabserveError(f"The table has no column {by!r}. {suggestion(by, table.names)}")
    wanted = filter(None, [by, source.group, source.weight])
    places = {name: place for name in wanted if (place := spellings.find(name)) is not None}
    columns = Columns.of_table(model.schema, table.header, table.width)
    reading = reading_of(table, model.schema, columns, strict=strict)._replace(in_parts=True)
    kept: dict[str, list[str]] = {name: [] for name in places}
    labels, parts, lines, warned = [], [], list[int](), leniency.Tally()
    for cells in (block.cells() for block in table.blocks()):
        rows = valid_rows(model.validator_for(reading), columns, cells)
        own = {name: [row[place] for row in cells.rows] for name, place in places.items()}
        with by_line(cells.lines):
            scores = model.score(rows)
        everyone = np.ones(len(cells.rows), bool)
        plain = Judged(scores.probabilities, scores.choices, everyone, ~everyone)
        parts.append(judge.judged(rows, own.get(source.group or ""), plain) if judge else plain)
        labels.append(table_labels(model, columns, cells))
        warned += leniency.tally(scores.warnings)
        lines += cells.lines
        for name, column in own.items():
            kept[name] += column
    if not lines:
        raise invalid((), "There are no rows to evaluate.", "too_short")
    leniency.refuse_wrong_table(warned, len(lines))
    weights = _weights(source.weight, kept[source.weight], lines) if source.weight in kept else None
    summary = leniency.summary(warned, len(lines))
    return JudgedRows(np.concatenate(labels), joined(parts), weights, kept, summary)


def _weights(name: str, cells: list[str], lines: list[int]) -> Matrix:
    weights = row_weights(cells, Notation(proven_mark(cells) or "."))
    if np.isnan(weights).any():
        with by_line(lines):
            row = int(np.isnan(weights).argmax())
            raise invalid((row, name), "A weight cannot be missing or negative.")
    # A segment may have no weight at all, and still needs measures.
    return weights + np.finfo(float).tiny ** 0.25


def evaluate_table(model: Model, table: Table, *, strict: bool, by: str | None = None) -> Measured:
    found = judged_rows(model, table, strict=strict, by=by, fairly=False)
    probabilities, choices = found.judged.probabilities, found.judged.choices
    method, segments = METHOD, None
    if found.weights is not None:
        method += f" Rates and losses are weighted by {model.manifest.provenance.weight!r}."
    evaluation = measure(
        model.labels, found.actual, probabilities, choices, method, None, found.weights
    )
    if by is not None:
        rows = Labelled(model.labels, found.actual, probabilities, found.weights)
        sought = label_of_interest(rows, model.manifest.rule)
        segments = by_segment(by, found.cells[by], rows, choices, sought)
    return Measured(evaluation, segments, found.let_through)


def compare_on_table(first: Model, second: Model, table: Table) -> Comparison:
    check_same_labels(first, second)
    one, other = judged_rows(first, table), judged_rows(second, table)
    subjects = other.cells.get(second.manifest.provenance.group or "")
    groups = np.unique(subjects, return_inverse=True)[1] if subjects else None
    reordered = in_order_of(one.judged, first.manifest, second.manifest)
    return compare(other.actual, reordered, other.judged, second.manifest, groups, other.weights)


def compare_on_journal(first: Model, second: Model, address: str) -> Comparison:
    """Both score the rows that have an outcome, whichever version answered them."""
    from tabserve.journal.database import open_journal
    from tabserve.journal.export import labelled_rows

    kinds = {each.name: each.kind for model in (first, second) for each in model.schema.features}
    targets = list(dict.fromkeys([target_of(first), target_of(second)]))
    with open_journal(address) as journal:

        def blocks() -> Iterator[list[list[object]]]:
            for block in labelled_rows(journal, second.name):
                yield [
                    [*map(record.get, kinds), *(label for _ in targets)]
                    for record, label in zip(block.records, block.labels, strict=True)
                ]

        typed = frozenset(at for at, kind in enumerate(kinds.values()) if kind == "number")
        table = table_of([*kinds, *targets], blocks, typed)
        if not table.sample:
            raise TabserveError(f"The journal has no outcomes for {second.name!r} yet.")
        return compare_on_table(first, second, table)


def check_same_labels(first: Model, second: Model) -> None:
    if set(first.labels) != set(second.labels):
        raise TabserveError(
            f"Version {first.version} has the labels {listed(first.labels)}, and version "
            f"{second.version} has {listed(second.labels)}, so they cannot be compared."
        )
