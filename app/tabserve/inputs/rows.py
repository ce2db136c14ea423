"""The values that pass between validation, the engine and the replies."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]
Indices = NDArray[np.int64]


class Notice(TypedDict):
    """A warning about one feature of a row that was scored all the same."""

    feature: str
    code: str
    message: str


# These two are made once a request, where a frozen dataclass would cost half a microsecond more.
@dataclass(slots=True)
class Rows:
    """Valid rows. `values` has a column per feature, NaN where missing; text is kept apart."""

    values: Matrix
    texts: dict[int, list[str]]
    warnings: dict[int, list[Notice]]

    def take(self, indices: Indices) -> Rows:
        texts = {at: [column[index] for index in indices] for at, column in self.texts.items()}
        return Rows(self.values[indices], texts, {})


@dataclass(slots=True)
class Scores:
    """Each row's probabilities, the index of its label, that label's probability, its warnings."""

    probabilities: Matrix
    choices: Indices
    confidence: Matrix
    warnings: dict[int, list[Notice]]
