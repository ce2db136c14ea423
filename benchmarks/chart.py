"""The chart of one-row throughput for the performance page."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure


def draw(results: Sequence[Sequence[Any]], path: Path) -> None:
    """`results` has the rows of the serving table. tabserve's bar is its slowest kind of body."""
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    titles = {"iris": "iris, logistic regression", "forest": "200-tree forest, 30 features"}
    for axes, (model, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        rates: dict[str, float] = {}
        for name, rows, peer, ours, theirs, _ in results:
            if name == model and rows == 1:
                rates["tabserve"] = min(ours, rates.get("tabserve", ours))
                rates[peer.split(",")[0]] = max(theirs, rates.get(peer.split(",")[0], 0))
        names = sorted(rates, key=rates.__getitem__)
        colours = ["#1f6feb" if name == "tabserve" else "#b6bec8" for name in names]
        axes.bar_label(
            axes.barh(names, [rates[name] for name in names], color=colours),
            fmt="{:,.0f}",
            padding=3,
        )
        axes.set(title=title, xticks=[], xlabel="One-row requests a second, on one core")
        axes.margins(x=0.2)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tabserve"}):
        figure.savefig(path, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
