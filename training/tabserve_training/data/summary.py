"""What a bundle remembers of its rows without holding any: ranges and an example."""

import math

import numpy as np

from tabserve.inputs.dates import format_date
from tabserve.inputs.rows import Matrix, Rows
from tabserve.inputs.schema import Feature, Schema, Value
from tabserve.inputs.typical import typical_value

EXAMPLE_TEXT = "Type any text here"
# A value that so many rows share is nobody's own.
SHARED_BY = 3


def as_value(feature: Feature, number: float) -> Value:
    """The JSON value that the engine sees as this number."""
    if feature.kind == "text":
        return EXAMPLE_TEXT
    if np.isnan(number):
        return None
    if feature.kind == "category":
        return feature.categories[min(int(number), len(feature.categories) - 1)]
    if feature.kind == "date":
        return format_date(number)
    if feature.kind == "boolean":
        return bool(number)
    return int(number) if float(number).is_integer() and abs(number) < 1e15 else float(number)


def made_up(feature: Feature, number: float, column: Matrix) -> float:
    """A round number near this one, within the column's range, that is no row's own."""
    is_free = feature.kind in ("number", "date") and not feature.allowed
    if (
        not is_free
        or np.isnan(number)
        or np.isnan(column).all()
        or np.sum(column == number) >= SHARED_BY
    ):
        return number
    low, high = np.nanmin(column), np.nanmax(column)
    if low == high:
        return number
    # The squares of tiny numbers would vanish.
    spread = np.nanstd((column - low) / (high - low)) * (high - low)
    digits = 1 - math.floor(math.log10(spread or high - low))
    # Whole numbers and days stay whole.
    digits = min(digits, 0) if feature.kind == "date" or not np.any(column % 1 > 0) else digits
    for steps in 0, 1, -1, 2, -2, 3, -3:
        near = round(number + steps * 10.0**-digits, digits)
        if low <= near <= high and not 0 < np.sum(column == near) < SHARED_BY:
            return float(near)
    return float(min(max(round(number, digits - 1), low), high))


def _made_up_row(features: list[Feature], values: Matrix) -> list[float]:
    """A typical row that is none of the real ones, unless they leave no room for another."""
    row = [made_up(f, f.typical or 0.0, c) for f, c in zip(features, values.T, strict=True)]
    rng = np.random.default_rng(0)
    for _ in range(100):
        if not (values == row).all(axis=1).any():
            break
        at = rng.integers(len(row))
        if not np.isnan(other := values[rng.integers(len(values)), at]):
            row[at] = made_up(features[at], other, values[:, at])
    return row


def described(schema: Schema, rows: Rows) -> Schema:
    """The schema, with the rows' ranges, typical values and an example."""
    features = []
    for feature, column in zip(schema.features, rows.values.T, strict=True):
        changes = {"typical": typical_value(feature, column)}
        if feature.kind in ("number", "date") and not np.isnan(column).all():
            changes |= {"low": float(np.nanmin(column)), "high": float(np.nanmax(column))}
        features.append(feature.model_copy(update=changes))
    example = _made_up_row(features, rows.values)
    with_examples = tuple(
        feature.model_copy(
            update={
                "example": as_value(feature, number),
                "typical": feature.typical and made_up(feature, feature.typical, column),
            }
        )
        for feature, number, column in zip(features, example, rows.values.T, strict=True)
    )
    return schema.model_copy(update={"features": with_examples})
