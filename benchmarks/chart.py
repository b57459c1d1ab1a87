"""Recall against speed: one panel for each dataset and k."""

import math
from pathlib import Path

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, NullLocator

from benchmarks.peers import PEERS
from benchmarks.results import OURS, DatasetResult, Results

COLUMNS = 3
_PALETTE = [to_hex(colormaps["tab20"](shade)) for shade in (*range(0, 20, 2), *range(1, 20, 2))]
COLOURS = {OURS: "black"} | dict(zip(PEERS, _PALETTE, strict=False))
HIGHEST_RECALL = 0.9999
"""Where recall 1 is drawn, as the axis stretches without end towards it."""


def draw(results: Results, path: Path) -> None:
    panels = [(data, k) for data in results.datasets for k in sorted({g.k for g in data.goals})]
    columns, rows = min(len(panels), COLUMNS), math.ceil(len(panels) / COLUMNS)
    figure = Figure(figsize=(2 + 4.2 * columns, 0.4 + 3.6 * rows), layout="constrained")
    threads = results.threads[0]
    for number, (data, k) in enumerate(panels, 1):
        _draw_panel(figure.add_subplot(rows, columns, number), data, k, threads)
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(handles=[lines[n] for n in COLOURS if n in lines], loc="outside right center")
    figure.suptitle(f"{results.cpu}, {threads} thread{'s' * (threads > 1)}, one batch")
    figure.savefig(path, dpi=130)


def _draw_panel(axes: Axes, data: DatasetResult, k: int, threads: int) -> None:
    for library, colour in COLOURS.items():
        entries = [e for e in data.entries if (e.library, e.goal.k) == (library, k)]
        speeds = [(_place(e.goal.recall), e.best_qps(threads)) for e in entries]
        if reached := sorted(point for point in speeds if point[1]):
            width = 2.5 if library == OURS else 1.3
            axes.plot(*zip(*reached, strict=True), "o-", color=colour, lw=width, label=library)
        for entry in entries:
            recalls = [_place(point.recall) for point in entry.points]
            axes.plot(recalls, [point.qps for point in entry.points], ".", color=colour, alpha=0.4)
    targets = [goal.recall for goal in data.goals if goal.k == k]
    axes.set(xscale="logit", yscale="log", xlabel=f"recall@{k}", ylabel="queries per second")
    axes.set_title(data.name, parse_math=False)
    axes.set_xticks([_place(target) for target in targets], [str(target) for target in targets])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(EngFormatter())
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)


def _place(recall: float) -> float:
    return min(max(recall, 1 - HIGHEST_RECALL), HIGHEST_RECALL)
