"""The contract that every step keeps."""

from abc import ABC, abstractmethod
from typing import Annotated

import numpy as np

from tabserve.errors import BundleError
from tabserve.inputs.rows import Indices, Matrix

# A step's array fields say their type and number of dimensions, which loading enforces.
Floats1 = Annotated[Matrix, np.float64, 1]
Floats2 = Annotated[Matrix, np.float64, 2]
Floats3 = Annotated[Matrix, np.float64, 3]
Ints1 = Annotated[Indices, np.int64, 1]
Ints2 = Annotated[Indices, np.int64, 2]


class Step(ABC):
    """A function from a matrix to a matrix, row by row. It never changes its input."""

    @abstractmethod
    def check(self, width: int) -> int:
        """Return the output's width, or raise unless running on `width` columns stays in bounds."""

    @abstractmethod
    def run(self, x: Matrix) -> Matrix: ...

    @property
    def is_lean(self) -> bool:
        """Whether all that it holds for a row is a few numbers, however large the model is."""
        return False

    def require(self, condition: object, what: str) -> None:
        if not condition:
            raise BundleError(f"its {type(self).__name__} step has {what}")


class TextStep(ABC):
    """Makes further input columns of one text feature."""

    feature: int

    @property
    @abstractmethod
    def width(self) -> int:
        """How many columns it adds."""

    @abstractmethod
    def check(self, width: int) -> None:
        """Raise unless writing to an input of `width` columns stays in bounds."""

    @abstractmethod
    def write(self, texts: list[str], out: Matrix) -> None:
        """`out` has a row for each text, and zeros in this step's columns."""


def within(indices: Indices, stop: int | Indices, start: int = 0) -> bool:
    return bool(np.all((indices >= start) & (indices < stop)))


def is_partition(offsets: Indices, parts: int, total: int) -> bool:
    """Whether `offsets` cuts `total` items into `parts` consecutive runs."""
    return (
        len(offsets) == parts + 1
        and offsets[0] == 0
        and offsets[-1] == total
        and within(offsets, total + 1)
        and bool(np.all(np.diff(offsets) >= 0))
    )
