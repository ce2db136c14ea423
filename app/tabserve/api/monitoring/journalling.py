"""A worker's use of the journal: its writer, its outcomes, and the measures that it reports.

SQLAlchemy takes a while to import, so that happens only on a server that has a journal.
"""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from time import monotonic

from pydantic import BaseModel

from tabserve.api.monitoring.traffic import Totals, Traffic
from tabserve.api.settings import Settings
from tabserve.errors import TabserveError
from tabserve.journal.measures import Report

log = logging.getLogger("tabserve")

# A large reply waits while more rows than this are unwritten. So the queue stays short for as long
# as the database works, and what was answered a second ago is safe.
BACKLOG_ROWS = 10_000
# How long a scrape waits for new measures, before it gives the last ones.
REPORT_SECONDS = 1.0


class JournalStatus(BaseModel):
    """Rows since the server started, over all workers."""

    written: int
    queued: int
    lost: int
    failing: bool
    """Whether any worker cannot write to the database."""

    @classmethod
    def of(cls, totals: Totals) -> JournalStatus:
        return cls.model_validate(
            {
                name: totals.events.get(("journal", name), 0)
                for name in ("written", "queued", "lost")
            }
            | {"failing": totals.events.get(("journal", "failing"), 0) > 0}
        )


def check_journal(address: str) -> None:
    """Stop at a mistake in the setting. A database server that is only down may yet come up."""
    from tabserve.journal.database import UnavailableError, open_journal

    try:
        open_journal(address, create=True).close()
    except UnavailableError as error:
        if "://" not in address:
            raise
        log.error("%s. Rows will be queued until it recovers.", error)


class Journalling:
    def __init__(self, address: str, settings: Settings, traffic: Traffic) -> None:
        from tabserve.journal.database import Journal
        from tabserve.journal.writer import Writer

        self.journal, self.traffic = Journal(address, create=True), traffic
        self.writer = Writer(self.journal, settings.journal_queue_bytes, settings.journal_days)
        self._counted = {"written": 0, "lost": 0}
        self._outcomes_thread = ThreadPoolExecutor(1, "tabserve-outcomes")
        self._report, self._revision = Report(), -1
        self._refreshing: Future[None] | None = None
        self._deadline = 0.0
        self._starting = threading.Lock()

    @property
    def is_behind(self) -> bool:
        return self.writer.accepted - self.writer.finished > BACKLOG_ROWS

    async def written(self, but_for: int = 0) -> None:
        """Wait for the rows that are queued now, unless the database is failing."""
        writer = self.writer
        target = writer.accepted - but_for
        while writer.finished < target and not writer.is_failing:
            writer.hurry()
            await asyncio.sleep(0.005)

    async def in_thread[T](self, task: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._outcomes_thread.submit(task))

    def count(self) -> None:
        """Put the writer's figures where every worker's scrape can see them."""
        writer, traffic = self.writer, self.traffic
        for name, rows in ("written", writer.written), ("lost", writer.lost):
            traffic.count_event(("journal", name), rows - self._counted[name])
            self._counted[name] = rows
        traffic.set_level(("journal", "queued"), writer.accepted - writer.finished)
        traffic.set_level(("journal", "failing"), int(writer.is_failing))

    def report(self) -> Report:
        """The measures. A database that is slow or down delays one scrape, and fails none."""
        with self._starting:
            refreshing = self._refreshing
            if refreshing is None or refreshing.done():
                refreshing = self._refreshing = Future()
                threading.Thread(target=self._refresh, args=[refreshing], daemon=True).start()
                self._deadline = monotonic() + REPORT_SECONDS
        wait([refreshing], max(self._deadline - monotonic(), 0))
        return self._report

    def close(self) -> None:
        self._outcomes_thread.shutdown(wait=False, cancel_futures=True)
        self.writer.close()
        self.count()
        self.journal.close()

    def _refresh(self, done: Future[None]) -> None:
        from tabserve.journal import live

        try:
            if (revision := live.revision(self.journal)) != self._revision:
                self._report, self._revision = live.report(self.journal), revision
        except TabserveError as error:
            log.warning("The live measures may be out of date. %s", error)
        finally:
            done.set_result(None)
