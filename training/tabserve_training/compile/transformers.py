"""What each transformer does to its columns."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import compose, decomposition, impute, pipeline, preprocessing
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

from tabserve.engine.algebra import Calendar, Linear, Products, Ratios
from tabserve.engine.blends import Ramps
from tabserve.engine.links import Apply
from tabserve.inputs.cells import LARGEST
from tabserve_training.compile import category_encoders, encoders, imputers, scalers, text
from tabserve_training.compile.columns import (
    Column,
    Lookup,
    Number,
    Source,
    UnsupportedError,
    derived,
    filled,
    is_float32,
    naming,
    require_finite,
    roughly,
    rounded,
    scaled,
)
from tabserve_training.estimators.prepare import Prepare
from tabserve_training.estimators.ranks import Ranks

FUNCTIONS = (np.log, np.log1p, np.sqrt, np.square, np.absolute, np.tanh)
PARTIAL_FUNCTIONS = (np.log, np.log1p, np.sqrt)
# These pass their columns on without looking at the values.
UNCHECKED = (compose.ColumnTransformer, pipeline.FeatureUnion, FrozenEstimator)


def transform(transformer: Any, columns: list[Column]) -> list[Column]:
    if is_pipeline(transformer):
        for _, step in transformer.steps:
            columns = transform(step, columns)
        return columns
    # A sampler acts only while fitting.
    if transformer in (None, "passthrough") or hasattr(transformer, "fit_resample"):
        return columns
    if category_encoders.is_encoder(transformer):
        return category_encoders.encode(transformer, columns)
    if type(transformer) not in UNCHECKED and getattr(transformer, "validate", True):
        check_input(transformer, columns)
    if isinstance(transformer, SelectorMixin) and is_library(transformer):
        return [columns[at] for at in transformer.get_support(indices=True)]
    # The lookup is by exact type, because a subclass may do anything.
    extractor = TRANSFORMERS.get(type(transformer))
    if extractor is None:
        raise UnsupportedError(f"the step {type(transformer).__name__}")
    with naming(transformer):
        return extractor(transformer, columns)


def check_input(estimator: Any, columns: list[Column]) -> None:
    """Note the values on which scikit-learn's own validation raises."""
    if is_library(estimator):
        require_finite(columns, allow_nan=get_tags(estimator).input_tags.allow_nan)


def is_library(estimator: Any) -> bool:
    return type(estimator).__module__.startswith(("sklearn.", "imblearn."))


def is_pipeline(estimator: Any) -> bool:
    return is_library(estimator) and isinstance(estimator, pipeline.Pipeline)


def fitted_names(model: Any) -> list[str]:
    """The names of the columns that a model was fitted on, if they had any."""
    names = getattr(model, "feature_names_in_", ())
    return list(map(str, names)) if all(isinstance(name, str) for name in names) else []


def branches(transformer: Any) -> list[tuple[str, Any, list[int]]]:
    """A ColumnTransformer's working branches, with the places of the columns that each reads."""
    places = transformer._transformer_to_input_indices
    return [
        (name, branch, list(places[name]))
        for name, branch, _ in transformer.transformers_
        if branch != "drop" and len(places[name])
    ]


def _weighted(union: Any, name: str, columns: list[Column]) -> list[Column]:
    weight = (union.transformer_weights or {}).get(name)
    return columns if weight is None else scaled(columns, 0, 1, weight, 0)


def _column_transformer(union: Any, columns: list[Column]) -> list[Column]:
    return [
        replace(column, sparse=bool(union.sparse_output_))
        for name, branch, places in branches(union)
        for column in _weighted(union, name, transform(branch, [columns[at] for at in places]))
    ]


def _feature_union(union: Any, columns: list[Column]) -> list[Column]:
    return [
        column
        for name, branch in union.transformer_list
        if branch != "drop"
        for column in _weighted(union, name, transform(branch, columns))
    ]


def _ranks(ranks: Ranks, columns: list[Column]) -> list[Column]:
    weights = ranks.rises_ / ranks.spreads_[ranks.columns_]
    shapes = np.column_stack([ranks.starts_, ranks.widths_, weights])
    return derived(
        Ramps(ranks.columns_, shapes, -ranks.means_ / ranks.spreads_, ranks.ramps), columns
    )


def _projection(columns: list[Column], centre: Any, components: Any) -> list[Column]:
    weights, bias = np.array(components, float, order="C"), np.zeros(len(components))
    if not text.has_terms(columns):
        return roughly(derived(Linear(weights, bias), scaled(columns, centre, 1, 1, 0)))
    step = text.linear(weights, -weights @ np.broadcast_to(centre, len(columns)), columns)
    return roughly(Source(step, len(weights), columns[0].source.notes).columns())


def _pca(pca: Any, columns: list[Column]) -> list[Column]:
    result = _projection(columns, pca.mean_, pca.components_)
    spread = np.maximum(np.sqrt(pca.explained_variance_), np.finfo(float).eps)
    return scaled(result, 0, spread, 1, 0) if pca.whiten else result


def _lda(lda: Any, columns: list[Column]) -> list[Column]:
    centre = lda.xbar_ if lda.solver == "svd" else 0
    return _projection(columns, centre, lda.scalings_.T[: lda._max_components])


def _polynomial(expansion: Any, columns: list[Column]) -> list[Column]:
    powers = expansion.powers_
    factors = np.full((len(powers), max(1, powers.sum(axis=1).max())), -1)
    for term, exponents in enumerate(powers):
        # scikit-learn multiplies from the last factor to the first.
        factors[term, : exponents.sum()] = np.repeat(np.arange(len(exponents)), exponents)[::-1]
    return derived(Products(factors), columns)


def _function(transformer: Any, columns: list[Column]) -> list[Column]:
    if transformer.func is None:
        return columns
    if transformer.func not in FUNCTIONS or transformer.kw_args:
        name = getattr(transformer.func, "__name__", transformer.func)
        raise UnsupportedError(f"the step FunctionTransformer({name})")
    name, partial = transformer.func.__name__, transformer.func in PARTIAL_FUNCTIONS
    if is_float32(columns):
        return rounded(columns, name, partial=partial)
    return derived(Apply(name), columns, partial=partial)


def _prepare(prepare: Prepare, columns: list[Column]) -> list[Column]:
    named = dict(zip(prepare.feature_names_in_, columns, strict=True))
    result = [
        replace(column, values=prepare.codes(name, column.values))
        if isinstance(column, Lookup)
        else column
        for name, column in named.items()
    ]
    for at in map(list(named).index, prepare.empty_):
        [result[at]] = filled([result[at]], [0.0])
    for name in prepare.dates:
        result += derived(Calendar(0), [named[name]])
    if prepare.ratios:
        numbers = {name: column for name, column in named.items() if isinstance(column, Number)}
        pairs = np.array([[list(numbers).index(name) for name in pair] for pair in prepare.ratios])
        result += derived(Ratios(pairs, LARGEST), list(numbers.values()))
    return result


TRANSFORMERS: dict[type, Callable[[Any, list[Column]], list[Column]]] = {
    compose.ColumnTransformer: _column_transformer,
    pipeline.FeatureUnion: _feature_union,
    FrozenEstimator: lambda frozen, columns: transform(frozen.estimator, columns),
    impute.SimpleImputer: imputers.simple,
    impute.MissingIndicator: imputers.flags,
    preprocessing.StandardScaler: scalers.standard,
    preprocessing.RobustScaler: scalers.robust,
    preprocessing.MinMaxScaler: scalers.min_max,
    preprocessing.MaxAbsScaler: scalers.max_abs,
    preprocessing.Normalizer: scalers.normalizer,
    preprocessing.PowerTransformer: scalers.power,
    preprocessing.OneHotEncoder: encoders.one_hot,
    preprocessing.OrdinalEncoder: encoders.ordinal,
    preprocessing.TargetEncoder: encoders.target,
    preprocessing.KBinsDiscretizer: encoders.bins,
    preprocessing.Binarizer: lambda step, columns: text.binarised(columns, step.threshold),
    preprocessing.QuantileTransformer: scalers.quantile,
    preprocessing.SplineTransformer: scalers.spline,
    preprocessing.PolynomialFeatures: _polynomial,
    preprocessing.FunctionTransformer: _function,
    decomposition.PCA: _pca,
    decomposition.TruncatedSVD: lambda svd, columns: _projection(columns, 0, svd.components_),
    LinearDiscriminantAnalysis: _lda,
    CountVectorizer: text.counts,
    TfidfVectorizer: text.tfidf_vectorizer,
    TfidfTransformer: text.tfidf,
    Prepare: _prepare,
    Ranks: _ranks,
}
