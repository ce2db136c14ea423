"""Explanations of a linear model, whose margins are sums of a term for each feature.

A Shapley value is a feature's mean gain when each other feature has joined with a chance t,
averaged over t from 0 to 1 (Owen, 1972). The others' sum is then nearly normal, so two points on
each axis take the place of sampling.
"""

from dataclasses import dataclass

import numpy as np

from tabserve.analysis.mixing import Mixer
from tabserve.engine.algebra import Linear
from tabserve.engine.compose import Chain
from tabserve.engine.encode import Encode
from tabserve.engine.links import Apply, Normalise, Softmax
from tabserve.engine.program import Program
from tabserve.engine.step import Step
from tabserve.inputs.rows import Indices, Matrix

# Gauss's two points between 0 and 1.
CHANCES = 0.5 + np.array([-0.5, 0.5])[:, None, None, None] / np.sqrt(3)
NUDGE = 1e-3


@dataclass(frozen=True)
class Additive:
    encode: Encode | None
    linear: Linear
    link: Step

    def shares(self, mixer: Mixer, features: int, labels: Indices) -> Matrix:
        terms = self._terms(mixer.inputs, mixer.owners, features)
        backgrounds, rows = terms[: mixer.offset], terms[mixer.offset :]
        pairs = zip(rows, labels, strict=True)
        return np.array([self._of_row(own, backgrounds, label) for own, label in pairs])

    def _terms(self, inputs: Matrix, owners: Indices, features: int) -> Matrix:
        """By row, feature and margin. Constant columns go to the first feature, and cancel out."""
        if (encode := self.encode) is not None:
            sources = np.zeros(len(encode.defaults), np.int64)
            sources[encode.scaled[:, 1]] = encode.scaled[:, 0]
            for source, _, _, first, end in encode.lookups:
                entries = slice(encode.state_starts[first], encode.state_starts[end])
                sources[encode.entry_columns[entries]] = source
            inputs, owners = encode.run(inputs), owners[sources]
        terms = np.zeros((len(inputs), features, len(self.linear.bias)))
        for feature in np.unique(owners):
            own = owners == feature
            terms[:, feature] = inputs[:, own] @ self.linear.weights[:, own].T
        return terms

    def _of_row(self, own: Matrix, backgrounds: Matrix, label: int) -> Matrix:
        def probability(margins: Matrix) -> Matrix:
            flat = margins.reshape(-1, margins.shape[-1])
            return self.link.run(flat)[:, label].reshape(*margins.shape[:-1], 1)

        starts = backgrounds.sum(axis=1, keepdims=True) + self.linear.bias
        changes = own - backgrounds
        totals = changes.sum(axis=1, keepdims=True)
        # Of all the ways in which the others' sum varies, one moves the label's probability.
        middles = starts + totals / 2
        slopes = probability(middles + NUDGE * np.eye(own.shape[1])) - probability(middles)
        effects = changes @ np.where(slopes.any(axis=1, keepdims=True), slopes, 1)
        variances, covariances = _of_others(effects**2), _of_others(effects * changes)
        deviations = covariances / np.sqrt(np.where(variances > 0, variances, np.inf))
        means = starts + CHANCES * (totals - changes)
        spreads = np.sqrt(CHANCES * (1 - CHANCES)) * deviations
        without = np.stack([means - spreads, means + spreads])
        gains = (probability(without + changes) - probability(without)).mean(axis=(0, 1, 2, 4))
        whole = float(np.mean(probability(starts + totals) - probability(starts)))
        return spread(gains, whole, np.abs(gains))


def _of_others(values: Matrix) -> Matrix:
    """For each feature, the sum over all the other features."""
    return np.asarray(values.sum(axis=1, keepdims=True) - values)


def spread(shares: Matrix, total: float, sizes: Matrix) -> Matrix:
    """Make shares add up to a total, by giving out what is left over in proportion to `sizes`."""
    weights = sizes if sizes.any() else np.ones(len(sizes))
    return np.asarray(shares + (total - shares.sum()) * weights / weights.sum())


def as_additive(engine: object) -> Additive | None:
    """The program, if it only encodes columns one by one, weighs them, and applies a link."""
    if not isinstance(engine, Program) or engine.shared is not None:
        return None
    steps = list(engine.probabilities.steps) if isinstance(engine.probabilities, Chain) else []
    encode = steps[0] if steps and isinstance(steps[0], Encode) else None
    rest = steps[1:] if encode else steps
    if len(rest) < 2:
        return None
    linear, *link = rest
    is_link = all(isinstance(step, Softmax | Normalise | Apply | Linear) for step in link)
    if not isinstance(linear, Linear) or not is_link:
        return None
    # A network's first layer is followed by further weights. A link starts with none.
    if any(isinstance(step, Linear) for step in link[:2]):
        return None
    return Additive(encode, linear, Chain(tuple(link)))
