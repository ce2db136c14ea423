"""The server at one moment, and `/metrics` as JSON."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import BaseModel

from tabserve.analysis.drift import MIN_ROWS, stability_index
from tabserve.api.monitoring.journalling import Journalling, JournalStatus
from tabserve.api.monitoring.traffic import LATENCY_SECONDS, Totals, Traffic
from tabserve.bundles.manifest import Evaluation
from tabserve.bundles.store import Trial
from tabserve.errors import TabserveError
from tabserve.inputs.rows import Indices
from tabserve.journal.measures import Live, Report
from tabserve.runtime.model import Model
from tabserve.runtime.registry import SPARE_VERSIONS, Registry


class Latency(BaseModel):
    """Time inside the server. Percentiles are interpolated within histogram buckets."""

    mean_ms: float | None = None
    p50_ms: float | None = None
    p95_ms: float | None = None
    p99_ms: float | None = None


class ModelTraffic(BaseModel):
    """Prediction requests since the server started, over all workers and versions."""

    rows: int
    requests: int
    errors: int
    latency: Latency
    labels: dict[str, int]


class Drift(BaseModel):
    """Each feature's stability index, once there are enough recent rows. Over 0.25 is large."""

    rows: int
    min_rows: int = MIN_ROWS
    features: dict[str, float]


class Estimate(BaseModel):
    """The accuracy that recent probabilities imply, if they are still well calibrated.

    It needs no outcomes, and so it cannot see a change in what the features mean.
    """

    rows: int
    min_rows: int = MIN_ROWS
    estimated_accuracy: float | None = None


class ShadowMetrics(BaseModel):
    """A shadow's rows since the server started, by how they compare with the answers."""

    agreed: int = 0
    differed: int = 0
    refused: int = 0
    skipped: int = 0
    live: Live | None = None
    """How it would have done on the rows that have an outcome."""


class ModelMetrics(BaseModel):
    version: str
    evaluation: Evaluation | None
    traffic: ModelTraffic
    drift: dict[str, Drift]
    expected: dict[str, Estimate]
    live: dict[str, Live]
    """By version, the measures of the answers that have an outcome in the journal."""
    shadow: dict[str, ShadowMetrics]


class Metrics(BaseModel):
    models: dict[str, ModelMetrics]
    journal: JournalStatus | None


@dataclass(frozen=True)
class Snapshot:
    current: Mapping[str, Model]
    others: list[Model]
    """Other versions that answered recent traffic."""
    refused: Mapping[str, str]
    trials: Mapping[str, Trial]
    totals: Totals
    journal: JournalStatus | None
    report: Report

    @classmethod
    def take(cls, registry: Registry, traffic: Traffic, journal: Journalling | None) -> Self:
        current, totals, busy = registry.models, traffic.totals(), []
        for key, recent in totals.recent.items():
            name, version, _ = key.split("/")
            if name in current and current[name].version != version and recent.rows >= MIN_ROWS:
                busy.append((int(version), name, key))
        others = []
        # The bundle holds the training distribution, and another worker may have loaded it.
        for number, name, key in sorted(busy)[1 - SPARE_VERSIONS :]:
            with suppress(TabserveError):
                if (model := registry.get(name, str(number))).key == key:
                    others.append(model)
        refused = registry.refused_trials | registry.refused
        status, report = (
            (JournalStatus.of(totals), journal.report()) if journal else (None, Report())
        )
        return cls(current, others, refused, registry.trials, totals, status, report)

    def as_json(self) -> Metrics:
        models = {name: self._metrics(each) for name, each in self.current.items()}
        return Metrics(models=models, journal=self.journal)

    def shadows(self, name: str) -> dict[str, ShadowMetrics]:
        found = {
            version: ShadowMetrics(live=live)
            for version, live in self.report.shadow.get(name, {}).items()
        }
        for (kind, model, *rest), rows in self.totals.events.items():
            if kind == "shadow" and model == name:
                version, result = rest
                setattr(found.setdefault(version, ShadowMetrics()), result, rows)
        return found

    def labels_by_version(self, model: Model) -> dict[str, dict[str, int]]:
        """The rows that got each label, from each version of a current model."""
        found = {model.version: dict.fromkeys(model.label_names, 0)}
        for (name, version), counts in self.totals.labels.items():
            if name == model.name:
                found[version] = found.get(version, {}) | counts
        return found

    def drift(self, model: Model) -> Drift:
        recent = self.totals.recent.get(model.key)
        if recent is None or recent.rows < MIN_ROWS:
            return Drift(rows=recent.rows if recent else 0, features={})
        indices = stability_index(model.sections.drift_counts, recent.bins).round(4).tolist()
        paired = zip(model.schema.features, indices, strict=True)
        # A text has no bins, and a date moves on whether or not anything has changed.
        features = {each.name: index for each, index in paired if each.kind not in ("text", "date")}
        return Drift(rows=recent.rows, features=features)

    def estimate(self, model: Model) -> Estimate:
        recent = self.totals.recent.get(model.key)
        if recent is None or recent.rows < MIN_ROWS:
            return Estimate(rows=recent.rows if recent else 0)
        accuracy = round(recent.confidence / recent.rows, 4)
        return Estimate(rows=recent.rows, estimated_accuracy=accuracy)

    def _metrics(self, model: Model) -> ModelMetrics:
        versions = [model, *(each for each in self.others if each.name == model.name)]
        return ModelMetrics(
            version=model.version,
            evaluation=model.manifest.evaluation,
            traffic=self._traffic(model),
            drift={each.version: self.drift(each) for each in versions},
            expected={each.version: self.estimate(each) for each in versions},
            live=self.report.served.get(model.name, {}),
            shadow=self.shadows(model.name),
        )

    def _traffic(self, model: Model) -> ModelTraffic:
        counts, errors = np.zeros(len(LATENCY_SECONDS) + 2, np.int64), 0
        for key, part in self.totals.requests.items():
            if key.model == model.name:
                counts += part
                if key.status >= 400:
                    errors += int(part[:-1].sum())
        labels: Counter[str] = Counter()
        for each in self.labels_by_version(model).values():
            labels.update(each)
        return ModelTraffic(
            rows=labels.total(),
            requests=int(counts[:-1].sum()),
            errors=errors,
            latency=_latency(counts),
            labels=labels,
        )


def _latency(counts: Indices) -> Latency:
    below = np.append(0, counts[:-2].cumsum())
    total = counts[:-1].sum()
    if not total:
        return Latency()
    bounds = np.array([0, *LATENCY_SECONDS]) * 1e3
    p50, p95, p99 = np.interp(np.array([0.5, 0.95, 0.99]) * total - 1e-9, below, bounds).round(4)
    return Latency(mean_ms=round(counts[-1] / total / 1e6, 4), p50_ms=p50, p95_ms=p95, p99_ms=p99)
