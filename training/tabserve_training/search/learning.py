"""Which columns a run learns further numbers from, before any candidate sees them."""

from tabserve_training.data.dataset import Dataset
from tabserve_training.data.identifiers import day_length
from tabserve_training.estimators.signals import Signals
from tabserve_training.recipe import ColumnSettings

FORMULA_ROWS = 200


def signals_for(dataset: Dataset, *, counts_words: bool) -> Signals | None:
    """`auto` uses all that it can. A named method gets scores for its texts, if it needs them."""
    recipe, features = dataset.recipe, dataset.schema.features
    texts = [feature.name for feature in features if feature.kind == "text"]
    if recipe.estimator != "auto":
        needs_scores = texts and not counts_words
        return Signals(texts, min_rows=recipe.min_category_rows) if needs_scores else None
    categories, numbers, dates, unix_times = [], [], [], {}
    for feature, values in zip(features, dataset.rows.values.T, strict=True):
        name, settings = feature.name, recipe.columns.get(feature.name, ColumnSettings())
        # The recipe has said how such a column may act.
        if settings.monotone or settings.encode:
            continue
        if feature.kind == "category":
            categories.append(name)
        elif feature.kind == "date":
            dates.append(name)
        elif day := day_length(feature, values):
            unix_times[name] = day
        elif feature.kind == "number":
            numbers.append(name)
    # This is decided for the whole table, so that the folds score the model that is published.
    is_enough = len(dataset.actual) >= FORMULA_ROWS
    least = recipe.min_category_rows
    return Signals(texts, categories, numbers, dates, unix_times, least, tries_formulas=is_enough)
