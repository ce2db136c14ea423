"""Categories as the numbers by which CatBoost knows them.

A CatBoost model keeps no category's name, only the low half of its CityHash64 (version 1, by Geoff
Pike and Jyrki Alakuijala). So a name that an import's sample lacks must be hashed when it arrives.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tabserve.engine.kernels import kernel
from tabserve.engine.step import Step, TextStep
from tabserve.errors import BundleError
from tabserve.inputs.rows import Indices, Matrix

Bytes = NDArray[np.uint8]
Word = np.uint64

K0, K1 = Word(0xC3A5C85C97CB3127), Word(0xB492B66FBE98F273)
K2, K3 = Word(0x9AE16A3B2F90404F), Word(0xC949D7C7509E6557)
MIXER = Word(0x9DDFEA08EB382D69)
ZERO, MINUS = b"0-"


@dataclass(frozen=True, eq=False)
class Hashes(TextStep):
    """Writes a text feature's hash to one further input column."""

    feature: int
    column: int

    @property
    def width(self) -> int:
        return 1

    def check(self, width: int) -> None:
        if not 0 <= self.column < width:
            raise BundleError("its Hashes step has an index out of range")

    def write(self, texts: Sequence[str], out: Matrix) -> None:
        encoded = [text.encode("utf-8", "surrogatepass") for text in texts]
        _hash_each(b"".join(encoded), np.array(list(map(len, encoded)), np.int64), out, self.column)


@dataclass(frozen=True, eq=False)
class WholeHashes(Step):
    """The hash of each whole number as it is written, and NaN for any other number."""

    def check(self, width: int) -> int:
        return width

    def run(self, x: Matrix) -> Matrix:
        out = np.full(x.shape, np.nan)
        _hash_numbers(x, out)
        return out


def hashed(texts: Sequence[str]) -> Matrix:
    """Each text's hash, as a signed 32-bit number."""
    out = np.empty((len(texts), 1))
    Hashes(0, 0).write(texts, out)
    return out[:, 0]


@kernel()
def _hash_each(joined: bytes, sizes: Indices, out: Matrix, column: int) -> None:
    start, every = 0, np.frombuffer(joined, np.uint8)
    for row in range(len(sizes)):
        text = every[start : start + sizes[row]]
        if len(text) <= 32:
            out[row, column] = np.int32(_short(text))
        elif len(text) <= 64:
            out[row, column] = np.int32(_medium(text))
        else:
            out[row, column] = np.int32(_long(text))
        start += sizes[row]


@kernel()
def _hash_numbers(x: Matrix, out: Matrix) -> None:
    written = np.empty(20, np.uint8)
    for row in range(len(x)):
        for column in range(x.shape[1]):
            value = x[row, column]
            if not abs(value) < 2.0**63 or value != np.floor(value):
                continue
            start, rest = len(written), np.int64(abs(value))
            while rest or start == len(written):
                start -= 1
                written[start], rest = ZERO + rest % 10, rest // 10
            if value < 0:
                start -= 1
                written[start] = MINUS
            out[row, column] = np.int32(_short(written[start:]))


@kernel()
def _read(text: Bytes, start: int, size: int) -> Word:
    """A little-endian number. A negative start counts from the end."""
    number = Word(0)
    for at in range(size):
        number |= Word(text[start + at]) << Word(8 * at)
    return number


@kernel()
def _turn(number: Word, places: int) -> Word:
    return (number >> Word(places)) | (number << Word(64 - places))


@kernel()
def _fold(number: Word) -> Word:
    return number ^ (number >> Word(47))


@kernel()
def _mix(low: Word, high: Word) -> Word:
    return _fold((high ^ _fold((low ^ high) * MIXER)) * MIXER) * MIXER


@kernel()
def _short(text: Bytes) -> Word:
    size = Word(len(text))
    if size > 16:
        first, second = _read(text, 0, 8) * K1, _read(text, 8, 8)
        last, before_last = _read(text, -8, 8) * K2, _read(text, -16, 8) * K0
        low = _turn(first - second, 43) + _turn(last, 30) + before_last
        return _mix(low, first + _turn(second ^ K3, 20) - last + size)
    if size > 8:
        last = _read(text, -8, 8)
        return _mix(_read(text, 0, 8), _turn(last + size, len(text))) ^ last
    if size >= 4:
        return _mix(size + _read(text, 0, 4) * Word(8), _read(text, -4, 4))
    if size > 0:
        front = Word(text[0]) + Word(text[len(text) // 2]) * Word(256)
        return _fold(front * K2 ^ (size + Word(text[-1]) * Word(4)) * K3) * K2
    return K2


@kernel()
def _half(text: Bytes, start: int, seed: Word, last: Word) -> tuple[Word, Word]:
    second = seed + _read(text, start, 8)
    third = second + _read(text, start + 8, 8)
    turned = _turn(seed + last, 52) + _turn(seed, 37) + _turn(second, 7) + _turn(third, 31)
    return third + last, turned


@kernel()
def _medium(text: Bytes) -> Word:
    seed = _read(text, 0, 8) + (Word(len(text)) + _read(text, -16, 8)) * K0
    front = _half(text, 8, seed, _read(text, 24, 8))
    back = _half(text, -24, _read(text, 16, 8) + _read(text, -32, 8), _read(text, -8, 8))
    crossed = _fold((front[0] + back[1]) * K2 + (back[0] + front[1]) * K0)
    return _fold(crossed * K0 + front[1]) * K2


@kernel()
def _absorb(text: Bytes, start: int, low: Word, high: Word) -> tuple[Word, Word]:
    """Take 32 bytes into two words of state."""
    opening, last = low + _read(text, start, 8), _read(text, start + 24, 8)
    total = opening + _read(text, start + 8, 8) + _read(text, start + 16, 8)
    return total + last, _turn(high + opening + last, 21) + _turn(total, 44) + opening


@kernel()
def _long(text: Bytes) -> Word:
    size, y = Word(len(text)), _read(text, -16, 8) ^ K1
    front, back = _absorb(text, -64, size, y), _absorb(text, -32, size * K1, K0)
    z = (_read(text, -56, 8) ^ K0) + _fold(front[1]) * K1
    x, y = _turn(z + _read(text, 0, 8), 39) * K1, _turn(y, 33) * K1
    for start in range(0, len(text) - 64, 64):
        mixed = (_turn(x + y + front[0] + _read(text, start + 16, 8), 37) * K1) ^ back[1]
        y = (_turn(y + front[1] + _read(text, start + 48, 8), 42) * K1) ^ front[0]
        x, z = _turn(z ^ back[0], 33), mixed
        front = _absorb(text, start, front[1] * K1, z + back[0])
        back = _absorb(text, start + 32, x + back[1], y)
    return _mix(_mix(front[0], back[0]) + _fold(y) * K1 + z, _mix(front[1], back[1]) + x)
