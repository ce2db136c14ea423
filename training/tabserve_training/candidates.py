"""What a search tries: a method's grid, or the fixed list of `auto`."""

from itertools import product
from typing import Any

from tabserve.errors import TabserveError
from tabserve.schema import validated
from tabserve_training.estimators.methods import METHODS
from tabserve_training.pipelines import Candidate, PipelineFactory
from tabserve_training.recipe import Recipe

# `auto` shortens a booster whose one fit would take longer than this, on a table of up to
# SMALL_TABLE rows. Beyond that size the allowance grows with the rows.
FIT_SECONDS = 0.9
SMALL_TABLE = 10_000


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


def _one(kind: str, *, levels: bool = False, **options: Any) -> Candidate:
    return Candidate(kind, METHODS[kind](**options), levels)


def _auto(factory: PipelineFactory) -> list[Candidate]:
    """The most useful first, since a budget cuts the list short. It depends on the table alone."""
    context = factory.context
    if factory.dataset.rows.texts:
        return [
            *(_one("multinomial-nb", alpha=alpha) for alpha in (0.1, 1.0)),
            *(_one("logistic", C=strength) for strength in (1.0, 10.0)),
        ]
    rows, levels = context.rows, bool(factory.few_valued)
    allowance = FIT_SECONDS * max(1, rows / SMALL_TABLE)

    def boosters(iterations: int, rate: float, **options: Any) -> list[Candidate]:
        cost = _one("boosting", iterations=iterations, **options).method.seconds(context)
        share = min(1, max(0.2, allowance / cost))
        longest, rate = round(iterations * share), round(rate / share**0.75, 3)
        return [
            _one("boosting", iterations=longest * part // 8, learning_rate=rate, **options)
            for part in (1, 2, 4, 8)
        ]

    def forest(kind: str, **options: Any) -> Candidate:
        # Larger leaves on a large table keep the bundle small and the answers quick.
        options["leaf_size"] = max(options.get("leaf_size", 1), rows // 4000)
        cost = _one(kind, trees=200, **options).method.seconds(context)
        return _one(kind, trees=round(200 * min(1, max(0.3, allowance / cost))), **options)

    optional = [
        _one("logistic", C=0.05),
        _one("logistic", C=30.0),
        _one("logistic", C=0.1, degree=2),
        _one("mlp", alpha=1.0),
        _one("mlp", alpha=8.0),
        _one("lda", shrinkage=0.01),
        *([_one("logistic", C=0.5, levels=True)] if levels else []),
    ]
    found = [
        _one("logistic"),
        *boosters(400, 0.06, leaves=16, leaf_size=10, max_features=0.4),
        forest("extra-trees", max_features=0.4 if context.width < 60 else "sqrt"),
        *(each for each in optional if each.method.seconds(context) <= allowance / 2),
        *boosters(400, 0.1, leaves=4, leaf_size=10, max_features=0.4),
    ]
    if rows <= SMALL_TABLE:
        found.append(forest("forest", leaf_size=3))
    if levels and rows <= SMALL_TABLE / 5:
        found.append(forest("extra-trees", levels=True))
    return found
