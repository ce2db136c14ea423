"""What the commands print. Results go to standard output, and everything else to standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tabserve.bundles.manifest import Evaluation


def plain(text: str) -> str:
    """A table's text must not be able to steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def notify(text: str) -> None:
    print(plain(text), file=sys.stderr)


def keep_best(finished: int) -> bool:
    """After Ctrl-C, ask whether to go on with the candidates so far. A script is never asked."""
    if not sys.stdin.isatty():
        return False
    notify(
        f"Interrupted. Press Enter to use the best of the {finished} finished so far, "
        "or Ctrl-C again to stop."
    )
    return sys.stdin.readline().lower() in ("\n", "y\n", "yes\n")


def show(text: str = "") -> None:
    print(plain(text), flush=True)


def show_json(content: object) -> None:
    """In ASCII, which any terminal or pipe carries unchanged."""
    print(json.dumps(content))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Figures are set to the right. Nothing is cut to fit, so the output can be piped."""
    from rich.cells import cell_len

    rows = list(rows)
    figures = [any(isinstance(row[at], int | float) for row in rows) for at in range(len(header))]
    lines = [
        [f"{cell:.4f}" if isinstance(cell, float) else plain(str(cell)) for cell in row]
        for row in [header, *rows]
    ]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = (
            gap + cell if right else cell + gap
            for cell, gap, right in zip(line, gaps, figures, strict=True)
        )
        show("  ".join(cells).rstrip())
    show()


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal. Elsewhere, as in a log, a line at each quarter."""
    if not sys.stderr.isatty():
        quarters = 0

        def note_quarter(done: int, total: int) -> None:
            nonlocal quarters
            if (reached := 4 * done // max(total, 1)) > quarters:
                quarters = reached
                notify(f"{title}: {done / total:.0%}")

        yield note_quarter
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def show_evaluation(evaluation: Evaluation) -> None:
    show_table(
        ["class", "precision", "recall", "f1", "roc_auc", "rows"],
        [
            (
                label,
                each.precision,
                each.recall,
                each.f1,
                "" if each.roc_auc is None else each.roc_auc,
                each.support,
            )
            for label, each in evaluation.per_class.items()
        ],
    )
    show_table(
        ["measure", "score", "95% interval"],
        [
            (
                "accuracy",
                evaluation.accuracy,
                "{:.4f} to {:.4f}".format(*evaluation.accuracy_interval),
            ),
            (
                "log_loss",
                evaluation.log_loss,
                "{:.4f} to {:.4f}".format(*evaluation.log_loss_interval),
            ),
            ("average_accuracy", evaluation.average_accuracy, ""),
            ("average_precision", evaluation.average_precision or 0.0, ""),
            ("macro_f1", evaluation.macro.f1, ""),
            ("majority baseline accuracy", evaluation.baseline_accuracy, ""),
        ],
    )
    show(evaluation.method)
