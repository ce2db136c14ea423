"""What is counted about requests and the rows in them, and how it is summed up again."""

import time
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tabserve.analysis.drift import BINS, count_bins
from tabserve.api.monitoring.counters import Counters
from tabserve.engine.kernels import kernel
from tabserve.inputs.rows import Indices, Matrix, Rows, Scores
from tabserve.runtime.model import Model

LATENCY_SECONDS = (
    *(2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01),
    *(0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0),
)
LATENCY_NS = tuple(round(seconds * 1e9) for seconds in LATENCY_SECONDS)
# The window of recent traffic moves in this many steps.
PERIODS = 6
# Counters are integers, so probabilities are summed in millionths.
MILLION = 1_000_000

Tally = tuple[str, tuple[str, ...], Indices]
"""A model's key, its labels, and counts: rows by label, summed confidence, rows by drift bin."""


def tally(model: Model, rows: Rows, scores: Scores) -> Tally:
    """What some scored rows add to the counters. Any thread or process can work this out."""
    edges = model.sections.drift_edges
    counts = np.zeros(len(model.labels) + 1 + len(edges) * BINS, np.int64)
    _count(rows.values, scores.choices, scores.confidence, edges, counts)
    return model.key, model.label_names, counts


class RequestKey(NamedTuple):
    route: str
    model: str
    version: str
    status: int


@dataclass(frozen=True)
class Recent:
    """One bundle's rows within the window."""

    rows: int
    confidence: float
    """The sum of the probabilities of the labels that were given."""
    bins: Indices
    """The rows in each (feature, bin)."""


@dataclass(frozen=True)
class Totals:
    """The whole server's traffic."""

    requests: dict[RequestKey, Indices] = field(default_factory=dict)
    """A count per latency bucket, then the overflow, then the nanoseconds."""
    labels: dict[tuple[str, str], Counter[str]] = field(
        default_factory=lambda: defaultdict(Counter)
    )
    """By model and version, the rows that got each label."""
    recent: dict[str, Recent] = field(default_factory=dict)
    """By model key."""
    events: dict[tuple[str, ...], int] = field(default_factory=dict)


class _RowCounters:
    """One bundle's running totals, and what they were when each recent period began."""

    def __init__(self, words: Indices) -> None:
        self.periods = words[:PERIODS]
        table = words[PERIODS:].reshape(PERIODS + 1, -1)
        self.totals, self.starts = table[0], table[1:]
        self.period = int(self.periods.max())

    def begin(self, period: int) -> None:
        self.starts[period % PERIODS] = self.totals
        self.periods[period % PERIODS] = self.period = period

    def since(self, period: int) -> Indices:
        slots = np.flatnonzero(self.periods >= max(period, 1))
        if not len(slots):
            return np.zeros(len(self.totals), np.int64)
        return np.asarray(self.totals - self.starts[slots[self.periods[slots].argmin()]])


class Traffic:
    """Only the event loop's thread counts, so no count is lost without a lock."""

    def __init__(self, counters: Counters, window_seconds: float) -> None:
        self.counters = counters
        self._period_seconds = window_seconds / PERIODS
        self._requests: dict[tuple[str, str, str, int], memoryview] = {}
        self._rows: dict[str, _RowCounters] = {}
        # Compiled now, so that no request waits.
        nothing = np.empty((0, 0))
        _count(nothing, np.empty(0, np.int64), np.empty(0), nothing, np.zeros(1, np.int64))

    def count_request(
        self, route: str, model: str, version: str, status: int, nanoseconds: int
    ) -> None:
        counts = self._requests.get((route, model, version, status))
        if counts is None:
            key = "request", route, model, version, str(status)
            counts = self.counters.open(key, len(LATENCY_NS) + 2).data
            self._requests[route, model, version, status] = counts
        counts[bisect_left(LATENCY_NS, nanoseconds)] += 1
        counts[-1] += nanoseconds

    def count_rows(self, counted: Tally) -> None:
        key, labels, counts = counted
        own = self._rows.get(key)
        if own is None:
            size = PERIODS + (PERIODS + 1) * len(counts)
            own = self._rows[key] = _RowCounters(self.counters.open(("rows", key, *labels), size))
        if (period := self._period()) != own.period:
            own.begin(period)
        own.totals += counts

    def count_event(self, key: tuple[str, ...], times: int) -> None:
        self.counters.open(("event", *key), 1)[0] += times

    def set_level(self, key: tuple[str, ...], level: int) -> None:
        """Set this worker's part of a sum that can also fall."""
        self.counters.open(("event", *key), 1)[0] = level

    def repair(self) -> None:
        if self.counters.repair():
            self._requests, self._rows = {}, {}

    def totals(self) -> Totals:
        totals, oldest = Totals(), self._period() + 1 - PERIODS
        for (kind, *key), parts in sorted(self.counters.read().items()):
            if kind == "request":
                route, model, version, status = key
                totals.requests[RequestKey(route, model, version, int(status))] = np.sum(parts, 0)
            elif kind == "event":
                totals.events[tuple(key)] = int(np.sum(parts))
            else:
                _add_rows(totals, key[0], key[1:], list(map(_RowCounters, parts)), oldest)
        return totals

    def _period(self) -> int:
        return int(time.monotonic() / self._period_seconds) + 1


def _add_rows(
    totals: Totals, key: str, labels: list[str], workers: list[_RowCounters], oldest: int
) -> None:
    name, version, _ = key.split("/")
    classes = len(labels)
    ever = np.sum([each.totals[:classes] for each in workers], axis=0)
    totals.labels[name, version].update(dict(zip(labels, ever.tolist(), strict=True)))
    recent = np.sum([each.since(oldest) for each in workers], axis=0)
    totals.recent[key] = Recent(
        rows=int(recent[:classes].sum()),
        confidence=float(recent[classes]) / MILLION,
        bins=recent[classes + 1 :].reshape(-1, BINS),
    )


@kernel()
def _count(
    values: Matrix, choices: Indices, confidence: Matrix, edges: Matrix, counts: Indices
) -> None:
    first_bin = len(counts) - len(edges) * BINS
    for row in range(len(choices)):
        counts[choices[row]] += 1
        counts[first_bin - 1] += int(confidence[row] * MILLION + 0.5)
    count_bins(values, edges, counts, first_bin)
