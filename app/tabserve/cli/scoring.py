"""The command that scores a table."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from tabserve.cli import options as o
from tabserve.cli.journal import Journal
from tabserve.cli.terminal import notify, progress_bar
from tabserve.errors import TabserveError

app = Typer()

SUMMARY_LINES = 10


@app.command()
@o.reads_a_table
def predict(
    reading: o.Reading,
    name: o.Name,
    table: o.TablePath,
    output: Annotated[
        Path | None,
        Option(metavar="FILE", help="A .csv or .parquet file, instead of standard output."),
    ] = None,
    keep_going: Annotated[
        bool, Option("--keep-going", help="Keep bad rows, with an error column.")
    ] = False,
    strict: o.Strict = False,
    reasons: Annotated[
        int, Option(min=0, metavar="N", help="Add each row's N strongest reasons.")
    ] = 0,
    label: Annotated[
        str | None,
        Option("--for", metavar="LABEL", help="Give reasons for this label, not each row's own."),
    ] = None,
    journal: Journal = None,
    models: o.Models = None,
    version: o.Version = None,
    allow_pickle: o.AllowPickle = False,
    jobs: o.Jobs = None,
    dask: o.Dask = None,
) -> None:
    """Score a table of any length."""
    if jobs:
        os.environ.setdefault("POLARS_MAX_THREADS", str(jobs))
    from tabserve.batch.bulk import BulkOptions, score_table
    from tabserve.batch.destination import check_destination
    from tabserve.bundles.rules import label_index
    from tabserve.cli.opening import open_model, table_for
    from tabserve.inputs.leniency import summary

    model = open_model(models, name, version, allow_pickle)
    check_destination(output, table, model.path)
    if label is not None and not reasons:
        raise TabserveError("--for names the label of the reasons, so pass --reasons N too.")
    explained = None if label is None else label_index(label, model.labels)
    how = BulkOptions(strict, keep_going, allow_pickle, jobs, dask, reasons, explained, journal)
    with table_for(model, table, reading) as opened, progress_bar("Scoring") as advance:
        totals = score_table(model, opened, output, how, lambda: advance(*opened.source.progress()))
    warned = summary(totals.warned, totals.rows)
    for line in warned[:SUMMARY_LINES]:
        notify(line)
    if len(warned) > SUMMARY_LINES:
        notify("The `warnings` column has the rest.")
    failures = f" {totals.failed:,} more have an error." if totals.failed else ""
    notify(f"Scored {totals.rows - totals.failed:,} rows.{failures}")
