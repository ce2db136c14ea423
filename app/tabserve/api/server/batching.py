"""Scores together the requests that are waiting for one pickled pipeline.

Nothing waits for a batch to fill: a batch is whatever arrived while the last one was scored.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tabserve.api.server.uploads import client_left
from tabserve.inputs.rows import Rows, Scores
from tabserve.runtime.joining import score_together, scores_rows_independently
from tabserve.runtime.model import Model


class _Waiting(NamedTuple):
    rows: Rows
    left: asyncio.Future[None]
    result: asyncio.Future[Scores | Exception]


class Batcher:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1, "tabserve-batch")
        self._turn = asyncio.Lock()
        self._waiting: dict[Model, list[_Waiting]] = {}
        self._can_join: WeakKeyDictionary[Model, bool] = WeakKeyDictionary()

    async def score(self, model: Model, rows: Rows, left: asyncio.Future[None]) -> Scores:
        batch = self._waiting.setdefault(model, [])
        batch.append(own := _Waiting(rows, left, asyncio.get_running_loop().create_future()))
        if len(batch) == 1:  # The first to arrive runs the batch for all.
            async with self._turn:
                await self._run(model, self._waiting.pop(model))
        result = await own.result
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    async def _run(self, model: Model, batch: list[_Waiting]) -> None:
        wanted = []
        for each in batch:
            if each.left.done():
                each.result.set_result(client_left())
            else:
                wanted.append(each)
        scoring = self._pool.submit(self._score, model, [each.rows for each in wanted])
        for each, result in zip(wanted, await asyncio.wrap_future(scoring), strict=True):
            each.result.set_result(result)

    def _score(self, model: Model, parts: list[Rows]) -> list[Scores | Exception]:
        # A user's step may fill a blank from other rows, or rescale them all for an extreme one,
        # which no probe is sure to show. So such rows are always scored alone.
        ordinary = [at for at, part in enumerate(parts) if model.are_ordinary(part)]
        results: dict[int, Scores | Exception] = {}
        if len(ordinary) > 1:
            if model not in self._can_join:
                self._can_join[model] = scores_rows_independently(model)
            if self._can_join[model]:
                joined = score_together(model, [parts[at] for at in ordinary])
                results = dict(zip(ordinary, joined, strict=True))
        return [
            results[at] if at in results else score_together(model, [part])[0]
            for at, part in enumerate(parts)
        ]
