"""A loaded bundle: valid rows in, scores out."""

import time
import zlib
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Protocol

import numpy as np

from tabserve.bundles.bundle import Sections, read_arrays
from tabserve.bundles.manifest import Manifest, read_manifest, refusal
from tabserve.bundles.migration import migrated
from tabserve.bundles.rules import rule_step
from tabserve.engine.kernels import kernel
from tabserve.engine.step import Step
from tabserve.errors import BundleError, InvalidInputError, PickleError, Problem, TabserveError
from tabserve.inputs.dates import format_date
from tabserve.inputs.rows import Indices, Matrix, Notice, Rows, Scores
from tabserve.inputs.schema import Feature
from tabserve.inputs.spellings import as_text
from tabserve.inputs.validation import Reading, Validator


class Engine(Protocol):
    def run(self, rows: Rows) -> tuple[Matrix, Matrix]:
        """Each row's probabilities, and the scores whose largest is its label."""


@dataclass(frozen=True)
class Ruled:
    """A pickled pipeline whose labels follow a decision rule. A program holds its own."""

    engine: Engine
    rule: Step

    def run(self, rows: Rows) -> tuple[Matrix, Matrix]:
        probabilities = self.engine.run(rows)[0]
        return probabilities, self.rule.run(probabilities)


class Model:
    def __init__(self, path: Path, manifest: Manifest, engine: Engine, sections: Sections) -> None:
        self.path = path
        self.name, self.version = path.parent.name, path.name
        # A deleted model's name and version can come back with other contents.
        contents = repr((manifest.checksums, manifest.labels, manifest.provenance.created))
        self.key = f"{self.name}/{self.version}/{zlib.crc32(contents.encode()):x}"
        self.manifest = manifest
        self.schema = manifest.schema_
        self.labels = manifest.labels
        self.label_names = tuple(map(as_text, self.labels))
        self.label_array = np.array(self.labels, object)
        self.engine = engine
        self.sections = sections
        self.validator = Validator(self.schema)
        # Tables can bring any number of notations, so only the latest few validators are kept.
        self._validator_for = lru_cache(maxsize=16)(partial(Validator, self.schema))
        self._seen = np.array([_seen_range(feature) for feature in self.schema.features])

    def validator_for(self, reading: Reading) -> Validator:
        return self.validator if reading == self.validator.reading else self._validator_for(reading)

    def score(self, rows: Rows) -> Scores:
        probabilities, scores = self.engine.run(rows)
        choices, confidence = np.empty(len(scores), np.int64), np.empty(len(scores))
        if _choose(rows.values, self._seen, probabilities, scores, choices, confidence):
            self._review(rows, confidence)
        return Scores(probabilities, choices, confidence, rows.warnings)

    def are_ordinary(self, rows: Rows) -> bool:
        """Whether no value is missing, new or outside the training range."""
        return bool(np.all((rows.values >= self._seen[:, 0]) & (rows.values <= self._seen[:, 1])))

    @cached_property
    def seconds_per_row(self) -> float:
        """Roughly what scoring costs, so that a server can tell long work from short."""
        rows = self.validator.records([self.schema.example()] * 16)
        timings = []
        for _ in range(3):
            start = time.perf_counter()
            self.engine.run(rows)
            timings.append(time.perf_counter() - start)
        return min(timings) / len(rows.values)

    @cached_property
    def _notices(self) -> list[Notice]:
        return [_unseen(feature) for feature in self.schema.features]

    def _review(self, rows: Rows, confidence: Matrix) -> None:
        # An imported pipeline can have a domain that its schema cannot state, as with a logarithm.
        if undefined := np.flatnonzero(np.isnan(confidence)).tolist():
            message = "The model's preprocessing is undefined for these values."
            raise InvalidInputError([Problem((row,), message, "value_error") for row in undefined])
        outside = (rows.values < self._seen[:, 0]) | (rows.values > self._seen[:, 1])
        for row, column in np.argwhere(outside).tolist():
            rows.warnings.setdefault(row, []).append(self._notices[column])

    def replay_probes(self) -> None:
        probes = self.manifest.probes
        found = self.score(self.validator.records([probe.features for probe in probes]))
        # Another processor may round differently from the one that verified the bundle.
        expected, tolerance = (
            [probe.probabilities for probe in probes],
            self.manifest.tolerance * 10,
        )
        if not np.allclose(found.probabilities, expected, rtol=0, atol=tolerance):
            raise BundleError("it does not reproduce the answers that were stored with it")


def load_model(path: Path, *, allow_pickle: bool = False) -> Model:
    """Open a bundle, or refuse it by name."""
    try:
        manifest = read_manifest(path)
        program, sections = read_arrays(path, manifest)
        manifest = migrated(manifest, sections)
        engine: Engine | None = program
        if engine is None:
            if not allow_pickle:
                raise PickleError(
                    "it is a pickle, which runs code. If you trust it, pass --allow-pickle"
                )
            from tabserve.runtime.pickled import load_pickled

            engine = load_pickled(path, manifest, allow_pickle)
            if rule := rule_step(manifest.rule, manifest.labels):
                engine = Ruled(engine, rule)
        model = Model(path, manifest, engine, sections)
        model.replay_probes()
    except Exception as error:  # The file is untrusted, so any failure is the bundle's.
        reason = error if isinstance(error, TabserveError) else f"it fails to load ({error!r})"
        raise refusal(path, reason) from error
    return model


def _seen_range(feature: Feature) -> tuple[float, float]:
    if feature.kind == "category":
        return 0, len(feature.categories) - 1
    if feature.low is None or feature.high is None:
        return -np.inf, np.inf
    return feature.low, feature.high


def _unseen(feature: Feature) -> Notice:
    if feature.kind == "category":
        message = "This category was rare or not seen in training, so it is scored as a rare one."
        return Notice(feature=feature.name, code="unknown_category", message=message)
    show = format_date if feature.kind == "date" else as_text
    low, high = show(feature.low or 0.0), show(feature.high or 0.0)
    message = f"Outside the training range, {low} to {high}."
    return Notice(feature=feature.name, code="out_of_range", message=message)


@kernel()
def _choose(
    values: Matrix,
    seen: Matrix,
    probabilities: Matrix,
    scores: Matrix,
    choices: Indices,
    confidence: Matrix,
) -> int:
    """Pick each row's label, and count what needs review: NaN, or a value outside `seen`."""
    outside = 0
    for row in range(len(scores)):
        best = 0
        for label in range(1, scores.shape[1]):
            best = label if scores[row, label] > scores[row, best] else best
        choices[row], confidence[row] = best, probabilities[row, best]
        outside += confidence[row] != confidence[row]
        for at in range(len(seen)):
            outside += (values[row, at] < seen[at, 0]) | (values[row, at] > seen[at, 1])
    return outside
