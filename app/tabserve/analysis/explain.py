"""Shapley contributions, for any kind of model, by scoring mixtures of a row and the background."""

from collections.abc import Callable
from dataclasses import dataclass
from math import comb

import numpy as np
from numpy.typing import NDArray

from tabserve.analysis.additive import Additive, as_additive
from tabserve.engine.kernels import kernel
from tabserve.engine.program import BLOCK, Program
from tabserve.inputs.rows import Indices, Matrix, Rows
from tabserve.runtime.model import Model

# Every coalition is scored where that takes no more rows than this. Sampling takes about the other.
EXACT_ROWS, SAMPLED_ROWS = 16384, 3500
CELLS_PER_CALL = 2**19

Coalitions = NDArray[np.bool_]
"""For each mixture, the features that are the row's. The rest are a background row's."""
Worth = Callable[[Coalitions, Indices], Matrix]
"""Gives the mixtures' probabilities, from their coalitions and their background rows."""


@dataclass(frozen=True)
class Explanations:
    """For each row, `base` and the `contributions` add up to the probability of its label."""

    base: Matrix
    """The label's mean probability over the background."""
    contributions: Matrix
    exact: bool


def scored_rows(model: Model) -> int:
    """About how many rows are scored to explain one."""
    features, backgrounds = len(model.schema.features), len(model.sections.background)
    if _is_exact(features, backgrounds):
        return int(2**features * backgrounds)
    return _walks(features, backgrounds) * (features + 1)


def _is_exact(features: int, backgrounds: int) -> bool:
    return bool(2**features * backgrounds <= EXACT_ROWS)


def _walks(features: int, backgrounds: int) -> int:
    return 2 * backgrounds * max(1, SAMPLED_ROWS // (2 * backgrounds * features))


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
    backgrounds = len(background.values)
    starts = model.engine.run(background)[0]
    exact, base = _is_exact(features, backgrounds), starts.mean(axis=0)[labels]
    additive = None if exact else as_additive(model.engine)
    plan = (_Exact if exact else _Sampled)(features, backgrounds)
    contributions = np.empty((len(labels), features))
    for first in range(0, len(labels), BLOCK // 8):
        places = np.arange(first, min(first + BLOCK // 8, len(labels)))
        mixer = _Mixer(model, background, rows.take(places))
        for row, place in enumerate(places):
            label = labels[place]
            if additive is None:
                contributions[place] = plan.shares(mixer.worth(row, label), starts[:, label])
            else:
                contributions[place] = mixer.additive_shares(additive, row, label)
    return Explanations(base, contributions, exact)


class _Mixer:
    """Scores mixtures of some rows with the background. A text is turned into numbers only once."""

    def __init__(self, model: Model, background: Rows, rows: Rows) -> None:
        self._engine, self._offset = model.engine, len(background.values)
        texts = {at: background.texts[at] + column for at, column in rows.texts.items()}
        self._both = Rows(np.concatenate([background.values, rows.values]), texts, {})
        self._inputs, self._owners = self._both.values, np.arange(rows.values.shape[1])
        self._terms: Matrix | None = None
        if isinstance(model.engine, Program):
            self._inputs, self._owners = model.engine.owned_inputs(self._both)

    def worth(self, row: int, label: int) -> Worth:
        size = max(8, CELLS_PER_CALL // len(self._owners))
        if isinstance(self._engine, Program):
            size = min(size, BLOCK)

        def worth(given: Coalitions, backgrounds: Indices) -> Matrix:
            parts = [
                self._score(self._offset + row, given[at : at + size], backgrounds[at : at + size])
                for at in range(0, len(given), size)
            ]
            return np.concatenate([part[:, label] for part in parts])

        return worth

    def additive_shares(self, additive: Additive, row: int, label: int) -> Matrix:
        if self._terms is None:
            self._terms = additive.terms(self._inputs, self._owners, self._both.values.shape[1])
        return additive.shares(self._terms[self._offset + row], self._terms[: self._offset], label)

    def _score(self, row: int, given: Coalitions, backgrounds: Indices) -> Matrix:
        mixed = np.empty((len(given), len(self._owners)))
        _mix(self._inputs, row, given, backgrounds, self._owners, mixed)
        if isinstance(self._engine, Program):
            return self._engine.probabilities_of(mixed)
        texts = {
            at: [column[source] for source in np.where(given[:, at], row, backgrounds)]
            for at, column in self._both.texts.items()
        }
        return self._engine.run(Rows(mixed, texts, {}))[0]


@kernel()
def _mix(
    inputs: Matrix, row: int, given: Coalitions, backgrounds: Indices, owners: Indices, out: Matrix
) -> None:
    for mixture in range(len(out)):
        for column in range(len(owners)):
            source = row if given[mixture, owners[column]] else backgrounds[mixture]
            out[mixture, column] = inputs[source, column]


def _defined(found: Matrix, instead: Matrix) -> Matrix:
    """An imported pipeline may be undefined for a mixture, which then counts as no change."""
    return np.where(np.isnan(found), instead, found)


class _Exact:
    """Every coalition, with every background row."""

    def __init__(self, features: int, backgrounds: int) -> None:
        given = (np.arange(2**features)[:, None] >> np.arange(features) & 1).astype(bool)
        self._given = given.repeat(backgrounds, axis=0)
        self._backgrounds = np.tile(np.arange(backgrounds), len(given))
        # A feature's share adds the coalitions with it, and subtracts those without it.
        by_size = np.array([*(1 / (features * comb(features - 1, n)) for n in range(features)), 0])
        sizes = given.sum(axis=1, keepdims=True)
        self._weights = np.where(given, by_size[sizes - 1], -by_size[sizes])

    def shares(self, worth: Worth, starts: Matrix) -> Matrix:
        found = worth(self._given, self._backgrounds).reshape(-1, len(starts))
        return np.asarray(_defined(found, starts).mean(axis=1) @ self._weights)


class _Sampled:
    """Reveals the features in random orders, forwards and backwards, from each background row.

    Along one order the gains add up to the whole change, so the estimate's sum is still exact.
    """

    def __init__(self, features: int, backgrounds: int) -> None:
        pairs = _walks(features, backgrounds) // 2
        turns = np.random.default_rng(0).permuted(np.tile(np.arange(features), (pairs, 1)), axis=1)
        self._turns = np.concatenate([turns, features - 1 - turns])
        self._starts = np.arange(len(self._turns)) % backgrounds
        self._per_call = max(1, 16 * CELLS_PER_CALL // features**2)

    def shares(self, worth: Worth, starts: Matrix) -> Matrix:
        walks, features = self._turns.shape
        path = np.empty((walks, features + 1))
        path[:, 0] = starts[self._starts]
        path[:, -1] = worth(np.ones((1, features), bool), self._starts[:1])[0]
        for at in range(0, walks, self._per_call):
            part = slice(at, at + self._per_call)
            given = self._turns[part, None, :] < np.arange(1, features)[:, None]
            found = worth(given.reshape(-1, features), self._starts[part].repeat(features - 1))
            path[part, 1:-1] = _defined(found.reshape(-1, features - 1), path[part, :1])
        return np.asarray(
            np.take_along_axis(np.diff(path, axis=1), self._turns, axis=1).mean(axis=0)
        )
