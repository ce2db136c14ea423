"""A version's predictions for any rows, without the advantage of having been trained on some."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tabserve.bundles.seen import Seen, read_seen, row_digests, subject_digests
from tabserve.inputs.rows import Indices, Matrix, Rows
from tabserve.runtime.model import Model

Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Judged:
    probabilities: Matrix
    choices: Indices
    fair: Mask
    """The rows whose prediction owes nothing to their label. Only these may be compared on."""
    seen: Mask

    def take(self, rows: Indices | Mask) -> Judged:
        return Judged(*(array[rows] for array in vars(self).values()))


def joined(parts: Sequence[Judged]) -> Judged:
    return Judged(*map(np.concatenate, zip(*(vars(each).values() for each in parts), strict=True)))


class Judge:
    """Gives stored out-of-fold predictions for the rows that a model saw, and scores the rest."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.seen: Seen | None = read_seen(model.path, model.manifest)
        self._salt = model.manifest.provenance.data_sha256

    @property
    def knows_its_rows(self) -> bool:
        """False for format 1, and for an import, which saw rows beyond its sample."""
        return self.seen is not None and self.model.manifest.provenance.recipe is not None

    def digests(self, rows: Rows) -> Indices:
        return row_digests(rows, self._salt)

    def scored(self, rows: Rows) -> Judged:
        """Plain scoring, as if every row were new to it."""
        probabilities, scores = self.model.engine.run(rows)
        fair = ~np.isnan(probabilities[:, 0])
        return Judged(probabilities, scores.argmax(axis=1), fair, np.zeros(len(fair), bool))

    def judged(
        self, rows: Rows, subjects: Sequence[str] | None = None, scored: Judged | None = None
    ) -> Judged:
        """`subjects` are the rows' cells in the column that the model's folds were grouped by."""
        found, seen = scored or self.scored(rows), self.seen
        if seen is None or not len(seen.digests):
            return found
        digests = self.digests(rows)
        places = np.searchsorted(seen.digests, digests).clip(max=len(seen.digests) - 1)
        was_seen = seen.digests[places] == digests
        probabilities = np.where(was_seen[:, None], seen.probabilities[places], found.probabilities)
        choices = np.where(was_seen, seen.choices[places], found.choices)
        fair = ~np.isnan(probabilities[:, 0]) & (digests <= seen.limit[0])
        if subjects is not None and len(seen.subjects):
            remainders = subject_digests(subjects, self._salt) % len(seen.subjects)
            fair &= was_seen | (seen.subjects[remainders] == 0)
        return Judged(probabilities, choices, fair, was_seen)
