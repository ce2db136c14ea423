"""Shapley contributions, for any kind of model, by scoring mixtures of a row and the background."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from tabserve.analysis.additive import Additive
from tabserve.analysis.branching import Branching
from tabserve.analysis.coalitions import Exact, plan_for
from tabserve.analysis.layers import layers_of
from tabserve.analysis.mixing import Mixer
from tabserve.engine.algebra import Linear
from tabserve.engine.trees import Trees
from tabserve.inputs.rows import Indices, Matrix, Rows
from tabserve.runtime.model import Model

ROWS_TOGETHER = 128


@dataclass(frozen=True)
class Explanations:
    """For each row, `base` and the `contributions` add up to the probability of its label."""

    base: Matrix
    """The label's mean probability over the background."""
    contributions: Matrix
    exact: bool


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
    starts, plan = model.engine.run(background)[0], plan_for(features, len(background.values))
    exact = isinstance(plan, Exact)
    contributions = np.empty((len(labels), features))
    for first in range(0, len(labels), ROWS_TOGETHER):
        places = np.arange(first, min(first + ROWS_TOGETHER, len(labels)))
        mixer = Mixer(model.engine, background, rows.take(places))
        shortcut = None if exact else _shortcut(model, mixer, features)
        for row, label in enumerate(labels[places]):
            shares = shortcut.shares(row, label) if shortcut else None
            if shares is None:
                shares = plan.shares(partial(mixer.along, row, label), starts[:, label])
            contributions[first + row] = shares
    return Explanations(starts.mean(axis=0)[labels], contributions, exact)


def _shortcut(model: Model, mixer: Mixer, features: int) -> Additive | Branching | None:
    """A way that suits the kind of model, and scores no mixtures."""
    if (layers := layers_of(model.engine)) is None:
        return None
    core = layers.core
    if isinstance(core, Linear) and len(core.bias) == 1:
        return Additive(core, layers.link, layers.encoded(mixer, features))
    if isinstance(core, Trees) and Branching.suits(core, features, mixer.offset):
        return Branching(core, layers.link, layers.encoded(mixer, features))
    return None
