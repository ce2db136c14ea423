"""The few vector operations that numba does not find by itself.

Each is written twice: in NumPy, which says what it does and lets a kernel run as plain Python, and
as LLVM vector code, which numba uses in its place on any processor.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model
from numpy.typing import NDArray

WORDS = 8
TILE = 8
COUNTED = 32
LANES = 64

Bits = NDArray[Any]
"""`WORDS` of uint64. Kernels may combine them with `&`, `|` and `^`, and shift each by a number."""
BitTable = NDArray[np.uint64]
"""A C-ordered matrix with one `Bits` in each row."""
Flat = NDArray[Any]


def load(table: BitTable, row: Any) -> Bits:
    return np.array(table[row])


def store(table: BitTable, row: Any, bits: Bits) -> None:
    table[row] = bits


def repeat(word: Any) -> Bits:
    return np.full(WORDS, word, np.int64).view(np.uint64)


def prefetch(values: Flat, at: int) -> None:
    """Start to fetch a value from memory. Nothing is read, so the place may be out of range."""


def turn_tile(target: Flat, to: int, height: int, source: Flat, at: int, width: int) -> None:
    """Copy a square of `TILE` rows of a flattened matrix into one that is stored by columns."""
    rows, columns = np.indices((TILE, TILE))
    target[to + columns * height + rows] = source[at + rows * width + columns]


def count_below(
    counts: Flat, to: int, values: Flat, at: int, limits: Flat, first: int, step: int, total: int
) -> None:
    """For each of `COUNTED` values, count those of `total` evenly spaced limits that it exceeds.
    NaN counts as 128."""
    found, chosen = values[at + np.arange(COUNTED)], limits[first + step * np.arange(total)]
    below = np.sum(found[:, None] > chosen, axis=1)
    counts[to + np.arange(COUNTED)] = np.where(np.isnan(found), 128, below)


def _packed(flags: Flat) -> np.uint64:
    return np.uint64(np.packbits(flags, bitorder="little").view("<u8")[0])


def _lanes(at: Any) -> Flat:
    return int(at) + np.arange(LANES)


def bits_at(values: Flat, at: Any, digit: int) -> np.uint64:
    """One binary digit of each of `LANES` bytes."""
    return _packed(values[_lanes(at)] >> digit & 1)


def less_than(first: Flat, at: Any, second: Flat, to: Any) -> np.uint64:
    """A bit for each of `LANES` pairs."""
    return _packed(first[_lanes(at)] < second[_lanes(to)])


def lowest_bit(word: np.uint64) -> np.uint64:
    """The place of the lowest bit that is 1."""
    return np.uint64((int(word) & -int(word)).bit_length() - 1)


def cut_runs(
    runs: Flat, at: Any, late: Flat, to: Any, early: Flat, into: Any, cuts: Flat, by: Any, mask: Any
) -> None:
    """Part `LANES` runs, stored as their firsts and then their stops, at a cut for each. A run
    whose bit of `mask` is 0 is late as a whole."""
    firsts, stops = runs[_lanes(at)], runs[_lanes(at) + LANES]
    chosen = np.where(mask >> np.arange(LANES, dtype=np.uint64) & 1, cuts[_lanes(by)], 0)
    late[_lanes(to)], late[_lanes(to) + LANES] = np.maximum(firsts, chosen), stops
    early[_lanes(into)], early[_lanes(into) + LANES] = firsts, np.minimum(stops, chosen)


class _BitsType(types.Type):  # type: ignore[misc]
    pass


_BITS = _BitsType("Bits")
_TABLE, _INDEX = types.uint64[:, ::1], types.intp
_INT = ir.IntType(32)
_WORDS = ir.VectorType(ir.IntType(64), WORDS)


@register_model(_BitsType)
class _BitsModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _WORDS)


def _define(function: Any, write: Callable[..., Any], result: Any, *kinds: Any) -> None:
    """Have numba emit `write(builder, *values)` for a call. An array and the index after it arrive
    as one pointer."""

    class Typing(templates.ConcreteTemplate):  # type: ignore[misc]
        key, cases = function, (result(*kinds),)

    def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        values, pending = [], iter(zip(kinds, arguments, strict=True))
        for kind, value in pending:
            if isinstance(kind, types.Array):
                array, index = context.make_array(kind)(context, builder, value), next(pending)[1]
                stride = index.type(WORDS if kind == _TABLE else 1)
                value = builder.gep(array.data, [builder.mul(index, stride)])
            values.append(value)
        written = write(builder, *values)
        return context.get_dummy_value() if result is types.none else written

    templates.infer_global(function, types.Function(Typing))
    lower_builtin(function, *kinds)(lower)


def _shuffle(builder: Any, first: Any, second: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT, len(places))(places))


def _spread(builder: Any, value: Any, count: int = WORDS) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, _INT(0))
    return _shuffle(builder, one, one, [0] * count)


def _load(builder: Any, start: Any, count: int = WORDS) -> Any:
    vector = ir.VectorType(start.type.pointee, count)
    return builder.load(builder.bitcast(start, vector.as_pointer()), align=1)


def _store(builder: Any, start: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(start, vector.type.as_pointer()), align=1)


def _shift_left(builder: Any, bits: Any, count: Any) -> Any:
    return builder.shl(bits, _spread(builder, count))


def _shift_right(builder: Any, bits: Any, count: Any) -> Any:
    return builder.lshr(bits, _spread(builder, count))


def _turn_tile(builder: Any, target: Any, height: Any, source: Any, width: Any) -> None:
    """Four columns at a time. A vector holds those of two rows, one in each half."""

    def quarter(row: int, column: int) -> Any:
        place = builder.add(builder.mul(width, width.type(row)), width.type(column))
        values = _load(builder, builder.gep(source, [place]), 4)
        return builder.fptrunc(values, ir.VectorType(target.type.pointee, 4))

    low, high = [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]
    for first in 0, 4:
        lines = [
            _shuffle(builder, quarter(row, first), quarter(row + 4, first), list(range(TILE)))
            for row in range(4)
        ]
        # Interleaving twice turns each half's square of four by four.
        for _ in range(2):
            pairs = (lines[0], lines[2]), (lines[1], lines[3])
            lines = [_shuffle(builder, *pair, half) for pair in pairs for half in (low, high)]
        for column, line in enumerate(lines, first):
            _store(builder, builder.gep(target, [builder.mul(height, height.type(column))]), line)


def _count_below(
    builder: Any, counts: Any, values: Any, limits: Any, step: Any, total: Any
) -> None:
    found = _load(builder, values, COUNTED)
    # Counters as wide as the values take the comparisons' results as they come.
    wide = ir.VectorType(_INT if found.type.element == ir.FloatType() else total.type, COUNTED)
    start = builder.sext(builder.fcmp_unordered("uno", found, found), wide)
    start = builder.and_(start, wide([128] * COUNTED))
    counters = cgutils.alloca_once_value(builder, start)
    with cgutils.for_range(builder, total) as loop:
        limit = builder.load(builder.gep(limits, [builder.mul(loop.index, step)]))
        above = builder.fcmp_ordered(">", found, _spread(builder, limit, COUNTED))
        builder.store(builder.sub(builder.load(counters), builder.sext(above, wide)), counters)
    # Every count is in this range. But without it, LLVM would narrow each comparison to bytes.
    result, least, most = builder.load(counters), wide([0] * COUNTED), wide([255] * COUNTED)
    result = builder.select(builder.icmp_signed(">", result, least), result, least)
    result = builder.select(builder.icmp_signed("<", result, most), result, most)
    _store(builder, counts, builder.trunc(result, ir.VectorType(counts.type.pointee, COUNTED)))


def _bits_at(builder: Any, values: Any, digit: Any) -> Any:
    found, byte = _load(builder, values, LANES), ir.IntType(8)
    bit = _spread(builder, builder.shl(byte(1), builder.trunc(digit, byte)), LANES)
    flags = builder.icmp_unsigned("==", builder.and_(found, bit), bit)
    return builder.bitcast(flags, ir.IntType(LANES))


def _less_than(builder: Any, first: Any, second: Any) -> Any:
    flags = builder.icmp_signed("<", _load(builder, first, LANES), _load(builder, second, LANES))
    return builder.bitcast(flags, ir.IntType(LANES))


def _lowest_bit(builder: Any, word: Any) -> Any:
    return builder.cttz(word, cgutils.true_bit)


def _cut_runs(builder: Any, runs: Any, late: Any, early: Any, cuts: Any, mask: Any) -> None:
    def stops_of(firsts: Any) -> Any:
        return builder.gep(firsts, [_INT(LANES)])

    firsts, stops = _load(builder, runs, LANES), _load(builder, stops_of(runs), LANES)
    flags = builder.bitcast(mask, ir.VectorType(cgutils.bool_t, LANES))
    cut = builder.select(flags, _load(builder, cuts, LANES), firsts.type([0] * LANES))
    _store(builder, late, builder.select(builder.icmp_signed(">", firsts, cut), firsts, cut))
    _store(builder, stops_of(late), stops)
    _store(builder, early, firsts)
    ends = builder.select(builder.icmp_signed("<", stops, cut), stops, cut)
    _store(builder, stops_of(early), ends)


def _prefetch(builder: Any, start: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [start.type, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [start, _INT(0), _INT(2), _INT(1)])  # To read, into the outer caches.


_define(load, _load, _BITS, _TABLE, _INDEX)
_define(store, _store, types.none, _TABLE, _INDEX, _BITS)
_define(repeat, _spread, _BITS, types.int64)
_define(operator.and_, ir.IRBuilder.and_, _BITS, _BITS, _BITS)
_define(operator.or_, ir.IRBuilder.or_, _BITS, _BITS, _BITS)
_define(operator.xor, ir.IRBuilder.xor, _BITS, _BITS, _BITS)
_define(operator.lshift, _shift_left, _BITS, _BITS, types.int64)
_define(operator.rshift, _shift_right, _BITS, _BITS, types.int64)
_define(prefetch, _prefetch, types.none, types.float64[::1], _INDEX)
_STEPS = types.int16[::1], types.uint64
_define(bits_at, _bits_at, types.uint64, types.uint8[::1], types.uint64, _INDEX)
_define(less_than, _less_than, types.uint64, *_STEPS * 2)
_define(lowest_bit, _lowest_bit, types.uint64, types.uint64)
_define(cut_runs, _cut_runs, types.none, *_STEPS * 4, types.uint64)
for _float in types.float32, types.float64:
    _place = _float[::1], _INDEX
    _define(turn_tile, _turn_tile, types.none, *_place, _INDEX, types.float64[::1], _INDEX, _INDEX)
    _define(
        count_below,
        _count_below,
        types.none,
        types.uint8[::1],
        _INDEX,
        *_place,
        *_place,
        _INDEX,
        _INDEX,
    )
