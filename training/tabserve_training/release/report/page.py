"""Fills the report's template. Jinja escapes everything that came from the user's table."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from tabserve.analysis.decisions import Labelled, effects_by_threshold, label_of_interest
from tabserve.inputs.spellings import as_text
from tabserve.runtime.model import Model
from tabserve_training.release.report import plots, summary
from tabserve_training.release.report.content import MAX_COEFFICIENTS, Findings


def render_report(model: Model, rows: Labelled | None, findings: Findings) -> bytes:
    """`rows` are those that the model's evaluation was measured on."""
    environment = Environment(
        loader=PackageLoader("tabserve_training.release.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["label"] = as_text
    environment.filters["score"] = lambda value: "n/a" if value is None else f"{value:.3f}"
    environment.filters["percent"] = lambda value: f"{value:.1%}"
    environment.tests["plot"] = lambda figure: isinstance(figure, plots.Plot)
    manifest, figures = model.manifest, dict[str, object]()
    if manifest.evaluation and rows:
        classes = plots.drawn_classes(
            [each.support for each in manifest.evaluation.per_class.values()]
        )
        sought = label_of_interest(rows, manifest.rule)
        # One of two classes tells the whole story.
        moved = classes if len(model.labels) > 2 else [sought]
        figures = {
            "classes": classes,
            "curves": plots.curves(rows, classes),
            "effects": plots.effects(model, findings.importance, moved),
            "moved": moved,
            "sought": model.labels[sought],
            "thresholds": effects_by_threshold(rows, sought, manifest.rule),
        }
    page = environment.get_template("report.html").render(
        name=model.name,
        manifest=manifest,
        features={feature.name: feature for feature in model.schema.features},
        evaluation=manifest.evaluation,
        findings=findings,
        figures=figures,
        verdict=summary.verdict(manifest),
        limits=[each for each in manifest.limits if not each.startswith(summary.SHORTCOMING)],
        mistakes=manifest.evaluation and summary.commonest_mistakes(manifest.evaluation),
        weak_classes=summary.weak_classes(manifest.evaluation) if manifest.evaluation else [],
        rows_to_judge_by=summary.ROWS_TO_JUDGE_BY,
        max_coefficients=MAX_COEFFICIENTS,
    )
    return page.encode()
