"""Tables that hold one bit for each row of a block."""

import numpy as np
from numpy.typing import NDArray

from tabserve.engine.forest.vectors import WORDS, BitTable, load, repeat, store
from tabserve.engine.kernels import kernel

ROWS = 64 * WORDS
_SWAPPED = (0x5555555555555555, 0x3333333333333333, 0x0F0F0F0F0F0F0F0F)

Bytes = NDArray[np.uint8]


def as_bytes(table: BitTable) -> Bytes:
    """A table flattened, so that each eight of its rows have a byte for each row of the block."""
    return table.ravel().view(np.uint8)


@kernel()
def bit_table(rows: int) -> BitTable:
    """An unfilled table, in which each row starts a cache line."""
    words = np.empty((rows + 1) * WORDS, np.uint64)
    skipped = -np.int64(words.ctypes.data) // 8 % WORDS
    return words[skipped : skipped + rows * WORDS].reshape(rows, WORDS)


@kernel(allocates=False)
def transpose(table: BitTable, first: int) -> None:
    """Turn eight rows of a table from a byte for each row of the block into eight `Bits`, one for
    each binary digit, or back. Bit b of byte j in row r swaps with bit r of byte j in row b."""
    for stage in range(3):
        shift, mask = 1 << stage, repeat(_SWAPPED[stage])
        for row in range(8):
            if not row & shift:
                low, high = load(table, first + row), load(table, first + row + shift)
                differing = ((low >> shift) ^ high) & mask
                store(table, first + row, low ^ (differing << shift))
                store(table, first + row + shift, high ^ differing)
