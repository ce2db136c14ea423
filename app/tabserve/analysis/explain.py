"""Shapley contributions, for any kind of model, by scoring mixtures of a row and the background."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import comb

import numpy as np

from tabserve.analysis.additive import as_additive, spread
from tabserve.analysis.mixing import Mixer, defined
from tabserve.inputs.rows import Indices, Matrix, Rows
from tabserve.runtime.model import Model

# Every coalition is scored where that takes no more rows than this. Sampling takes about the other.
EXACT_ROWS, SAMPLED_ROWS = 16384, 1800
# A model with more than WIDE features is sampled in two rounds. A few walks find the features that
# matter most, and the second round follows only these.
WIDE, ROUGH_WALKS, LEADING = 28, 16, 16
ROWS_TOGETHER = 128

Along = Callable[[Indices, Indices, int], Matrix]
"""`Mixer.along`, for one row and label."""


@dataclass(frozen=True)
class Explanations:
    """For each row, `base` and the `contributions` add up to the probability of its label."""

    base: Matrix
    """The label's mean probability over the background."""
    contributions: Matrix
    exact: bool


def background_size(features: int) -> int:
    """How many rows a new model's background should have."""
    return 64 if features > WIDE else int(np.clip(SAMPLED_ROWS // (2 * features), 48, 128))


def _plan(features: int, backgrounds: int) -> "_Exact | _Sampled | _Screened":
    if 2**features * backgrounds <= EXACT_ROWS:
        return _Exact(features, backgrounds)
    if features > WIDE:
        return _Screened(features, backgrounds)
    repeats = max(1, SAMPLED_ROWS // (2 * backgrounds * features))
    return _Sampled(features, np.tile(np.arange(backgrounds), 2 * repeats))


def background_rows(model: Model) -> Rows:
    values, texts = model.sections.background, {}
    for at, feature in enumerate(model.schema.features):
        if feature.kind == "text":
            stored = model.manifest.background_texts.get(feature.name)
            texts[at] = list(stored or [no_text(model, at)] * len(values))
    return Rows(values, texts, {})


def no_text(model: Model, at: int) -> str:
    """An empty text, unless it goes to someone's own code, which may need one."""
    feature = model.schema.features[at]
    needs_one = model.manifest.engine == "joblib" and not feature.optional
    return str(feature.example) if needs_one else ""


def explain(model: Model, rows: Rows, labels: Indices) -> Explanations:
    """Split each row's probability of its label, less the base, among the features.

    A row gets the same explanation alone and in a batch.
    """
    background, features = background_rows(model), rows.values.shape[1]
    starts, plan = model.engine.run(background)[0], _plan(features, len(background.values))
    exact = isinstance(plan, _Exact)
    additive = None if exact else as_additive(model.engine)
    contributions = np.empty((len(labels), features))
    for first in range(0, len(labels), ROWS_TOGETHER):
        places = np.arange(first, min(first + ROWS_TOGETHER, len(labels)))
        mixer = Mixer(model.engine, background, rows.take(places))
        terms = additive.terms(mixer.inputs, mixer.owners, features) if additive else None
        for row, label in enumerate(labels[places]):
            shares = None
            if additive is not None and terms is not None:
                shares = additive.shares(terms[mixer.offset + row], terms[: mixer.offset], label)
            if shares is None:
                shares = plan.shares(partial(mixer.along, row, label), starts[:, label])
            contributions[first + row] = shares
    return Explanations(starts.mean(axis=0)[labels], contributions, exact)


class _Exact:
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


class _Sampled:
    """Reveals the players in random orders. Each walk starts from a background row, and the second
    half of the walks take the first half's orders backwards.

    Along one order the gains add up to the whole change, so the estimate's sum is still exact.
    """

    def __init__(self, players: int, starts: Indices) -> None:
        ordered = np.tile(np.arange(players), (len(starts) // 2, 1))
        turns = np.random.default_rng(0).permuted(ordered, axis=1)
        self._turns, self._starts = np.concatenate([turns, players - 1 - turns]), starts

    def gains(self, along: Along, starts: Matrix, players: Indices | None = None) -> Matrix:
        """By walk and player. Each feature is a player, unless `players` says whose it is."""
        turns = self._turns if players is None else self._turns.take(players, axis=1)
        before = starts[self._starts, None]
        path = defined(along(self._starts, turns, self._turns.shape[1]), before)
        return np.take_along_axis(np.diff(path, prepend=before), self._turns, axis=1)

    def shares(self, along: Along, starts: Matrix) -> Matrix:
        return np.asarray(self.gains(along, starts).mean(axis=0))


class _Screened:
    """A few walks estimate every feature. Walks from the whole background then measure the leading
    ones, with all the others as one player."""

    def __init__(self, features: int, backgrounds: int) -> None:
        self._rough = _Sampled(features, np.arange(ROUGH_WALKS) % backgrounds)
        self._fine = _Sampled(LEADING + 1, np.tile(np.arange(backgrounds), 2))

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
