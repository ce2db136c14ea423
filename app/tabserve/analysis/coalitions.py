"""Which mixtures of a row and the background are scored, and how their gains are averaged."""

from collections.abc import Callable
from math import comb

import numpy as np

from tabserve.analysis.additive import spread
from tabserve.analysis.mixing import defined
from tabserve.inputs.rows import Indices, Matrix

# Every coalition is scored where that takes no more rows than this. Sampling takes about the other.
EXACT_ROWS, SAMPLED_ROWS = 16384, 1800
# A model with more than WIDE features is sampled in two rounds. A few walks find the features that
# matter most, and the second round follows only these.
WIDE, ROUGH_WALKS, LEADING = 28, 16, 16

Along = Callable[[Indices, Indices, int], Matrix]
"""`Mixer.along`, for one row and label."""


def background_size(features: int) -> int:
    """How many rows a new model's background should have."""
    return int(np.clip(SAMPLED_ROWS // (2 * features), 64, 128))


def plan_for(features: int, backgrounds: int) -> Exact | Sampled | Screened:
    if 2**features * backgrounds <= EXACT_ROWS:
        return Exact(features, backgrounds)
    if features > WIDE:
        return Screened(features, backgrounds)
    return Sampled(features, walk_starts(features, backgrounds))


def walk_starts(features: int, backgrounds: int) -> Indices:
    """The background row that each sampled walk leaves from."""
    repeats = max(1, SAMPLED_ROWS // (2 * backgrounds * features))
    return np.tile(np.arange(backgrounds), 2 * repeats)


class Exact:
    """Every coalition, with every background row."""

    def __init__(self, features: int, backgrounds: int) -> None:
        given = np.arange(2**features)[:, None] >> np.arange(features) & 1
        self._turns = (1 - given).repeat(backgrounds, axis=0)
        self._starts = np.tile(np.arange(backgrounds), len(given))
        # A feature's share adds the coalitions with it, and subtracts those without it.
        by_size = np.array([*(1 / (features * comb(features - 1, n)) for n in range(features)), 0])
        sizes = given.sum(axis=1, keepdims=True)
        self._weights = np.where(given, by_size[sizes - 1], -by_size[sizes])

    def shares(self, along: Along, starts: Matrix) -> Matrix:
        found = along(self._starts, self._turns, 1).reshape(-1, len(starts))
        return np.asarray(defined(found, starts).mean(axis=1) @ self._weights)


class Sampled:
    """Reveals the players in random orders. Each walk starts from a background row, and the second
    half of the walks take the first half's orders backwards.

    Along one order the gains add up to the whole change, so the estimate's sum is still exact.
    """

    def __init__(self, players: int, starts: Indices) -> None:
        ordered = np.tile(np.arange(players), (len(starts) // 2, 1))
        turns = np.random.default_rng(0).permuted(ordered, axis=1)
        self.turns, self.starts = np.concatenate([turns, players - 1 - turns]), starts

    def gains(self, along: Along, starts: Matrix, players: Indices | None = None) -> Matrix:
        """By walk and player. Each feature is a player, unless `players` says whose it is."""
        turns = self.turns if players is None else self.turns.take(players, axis=1)
        before = starts[self.starts, None]
        path = defined(along(self.starts, turns, self.turns.shape[1]), before)
        return np.take_along_axis(np.diff(path, prepend=before), self.turns, axis=1)

    def shares(self, along: Along, starts: Matrix) -> Matrix:
        return np.asarray(self.gains(along, starts).mean(axis=0))


class Screened:
    """A few walks estimate every feature. Walks from the whole background then measure the leading
    ones, with all the others as one player."""

    def __init__(self, features: int, backgrounds: int) -> None:
        self._rough = Sampled(features, np.arange(ROUGH_WALKS) % backgrounds)
        self._fine = Sampled(LEADING + 1, np.tile(np.arange(backgrounds), 2))

    def shares(self, along: Along, starts: Matrix) -> Matrix:
        rough = self._rough.gains(along, starts)
        shares, sizes = rough.mean(axis=0), np.abs(rough).mean(axis=0)
        order = np.argsort(-sizes, kind="stable")
        leading, others = order[:LEADING], order[LEADING:]
        fine = self._fine.gains(along, starts, np.argsort(order).clip(max=LEADING)).mean(axis=0)
        shares[leading] = fine[:LEADING]
        if sizes[others].any():
            shares[others] = spread(shares[others], fine[LEADING], sizes[others])
        else:
            shares[leading] = spread(shares[leading], fine.sum(), np.abs(shares[leading]))
        return np.asarray(shares)
