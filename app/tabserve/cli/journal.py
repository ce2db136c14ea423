"""The commands that work on the journal."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, Typer

from tabserve.cli import options as o
from tabserve.cli.terminal import notify, show, show_table
from tabserve.errors import counted, listed

if TYPE_CHECKING:
    from tabserve.journal.measures import Live, Measures

app = Typer()

_JOURNAL = Option(
    envvar="TABSERVE_JOURNAL",
    metavar="FILE|URL",
    help="The journal of predictions: an SQLite file, or a PostgreSQL URL.",
)
Journal = Annotated[str | None, _JOURNAL]
RequiredJournal = Annotated[str, _JOURNAL]


@app.command()
@o.reads_a_table
def outcomes(
    reading: o.Reading,
    name: o.Name,
    table: Annotated[Path, Argument(help="A table with id, label and, optionally, time.")],
    journal: RequiredJournal,
    models: o.Models = None,
) -> None:
    """Join true labels to the journal's predictions, and show how each version has done."""
    from tabserve.batch.outcomes import table_outcomes
    from tabserve.journal.database import open_journal
    from tabserve.journal.descriptions import known_bundles
    from tabserve.journal.outcomes import store_outcomes
    from tabserve.journal.reading import Vocabulary
    from tabserve.table.reader import open_table

    with open_journal(journal) as opened:
        vocabulary = Vocabulary.of(known_bundles(opened, name).values())
        with open_table(table, o.read_options(reading), vocabulary.names) as source:
            for note in source.notes:
                notify(note)
            given = table_outcomes(source, vocabulary, math.inf)
        receipt = store_outcomes(opened, name, given)
    show(
        f"Of {counted(len(given), 'outcome')}: {receipt.added:,} added, {receipt.corrected:,} "
        f"corrected, {receipt.unchanged:,} unchanged, {len(receipt.unknown):,} unknown."
    )
    if receipt.unknown:
        ids = listed(each.id for each in receipt.unknown)
        notify(f"These ids have no prediction before their time: {ids}.")
    show()
    live(name, journal, periods=0)


@app.command()
def live(
    name: o.Name,
    journal: RequiredJournal,
    by: Annotated[Literal["day", "week", "month"], Option(help="The length of a period.")] = "day",
    periods: Annotated[int, Option(min=0, help="How many of the latest periods to show.")] = 14,
    as_json: Annotated[
        bool, Option("--json", help="Print every measure, as /metrics does.")
    ] = False,
    models: o.Models = None,
) -> None:
    """Show how each version has really done, beside what training promised."""
    import orjson

    from tabserve.journal.database import open_journal
    from tabserve.journal.descriptions import known_bundles
    from tabserve.journal.live import report

    with open_journal(journal) as opened:
        known_bundles(opened, name)
        found = report(opened, by, periods)
    served, shadow = found.served.get(name, {}), found.shadow.get(name, {})
    if as_json:
        content = {"live": served, "shadow": shadow}
        print(orjson.dumps(content, default=lambda each: each.model_dump()).decode())
        return
    versions = served | {f"{version} in shadow": each for version, each in shadow.items()}
    if not versions:
        notify(f"No row of {name} has an outcome yet. `tabserve outcomes` adds them.")
        return
    header = ["version", "", "rows", "accuracy", "95% interval", "log_loss", "95% interval"]
    show_table(header, _lines(versions))
    for version, each in versions.items():
        if each.has_fallen:
            show(f"Version {version} has recently done clearly worse than training promised.")


def _lines(versions: Mapping[str, Live]) -> Iterator[tuple[object, ...]]:
    for version, each in versions.items():
        parts: dict[str, Measures | None] = {"promised": each.promised, "live": each}
        if each.recent.rows < each.rows:
            parts["recent"] = each.recent
        for title, part in (parts | each.periods).items():
            if part is not None:
                accuracy = part.accuracy, "{:.4f} to {:.4f}".format(*part.accuracy_interval)
                loss = part.log_loss, "{:.4f} to {:.4f}".format(*part.log_loss_interval)
                yield version, title, part.rows, *accuracy, *loss


@app.command()
def export(
    name: o.Name,
    journal: RequiredJournal,
    output: Annotated[
        Path | None,
        Option(metavar="TABLE", help="A .csv or .parquet file, instead of standard output."),
    ] = None,
    models: o.Models = None,
) -> None:
    """Write the rows that have an outcome as a table to train on."""
    from tabserve.batch.destination import check_destination
    from tabserve.batch.exporting import export_table
    from tabserve.journal.database import open_journal

    with open_journal(journal) as opened:
        check_destination(output, *filter(None, [opened.path]))
        done = export_table(opened, name, output)
    notify(f"Wrote {counted(done.rows, 'row')}. The true labels are in {done.target!r}.")
    if done.marked:
        notify(
            f"An apostrophe was put before {counted(done.marked, 'id')} that a spreadsheet "
            "would run as a formula. To keep them unchanged, export to a .parquet file."
        )


@app.command()
def erase(
    name: o.Name,
    ids: Annotated[list[str], Argument(metavar="ID...", help="The ids to erase.")],
    journal: RequiredJournal,
    models: o.Models = None,
) -> None:
    """Remove some ids from the journal, with their features, predictions and outcomes."""
    from tabserve.journal import erasing
    from tabserve.journal.database import open_journal
    from tabserve.journal.descriptions import known_bundles
    from tabserve.journal.ids import id_texts

    with open_journal(journal) as opened:
        known_bundles(opened, name)
        erased = erasing.erase(opened, name, id_texts(ids, "id"))
    show(f"Erased {counted(erased, 'prediction')}.")
