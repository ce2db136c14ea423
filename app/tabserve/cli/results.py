"""What is printed about a version that has just been made."""

import shlex
from pathlib import Path

from tabserve.cli.terminal import notify, show, show_evaluation, show_table
from tabserve_training.release.publishing import Published
from tabserve_training.release.report.content import Findings

LEADERBOARD_LINES = 12


def show_published(published: Published, models: Path | None) -> None:
    manifest, name, version = published.manifest, published.path.parent.name, published.path.name
    show()
    _show_leaderboard(published.draft.findings)
    terms = manifest.provenance.coefficients
    if terms and "standard_error" in terms[0]:
        show_table(
            list(terms[0]),
            [[f"{v:.6g}" if isinstance(v, float) else v for v in term.values()] for term in terms],
        )
    if manifest.evaluation:
        show_evaluation(manifest.evaluation)
        show(str(manifest.evaluation.new_test))
    for limit in manifest.limits:
        show(limit)
    if manifest.rule:
        show(manifest.rule.description)
    show()
    show(f"Wrote {name} version {version} to {published.path}, with its report.")
    if published.objections:
        show("It is not the current version, because:")
        for reason in published.objections:
            show(f"  {reason}")
        command = ["tabserve", "promote", name, version]
        if models:
            command += ["--models", str(models)]
        if manifest.engine == "joblib":
            command.append("--allow-pickle")
        show(f"To serve it all the same: {shlex.join(command)}")


def _show_leaderboard(findings: Findings) -> None:
    measures = list(dict.fromkeys(["log_loss", "accuracy", findings.measure]))
    lines = []
    for place, each in enumerate(findings.leaderboard):
        if place < LEADERBOARD_LINES or each.weight or each.name == "majority baseline":
            scores = [each.log_loss, each.accuracy, each.measured][: len(measures)]
            lines.append((*scores, f"{each.weight:.0%}" if each.weight else "", each.name))
    if lines:
        show_table([*measures, "weight", "candidate, out of fold"], lines)
    for candidate, reason in findings.skipped.items():
        notify(f"Skipped {candidate}: {reason}")
