"""The commands that measure versions on labelled rows."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from tabserve.cli import options as o
from tabserve.cli.journal import Journal
from tabserve.cli.terminal import notify, show, show_evaluation, show_json, show_table
from tabserve.errors import TabserveError

if TYPE_CHECKING:
    from tabserve.analysis.comparison import Comparison
    from tabserve.analysis.segments import Segments

app = Typer()


@app.command()
@o.reads_a_table
def evaluate(
    reading: o.Reading,
    name: o.Name,
    table: o.TablePath,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Also measure each of this column's segments.")
    ] = None,
    as_json: o.AsJson = False,
    strict: o.Strict = False,
    models: o.Models = None,
    version: o.Version = None,
    allow_pickle: o.AllowPickle = False,
) -> None:
    """Measure a model on new labelled rows."""
    from tabserve.batch.comparing import evaluate_table
    from tabserve.cli.opening import open_model, table_for

    model = open_model(models, name, version, allow_pickle)
    with table_for(model, table, reading) as opened:
        measured = evaluate_table(model, opened, strict=strict, by=by)
    evaluation, segments = measured.evaluation, measured.segments
    for line in measured.let_through:
        notify(line)
    if as_json:
        extra = {"by": segments.model_dump(mode="json")} if segments else {}
        show_json(evaluation.model_dump(mode="json") | extra)
        return
    counts = zip(model.label_names, evaluation.confusion_matrix.counts, strict=True)
    show_table(["actual \\ predicted", *model.label_names], [(name, *row) for name, row in counts])
    show_evaluation(evaluation)
    if segments:
        _show_segments(segments)


def _show_segments(found: Segments) -> None:
    def within(value: float | None, interval: tuple[float, float] | None) -> str:
        return f"{value:.3f} ({interval[0]:.3f} to {interval[1]:.3f})" if interval else ""

    show()
    show(f"By {found.column}, with 95% intervals. The rates are those of {found.label!r}.")
    show_table(
        [found.column, "rows", "accuracy", "log_loss", "roc_auc"],
        [
            (
                *(each.value, each.rows),
                within(each.evaluation.accuracy, each.evaluation.accuracy_interval),
                within(each.evaluation.log_loss, each.evaluation.log_loss_interval),
                "" if each.evaluation.roc_auc is None else each.evaluation.roc_auc,
            )
            for each in found.segments
        ],
    )
    show_table(
        [found.column, "selected", "recall", "observed", "predicted less observed", ""],
        [
            (
                each.value,
                within(each.selection_rate, each.selection_rate_interval),
                within(each.recall, each.recall_interval),
                each.observed_share,
                within(each.predicted_share - each.observed_share, each.calibration_gap_interval),
                "too small to judge" if each.too_small else "",
            )
            for each in found.segments
        ],
    )


@app.command()
@o.reads_a_table
def compare(
    reading: o.Reading,
    name: o.Name,
    first: Annotated[str, Argument(metavar="VERSION", help="The version to measure against.")],
    second: Annotated[str, Argument(metavar="VERSION", help="The version to judge.")],
    table: Annotated[Path | None, Argument(help="Labelled rows, instead of a journal's.")] = None,
    journal: Journal = None,
    as_json: o.AsJson = False,
    models: o.Models = None,
    allow_pickle: o.AllowPickle = False,
) -> None:
    """Set two versions side by side on the same rows, as the promotion gate does."""
    from tabserve.analysis.judging import Judge
    from tabserve.batch.comparing import compare_on_journal, compare_on_table
    from tabserve.cli.opening import open_model, table_for

    one, other = (open_model(models, name, version, allow_pickle) for version in (first, second))
    if table is not None:
        with table_for(other, table, reading) as opened:
            comparison = compare_on_table(one, other, opened)
    elif journal is not None:
        comparison = compare_on_journal(one, other, journal)
    else:
        raise TabserveError("Name a table of labelled rows, or a --journal that has outcomes.")
    for model in one, other:
        if not Judge(model).knows_its_rows:
            notify(
                f"Version {model.version} is flattered by any of these rows that it was trained on."
            )
    verdict = f"Against version {first}, version {second} {comparison.verdict}."
    if as_json:
        content = comparison.model_dump(mode="json") | {"verdict": verdict}
        show_json({"model": name, "versions": [first, second], **content})
    else:
        _show_comparison(comparison, first, second)
        show(verdict)


def _show_comparison(comparison: Comparison, first: str, second: str) -> None:
    header = ["lower is better", f"version {first}", f"version {second}", "guessing", "difference"]
    lines = [
        (
            *(each.measure, each.first, each.second, each.guessing, each.difference),
            "{:+.4f} to {:+.4f}".format(*each.interval),
        )
        for each in comparison.differences
    ]
    if lines:
        show_table([*header, "95% interval"], lines)
        show(f"Their labels differ on {comparison.disagreement:.1%} of {comparison.rows:,} rows.")
    if comparison.left_out:
        show(f"{comparison.left_out:,} rows were left out, since a version was trained on them.")
