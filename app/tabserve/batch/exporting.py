"""Writes the journal's labelled rows as a table in the form of the one that was trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from tabserve.batch.destination import is_parquet, whole_or_nothing
from tabserve.batch.output import csv_cell, csv_column, csv_header
from tabserve.errors import TabserveError, quoted
from tabserve.inputs.spellings import as_text
from tabserve.journal.database import Journal
from tabserve.journal.descriptions import Description, Written, known_bundles
from tabserve.journal.export import Labelled, labelled_rows
from tabserve.table.parquet import arrow


@dataclass
class Exported:
    target: str
    rows: int = 0
    marked: int = 0
    """The ids that were marked as text, since a spreadsheet would run them as formulas."""


@dataclass(frozen=True)
class _Layout:
    """Every column of the training table. Those that were not features are left blank.

    A model that is trained on the export then still accepts requests that have those columns.
    """

    names: list[str]
    features: dict[str, Written]
    target: str
    id: str | None

    @classmethod
    def of(cls, versions: Sequence[Description]) -> _Layout:
        features = {each.name: each for version in versions for each in version.features}
        latest = versions[-1]
        names = [*latest.columns, *features]
        target = latest.target or "label"
        while latest.target is None and target in names:
            target = f"true_{target}"
        return cls(list(dict.fromkeys([*names, target])), features, target, latest.id)

    def columns(self, block: Labelled) -> Iterator[list[str]]:
        for name in self.names:
            if name == self.target:
                yield block.labels
            elif name in self.features:
                yield _as_written(self.features[name], [each.get(name) for each in block.records])
            else:
                yield block.ids if name == self.id else [""] * len(block.ids)


def export_table(journal: Journal, name: str, destination: Path | None) -> Exported:
    layout = _Layout.of(list(known_bundles(journal, name).values()))
    done, write = Exported(layout.target), _write_parquet if is_parquet(destination) else _write_csv
    with whole_or_nothing(destination) as out:
        write(out, layout, labelled_rows(journal, name), done)
        if not done.rows:
            raise TabserveError(f"No row of {name!r} has an outcome yet. See `tabserve outcomes`.")
    return done


def _write_csv(out: IO[bytes], layout: _Layout, blocks: Iterator[Labelled], done: Exported) -> None:
    """A mark would change what a model learns, so only ids are ever marked as text."""
    if formulas := _formulas(layout.names):
        raise _needs_parquet("The header", formulas[0])
    out.write(csv_header(layout.names))
    for block in blocks:
        columns = list(layout.columns(block))
        escaped = list(map(csv_column, columns))
        for name, column, cells in zip(layout.names, columns, escaped, strict=True):
            formulas = [] if cells is column else _formulas(column)
            if formulas and (name == layout.target or name in layout.features):
                raise _needs_parquet(f"The column {quoted(name)}", formulas[0])
            done.marked += len(formulas)
        out.write(("\n".join(map(",".join, zip(*escaped, strict=True))) + "\n").encode())
        done.rows += len(block.ids)


def _formulas(texts: Sequence[str]) -> list[str]:
    """Those that CSV output puts an apostrophe before."""
    marked = {text for text in set(texts) if csv_cell(text).count("'") > text.count("'")}
    return [text for text in texts if text in marked]


def _needs_parquet(place: str, text: str) -> TabserveError:
    return TabserveError(
        f"{place} has {quoted(text)}, which a spreadsheet would run as a formula. Marking it as "
        "text would change what a model learns, so export to a .parquet file instead."
    )


def _write_parquet(
    out: IO[bytes], layout: _Layout, blocks: Iterator[Labelled], done: Exported
) -> None:
    """Every column is text, which training reads just as it reads CSV, and nothing is marked."""
    pa = arrow()
    schema = pa.schema([(name, pa.string()) for name in layout.names])
    with pa.parquet.ParquetWriter(out, schema) as writer:
        for block in blocks:
            columns = [[text or None for text in column] for column in layout.columns(block)]
            writer.write_batch(pa.record_batch(columns, schema=schema))
            done.rows += len(block.ids)


def _as_written(feature: Written, values: list[Any]) -> list[str]:
    """In the training table's notation, so that a retrained model reads requests the same way."""
    if feature.kind == "number":
        return [_number(feature, each) if type(each) is float else as_text(each) for each in values]
    if feature.kind == "date" and feature.date_format:
        return [_date(feature.date_format, as_text(each)) for each in values]
    return list(map(as_text, values))


def _number(feature: Written, value: float) -> str:
    text = repr(value).removesuffix(".0")
    if text[-4:-3] == "." and "e" not in text:
        text += "0"  # The mark in 1.234 could be taken to separate thousands.
    if feature.decimal == ",":
        text = text.replace(".", ",")
    if feature.currency:
        return f"{feature.currency}{text}"
    return f"{text}%" if feature.unit == "%" else text


def _date(date_format: str, text: str) -> str:
    """ISO 8601 is kept where the format would lose something, such as the time of day."""
    try:
        moment = datetime.fromisoformat(text)
        written = moment.strftime(date_format)
        return written if datetime.strptime(written, date_format) == moment else text
    except ValueError:
        return text
