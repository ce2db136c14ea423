"""Decides where each request is worked on, so that long work never holds up short work.

Small calls run on the event loop. Larger ones go to a thread, since the kernels release the GIL.
Parsers do not, so the largest bodies go to a helper process. A body's size settles where it is
parsed; its rows, cells and reply then settle where it is scored. A binary table can unpack to any
size, so it is read only in the helper, under a limit on memory.
"""

import asyncio
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tabserve.api.monitoring.journalling import Journalling
from tabserve.api.protocols.bodies import inflate
from tabserve.api.protocols.exchange import Action, Call, unavailable
from tabserve.api.protocols.tables import is_binary_table, rough_rows
from tabserve.api.server.batching import Batcher
from tabserve.api.server.budget import Budget, Claim
from tabserve.api.server.helper import Helper
from tabserve.api.server.stages import Answer, Work, answer_together
from tabserve.api.server.uploads import client_left
from tabserve.api.service import Job, Service
from tabserve.api.settings import MB, cpu_quota
from tabserve.runtime.model import Model
from tabserve.runtime.registry import Registry

# The most that the event loop, and the threads for short work, take on.
LOOP_BYTES, LOOP_SECONDS = 128 * 1024, 0.01
THREAD_BYTES, THREAD_SECONDS = 2 * MB, 0.5
# Parsing more rows than this holds the GIL too long, however few the bytes.
THREAD_ROWS = 12_000
# Requests to a pickled pipeline with up to this many rows are scored together.
BATCHED_ROWS = 64


class Threads:
    """A pool whose queue is on the event loop, where work can still be dropped."""

    def __init__(self, count: int, name: str) -> None:
        self.turn = asyncio.Semaphore(count)
        self.pool = ThreadPoolExecutor(count, name)

    async def run[T](self, left: asyncio.Future[None], task: Callable[[], T]) -> T:
        async with self.turn:
            if left.done():
                raise client_left()
            return await asyncio.wrap_future(self.pool.submit(task))


class Placement:
    def __init__(self, service: Service, registry: Registry, journal: Journalling | None) -> None:
        settings = service.settings
        self.service, self.journal = service, journal
        self.budget = Budget(settings.max_waiting_bytes)
        self.loop_bytes = min(LOOP_BYTES, settings.max_body_bytes)
        self._threads: dict[str, Threads] = {}
        self._helper = Helper(settings, registry)
        self._batcher = Batcher()

    def start(self, works: Iterable[Work]) -> Iterator[tuple[Work, Answer | None]]:
        """Take each work as far as the event loop can. Without an answer, `finish` must follow.

        Single rows that arrived together are scored together, which costs little more than one.
        """
        alike: dict[Hashable, list[Work]] = {}
        for work in works:
            call = work.call
            if not self._starts_on_loop(call):
                yield work, None
                continue
            try:
                job = work.decode()
            except Exception as error:
                yield work, work.refusal(error)
                continue
            kind = job.source.kind()
            if kind is None:
                yield work, self._on_loop(work)
            else:
                key = work.model, kind, call.route, call.version, id(call.query)
                alike.setdefault(key, []).append(work)
        for group in alike.values():
            answers = None
            if len(group) > 1 and self._fits_loop(group[0]):
                answers = answer_together(group)
            yield from zip(group, answers or map(self._on_loop, group), strict=True)

    def start_alone(self, work: Work) -> Answer | None:
        """`start`, for work that has nothing to be scored with."""
        if not self._starts_on_loop(work.call):
            return None
        try:
            work.decode()
        except Exception as error:
            return work.refusal(error)
        return self._on_loop(work)

    def _starts_on_loop(self, call: Call) -> bool:
        is_small = len(call.body) <= self.loop_bytes and b"content-encoding" not in call.headers
        return is_small and not isinstance(call.route, Action) and not is_binary_table(call)

    def _on_loop(self, work: Work) -> Answer | None:
        return work.finish() if self._fits_loop(work) else None

    def _fits_loop(self, work: Work) -> bool:
        job, model = work.job, work.model
        if job is None or model is None or model.manifest.engine == "joblib":
            return False
        if job.source.count == 1 and not job.extra_rows:  # The commonest case needs no estimate.
            return model.seconds_per_row <= LOOP_SECONDS
        if self.journal and job.source.count > 1 and self.journal.is_behind:
            return False
        seconds, size = self.service.cost(job, model)
        return seconds <= LOOP_SECONDS and size <= self.budget.room()

    async def finish(self, work: Work, claim: Claim, left: asyncio.Future[None]) -> Answer:
        """Answer off the loop. Once `left` is done, work that has not begun is dropped."""
        call = work.call
        try:
            claim.ask(max(len(call.body), MB))
            if (encoding := call.headers.pop(b"content-encoding", None)) is not None:
                settings = self.service.settings
                call.body = await self._run("short", left, inflate, call.body, encoding, settings)
                claim.ask(max(len(call.body), MB))
            if isinstance(call.route, Action):
                return Answer(await call.route.act(self.service, self.journal, call))
            if work.job is None and _is_for_helper(call):
                answer = await self._in_helper(work, claim, left)
            else:
                answer = await self._in_threads(work, claim, left)
            if left.done():
                raise client_left()
            claim.ask(len(answer.reply[2]))
        except Exception as error:
            return work.refusal(error)
        return answer

    def close(self) -> None:
        for threads in self._threads.values():
            threads.pool.shutdown(cancel_futures=True)
        self._batcher.close()
        self._helper.close()

    async def _in_threads(self, work: Work, claim: Claim, left: asyncio.Future[None]) -> Answer:
        if work.job is None or work.model is None:
            answer = await self._run("short", left, self._finish_if_short, work, claim)
            if answer:
                return answer
        job, model = work.prepare()
        if _is_batched(job, model):
            rows = self.service.validate(job, model)
            return work.answer(job, model, rows, await self._batcher.score(model, rows, left))
        pool = "short" if self._is_short(job, model) else "long"
        return await self._run(pool, left, lambda: work.finish(claim.room()))

    def _finish_if_short(self, work: Work, claim: Claim) -> Answer | None:
        """Decode in a thread, and go straight on unless the work belongs elsewhere."""
        job, model = work.prepare()
        if self._is_short(job, model) and not _is_batched(job, model):
            return work.finish(claim.room())
        return None

    def _is_short(self, job: Job, model: Model) -> bool:
        return self.service.cost(job, model)[0] <= THREAD_SECONDS

    async def _in_helper(self, work: Work, claim: Claim, left: asyncio.Future[None]) -> Answer:
        async with self._helper.turn:
            if left.done():
                raise client_left()
            answer = await self._helper.answer(work.call, claim.room())
        if answer and answer.echo:
            answer.echo.call = work.call
        # The helper has no answer if it cannot start or load the model, which this process holds.
        if answer is None and is_binary_table(work.call):
            raise unavailable("This format cannot be read now. Try again, or send CSV.")
        return answer or await self._run("long", left, lambda: work.finish(claim.room()))

    async def _run[T](
        self, pool: str, left: asyncio.Future[None], task: Callable[..., T], *arguments: Any
    ) -> T:
        if pool not in self._threads:
            cores = max(1, cpu_quota() // self.service.settings.worker_count())
            self._threads[pool] = Threads(cores, f"tabserve-{pool}")
        return await self._threads[pool].run(left, lambda: task(*arguments))


def _is_for_helper(call: Call) -> bool:
    return len(call.body) > THREAD_BYTES or is_binary_table(call) or rough_rows(call) > THREAD_ROWS


def _is_batched(job: Job, model: Model) -> bool:
    """A pickled pipeline costs about as much for one row as for a hundred."""
    is_small = job.source.count <= BATCHED_ROWS and not job.extra_rows
    return model.manifest.engine == "joblib" and is_small
