"""A neural net for tables, in NumPy: SiLU units, dropout, AdamW and averaged weights."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax
from sklearn.utils.validation import _check_sample_weight

from tabserve.inputs.rows import Matrix
from tabserve_training.estimators.base import ProbabilisticClassifier

Singles = NDArray[np.float32]
Layer = tuple[Matrix, Matrix]

MOMENTUM, SQUARES_MOMENTUM = 0.9, 0.99
WARM_UP_STEPS = 20
# The average of the weights spans about the last 1 / RECENCY of the steps.
RECENCY = 4
# The scale of each input learns this much faster than the weights, to mute the useless ones.
SCALE_SPEED = 6


class Net(ProbabilisticClassifier):
    """The mean of the scores of `members` nets.

    The learning rate is constant, and the answer comes from a running average of the weights. So a
    net that is stopped after any epoch is the one that would have been fitted for that many.
    """

    def __init__(
        self,
        hidden: Sequence[int] = (128, 128),
        iterations: int = 30,
        learning_rate: float = 0.003,
        dropout: float = 0.15,
        decay: float = 0.05,
        members: int = 1,
        random_state: int = 0,
    ) -> None:
        self.hidden = hidden
        self.iterations = iterations
        self.learning_rate = learning_rate
        self.dropout = dropout
        self.decay = decay
        self.members = members
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        for _ in self.epochs(X, y, sample_weight):
            pass
        return self

    def epochs(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[int]:
        """Fit, pausing after each epoch with its number. The net can predict at each pause."""
        X, actual = self._training_data(X, y)
        centre = X.mean(axis=0)
        inputs = np.subtract(X, centre, out=np.empty(X.shape, np.float32))
        weights = _check_sample_weight(sample_weight, X)
        weights = (weights / weights.mean()).astype(np.float32)
        targets = np.eye(len(self.classes_), dtype=np.float32)[actual]
        prior = np.log(weights @ targets + 1)
        batch = int(np.clip(len(X) // 24, 32, 256))
        sizes = [X.shape[1], *self.hidden, len(self.classes_)]
        rng = np.random.default_rng(self.random_state)
        learners = [_Learner(self, sizes, prior, batch, rng) for _ in range(self.members)]
        for epoch in range(1, self.iterations + 1):
            for learner in learners:
                for rows in np.array_split(rng.permutation(len(X)), -(-len(X) // batch)):
                    learner.step(inputs[rows], targets[rows], weights[rows])
            self.layers_ = [learner.layers(centre) for learner in learners]
            yield epoch

    def predict_proba(self, X: Any) -> Matrix:
        X = self._data(X)
        scores = np.mean([_scores(layers, X) for layers in self.layers_], axis=0)
        return np.asarray(softmax(scores, axis=1))


def _scores(layers: list[Layer], values: Matrix) -> Matrix:
    for weights, bias in layers[:-1]:
        values = values @ weights + bias
        values *= expit(values)
    weights, bias = layers[-1]
    return values @ weights + bias


class _Parameters:
    """A net's numbers in one flat array, with a view of each part."""

    def __init__(self, sizes: list[int]) -> None:
        shapes = list(pairwise(sizes))
        lengths = [sizes[0], *sizes[1:], *(rows * columns for rows, columns in shapes)]
        self.flat = np.zeros(sum(lengths), np.float32)
        self.scales, *parts = np.split(self.flat, np.cumsum(lengths)[:-1])
        self.biases = parts[: len(shapes)]
        self.weights = list(map(np.reshape, parts[len(shapes) :], shapes, strict=True))


class _Learner:
    """One net while it is being fitted, in single precision."""

    def __init__(
        self, net: Net, sizes: list[int], prior: Matrix, batch: int, rng: np.random.Generator
    ) -> None:
        self._net, self._rng, self._steps = net, rng, 0
        self._now, self._slopes, self._average = (_Parameters(sizes) for _ in range(3))
        self._now.scales[:] = 1
        self._now.biases[-1][:] = prior - prior.mean()
        for weights in self._now.weights[:-1]:
            weights[:] = rng.normal(size=weights.shape) / np.sqrt(len(weights))
        self._mean, self._square = np.zeros((2, len(self._now.flat)), np.float32)
        # Drawing a mask for each batch would take longer than the batch, so one is cut at random.
        is_kept = rng.random(8 * batch * max(sizes[1:])) >= net.dropout
        self._masks = (is_kept / (1 - net.dropout)).astype(np.float32)

    def layers(self, centre: Matrix) -> list[Layer]:
        """The averaged weights, for inputs that are neither centred nor scaled."""
        first, *others = self._average.weights
        weights = [each.astype(float) for each in (first * self._average.scales[:, None], *others)]
        biases = [each.astype(float) for each in self._average.biases]
        biases[0] -= centre @ weights[0]
        return list(zip(weights, biases, strict=True))

    def step(self, inputs: Singles, targets: Singles, row_weights: Singles) -> None:
        self._find_slopes(inputs, targets, row_weights)
        self._steps += 1
        now, slopes = self._now.flat, self._slopes.flat
        self._mean += (1 - MOMENTUM) * (slopes - self._mean)
        self._square += (1 - SQUARES_MOMENTUM) * (slopes * slopes - self._square)
        rate = self._net.learning_rate * min(1, self._steps / WARM_UP_STEPS)
        unbiased = (1 - SQUARES_MOMENTUM**self._steps) ** 0.5 / (1 - MOMENTUM**self._steps)
        change = self._mean / (np.sqrt(self._square) + 1e-8)
        change[: len(self._now.scales)] *= SCALE_SPEED
        now *= 1 - rate * self._net.decay
        now -= rate * unbiased * change
        self._average.flat += RECENCY / (self._steps + RECENCY - 1) * (now - self._average.flat)

    def _find_slopes(self, inputs: Singles, targets: Singles, row_weights: Singles) -> None:
        now, slopes = self._now, self._slopes
        weights = [now.weights[0] * now.scales[:, None], *now.weights[1:]]
        values: list[Any] = [inputs]
        gains = []
        for matrix, bias in zip(weights[:-1], now.biases, strict=False):
            sums = values[-1] @ matrix + bias
            gates = 0.5 + 0.5 * np.tanh(0.5 * sums)
            start = self._rng.integers(len(self._masks) - sums.size)
            kept = gates * self._masks[start : start + sums.size].reshape(sums.shape)
            values.append(sums * kept)
            gains.append(kept + values[-1] * (1 - gates))
        errors = softmax(values[-1] @ weights[-1] + now.biases[-1], axis=1) - targets
        errors *= row_weights[:, None] / len(inputs)
        for at in reversed(range(len(weights))):
            np.matmul(values[at].T, errors, out=slopes.weights[at])
            errors.sum(axis=0, out=slopes.biases[at])
            if at:
                errors = (errors @ weights[at].T) * gains[at - 1]
        slopes.scales[:] = (slopes.weights[0] * now.weights[0]).sum(axis=1)
        slopes.weights[0] *= now.scales[:, None]
        # A slope that fades into the denormal range would make every later step many times slower.
        slopes.flat += 1e-15
