"""A bundle's `manifest.json`: everything about a model except its arrays."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, NonNegativeFloat, ValidationError, model_validator

from tabserve.bundles.fed import FedColumn, Feed
from tabserve.errors import BundleError, PickleError
from tabserve.inputs.schema import Frozen, Label, Schema, Value

FORMAT = 2
MANIFEST = "manifest.json"
ARRAYS = "arrays.npz"
PIPELINE = "pipeline.joblib"
FINDINGS = "findings.json"
SEEN = "seen.npz"
REPORT = "report.html"
RECIPE = "recipe.toml"


class Rates(Frozen):
    precision: float
    recall: float
    f1: float


class RocCurve(Frozen):
    false_positive_rate: tuple[float, ...]
    true_positive_rate: tuple[float, ...]


class ClassMeasures(Rates):
    """One class against the rest."""

    support: int
    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int
    roc_auc: float | None
    roc_curve: RocCurve | None
    average_precision: float | None = None


class ConfusionMatrix(Frozen):
    rows: Literal["actual"] = "actual"
    columns: Literal["predicted"] = "predicted"
    labels: tuple[Label, ...]
    counts: tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class NewTest:
    """The range, at 95%, of the log-loss on so many new rows."""

    rows: int
    low: float
    high: float

    def __str__(self) -> str:
        return (
            f"A new test has noise of its own. On {self.rows:,} rows, "
            f"expect a log-loss of {self.low:.3f} to {self.high:.3f}."
        )


class Evaluation(Frozen):
    """How well a model did on labelled rows. The intervals are at 95%."""

    method: str
    rows: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    baseline_accuracy: float
    average_accuracy: float
    log_loss: float
    log_loss_interval: tuple[float, float]
    roc_auc: float | None
    average_precision: float | None = None
    """Of the rarer of two classes, or the mean over more."""
    micro: Rates
    macro: Rates
    weighted: Rates
    per_class: dict[str, ClassMeasures]
    confusion_matrix: ConfusionMatrix

    @property
    def new_test(self) -> NewTest:
        """What a test of a third as many rows would find. Its own noise adds to the estimate's."""
        rows = max(self.rows // 3, 1)
        margin = (self.log_loss_interval[1] - self.log_loss) * (1 + self.rows / rows) ** 0.5
        return NewTest(rows, max(self.log_loss - margin, 0), self.log_loss + margin)


class RuleSettings(Frozen):
    """A rule as it is asked for: costs and benefits, or a label and one way to cut it off."""

    costs: dict[str, dict[str, NonNegativeFloat]] | None = None
    """By actual label, then by predicted label. An error that is not listed costs 1."""
    benefits: dict[str, dict[str, NonNegativeFloat]] | None = None
    """Likewise. A benefit is a negative cost."""
    label: Label | None = None
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    min_recall: Annotated[float, Field(gt=0, le=1)] | None = None
    min_precision: Annotated[float, Field(gt=0, le=1)] | None = None
    top: Annotated[float, Field(gt=0, lt=1)] | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        cuts = [self.threshold, self.min_recall, self.min_precision, self.top]
        given = sum(each is not None for each in cuts)
        if self.costs is None and self.benefits is None:
            is_valid = given == 1 and self.label is not None
        else:
            is_valid = given == 0
        if not is_valid:
            raise ValueError(
                "give either costs and benefits, or a label with one of threshold, min_recall, "
                "min_precision and top"
            )
        return self


class DecisionRule(Frozen):
    """How the label is chosen, where it is not simply the most probable class."""

    description: str
    costs: dict[str, dict[str, float]] | None = None
    label: Label | None = None
    min_recall: float | None = None
    min_precision: float | None = None
    top: float | None = None
    threshold: float | None = None

    @property
    def is_chosen(self) -> bool:
        """Whether someone set it, as opposed to its being how an imported model labels."""
        return self.costs is not None or self.threshold is not None


class Provenance(Frozen):
    created: str
    estimator: str
    source: str
    data_sha256: str
    rows: int
    credit: str | None = None
    libraries: dict[str, str]
    recipe: dict[str, JsonValue] | None = None
    coefficients: list[dict[str, JsonValue]] | None = None
    contains_training_rows: bool = False
    group: str | None = None
    time: str | None = None
    """The columns that its folds went by."""
    weight: str | None = None


class Probe(Frozen):
    """A made-up record and the pipeline's answer to it, which every load must reproduce."""

    features: dict[str, Value]
    probabilities: tuple[float, ...]


class Manifest(Frozen):
    format: int = FORMAT
    description: str | None = None
    limits: tuple[str, ...] = ()
    schema_: Schema = Field(alias="schema")
    labels: tuple[Label, ...] = Field(min_length=2)
    label_codes: dict[str, Label] = Field(default_factory=dict)
    """The table's own spelling of each label that the recipe renamed."""
    rule: DecisionRule | None = None
    evaluation: Evaluation | None = None
    provenance: Provenance
    engine: Literal["compiled", "joblib"] = "compiled"
    feed: Feed = "categorical"
    fed_columns: dict[str, FedColumn] = Field(default_factory=dict)
    program: dict[str, Any] | None = None
    background_texts: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """By text feature, a made-up text for each row of the background."""
    probes: tuple[Probe, ...] = Field(min_length=1)
    tolerance: float = Field(default=1e-9, le=1e-5)
    checksums: dict[str, str] = Field(default_factory=dict)


def _digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def dump_manifest(manifest: Manifest) -> bytes:
    content = manifest.model_dump(mode="json", by_alias=True)
    return json.dumps({**content, "digest": _digest(content)}, indent=1).encode() + b"\n"


def read_manifest(bundle: Path) -> Manifest:
    try:
        content = json.loads((bundle / MANIFEST).read_bytes())
        if content["format"] > FORMAT:
            raise BundleError(
                f"it has format {content['format']}, and this tabserve reads up to {FORMAT}. "
                "Upgrade tabserve"
            )
        if content.pop("digest") != _digest(content):
            raise BundleError(f"its {MANIFEST} was changed after it was written")
        return Manifest.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise BundleError(f"its {MANIFEST} is invalid at {place}: {first['msg']}") from None
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise BundleError(f"its {MANIFEST} cannot be read ({error})") from None


def read_file(bundle: Path, manifest: Manifest, name: str) -> bytes:
    """One of a bundle's files, if it still matches its checksum."""
    try:
        content = (bundle / name).read_bytes()
    except OSError as error:
        raise BundleError(f"its {name} cannot be read ({error.strerror})") from None
    if hashlib.sha256(content).hexdigest() != manifest.checksums.get(name):
        raise BundleError(f"its {name} is truncated or was changed")
    return content


def is_as_published(bundle: Path, release: str) -> bool:
    """Whether `release` compiled the bundle, and no file of it has changed since.

    It was loaded and its probes were replayed before it was published, so it will load again.
    """
    try:
        manifest = read_manifest(bundle)
        for name in manifest.checksums:
            read_file(bundle, manifest, name)
    except BundleError:
        return False
    made_by = manifest.provenance.libraries.get("tabserve")
    return manifest.engine == "compiled" and made_by == release


def refusal(bundle: Path, reason: object) -> BundleError:
    kind = PickleError if isinstance(reason, PickleError) else BundleError
    return kind(f"Bundle {bundle.parent.name}/{bundle.name} is refused: {reason}.")
