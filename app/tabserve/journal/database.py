"""Opens a journal. All that differs between SQLite and PostgreSQL is here."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import orjson
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DataError, SQLAlchemyError

from tabserve.errors import TabserveError
from tabserve.journal import tables

# How long a writer waits for SQLite's one lock.
LOCK_SECONDS = 20
POSTGRES_OPTIONS = {
    "client_encoding": "utf8",
    "connect_timeout": 3,
    # Without these, a server that vanishes holds a connection for a quarter of an hour.
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 20_000,
}
# Any number will do, as long as every process takes the same lock.
CREATION_LOCK = 0x7AB5


class JournalError(TabserveError):
    """The journal cannot be used."""


class UnavailableError(JournalError):
    """The database does not answer or cannot be written, and it may recover."""


class RefusedRowsError(JournalError):
    """The database refuses these rows themselves, so trying again is of no use."""


class Journal:
    """One database. Nothing connects to it until a transaction begins."""

    def __init__(self, address: str, *, create: bool) -> None:
        self.create = create
        self.path: Path | None = None
        self._is_ready = False
        if "://" in address:
            self._engine = _postgres_engine(address)
            self.name = self._engine.url.set(drivername="postgresql", query={}).render_as_string()
        else:
            self.path = Path(address).absolute()
            self._engine, self.name = _sqlite_engine(self.path), address

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """One that will write must begin with a write, or SQLite may refuse it its lock."""
        try:
            if self.path and self._is_ready and not self.path.exists():
                self.close()  # An open file that was deleted would take rows and keep none.
                self._is_ready = False
            if not self._is_ready:
                self._prepare()
            with self._engine.begin() as connection:
                yield connection
        except (SQLAlchemyError, OSError) as error:
            self._is_ready = False
            # Only the first line is free of the rows' values.
            reason = str(getattr(error, "orig", None) or error).partition("\n")[0]
            kind = RefusedRowsError if isinstance(error, DataError) else UnavailableError
            raise kind(f"The journal {self.name} cannot be used: {reason}") from None

    def upsert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
        return sqlite.insert(table) if self.path else postgresql.insert(table)

    def table_of(self, rows: Sequence[Sequence[object]], **types: Any) -> sa.Subquery:
        """Rows as a table to select from, with these columns.

        They travel as one JSON value. Binding each cell would cost several times as much, and
        SQLite's driver would take the GIL from the event loop for every row.
        """
        text = sa.literal(orjson.dumps(rows).decode(), sa.Text)
        each = (
            sa.func.json_each(text)
            if self.path
            else sa.func.json_array_elements(sa.cast(text, sa.JSON))
        )
        row = each.table_valued(sa.column("value", sa.JSON)).c.value
        cells = [
            sa.cast(row[at].as_string(), kind).label(name)
            for at, (name, kind) in enumerate(types.items())
        ]
        return sa.select(*cells).subquery()

    def insert_rows(
        self, table: sa.Table, rows: Sequence[Sequence[object]]
    ) -> sqlite.Insert | postgresql.Insert:
        """An insert of whole rows, to which a rule for conflicts can be added."""
        given = self.table_of(rows, **{column.name: column.type for column in table.c})
        # SQLite needs a WHERE, to tell the ON of a conflict from that of a join.
        return self.upsert(table).from_select(table.c.keys(), sa.select(given).where(sa.true()))

    def overwrite_deleted(self) -> None:
        """Empty SQLite's log, which still holds the pages of rows that were deleted."""
        if self.path:
            with self.transaction() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def _prepare(self) -> None:
        if self.path and not self.path.exists():
            if not self.create:
                raise JournalError(f"There is no journal at {self.name}.")
            # It holds feature values. SQLite gives its other files the same permissions.
            os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
        with self._engine.begin() as connection:
            if not sa.inspect(connection).has_table(tables.state.name):
                self._create_tables(connection)
            schema = connection.scalar(sa.select(tables.state.c.schema))
        if schema != tables.SCHEMA:
            raise JournalError(
                f"The journal {self.name} has schema {schema}, and this tabserve reads up to "
                f"{tables.SCHEMA}. Upgrade tabserve."
            )
        self._is_ready = True

    def _create_tables(self, connection: sa.Connection) -> None:
        if not self.create:
            raise JournalError(
                f"{self.name} holds no journal. `tabserve serve --journal` makes one."
            )
        if self.path:
            _use_write_ahead_log(connection)
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(CREATION_LOCK)))
        tables.metadata.create_all(connection)
        first = self.upsert(tables.state).values(schema=tables.SCHEMA, revision=0)
        connection.execute(first.on_conflict_do_nothing())


def open_journal(address: str, *, create: bool = False) -> Journal:
    """A journal that is known to work. `address` is a file's path or a PostgreSQL URL."""
    journal = Journal(address, create=create)
    try:
        with journal.transaction():
            return journal
    except JournalError:
        journal.close()
        raise


def _sqlite_engine(path: Path) -> sa.Engine:
    url = sa.URL.create("sqlite", database=str(path))
    engine = sa.create_engine(url, connect_args={"timeout": LOCK_SECONDS}, hide_parameters=True)

    @sa.event.listens_for(engine, "connect")
    def set_up(connection: Any, _: object) -> None:
        # A commit survives the death of its process without waiting for the disk.
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA cache_size = -16000")

    return engine


def _use_write_ahead_log(connection: sa.Connection) -> None:
    """Readers then never hold up the writer. This change alone does not wait for its lock."""
    for tries_left in reversed(range(20)):
        try:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            return
        except sa.exc.OperationalError:
            if not tries_left:
                raise
            time.sleep(0.05)


def _postgres_engine(address: str) -> sa.Engine:
    expected = "The journal is a file's path, or a URL such as postgresql://user@host/database."
    try:
        url = sa.make_url(address)
    except ArgumentError, ValueError:
        raise JournalError(expected) from None
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise JournalError(expected)
    options = {key: value for key, value in POSTGRES_OPTIONS.items() if key not in url.query}
    try:
        return sa.create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args=options,
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except ImportError:
        raise JournalError(
            "A PostgreSQL journal needs psycopg. Install tabserve's `postgres` extra."
        ) from None
