"""What a model accepts. Validation, OpenAPI, the web form and the encoder all derive from this."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from tabserve.errors import TabserveError, listed, suggestion
from tabserve.inputs.numbers import Decimal, Notation

Kind = Literal["number", "category", "boolean", "date", "text"]
Label = bool | int | float | str
Value = bool | int | float | str | None


class Frozen(BaseModel):
    """A part of a manifest or recipe: immutable, and strict about unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def validated[Settings: BaseModel](
    kind: type[Settings], content: Mapping[str, Any], noun: str
) -> Settings:
    """Validate, and word the first fault for a person: an unknown key gets the valid ones."""
    try:
        return kind(**content)
    except ValidationError as error:
        fault = error.errors()[0]
    place = ".".join(map(str, fault["loc"]))
    if fault["type"] != "extra_forbidden":
        subject = f"{noun} {place} is" if place else f"{noun}s are"
        raise TabserveError(f"The {subject} invalid: {fault['msg'].removeprefix('Value error, ')}.")
    section: Any = kind
    for key in fault["loc"][:-1]:
        if field := section.model_fields.get(key):
            types = (field.annotation, *get_args(field.annotation))
            section = next((each for each in types if hasattr(each, "model_fields")), section)
    hint = suggestion(str(fault["loc"][-1]), section.model_fields)
    valid = f"The valid ones are: {', '.join(section.model_fields) or 'none'}."
    advice = f"{hint} {valid}" if hint.startswith("Did you mean") else valid
    raise TabserveError(f"Unknown {noun} {place!r}. {advice}")


class Feature(Frozen):
    """One input column. The engine sees it as a float: a category as its index, a date as days."""

    name: str
    kind: Kind
    optional: bool = False
    categories: tuple[str, ...] = ()
    open: bool = False
    """Whether a new category is scored as a rare one instead of refused."""
    low: float | None = None
    high: float | None = None
    """The training range. A value outside it is scored with a warning."""
    minimum: float | None = None
    maximum: float | None = None
    """The recipe's bounds. A value outside them is refused."""
    allowed: tuple[float, ...] = ()
    """The only numbers that an imported pipeline's encoder takes, if it refuses others."""
    whole: bool = False
    """Whether an imported pipeline knows this column as integers."""
    missing: tuple[str, ...] = ()
    """Words or numbers that mean "no value" in this column, beyond the usual ones."""
    decimal: Decimal | None = None
    """The decimal mark in training, if any of its numbers had a mark."""
    thousands: bool = False
    """Whether the other mark separated thousands in training."""
    currency: str | None = None
    censored: bool = False
    """Whether a limit such as <0.3 is read as its number, as it was in training."""
    typical: float | None = None
    """About the median, or the commonest value, as the engine sees it. For lenient reading."""
    date_format: str | None = None
    unit: str | None = None
    description: str | None = None
    example: Value = None

    @property
    def notation(self) -> Notation | None:
        return None if self.decimal is None else Notation(self.decimal, self.thousands)

    @property
    def holds_fractions(self) -> bool:
        """Whether 95% can only mean 0.95 here, as for a share that was saved without its format."""
        if self.unit is not None or self.low is None or self.high is None:
            return False
        return self.low >= -1 and self.high <= 1

    def refusals(self, old: Feature) -> Iterator[str]:
        """The ways in which this feature refuses, or reads otherwise, values that `old` accepts."""
        if self.kind != old.kind:
            yield f"changed from {old.kind} to {self.kind}"
            return
        if old.optional and not self.optional:
            yield "may no longer be null"
        if old.open and not self.open:
            yield "no longer accepts new categories"
        if not self.open and (lost := sorted(set(old.categories) - set(self.categories))):
            yield f"no longer accepts {listed(lost)}"
        if self.minimum is not None and (old.minimum is None or old.minimum < self.minimum):
            yield f"has a higher minimum, {self.minimum:g}"
        if self.maximum is not None and (old.maximum is None or old.maximum > self.maximum):
            yield f"has a lower maximum, {self.maximum:g}"
        if self.allowed and not (old.allowed and set(old.allowed) <= set(self.allowed)):
            yield "accepts fewer numbers"
        if old.date_format not in (None, self.date_format):
            yield f"no longer reads dates as {old.date_format}"
        if lost := sorted(set(old.missing) - set(self.missing)):
            yield f"no longer reads {listed(lost)} as missing"
        if old.censored and not self.censored:
            yield "no longer reads limits such as <1"
        if old.decimal == "," and self.decimal == ".":
            yield "no longer reads a comma as the decimal mark"
        if old.decimal == "." and self.decimal == "," and self.thousands:
            yield "would read a point as marking thousands"
        for before, now in (old.unit, self.unit), (old.currency, self.currency):
            if before is not None and before != now:
                yield f"changed its unit from {before} to {now or 'none'}"
        if old.holds_fractions and self.unit == "%":
            yield "changed its unit from fractions to %"


class Schema(Frozen):
    features: tuple[Feature, ...]
    columns: tuple[str, ...]
    """Every column of the training table, in order. Those that are not features are ignored."""
    target: str | None = None
    id: str | None = None
    """The column that names a row, by which its outcome is joined to its prediction."""
    delimiter: str | None = None
    """The training table's separator, if it was delimited text."""
    one_of: tuple[str, ...] = ()
    """A record needs a value for one of these features. Empty means any feature."""

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if not self.features or len(set(self.names)) != len(self.features):
            raise ValueError("a schema needs one or more features, with different names")
        if not set(self.one_of) <= set(self.names):
            raise ValueError("one_of names an unknown feature")
        return self

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @cached_property
    def ignored(self) -> frozenset[str]:
        return frozenset(self.columns) - frozenset(self.names)

    @cached_property
    def notations(self) -> tuple[Notation | None, ...]:
        return tuple(feature.notation for feature in self.features)

    def example(self) -> dict[str, Value]:
        return {feature.name: feature.example for feature in self.features}

    def refusals(self, old: Schema) -> Iterator[str]:
        """The ways in which this schema refuses requests that `old` accepts."""
        before = {feature.name: feature for feature in old.features}
        for feature in self.features:
            if feature.name in before:
                for reason in feature.refusals(before[feature.name]):
                    yield f"{feature.name!r} {reason}"
            elif feature.name in old.ignored:
                yield f"{feature.name!r} was ignored and is now a feature"
            elif not feature.optional:
                yield f"{feature.name!r} is a new required feature"
        if gone := sorted({*old.columns, *old.names} - {*self.columns, *self.names}):
            yield f"{listed(gone)} would be refused as unknown"
