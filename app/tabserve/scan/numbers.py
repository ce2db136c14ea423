"""Reads plainly written numbers to the same float that Python's `float` gives."""

from typing import Final

import numpy as np
from numpy.typing import NDArray

from tabserve.engine.kernels import kernel
from tabserve.inputs.rows import Matrix

Bytes = NDArray[np.uint8]
Offsets = NDArray[np.int32]

# A column's mark is the byte of its decimal mark, or one of these.
NO_NUMBERS: Final = 0
WHOLE_NUMBERS: Final = ord("0")

# A float holds these powers of ten, and whole numbers up to this one, exactly.
POWERS: Final = np.array([float(10**power) for power in range(23)])
EXACT: Final = 2**53
# One more digit could overflow.
LONGEST: Final = 10**17


@kernel()
def read_numbers(text: Bytes, starts: Offsets, ends: Offsets, marks: Bytes, out: Matrix) -> None:
    """Each cell's number if it is written as JSON writes one, with its column's mark. Else NaN."""
    for row in range(starts.shape[0]):
        for column in range(starts.shape[1]):
            out[row, column] = np.nan
            at, end, mark = np.int64(starts[row, column]), ends[row, column], marks[column]
            if mark == NO_NUMBERS or at == end:
                continue
            is_negative = text[np.uint64(at)] == ord("-")
            at += is_negative
            first, point, digits = at, -1, 0
            while at < end and digits < LONGEST:
                byte = text[np.uint64(at)]
                if ord("0") <= byte <= ord("9"):
                    digits = digits * 10 + (byte - ord("0"))
                elif byte == mark and point < 0:
                    point = at
                else:
                    break
                at += 1
            whole = (at if point < 0 else point) - first
            if whole == 0 or point == at - 1 or (whole > 1 and text[first] == ord("0")):
                continue
            power = 0 if point < 0 else point + 1 - at
            if at < end:
                power += _exponent(text[at:end])
            number = _scaled(digits, power)
            out[row, column] = -number if is_negative else number


@kernel()
def _exponent(text: Bytes) -> int:
    """The power in an ending such as `e-05`. Any other ending gives one that is out of range."""
    invalid = 10**9
    if len(text) < 2 or len(text) > 5 or text[0] | 0x20 != ord("e"):
        return invalid
    first = 2 if text[1] == ord("-") or text[1] == ord("+") else 1
    if first == len(text):
        return invalid
    power = 0
    for at in range(first, len(text)):
        if not ord("0") <= text[at] <= ord("9"):
            return invalid
        power = power * 10 + (text[at] - ord("0"))
    return -power if text[1] == ord("-") else power


@kernel(inline=True)
def _scaled(digits: int, power: int) -> float:
    """The float nearest to `digits * 10**power`, or NaN where that takes more work to know."""
    if abs(power) >= len(POWERS):
        return np.nan
    scale: float = POWERS[abs(power)]
    if digits <= EXACT:  # Both are exact, so the one rounding is the right one.
        return digits / scale if power < 0 else digits * scale
    return _long_quotient(digits, scale) if power < 0 else np.nan


@kernel()
def _long_quotient(digits: int, scale: float) -> float:
    """Divide, then correct by the remainder, which Dekker's product gives without rounding."""
    rounded = float(digits)
    quotient = rounded / scale
    product = quotient * scale
    high, low = _halves(quotient)
    scale_high, scale_low = _halves(scale)
    lost = ((high * scale_high - product) + high * scale_low + low * scale_high) + low * scale_low
    correction = ((rounded - product) - lost + (digits - int(rounded))) / scale
    above, below = quotient + correction * (1 + 1e-9), quotient + correction * (1 - 1e-9)
    return above if above == below else np.nan  # They differ halfway between two floats.


@kernel(inline=True)
def _halves(number: float) -> tuple[float, float]:
    spread = number * (2**27 + 1)
    high = spread - (spread - number)
    return high, number - high
