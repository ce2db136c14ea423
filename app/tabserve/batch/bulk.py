"""Streams a table of any length through a model, a block at a time, on many cores."""

import gc
import tempfile
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from tabserve.batch import columnar, output, scoring
from tabserve.batch.destination import is_parquet, whole_or_nothing
from tabserve.batch.echo import arrow_inputs
from tabserve.batch.parallel import in_order, in_threads
from tabserve.batch.reasons import reason_columns, reason_names
from tabserve.bundles.manifest import MANIFEST
from tabserve.inputs import leniency
from tabserve.inputs.columns import Columns
from tabserve.inputs.validation import Reading
from tabserve.runtime.model import Model, load_model
from tabserve.table.notations import reading_of
from tabserve.table.parquet import arrow
from tabserve.table.reader import Block, Cells, Table


@dataclass(frozen=True)
class BulkOptions:
    strict: bool = False
    keep_going: bool = False
    allow_pickle: bool = False
    jobs: int | None = None
    dask: str | None = None
    reasons: int = 0
    reasons_for: int | None = None
    """The label to give reasons for, if not each row's own."""
    journal: str | None = None


@dataclass(frozen=True)
class Job:
    """All that a worker needs beside a block."""

    bundle: Path
    options: BulkOptions
    columns: Columns
    reading: Reading
    names: tuple[str, ...]
    """The output's columns, which start with the table's."""
    parquet: bool
    files: dict[str, bytes] = field(compare=False)
    """The bundle itself, for workers on other machines."""


@dataclass(frozen=True)
class Totals:
    rows: int = 0
    failed: int = 0
    warned: leniency.Tally = field(default_factory=leniency.Tally)

    def __add__(self, other: Totals) -> Totals:
        return Totals(
            self.rows + other.rows, self.failed + other.failed, self.warned + other.warned
        )


def score_table(
    model: Model,
    table: Table,
    destination: Path | None,
    options: BulkOptions,
    on_block: Callable[[], None],
) -> Totals:
    """Write the scored table, whole or not at all."""
    job, totals = _job(model, table, destination, options), Totals()
    if options.journal:
        _rehearse(job, model, table, options.journal)
    with whole_or_nothing(destination) as file, ExitStack() as stack:
        writer: Any = None
        if not job.parquet:
            writer = file
            file.write(output.csv_header(job.names))
        for content, part in stack.enter_context(closing(_results(job, model, table))):
            if writer is None:
                writer = stack.enter_context(arrow().parquet.ParquetWriter(file, content.schema))
            if part.rows:
                writer.write(content)
            totals += part
            on_block()
        leniency.refuse_wrong_table(totals.warned, totals.rows)
    return totals


def _results(job: Job, model: Model, table: Table) -> Generator[tuple[Any, Totals]]:
    options = job.options
    if _suits_polars(job, model, table):
        blocks = table.blocks(columnar.MIN_CHARACTERS)
        threads = options.jobs or columnar.cores()
        return in_threads(partial(_score_by_columns, model), job, blocks, threads)
    return in_order(_score_block, job, table.blocks(), options.jobs, options.dask)


def _suits_polars(job: Job, model: Model, table: Table) -> bool:
    """polars and the kernels run side by side in threads. Python needs processes for that."""
    options, kinds = job.options, {feature.kind for feature in model.schema.features}
    if options.dask or options.journal or options.reasons:
        return False
    if model.manifest.engine != "compiled" or "text" in kinds:
        return False
    first = next(table.blocks(columnar.MIN_CHARACTERS), None)
    if first is None or not columnar.is_worth_trying(first):
        return False
    sample, validator = next(table.blocks()), model.validator_for(job.reading)
    return columnar.read_block(sample, validator, job.columns) is not None


def _rehearse(job: Job, model: Model, table: Table, address: str) -> None:
    """A run that fails answers nothing, so it must be known to succeed before a row is recorded."""
    from tabserve.journal.database import open_journal

    open_journal(address, create=True).close()
    options = replace(job.options, journal=None, reasons=0)
    dry = replace(job, options=options, parquet=False)
    totals = sum((part for _, part in _results(dry, model, table)), Totals())
    leniency.refuse_wrong_table(totals.warned, totals.rows)


def _job(model: Model, table: Table, destination: Path | None, options: BulkOptions) -> Job:
    schema, bundle = model.schema, model.path.absolute()
    columns = Columns.of_table(schema, table.header, table.width)
    reading = reading_of(table, schema, columns, strict=options.strict)._replace(in_parts=True)
    extra = ["error", "model_version"] if options.keep_going else ["model_version"]
    extra += reason_names(model, options.reasons)
    if options.journal:
        extra.append("prediction_id")
    names = output.column_names(schema, table, model.labels, extra)
    shipped = [MANIFEST, *model.manifest.checksums] if options.dask else []
    files = {name: (bundle / name).read_bytes() for name in shipped}
    return Job(bundle, options, columns, reading, names, is_parquet(destination), files)


@lru_cache(maxsize=1)
def _model(job: Job) -> Model:
    gc.set_threshold(200_000)  # Blocks make many small lists, and no cycles.
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder, *job.bundle.parts[-2:]) if job.files else job.bundle
        for name, content in job.files.items():
            bundle.mkdir(parents=True, exist_ok=True)
            (bundle / Path(name).name).write_bytes(content)
        return load_model(bundle, allow_pickle=job.options.allow_pickle)


def _score_block(job: Job, block: Block) -> tuple[Any, Totals]:
    return _score_by_rows(_model(job), job, block)


def _score_by_rows(model: Model, job: Job, block: Block) -> tuple[Any, Totals]:
    cells = block.cells()
    score = scoring.score_good if job.options.keep_going else scoring.score_all
    sifted = score(model, model.validator_for(job.reading), job.columns, cells)
    return _output(model, job, block, cells, sifted)


def _score_by_columns(model: Model, job: Job, block: Block) -> tuple[Any, Totals]:
    found = scoring.score_columnar(model, model.validator_for(job.reading), job.columns, block)
    return _output(model, job, block, *found) if found else _score_by_rows(model, job, block)


def _output(
    model: Model, job: Job, block: Block, cells: Cells, sifted: scoring.Sifted
) -> tuple[Any, Totals]:
    """The block's part of the output, as CSV text or an Arrow batch."""
    count = len(cells.rows)
    found = scoring.answers(model, sifted.scores)
    found.notes.append([model.version] * len(sifted.good))
    if job.options.reasons:
        labels = sifted.scores.choices
        if job.options.reasons_for is not None:
            labels = np.full(len(labels), job.options.reasons_for)
        found.notes.extend(reason_columns(model, sifted.rows, labels, job.options.reasons))
    if job.options.journal:
        found.notes.append(_record(job, job.options.journal, model, cells, sifted))
    if job.options.keep_going:
        found = scoring.spread(found, sifted.good, count)
        found.notes.insert(1, [sifted.errors.get(row, "") for row in range(count)])
    if job.parquet:
        inputs = arrow_inputs(block, cells, model.schema, job.reading, job.columns)
        content = output.arrow_batch(inputs, found, job.names)
    else:
        content = output.csv_rows(cells.rows, found)
    return content, Totals(count, len(sifted.errors), leniency.tally(sifted.scores.warnings))


def _record(
    job: Job, address: str, model: Model, cells: Cells, sifted: scoring.Sifted
) -> list[str]:
    """Record the answered rows, and give their ids."""
    from tabserve.journal.recording import record_block

    places = dict(zip(model.schema.names, job.columns.places, strict=True))
    if model.schema.id:
        places.setdefault(model.schema.id, job.columns.id)

    def column(name: str) -> list[str] | None:
        place = places.get(name)
        if place is None:
            return None
        return list(map(columnar.column_at(cells.rows, place).__getitem__, sifted.good))

    return record_block(address, model, sifted.rows, sifted.scores, column)
