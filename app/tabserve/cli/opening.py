"""Opens what a command names: a stored model, and a table for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tabserve.bundles import store
from tabserve.cli.options import Reading, read_options
from tabserve.cli.terminal import notify
from tabserve.runtime.live import load_version
from tabserve.runtime.model import Model
from tabserve.table.reader import Table, open_table


def open_model(models: Path | None, name: str, version: str | None, allow_pickle: bool) -> Model:
    folder = store.find_model(store.search_path(models), name)
    return load_version(folder, version, allow_pickle=allow_pickle, notify=notify)


@contextmanager
def table_for(model: Model, path: Path, reading: Reading) -> Iterator[Table]:
    expected = (*model.schema.names, *model.schema.ignored)
    with open_table(path, read_options(reading), expected, known=True) as table:
        for note in table.notes:
            notify(note)
        yield table
