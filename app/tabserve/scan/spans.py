"""Where each cell of a text starts and ends, and which cells are alike."""

import secrets
from dataclasses import dataclass
from typing import Final

import numpy as np

from tabserve.engine.kernels import kernel
from tabserve.inputs.rows import Indices
from tabserve.scan.numbers import Bytes, Offsets

# Under this, Python is done before the kernels are loaded. Over that, an offset could overflow.
MIN_BYTES: Final = 2**17
MAX_BYTES: Final = 2**29
# No UTF-8 text has this byte, and it is decoded as that character.
_SEPARATOR, _DECODED_SEPARATOR = 0xFF, "\udcff"


@dataclass(frozen=True)
class Spans:
    """`starts` and `ends` have a row for each row, and a column for each column."""

    text: Bytes
    starts: Offsets
    ends: Offsets

    def distinct(self, cells: Indices) -> tuple[Indices, Indices]:
        """A code for each of these cells, shared within a column, and each code's first cell.

        A cell is numbered as in the flattened matrix.
        """
        slots = np.zeros(2 ** (2 * len(cells) + 1).bit_length(), np.int32)
        codes, firsts = np.empty_like(cells), np.empty_like(cells)
        # With a multiplier that nobody knows, no text can be made to fill one slot.
        multiplier = np.uint64(secrets.randbits(64) | 1)
        starts, ends, width = self.starts.ravel(), self.ends.ravel(), self.starts.shape[1]
        count = _encode(self.text, starts, ends, width, cells, multiplier, slots, codes, firsts)
        return codes, firsts[:count]

    def listed(self, cells: Indices, separator: int) -> bytes:
        """These cells, with a separator between them."""
        starts, ends = self.starts.ravel()[cells, None], self.ends.ravel()[cells, None]
        return Spans(self.text, starts, ends).joined(separator, separator)[:-1].tobytes()

    def strings(self, cells: Indices) -> list[str]:
        if not len(cells):
            return []
        text = self.listed(cells, _SEPARATOR).decode(errors="surrogateescape")
        return text.split(_DECODED_SEPARATOR)

    def joined(self, separator: int, terminator: int) -> Bytes:
        """Every row's cells, with a separator between them and a terminator after the last."""
        out = np.empty(int((self.ends - self.starts).sum()) + self.starts.size, np.uint8)
        _join(self.text, self.starts, self.ends, separator, terminator, out)
        return out

    def of_column(self, place: int) -> Indices:
        return np.arange(place, self.starts.size, self.starts.shape[1])


@kernel()
def _encode(
    text: Bytes,
    starts: Offsets,
    ends: Offsets,
    width: int,
    cells: Indices,
    multiplier: np.uint64,
    slots: Offsets,
    codes: Indices,
    firsts: Indices,
) -> int:
    """A hash table with open addressing. A slot holds its code plus one."""
    count, last_slot = 0, len(slots) - 1
    for at in range(len(cells)):
        cell = cells[at]
        start, length, column = starts[cell], ends[cell] - starts[cell], cell % width
        digest = np.uint64(column + 1) * multiplier
        for offset in range(length):
            digest = (digest ^ (digest >> np.uint64(29)) ^ text[start + offset]) * multiplier
        slot = np.int64(digest >> np.uint64(32)) & last_slot
        while slots[slot]:
            other = firsts[slots[slot] - 1]
            if ends[other] - starts[other] == length and other % width == column:
                same, other_start = 0, starts[other]
                while same < length and text[start + same] == text[other_start + same]:
                    same += 1
                if same == length:
                    break
            slot = (slot + 1) & last_slot
        if not slots[slot]:
            firsts[count] = cell
            count += 1
            slots[slot] = count
        codes[at] = slots[slot] - 1
    return count


@kernel()
def _join(
    text: Bytes, starts: Offsets, ends: Offsets, separator: int, terminator: int, out: Bytes
) -> None:
    done = 0
    for row in range(starts.shape[0]):
        for column in range(starts.shape[1]):
            for at in range(starts[row, column], ends[row, column]):
                out[np.uint64(done)] = text[np.uint64(at)]
                done += 1
            out[done] = separator
            done += 1
        out[done - 1] = terminator
