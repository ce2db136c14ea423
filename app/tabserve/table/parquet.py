"""A Parquet file, or a folder of them, as the text cells that a CSV file would give."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import IO, Any

from tabserve.errors import TableError
from tabserve.inputs.spellings import as_text
from tabserve.table.source import CELL_CHARACTERS, CHUNK_CELLS, Records, Source, check_width

TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def arrow(needed_for: str = "Parquet") -> Any:
    try:
        import pyarrow
        import pyarrow.compute
        import pyarrow.parquet
    except ImportError:
        message = f"{needed_for} needs pyarrow. Install tabserve's `parquet` extra."
        raise TableError(message) from None
    return pyarrow


@dataclass(frozen=True)
class ArrowChunk:
    """Keeps its Arrow table, so that Parquet output can keep the input's types."""

    table: Any
    first_line: int

    def texts(self, limit: int | None = None) -> list[Any]:
        """Each column, as Arrow strings."""
        return [_texts(column) for column in self.table[:limit].columns]

    def records(self, limit: int | None = None) -> Records:
        columns = [column.to_pylist() for column in self.texts(limit)]
        rows = list(map(list, zip(*columns, strict=True)))
        return rows, range(self.first_line, self.first_line + len(rows))

    def may_have_marks(self) -> bool:
        return True

    @property
    def characters(self) -> int:
        return CELL_CHARACTERS * prod(self.table.shape)

    def followed_by(self, others: Sequence[ArrowChunk]) -> ArrowChunk:
        whole = arrow().concat_tables(each.table for each in (self, *others))
        return ArrowChunk(whole, self.first_line)


def _texts(column: Any) -> Any:
    pa = arrow()
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_duration(column.type):
        ticks = column.cast("int64").cast("float64", safe=False)
        column = pa.compute.divide(ticks, TICKS_PER_SECOND[column.type.unit])
    kind = column.type
    if pa.types.is_floating(kind):  # A float32 means its exact value, as in a DataFrame.
        column = column.cast("float64")
    elif not (_is_text(kind) or pa.types.is_primitive(kind)) or pa.types.is_interval(kind):
        values = column.to_pylist()
        texts = [value.hex() if isinstance(value, bytes) else as_text(value) for value in values]
        return pa.array(texts, pa.string())
    return column.cast("string").fill_null("")


def _is_text(kind: Any) -> bool:
    types = arrow().types
    if types.is_dictionary(kind):
        kind = kind.value_type
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (arrow().ArrowException, OSError) as error:
        raise TableError(f"The Parquet data cannot be read: {error}") from None


def parquet_file(stream: IO[bytes]) -> Source:
    with _explained():
        file = arrow().parquet.ParquetFile(stream)
        return _source(file.schema_arrow, file.metadata.num_rows, file.iter_batches)


def parquet_folder(folder: Path) -> Source:
    """Every part, in the order of their names. A folder such as `year=2024` gives a column."""
    pa = arrow("A folder of Parquet files")
    from pyarrow import dataset

    def is_part(path: Path) -> bool:
        hidden = any(name.startswith((".", "_")) for name in path.relative_to(folder).parts)
        return path.is_file() and not hidden

    parts = sorted(filter(is_part, folder.rglob("*")))
    for part in parts:
        with part.open("rb") as file:
            if file.read(4) != b"PAR1":
                raise TableError(f"{folder} is a folder, but not of Parquet files alone: {part}.")
    if not parts:
        raise TableError(f"{folder} is a folder with no Parquet files in it.")
    paths = list(map(str, parts))
    layout = {"format": "parquet", "partitioning": "hive", "partition_base_dir": str(folder)}
    with _explained():
        # By itself, Arrow would take the first part's columns and drop any others.
        found = dataset.dataset(paths, **layout)
        schemas = [found.schema, *(each.physical_schema for each in found.get_fragments())]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        whole = dataset.dataset(paths, schema=schema, **layout)

        def batches(size: int) -> Iterator[Any]:
            for fragment in whole.get_fragments():
                yield from fragment.to_batches(schema, batch_size=size, batch_readahead=1)

        return _source(schema, whole.count_rows(), batches)


def _source(schema: Any, rows: int, batches: Callable[[int], Iterator[Any]]) -> Source:
    check_width(len(schema.names))
    done = 0

    def chunks() -> Iterator[ArrowChunk]:
        nonlocal done
        done = 0
        with _explained():
            for batch in batches(max(1, CHUNK_CELLS // max(1, len(schema.names)))):
                yield ArrowChunk(arrow().Table.from_batches([batch]), done + 2)
                done += len(batch)
        if not done:  # The output still needs the columns' types.
            yield ArrowChunk(schema.empty_table(), 2)

    typed = frozenset(at for at, kind in enumerate(schema.types) if not _is_text(kind))
    return Source(chunks, lambda: (done, rows), tuple(schema.names), typed=typed)
