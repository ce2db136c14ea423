"""How far a feature's traffic has moved from its training distribution."""

import numpy as np

from tabserve.analysis.measures import entropy
from tabserve.bundles.bundle import DRIFT_EDGES
from tabserve.engine.kernels import kernel
from tabserve.inputs.rows import Indices, Matrix

BINS = DRIFT_EDGES + 2
MIN_ROWS = 200


def training_bins(values: Matrix) -> tuple[Matrix, Matrix]:
    """Each column's edges and counts: a bin per value if it has few, and deciles otherwise."""
    edges = np.full((values.shape[1], DRIFT_EDGES), np.inf)
    for at, column in enumerate(values.T):
        present = column[~np.isnan(column)]
        cuts = np.unique(present)[:-1]
        if len(cuts) > DRIFT_EDGES:
            cuts = np.unique(np.quantile(present, np.linspace(0.1, 0.9, 9), method="lower"))
        edges[at, : len(cuts)] = cuts
    counts = np.zeros((len(edges), BINS), np.int64)
    count_bins(values, edges, counts.ravel(), 0)
    return edges, counts.astype(np.float64)


def label_strengths(values: Matrix, edges: Matrix, actual: Indices) -> Matrix:
    """The share of the label's entropy that each feature's bins explain, less what chance would."""
    classes = int(actual.max()) + 1
    whole, strengths = entropy(np.bincount(actual)), np.zeros(len(edges))
    for at, column in enumerate(values.T if whole else ()):
        bins = np.where(np.isnan(column), BINS - 1, np.searchsorted(edges[at], column))
        counts = np.bincount(bins * classes + actual, minlength=BINS * classes).reshape(BINS, -1)
        information = entropy(counts.sum(axis=1)) + whole - entropy(counts.ravel())
        by_chance = (counts.any(axis=1).sum() - 1) * (classes - 1) / (2 * len(actual))
        strengths[at] = max(information - by_chance, 0) / whole
    return strengths


@kernel(nogil=False)
def count_bins(values: Matrix, edges: Matrix, counts: Indices, start: int) -> None:
    """Add rows to the flat (feature, bin) table that begins at `counts[start]`."""
    for row in range(len(values)):
        for feature in range(len(edges)):
            value, above = values[row, feature], 0
            for edge in range(DRIFT_EDGES):
                above += value > edges[feature, edge]
            counts[np.uint64(start + feature * BINS + (above if value == value else BINS - 1))] += 1


def stability_index(training: Matrix, traffic: Indices) -> Matrix:
    """Each feature's population stability index, less what sampling noise alone would give."""
    used = (training + traffic) > 0
    # Half a row in each bin keeps an empty one from making the index infinite.
    expected, observed = (np.where(used, counts + 0.5, 0) for counts in (training, traffic))
    sizes = [counts.sum(axis=1, keepdims=True) for counts in (expected, observed)]
    expected, observed = (
        np.where(used, expected / sizes[0], 1),
        np.where(used, observed / sizes[1], 1),
    )
    index = ((observed - expected) * np.log(observed / expected)).sum(axis=1)
    noise = (used.sum(axis=1) - 1) * (1 / sizes[0] + 1 / sizes[1]).ravel()
    return np.asarray(np.maximum(index - noise, 0))
