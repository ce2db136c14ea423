"""The loops that find a text's tokens and weigh its n-grams, with no Python string for either.

Texts lie end to end in one array of code points. A token is a row of (start, end) in it.
"""

import math

import numpy as np
from numpy.typing import NDArray

from tabserve.engine.kernels import kernel
from tabserve.inputs.rows import Indices, Matrix

Codes = NDArray[np.uint32]
Flags = NDArray[np.uint8]
# numba takes a plain tuple several microseconds sooner than a named one.
Dictionary = tuple[Codes, Indices, NDArray[np.uint64]]
"""Strings, their starts, and a hash table of (half of a string's hash, its index plus 1) or 0."""
Search = tuple[int, int, Dictionary, Dictionary]
"""The shortest and the longest n-gram, the known terms, and the stop words."""
Weighing = tuple[Matrix, Matrix, Indices, Indices, bool, bool, int]
"""The fields of `Terms` that `weigh` unpacks. The norm is 1, 2, or 0 for none."""

SPACE = 32
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
HALF = np.uint64(32)


def code_points(text: str) -> Codes:
    return np.frombuffer(bytearray(text.encode("utf-32-le", "surrogatepass")), np.uint32)


def dictionary(codes: Codes, starts: Indices) -> Dictionary:
    # At least half of the slots stay empty, so every search ends.
    table = codes, starts, np.zeros(2 << len(starts).bit_length(), np.uint64)
    _fill(*table)
    return table


@kernel(inline=True)
def _hash(codes: Codes, start: int, end: int) -> np.uint64:
    value = np.uint64(0)
    for at in range(start, end):
        value = (value + codes[np.uint64(at)] + np.uint64(1)) * MULTIPLIER
    return value >> HALF


@kernel()
def _fill(codes: Codes, starts: Indices, slots: NDArray[np.uint64]) -> None:
    mask = np.uint64(len(slots) - 1)
    for index in range(len(starts) - 1):
        key = _hash(codes, starts[index], starts[index + 1])
        slot = key & mask
        while slots[slot]:
            slot = (slot + np.uint64(1)) & mask
        slots[slot] = key << HALF | np.uint64(index + 1)


@kernel(inline=True)
def _find(
    codes: Codes, starts: Indices, slots: NDArray[np.uint64], text: Codes, start: int, end: int
) -> int:
    """The index of a part of `text` in a dictionary, or -1."""
    key, mask = _hash(text, start, end), np.uint64(len(slots) - 1)
    slot, found = key & mask, -1
    while found < 0 and slots[slot]:
        if slots[slot] >> HALF == key:
            index = np.int64(slots[slot] - (key << HALF)) - 1
            first = starts[index]
            same = starts[index + 1] - first == end - start
            for at in range(end - start if same else 0):
                same &= codes[np.uint64(first + at)] == text[np.uint64(start + at)]
            found = int(index) if same else -1
        slot = (slot + np.uint64(1)) & mask
    return found


@kernel()
def find_words(is_letter: Flags, text_starts: Indices) -> tuple[Indices, Indices]:
    """The runs of two or more letters, and the index of each text's first run."""
    tokens = np.empty((len(is_letter) // 2 + 1, 2), np.int64)
    firsts, count = np.zeros(len(text_starts), np.int64), 0
    for text in range(len(text_starts) - 1):
        start, end = text_starts[text], text_starts[text + 1]
        for at in range(start, end):
            # Written every time and kept only at a word's end, which spares a branch.
            tokens[np.uint64(count), 0], tokens[np.uint64(count), 1] = start, at
            is_gap = is_letter[np.uint64(at)] == 0
            count += is_gap & (at - start > 1)
            start = at + 1 if is_gap else start
        tokens[count, 0], tokens[count, 1] = start, end
        count += end - start > 1
        firsts[text + 1] = count
    return tokens[:count], firsts


@kernel()
def _find_pieces(text: Codes, text_starts: Indices, padded_words: bool) -> tuple[Indices, Indices]:
    """Each whole text or, where every word has a space of its own on either side, each of those."""
    tokens = np.empty((len(text) // 3 + len(text_starts), 2), np.int64)
    firsts, count = np.zeros(len(text_starts), np.int64), 0
    for row in range(len(text_starts) - 1):
        start, end = text_starts[row], text_starts[row + 1]
        if padded_words:
            for at in range(start + 1, end):
                if text[at] == SPACE and text[at - 1] != SPACE:
                    tokens[count, 0], tokens[count, 1] = start, at + 1
                    count, start = count + 1, at + 1
        else:
            tokens[count, 0], tokens[count, 1] = start, end
            count += 1
        firsts[row + 1] = count
    return tokens[:count], firsts


@kernel()
def word_grams(
    text: Codes, tokens: Indices, firsts: Indices, search: Search
) -> tuple[Indices, Indices]:
    """The known runs of words, as indices of terms, and where those of each text start."""
    shortest, longest, (codes, starts, slots), (stop_codes, stop_starts, stop_slots) = search
    # The words that are not stop words are laid out with one space between them.
    line, places = np.empty(len(text) + len(tokens), np.uint32), np.zeros(len(tokens) + 1, np.int64)
    found = np.empty(len(tokens) * (longest - shortest + 1), np.int64)
    ends, count = np.zeros(len(firsts), np.int64), 0
    for row in range(len(firsts) - 1):
        words = 0
        for token in range(firsts[row], firsts[row + 1]):
            start, end = tokens[token, 0], tokens[token, 1]
            if len(stop_starts) > 1:  # noqa: SIM102 - numba cannot inline a call inside `and`.
                if _find(stop_codes, stop_starts, stop_slots, text, start, end) >= 0:
                    continue
            place = places[words]
            for at in range(end - start):
                line[np.uint64(place + at)] = text[np.uint64(start + at)]
            line[place + end - start] = SPACE
            words += 1
            places[words] = place + end - start + 1
        for size in range(shortest, longest + 1):
            for first in range(words - size + 1):
                term = _find(codes, starts, slots, line, places[first], places[first + size] - 1)
                found[count] = term
                count += term >= 0
        ends[row + 1] = count
    return found, ends


@kernel()
def _character_grams(
    text: Codes, tokens: Indices, firsts: Indices, keep_short: bool, search: Search
) -> tuple[Indices, Indices]:
    """The same for runs of characters within a token. `keep_short` counts a short one whole."""
    shortest, longest, (codes, starts, slots), _ = search
    found = np.empty(len(text) * (longest - shortest + 1) + len(tokens), np.int64)
    ends, count = np.zeros(len(firsts), np.int64), 0
    for row in range(len(firsts) - 1):
        for token in range(firsts[row], firsts[row + 1]):
            start, end = tokens[token, 0], tokens[token, 1]
            least = min(shortest, end - start) if keep_short else shortest
            for size in range(least, min(longest, end - start) + 1):
                for first in range(start, end - size + 1):
                    term = _find(codes, starts, slots, text, first, first + size)
                    found[count] = term
                    count += term >= 0
        ends[row + 1] = count
    return found, ends


@kernel()
def weigh(found: Indices, ends: Indices, out: Matrix, weighing: Weighing) -> None:
    """Count each text's terms, and write their values and sums to its row of `out`."""
    factors, weights, sum_columns, term_columns, binary, logarithm, norm = weighing
    size = 2
    for row in range(len(ends) - 1):
        while size < 2 * (ends[row + 1] - ends[row]):
            size *= 2
    # A small hash table holds one text's counts, however large the vocabulary is.
    terms, counts, used = np.full(size, -1), np.zeros(size), np.empty(size, np.int64)
    sums = np.empty(len(sum_columns))
    for row in range(len(ends) - 1):
        distinct, total = 0, 0.0
        for at in range(ends[row], ends[row + 1]):
            term = found[at]
            slot = term & (size - 1)
            while terms[slot] != term and terms[slot] >= 0:
                slot = (slot + 1) & (size - 1)
            used[distinct] = slot
            distinct += terms[slot] < 0
            terms[slot] = term
            counts[slot] += 1
        for at in range(distinct):
            value = 1.0 if binary else counts[used[at]]
            if logarithm and value > 1:
                value = math.log(value) + 1.0
            counts[used[at]] = value = value * factors[terms[used[at]]]
            total += abs(value) if norm == 1 else value * value
        divisor = 1.0
        if norm and total:
            divisor = total if norm == 1 else math.sqrt(total)
        sums[:] = 0.0
        for at in range(distinct):
            term, value = terms[used[at]], counts[used[at]] / divisor
            terms[used[at]], counts[used[at]] = -1, 0.0
            for output in range(len(sums)):
                sums[output] += value * weights[np.uint64(term), output]
            if term_columns[term] >= 0:
                out[row, term_columns[term]] = value
        for output in range(len(sums)):
            out[row, sum_columns[output]] = sums[output]


@kernel()
def weigh_words(
    text: Codes, is_letter: Flags, starts: Indices, out: Matrix, search: Search, weighing: Weighing
) -> None:
    """All the work for the usual pattern in one call, since each costs microseconds."""
    tokens, firsts = find_words(is_letter, starts)
    found, ends = word_grams(text, tokens, firsts, search)
    weigh(found, ends, out, weighing)


@kernel()
def weigh_characters(
    text: Codes, starts: Indices, by_word: bool, out: Matrix, search: Search, weighing: Weighing
) -> None:
    """The same for runs of characters. `by_word` wants a space on either side of each word."""
    tokens, firsts = _find_pieces(text, starts, by_word)
    found, ends = _character_grams(text, tokens, firsts, by_word, search)
    weigh(found, ends, out, weighing)
