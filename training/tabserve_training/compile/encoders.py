"""Encoders, compiled by asking them: each is run once on every state of its columns.

So every option (dropped levels, rare categories, unknown and missing values) comes out right
without being written down a second time.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from tabserve_training.compile.columns import Column, Lookup, binned, matched


def one_hot(encoder: Any, columns: list[Column]) -> list[Column]:
    return _by_category(encoder, columns, encoder._n_features_outs)


def ordinal(encoder: Any, columns: list[Column]) -> list[Column]:
    return _by_category(encoder, columns, [1] * len(columns))


def target(encoder: Any, columns: list[Column]) -> list[Column]:
    return _by_category(encoder, columns, [len(encoder.encodings_) // len(columns)] * len(columns))


def bins(encoder: Any, columns: list[Column]) -> list[Column]:
    lookups = binned(columns, [edges[1:-1] for edges in encoder.bin_edges_])
    widths = [1] * len(columns) if encoder.encode == "ordinal" else encoder.n_bins_
    return _probe(
        encoder, lookups, [np.nan_to_num(each.values.astype(float)) for each in lookups], widths
    )


def binarizer(encoder: Any, columns: list[Column]) -> list[Column]:
    lookups = binned(columns, [[np.nextafter(encoder.threshold, np.inf)]] * len(columns))
    return [replace(each, values=1.0 * (each.values > encoder.threshold)) for each in lookups]


def _by_category(encoder: Any, columns: list[Column], widths: Sequence[int]) -> list[Column]:
    lookups, states = matched(columns, encoder.categories_), []
    for lookup, known in zip(lookups, encoder.categories_, strict=True):
        values = pd.Series(lookup.values, dtype=object)
        if getattr(encoder, "handle_unknown", None) == "error":
            # The schema refuses what the encoder would, so those states are never reached.
            reachable = values.isin(list(known)) | (values.isna() & pd.isna(known).any())
            values = values.where(reachable, known[0])
        states.append(values.to_numpy(object if known.dtype.kind in "OUS" else float))
    return _probe(encoder, lookups, states, widths)


def _probe(
    encoder: Any, lookups: list[Lookup], states: list[Any], widths: Sequence[int]
) -> list[Column]:
    rows = max(map(len, states))
    padded = [pd.Series(np.resize(values, rows), dtype=values.dtype) for values in states]
    probe = pd.concat(padded, axis=1, keys=getattr(encoder, "feature_names_in_", None))
    with warnings.catch_warnings(action="ignore"):
        answer = encoder.transform(probe)
    table = np.asarray(answer.toarray() if issparse(answer) else answer, float)
    owners = [lookup for lookup, width in zip(lookups, widths, strict=True) for _ in range(width)]
    return [replace(each, values=table[: len(each.values), at]) for at, each in enumerate(owners)]
