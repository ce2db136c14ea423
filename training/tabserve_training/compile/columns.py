"""Columns as the compiler follows them through a pipeline.

Column-wise work is only noted on a column. When a step needs real values, `materialise` turns all
that was noted into one `Encode`, however many transformers it came from.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tabserve.engine.compose import Chain, Join, chain
from tabserve.engine.encode import Encode
from tabserve.engine.links import Apply32
from tabserve.engine.step import Step
from tabserve.errors import TabserveError
from tabserve.inputs.rows import Matrix
from tabserve_training.compile.notes import Bag, Notes

Scaling = tuple[float, float, float, float]
UNSCALED: Scaling = (0.0, 1.0, 1.0, 0.0)
# A step with no sparse form gets a column for each term of a text, up to this many.
MAX_DENSE_TERMS = 5000


class UnsupportedError(TabserveError):
    """A part of a pipeline that has no compiled form. The message names it."""


class DenseTextError(UnsupportedError):
    """A step needs more of a text's terms as columns than is allowed."""


@contextmanager
def naming(estimator: Any) -> Iterator[None]:
    try:
        yield
    except DenseTextError as error:
        raise UnsupportedError(f"the step {type(estimator).__name__} on {error}") from None


@dataclass(frozen=True, eq=False)
class Source:
    """A matrix: what `step` makes of the input or, with no step, the input itself."""

    step: Step | None
    width: int | None
    """None for an input that text will widen."""
    notes: Notes = field(default_factory=Notes, repr=False)
    partial: bool = False
    """Whether valid rows can make it infinite or NaN, as they can a logarithm."""

    def columns(self) -> list[Column]:
        return [Number(self, index) for index in range(self.width or 0)]


@dataclass(frozen=True, eq=False)
class Column:
    source: Source
    index: int
    dtype: type = field(default=np.float64, kw_only=True)
    """Its type in the pipeline, which decides whether scikit-learn works in float32."""
    sparse: bool = field(default=False, kw_only=True)
    """Whether the pipeline holds it in a sparse matrix."""
    rough: bool = field(default=False, kw_only=True)
    """Whether its last bits may differ from the pipeline's."""


@dataclass(frozen=True, eq=False)
class Number(Column):
    """A source's column, with NaN replaced by `fill`, then scaled as `Encode` does."""

    fill: Any = np.nan
    """None where that is what the pipeline gets for a missing value."""
    scaling: Scaling = UNSCALED
    from_whole: bool = field(default=False, kw_only=True)
    """Whether the source's column has only whole numbers."""

    @property
    def is_whole(self) -> bool:
        return self.from_whole and self.scaling == UNSCALED

    @property
    def untouched(self) -> bool:
        return self.scaling == UNSCALED and pd.isna(self.fill)


@dataclass(frozen=True, eq=False)
class Lookup(Column):
    """A column with a value for each state of a source's column. The last state is NaN's."""

    edges: Matrix
    values: NDArray[Any]


@dataclass(frozen=True, eq=False)
class Text(Column):
    """A text feature."""


@dataclass(frozen=True, eq=False)
class Term(Column):
    """The value of one term of a text, times `factor`. Its index is in the vocabulary."""

    bag: Bag
    factor: float = 1.0


@dataclass(frozen=True, eq=False)
class Unused(Column):
    """A column that the pipeline was fitted with but drops."""


def is_numeric(column: Column) -> bool:
    if isinstance(column, Lookup) and column.values.dtype == object:
        return not any(isinstance(value, str) for value in column.values)
    return isinstance(column, Number | Lookup)


def is_sparse(columns: Sequence[Column]) -> bool:
    return any(column.sparse for column in columns)


def is_float32(columns: Sequence[Column]) -> bool:
    """Whether an array of these columns is in single precision."""
    return np.result_type(np.bool_, *{column.dtype for column in columns}) == np.float32


def require_finite(columns: Sequence[Column], *, allow_nan: bool = False) -> None:
    """Note that the pipeline raises on an infinity here and, unless it is allowed, on NaN."""
    for column in columns:
        if check := _finite_check(column, allow_nan):
            column.source.notes.checks.setdefault(*check)


def refuse_states(lookup: Lookup, refused: Any) -> None:
    """Note that the pipeline raises on the rows that are in these states."""
    require_finite([replace(lookup, values=np.where(refused, np.nan, 0.0))])


def is_partial(column: Column) -> bool:
    """Whether a row that has passed the checks so far can make the column infinite or NaN."""
    check = _finite_check(column, allow_nan=False)
    return check is not None and check[0] not in column.source.notes.checks


def _finite_check(column: Column, allow_nan: bool) -> tuple[Hashable, Column] | None:
    """A name and a column for the check, if one is needed.

    The input needs none: it is never infinite, and the schema allows only the blanks that the
    pipeline takes.
    """
    source, index = column.source, column.index
    if isinstance(column, Number) and source.partial:
        allow_nan = allow_nan or not pd.isna(column.fill)
        return (source, index, allow_nan), Number(source, index, 0.0 if allow_nan else np.nan)
    if isinstance(column, Lookup) and is_numeric(column):
        values = column.values.astype(float)
        refused = np.isinf(values) if allow_nan else ~np.isfinite(values)
        if refused.any():
            name = source, index, column.edges.tobytes(), refused.tobytes()
            return name, replace(column, values=np.where(refused, np.nan, 0.0))
    return None


def derived(step: Step, columns: Sequence[Column], *, partial: bool = False) -> list[Column]:
    """The columns that a step makes of others. A `partial` step is undefined for some numbers."""
    whole = chain(materialise(columns), step)
    partial = partial or any(map(is_partial, columns))
    results = Source(whole, step.check(len(columns)), columns[0].source.notes, partial).columns()
    return roughly(results) if any(column.rough for column in columns) else results


def roughly(columns: Sequence[Column]) -> list[Column]:
    return [replace(column, rough=True) for column in columns]


def rounded(
    columns: Sequence[Column], function: str = "identity", *, partial: bool = False
) -> list[Column]:
    """The columns, or a function of them, in single precision."""
    results = derived(Apply32(function), columns, partial=partial)
    return [
        replace(result, dtype=np.float32, sparse=column.sparse, rough=False)
        for result, column in zip(results, columns, strict=True)
    ]


def as_numbers(columns: Sequence[Column], limit: float = MAX_DENSE_TERMS) -> list[Column]:
    """The same columns, with a column of the input set aside for each term."""
    if (count := sum(isinstance(column, Term) for column in columns)) > limit:
        raise DenseTextError(f"{count:,} terms of text, where its limit is {limit:,}")
    return [
        Number(c.source, c.bag.column(c.index), scaling=(0.0, 1.0, c.factor, 0.0), sparse=c.sparse)
        if isinstance(c, Term)
        else c
        for c in columns
    ]


def settled(columns: Sequence[Column]) -> list[Column]:
    """The same columns, with the scaled numbers computed and begun afresh."""
    result = as_numbers(columns)
    places = [at for at, c in enumerate(result) if isinstance(c, Number) and c.scaling != UNSCALED]
    if places:
        fresh = derived(Chain(()), [result[at] for at in places])
        for at, column in zip(places, fresh, strict=True):
            result[at] = replace(column, sparse=columns[at].sparse, rough=columns[at].rough)
    return result


def scaled(columns: Sequence[Column], *scaling: Any) -> list[Column]:
    """Apply (shift, divisor, factor, offset). Each is a number, or has one per column."""
    table = np.column_stack(np.broadcast_arrays(*scaling, np.empty(len(columns)))[:-1])
    keeps_zeros = not table[:, [0, 3]].any()
    is_term = [keeps_zeros and isinstance(column, Term) for column in columns]
    ready = iter(settled([c for c, kept in zip(columns, is_term, strict=True) if not kept]))
    result: list[Column] = []
    for given, kept, row in zip(columns, is_term, table.astype(float).tolist(), strict=True):
        shift, divisor, factor, offset = row
        column = given if kept else next(ready)
        if isinstance(column, Term):
            column = replace(column, factor=column.factor / divisor * factor)
        elif isinstance(column, Number):
            column = replace(column, scaling=(shift, divisor, factor, offset), dtype=np.float64)
        else:
            lookup = _numeric_lookup(column)
            values = (lookup.values - shift) / divisor * factor + offset
            column = replace(lookup, values=values, dtype=np.float64)
        result.append(column)
    return result


def filled(columns: Sequence[Column], fills: Sequence[Any]) -> list[Column]:
    """Replace NaN, and None, with each column's fill."""
    result: list[Column] = []
    for column, fill in zip(settled(columns), fills, strict=True):
        if isinstance(column, Number):
            result.append(replace(column, fill=fill) if column.untouched else column)
        elif isinstance(column, Lookup):
            values = np.where(pd.isna(column.values), fill, column.values.astype(object))
            result.append(replace(column, values=values))
        else:
            raise UnsupportedError("an imputer on free text")
    return result


def as_lookups(
    columns: Sequence[Column], edges: Sequence[Any], stand_ins: Sequence[Any]
) -> list[Lookup]:
    """Cut each number at its edges, into states that a stand-in value each represents."""
    lookups = []
    for column, cuts, values in zip(settled(columns), edges, stand_ins, strict=True):
        if isinstance(column, Number):
            is_object = column.fill is None or isinstance(column.fill, str)
            states = np.array([*values, column.fill], object if is_object else float)
            column = Lookup(column.source, column.index, np.asarray(cuts, float), states)
        if not isinstance(column, Lookup):
            raise UnsupportedError("encoding free text as categories")
        lookups.append(replace(column, dtype=np.float64))
    return lookups


def binned(columns: Sequence[Column], edges: Sequence[Any]) -> list[Lookup]:
    """Lookups for work that is constant from each edge up to the next."""
    lowest = [np.nextafter(cuts[0], -np.inf) if len(cuts) else 0.0 for cuts in edges]
    return as_lookups(
        columns, edges, [np.append(low, cuts) for low, cuts in zip(lowest, edges, strict=True)]
    )


def matched(columns: Sequence[Column], levels: Sequence[Any]) -> list[Lookup]:
    """Lookups for work that knows some exact values, and treats all others alike."""
    edges = []
    for column, known in zip(columns, levels, strict=True):
        numbers = [each for each in known if not isinstance(each, str) and not pd.isna(each)]
        exact = np.asarray(numbers if isinstance(column, Number | Term) else [], float)
        edges.append(np.unique([exact, np.nextafter(exact, np.inf)]))
    return binned(columns, edges)


def missing_flags(columns: Sequence[Column]) -> list[Column]:
    lookups = binned(columns, [[]] * len(columns))
    return [replace(each, values=pd.isna(each.values).astype(float)) for each in lookups]


def _numeric_lookup(column: Column) -> Lookup:
    if not isinstance(column, Lookup) or not is_numeric(column):
        raise UnsupportedError("text or categories where plain numbers are needed")
    return replace(column, values=column.values.astype(float))


def materialise(columns: Sequence[Column]) -> Step:
    """The step that computes these columns from the input."""
    parts = [
        column if isinstance(column, Number) else _numeric_lookup(column)
        for column in as_numbers(columns)
    ]
    sources = list(dict.fromkeys(part.source for part in parts))
    if len(sources) == 1:
        before = sources[0].step or Chain(())
        in_order = [c.index for c in parts if isinstance(c, Number) and c.untouched]
        if len(in_order) == len(parts) == sources[0].width and in_order == list(range(len(parts))):
            return before
        return chain(before, _encode(parts, {sources[0]: 0}))
    branches, starts, width = [], {}, 0
    for source in sources:
        needed = source.width or 1 + max(part.index for part in parts if part.source is source)
        whole: list[Column] = [Number(source, index) for index in range(needed)]
        branches.append(materialise(whole))
        starts[source], width = width, width + needed
    return chain(Join(tuple(branches)), _encode(parts, starts))


def _encode(parts: Sequence[Number | Lookup], starts: dict[Source, int]) -> Encode:
    defaults = np.zeros(len(parts))
    numbers, scalings = [], []
    grouped: dict[tuple[int, bytes, int], list[tuple[int, Lookup]]] = {}
    for place, part in enumerate(parts):
        index = starts[part.source] + part.index
        if isinstance(part, Number) and isinstance(part.fill, str):
            raise UnsupportedError("a number that is filled with text")
        if isinstance(part, Number):
            numbers.append((index, place))
            scalings.append((part.fill, *part.scaling))
        else:
            grouped.setdefault((index, part.edges.tobytes(), len(part.values)), []).append(
                (place, part)
            )
            distinct, counts = np.unique(part.values, return_counts=True)
            defaults[place] = distinct[counts.argmax()]
    edges: list[float] = []
    state_sizes: list[int] = []
    lookups, entry_columns, entry_values = [], [], []
    for (index, _, states), members in grouped.items():
        cuts, places = members[0][1].edges, np.array([place for place, _ in members])
        lookups.append(
            (index, len(edges), len(edges) + len(cuts), len(state_sizes), len(state_sizes) + states)
        )
        table = np.column_stack([member.values for _, member in members])
        differs = table != defaults[places]
        edges += cuts.tolist()
        state_sizes += differs.sum(axis=1).tolist()
        entry_columns += places[np.nonzero(differs)[1]].tolist()
        entry_values += table[differs].tolist()
    return Encode(
        defaults=defaults,
        scaled=np.array(numbers, np.int64).reshape(-1, 2),
        scaling=np.array(scalings, float).reshape(-1, 5),
        lookups=np.array(lookups, np.int64).reshape(-1, 5),
        edges=np.array(edges, float),
        state_starts=np.cumsum([0, *state_sizes]),
        entry_columns=np.array(entry_columns, np.int64),
        entry_values=np.array(entry_values, float),
    )
