"""What the trainer and the importer hand over to be packaged."""

from dataclasses import dataclass, field
from typing import Any

from tabserve.bundles.manifest import DecisionRule
from tabserve.engine.program import Program
from tabserve.inputs.rows import Indices, Matrix, Rows
from tabserve.inputs.schema import Label
from tabserve.runtime.pickled import Pickled
from tabserve_training.data.raw import RawTable
from tabserve_training.release.report.content import Findings
from tabserve_training.search.honesty import HeldOut


@dataclass(frozen=True)
class Origin:
    """Where a model came from: the part of its provenance that only its maker knows."""

    estimator: str
    source: str
    data_sha256: str
    contains_training_rows: bool
    credit: str | None = None
    recipe: dict[str, Any] | None = None
    group: str | None = None
    time: str | None = None
    weight: str | None = None


@dataclass(frozen=True, eq=False)
class WholeTable:
    """Every row that went into a model, hold-out included: as written, as read, and its label."""

    table: RawTable
    rows: Rows
    actual: Indices | None


@dataclass(frozen=True, eq=False)
class Draft:
    """A verified model that is ready to be written down."""

    original: Pickled
    program: Program | None
    rows: Rows
    held_out: HeldOut | None
    """The predictions that its evaluation is measured on, if it has labelled rows."""
    is_cross_validated: bool
    """Whether those are known to be of rows that it was not fitted on. An import's are not."""
    origin: Origin
    findings: Findings
    sample: WholeTable | None = None
    weights: Matrix | None = None
    """Of the `rows`."""
    description: str | None = None
    limits: tuple[str, ...] = ()
    label_codes: dict[str, Label] = field(default_factory=dict)
    rule: DecisionRule | None = None
    tolerance: float = 1e-9
    recipe_toml: bytes | None = None
