"""How well a version did on the rows that it answered, from running sums."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import BaseModel

from tabserve.analysis.measures import Z_95, wilson_interval
from tabserve.bundles.manifest import Rates

# Log-loss has long tails, so its interval must clear the promised one by this much.
LOSS_RATIO, LOSS_MARGIN = 1.1, 0.01
ROWS_TO_JUDGE_BY = 30


class Measures(BaseModel):
    """The intervals are at 95%."""

    rows: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    log_loss: float
    log_loss_interval: tuple[float, float]

    def is_clearly_below(self, promised: Measures) -> bool:
        if self.rows < ROWS_TO_JUDGE_BY:
            return False
        highest_loss = promised.log_loss_interval[1] * LOSS_RATIO + LOSS_MARGIN
        is_less_accurate = self.accuracy_interval[1] < promised.accuracy_interval[0]
        return is_less_accurate or self.log_loss_interval[0] > highest_loss


class LiveClass(Rates):
    support: int


class Live(Measures):
    """One version's rows that have an outcome."""

    promised: Measures | None
    """What training measured."""
    recent: Measures
    """The latest hours of predictions that together have enough outcomes to judge by."""
    has_fallen: bool
    """Whether the recent measures are clearly worse than the promised ones."""
    per_class: dict[str, LiveClass]
    periods: dict[str, Measures]
    """By the first day of each period in which the predictions were made."""


@dataclass
class Report:
    """By model and then version, the measures of what was served and of what ran in shadow."""

    served: dict[str, dict[str, Live]] = field(default_factory=dict)
    shadow: dict[str, dict[str, Live]] = field(default_factory=dict)


class Sums(NamedTuple):
    rows: int = 0
    correct: int = 0
    loss: float = 0.0
    squared_loss: float = 0.0

    def plus(self, other: Sums) -> Sums:
        return Sums(
            self.rows + other.rows,
            self.correct + other.correct,
            self.loss + other.loss,
            self.squared_loss + other.squared_loss,
        )

    def measures(self) -> Measures:
        accuracy, loss = self.correct / self.rows, max(self.loss / self.rows, 0)
        variance = max(self.squared_loss / self.rows - loss**2, 0) / max(self.rows - 1, 1)
        margin = Z_95 * variance**0.5
        return Measures(
            rows=self.rows,
            accuracy=accuracy,
            accuracy_interval=wilson_interval(accuracy, self.rows),
            log_loss=loss,
            log_loss_interval=(max(loss - margin, 0), loss + margin),
        )
