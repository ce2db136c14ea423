"""Writes scanned rows again as comma-separated text, with further columns after them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from tabserve.engine.kernels import kernel
from tabserve.inputs.rows import Indices, Matrix
from tabserve.scan.delimited import ScannedRows
from tabserve.scan.numbers import Bytes, Offsets
from tabserve.scan.spans import Spans

Escape = Callable[[Sequence[str]], Sequence[str]]


def escaped_cells(rows: ScannedRows, escape: Escape) -> Spans:
    """The rows, where each cell that is not plainly harmless has been through `escape`."""
    spans = rows.spans
    doubtful = np.empty(spans.starts.shape, np.bool_)
    _mark_doubtful(spans.text, spans.starts, spans.ends, doubtful)
    cells = np.flatnonzero(doubtful)
    if not len(cells):
        return spans
    codes, firsts = spans.distinct(cells)
    new = coded_column(escape(rows.strings(firsts)), codes)
    starts, ends = spans.starts.copy(), spans.ends.copy()
    starts.ravel()[cells] = new.starts[:, 0] + len(spans.text)
    ends.ravel()[cells] = new.ends[:, 0] + len(spans.text)
    return Spans(np.concatenate([spans.text, new.text]), starts, ends)


def coded_column(texts: Sequence[str], codes: Indices) -> Spans:
    """A column whose cells are `texts[code]`."""
    encoded = list(map(str.encode, texts))
    lengths = np.array(list(map(len, encoded)), np.int32)
    ends = np.cumsum(lengths, dtype=np.int32)
    text = np.frombuffer(b"".join(encoded), np.uint8)
    return Spans(text, (ends - lengths)[codes][:, None], ends[codes][:, None])


def listed_column(values: list[Any], escape: Escape) -> Spans:
    """A column of texts or numbers, which are mostly the same few."""
    if values.count(values[0]) == len(values):
        return coded_column(escape([str(values[0])]), np.zeros(len(values), np.int64))
    places = {value: place for place, value in enumerate(dict.fromkeys(values))}
    codes = np.fromiter(map(places.__getitem__, values), np.int64, len(values))
    return coded_column(escape(list(map(str, places))), codes)


def number_columns(values: Matrix) -> Spans:
    """Finite numbers, each row's as one cell that has commas in it."""
    text = np.frombuffer(orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY), np.uint8)
    ends = np.flatnonzero(text[:-1] == ord("]")).astype(np.int32)
    starts = np.append(np.int32(len("[[")), ends[:-1] + len("],["))
    return Spans(text, starts[:, None], ends[:, None])


def csv_text(parts: Sequence[Spans]) -> bytes:
    """The parts' columns, side by side."""
    text = np.concatenate([part.text for part in parts])
    text.flags.writeable = False  # Otherwise numba would compile its kernel a second time.
    shifts = np.cumsum([0, *(len(part.text) for part in parts[:-1])], dtype=np.int32)
    starts = np.hstack([part.starts + shift for part, shift in zip(parts, shifts, strict=True)])
    ends = np.hstack([part.ends + shift for part, shift in zip(parts, shifts, strict=True)])
    return Spans(text, starts, ends).joined(ord(","), ord("\n")).tobytes()


def _table_of(characters: bytes) -> NDArray[np.bool_]:
    return np.isin(np.arange(256), list(characters))


# What may need quotes or hide a doubled one, and what may begin a formula or a space before one.
_SPECIAL = _table_of(b",;\"'\t")
_RISKY_START = _table_of(b"=+@" + bytes([*range(33), 0xC2, 0xE1, 0xE2, 0xE3]))
_NOT_DIGIT = ~_table_of(b"0123456789")


@kernel()
def _mark_doubtful(text: Bytes, starts: Offsets, ends: Offsets, out: NDArray[np.bool_]) -> None:
    for row in range(starts.shape[0]):
        for column in range(starts.shape[1]):
            start, end = starts[row, column], ends[row, column]
            specials = points = others = 0
            for at in range(start, end):
                byte = text[np.uint64(at)]
                specials += _SPECIAL[byte]
                points += byte == ord(".")
                others += _NOT_DIGIT[byte]
            first = text[np.uint64(start)]
            # A negative number is no formula.
            is_number = points <= 1 and others == points + 1 and end - start > others
            is_risky = _RISKY_START[first] or (first == ord("-") and not is_number)
            out[row, column] = end > start and (specials > 0 or is_risky)
