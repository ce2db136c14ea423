"""The made-up rows that explanations are measured against.

They must stand for the table, with its rare categories and correlations, and be none of its rows.
So values are swapped among similar rows, and a few of the results are picked so that the model
treats them as it treats the table.
"""

from collections import Counter

import numpy as np

from tabserve.analysis.coalitions import background_size
from tabserve.analysis.drift import BINS, training_bins
from tabserve.analysis.mixing import Mixer, defined
from tabserve.analysis.words import WORD
from tabserve.bundles.seen import row_digests
from tabserve.inputs.rows import Indices, Matrix, Rows
from tabserve.inputs.schema import Schema
from tabserve.runtime.model import Engine
from tabserve_training.data.privacy import scrubbed
from tabserve_training.data.summary import SHARED_BY

SUMMARISED_ROWS = 5000
# So many made-up rows are compared with so many real ones.
CANDIDATES, COMPARED = 400, 800
# The comparison scores about this many mixtures for each of those rows, in walks of up to STEPS.
MIXTURES, STEPS = 128, 16
# Values are swapped within groups of at least this many rows.
GROUP = 4
MAX_MATCHED_FEATURES = 100
MAX_TEXT_WORDS = 60
# A text of up to so many words is a name, such as a country's, if several rows have it.
NAME_WORDS = 5


def background(
    schema: Schema, engine: Engine, rows: Rows, weights: Matrix | None, every: Rows
) -> Rows:
    """It stands for the `rows` that were learned from, and is not one of `every` row."""
    rng = np.random.default_rng(0)
    known = sample = rows.take(rng.permutation(len(rows.values))[:SUMMARISED_ROWS])
    if weights is not None:
        sample = rows.take(rng.choice(len(weights), SUMMARISED_ROWS, p=weights / weights.sum()))
    real = sample.take(np.arange(min(len(sample.values), 2 * COMPARED)))
    probabilities = engine.run(real)[0]
    bins = _bins(schema, real.values)
    groups = _similar_groups(_positions(schema, bins, probabilities), np.arange(len(bins)), rng)
    made = _swapped(real, groups, known, rng)
    scores = engine.run(made)[0]
    usable = ~np.isnan(scores[:, 0])
    is_real = np.isin(row_digests(made, ""), row_digests(every, ""))
    # With a few categories and nothing else, every possible row may be in the table.
    if np.mean(usable & ~is_real) > 0.2:
        usable &= ~is_real
    if not usable.any():
        return made.take(np.arange(1))
    made = made.take(np.flatnonzero(usable)[:CANDIDATES])
    real = real.take(np.arange(len(real.values))[:COMPARED])
    offered, wanted = _gains(engine, made, real), _gains(engine, real, real).mean(axis=0)
    # The base must be right too, for every class.
    weight = np.sqrt(offered.var(axis=0).sum() / (probabilities.var(axis=0).sum() or 1)) or 1
    bases = weight * (engine.run(made)[0] - engine.run(sample)[0].mean(axis=0))
    errors = np.hstack([offered - wanted, bases])
    return made.take(_herded(errors, background_size(len(schema.features))))


def _bins(schema: Schema, values: Matrix) -> Indices:
    """Each value's decile, or its category. The commonest categories get a bin each."""
    bins = np.empty(values.shape, np.int64)
    for at, feature in enumerate(schema.features):
        column = values[:, at]
        if feature.kind == "category":
            counts = np.bincount(
                np.nan_to_num(column).astype(int), minlength=len(feature.categories) + 1
            )
            ranks = np.argsort(np.argsort(-counts, kind="stable"))
            found = ranks[np.nan_to_num(column).astype(int)].clip(max=BINS - 2)
        else:
            found = np.searchsorted(training_bins(column[:, None])[0][0], column)
        bins[:, at] = np.where(np.isnan(column), BINS - 1, found)
    return bins


def _positions(schema: Schema, bins: Indices, probabilities: Matrix) -> Matrix:
    """Coordinates in which near rows are alike, both in their values and to the model."""
    parts = [probabilities * np.sqrt(min(bins.shape[1], MAX_MATCHED_FEATURES))]
    for feature, column in zip(schema.features[:MAX_MATCHED_FEATURES], bins.T, strict=False):
        is_category = feature.kind == "category"
        parts.append(np.eye(BINS)[column] if is_category else column[:, None] / (column.std() or 1))
    return np.hstack(parts)


def _similar_groups(positions: Matrix, rows: Indices, rng: np.random.Generator) -> list[Indices]:
    """Halve the rows along the direction in which they differ most, until few are left."""
    if len(rows) < 2 * GROUP:
        return [rows]
    centred = positions[rows] - positions[rows].mean(axis=0)
    direction = rng.normal(size=centred.shape[1:])
    for _ in range(4):
        direction = centred.T @ (centred @ direction)
        direction /= np.linalg.norm(direction) or 1
    halves = np.array_split(rows[np.argsort(centred @ direction)], 2)
    return [group for half in halves for group in _similar_groups(positions, half, rng)]


def _swapped(real: Rows, groups: list[Indices], known: Rows, rng: np.random.Generator) -> Rows:
    values = real.values.copy()
    for group in groups:
        values[group] = rng.permuted(values[group], axis=0)
    texts = {
        at: _made_up_texts(column, groups, known.texts[at], rng)
        for at, column in real.texts.items()
    }
    return Rows(values, texts, {})


def _made_up_texts(
    texts: list[str], groups: list[Indices], known: list[str], rng: np.random.Generator
) -> list[str]:
    """Jumbles of a group's words, of those that several different texts have. Names stay whole."""

    def words_of(text: str) -> list[str]:
        return WORD.findall(scrubbed(text[:2000]))

    rows_with = Counter(word for text in set(known) for word in set(words_of(text)))
    names = {
        text
        for text, count in Counter(known).items()
        if count >= SHARED_BY and len(text.split()) <= NAME_WORDS and scrubbed(text) == text
    }
    made = [""] * len(texts)
    for group in groups:
        own = [[w for w in words_of(texts[row]) if rows_with[w] >= SHARED_BY] for row in group]
        pool = [word for words in own for word in words]
        for row, source, words in zip(rng.permutation(group), group, own, strict=True):
            picks = rng.permutation(len(pool))[: min(len(words), MAX_TEXT_WORDS)]
            jumble = " ".join(pool[pick] for pick in picks)
            made[row] = texts[source] if texts[source] in names else jumble
    return made


def _gains(engine: Engine, starts: Rows, real: Rows) -> Matrix:
    """For each of `starts`, how the probability moves on fixed walks to a few real rows.

    An explanation is a mean of such moves, so a background should have the table's means.
    """
    features, rng = real.values.shape[1], np.random.default_rng(0)
    steps, every = min(features, STEPS), np.arange(len(starts.values))
    ends = real.take(np.arange(len(real.values))[: MIXTURES // max(steps, 8)])
    mixer, before, gains = Mixer(engine, starts, ends), engine.run(starts)[0], []
    for row, label in enumerate(engine.run(ends)[0].argmax(axis=1)):
        turns = np.tile(rng.permutation(features) % steps, (len(every), 1))
        path = defined(mixer.along(row, label, every, turns, steps), before[:, [label]])
        gains.append(np.diff(path, prepend=before[:, [label]]))
    return np.hstack(gains)


def _herded(errors: Matrix, count: int) -> Indices:
    """The rows whose errors cancel out best. Each place in turn, three times over, takes the row
    that brings the sum nearest to zero."""
    products, taken = errors @ errors.T, np.full(min(count, max(1, len(errors) // 2)), -1)
    for place in np.tile(np.arange(len(taken)), 3):
        taken[place] = -1
        others = taken[taken >= 0]
        costs = products.diagonal() + 2 * products[others].sum(axis=0)
        costs[others] = np.inf
        taken[place] = costs.argmin()
    return taken
