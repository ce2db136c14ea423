"""A bundle's `seen.npz`: which rows its model has seen, and how it did on each when it had not.

That lets a version be judged fairly on any later table. A row is known only by a salted digest.
"""

import hashlib
import io
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from tabserve.bundles.bundle import archived
from tabserve.bundles.manifest import SEEN, Manifest, read_file
from tabserve.errors import BundleError
from tabserve.inputs.rows import Indices, Matrix, Rows
from tabserve.inputs.spellings import as_whole, fold

HIGHEST_DIGEST = 2**63 - 1


@dataclass(frozen=True, eq=False)
class Seen:
    """The arrays by row are sorted by digest. A large table keeps the rows up to a `limit`."""

    limit: Indices
    """One number: the highest digest that would have been kept."""
    digests: Indices
    labels: Indices
    """Each row's true label, or -1."""
    probabilities: Matrix
    """Out of fold, or NaN for a row that no fold tested."""
    choices: Indices
    groups: Indices
    """Rows with one number are one piece of evidence."""
    weights: Matrix
    subjects: Indices
    """Whether any subject has each remainder of a digest. Few remainders keep this anonymous."""
    strengths: Matrix
    """The share of the label's entropy that each feature explained by itself."""

    def as_bytes(self) -> bytes:
        return archived(vars(self))


def read_seen(bundle: Path, manifest: Manifest) -> Seen | None:
    """None for a bundle of format 1."""
    if SEEN not in manifest.checksums:
        return None
    with np.load(io.BytesIO(read_file(bundle, manifest, SEEN)), allow_pickle=False) as archive:
        seen = Seen(**{each.name: archive[each.name] for each in fields(Seen)})
    rows, features = len(seen.digests), len(manifest.schema_.features)
    if seen.probabilities.shape != (rows, len(manifest.labels)) or len(seen.strengths) != features:
        raise BundleError(f"its {SEEN} does not fit its schema")
    return seen


def text_digests(texts: Iterable[str], salt: str) -> Indices:
    key = salt.encode()[:64]
    digests = (
        hashlib.blake2b(text.encode(errors="replace"), digest_size=8, key=key).digest()
        for text in texts
    )
    return np.asarray(np.frombuffer(b"".join(digests), "<i8") & HIGHEST_DIGEST)


def subject_digests(cells: Iterable[str], salt: str) -> Indices:
    return text_digests((as_whole(fold(cell)) for cell in cells), salt)


def row_digests(rows: Rows, salt: str) -> Indices:
    """From the values as the engine sees them, so that it is the same however a file was saved."""
    state = text_digests([""], salt).astype(np.uint64).repeat(len(rows.values))
    for at, column in enumerate(rows.values.T):
        if at in rows.texts:
            state ^= text_digests(map(str.strip, rows.texts[at]), salt).astype(np.uint64)
        else:  # Adding zero makes -0.0 and 0.0 one value.
            state ^= np.where(np.isnan(column), np.inf, column + 0.0).view(np.uint64)
        # SplitMix64's mixing function.
        state += np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
    return (state >> 1).astype(np.int64)
