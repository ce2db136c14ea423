"""What a search tries: a method's grid, or the fixed list of `auto`."""

from itertools import product
from typing import Any

from tabserve.errors import TabserveError
from tabserve.schema import validated
from tabserve_training.estimators.methods import METHODS
from tabserve_training.pipelines import Candidate, PipelineFactory, Variant
from tabserve_training.recipe import Recipe

# `auto` shortens a booster whose one fit would take longer than this, on a table of up to
# SMALL_TABLE rows. Beyond that size the allowance grows with the rows.
FIT_SECONDS = 0.9
SMALL_TABLE = 10_000
# Ranks, one-hot boosting and quadratic terms are slow to fit or to serve on a wider table.
NARROW_TABLE = 100


def check_method(recipe: Recipe) -> None:
    """Refuse an unknown method or option before any work is done."""
    if recipe.estimator == "auto":
        if recipe.options or recipe.grid:
            raise TabserveError("`options` and `grid` belong to one method. Name it: --estimator.")
    elif recipe.estimator not in METHODS:
        kinds = ", ".join(["auto", *METHODS])
        raise TabserveError(f"Unknown estimator {recipe.estimator!r}. The valid ones are: {kinds}.")
    else:
        grid_candidates(recipe)


def candidates(factory: PipelineFactory) -> list[Candidate]:
    recipe = factory.recipe
    return _auto(factory) if recipe.estimator == "auto" else grid_candidates(recipe)


def grid_candidates(recipe: Recipe) -> list[Candidate]:
    method = METHODS[recipe.estimator]
    grid = {key: values for key, values in method.default_grid.items() if key not in recipe.options}
    grid |= recipe.grid
    noun = f"{recipe.estimator} option"
    return [
        Candidate(
            recipe.estimator,
            validated(method, recipe.options | dict(zip(grid, values, strict=True)), noun),
        )
        for values in product(*grid.values())
    ]


def _one(kind: str, variant: Variant | None = None, **options: Any) -> Candidate:
    return Candidate(kind, METHODS[kind](**options), variant)


def _auto(factory: PipelineFactory) -> list[Candidate]:
    """The most useful first, since a budget cuts the list short. It depends on the table alone."""
    context = factory.context
    if factory.dataset.rows.texts:
        return [
            *(_one("multinomial-nb", alpha=alpha) for alpha in (0.1, 1.0)),
            *(_one("logistic", C=strength) for strength in (1.0, 10.0)),
        ]
    rows, narrow = context.rows, context.width <= NARROW_TABLE
    allowance = FIT_SECONDS * max(1, rows / SMALL_TABLE)
    ranks = Variant.RANKS if 0 < len(factory.ranked) <= NARROW_TABLE else None
    one_hot = Variant.ONE_HOT if context.categorical and narrow else None

    def boosters(rate: float, variant: Variant | None, **options: Any) -> list[Candidate]:
        options["max_features"] = 0.4
        cost = factory.seconds(_one("boosting", variant, iterations=400, **options))
        share = min(1, max(0.2, allowance / cost))
        longest, rate = round(400 * share), round(rate / share**0.75, 3)
        return [
            _one("boosting", variant, iterations=longest * part // 8, learning_rate=rate, **options)
            for part in (1, 2, 4, 8)
        ]

    def forest(variant: Variant | None, **options: Any) -> Candidate:
        # Larger leaves on a large table keep the bundle small and the answers quick.
        options["leaf_size"] = max(1, rows // 4000)
        share = allowance / factory.seconds(_one("extra-trees", trees=200, **options))
        return _one("extra-trees", variant, trees=round(200 * min(1, max(0.3, share))), **options)

    quick = [
        _one("logistic", C=0.05),
        *(_one("logistic", Variant.CURVES, C=strength) for strength in (0.1, 1.0) if ranks),
        _one("logistic", C=0.1, degree=2),
        _one("mlp", alpha=1.0),
        _one("mlp", ranks, alpha=15.0),
        _one("lda", shrinkage=0.01),
    ]
    if narrow:
        quick.append(_one("qda", ranks))
    if factory.few_valued:
        quick.append(_one("logistic", Variant.LEVELS, C=0.5))
    quick.append(_one("mlp", alpha=0.2))
    found = [
        _one("logistic"),
        *boosters(0.06, None, leaves=16),
        forest(None, max_features=0.4 if context.width < 60 else "sqrt"),
        *(each for each in quick if factory.seconds(each) <= allowance / 2),
        *boosters(0.1, one_hot, leaves=5, leaf_size=3),
    ]
    if factory.few_valued and rows <= SMALL_TABLE / 5:
        found.append(forest(Variant.LEVELS))
    return found
