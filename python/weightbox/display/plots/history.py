"""A history's metrics, with a line for each run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..lineage_pages import metric_names
from . import canvas

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ...record import Record

_PANELS_ACROSS = 3
_STEP = "step"


def _lines(records: Sequence[Record]) -> list[list[Record]]:
    """Records without a run's label make a line if they have one parent."""
    lines: dict[object, list[Record]] = {}
    for record in records:
        lines.setdefault(record.run or record.parent, []).append(record)
    return list(lines.values())


def _panel(axes: Any, records: Sequence[Record], metric: str, runs: list[str]) -> dict[str, Any]:
    """Gives the line of each run that it drew."""
    records = [record for record in records if metric in record.metrics]
    by_step = metric != _STEP and all(_STEP in record.metrics for record in records)
    points = {
        record.generation: (
            record.metrics[_STEP] if by_step else record.generation,
            record.metrics[metric],
        )
        for record in records
    }
    drawn = {}
    for line in _lines(records):
        first, own = line[0], sorted(points[record.generation] for record in line)
        colour = f"C{runs.index(first.run)}" if first.run else "gray" if runs else "C0"
        drawn[first.run or ""] = axes.plot(*zip(*own, strict=True), "o-", color=colour, ms=4)[0]
        if first.parent in points and points[first.parent][0] < own[0][0]:
            axes.plot(*zip(points[first.parent], own[0], strict=True), ":", color=colour)
    for head in (record for record in records if record.head):
        axes.annotate(
            "head", points[head.generation], (0, 7), textcoords="offset points", ha="center"
        )
    axes.set(title=canvas.literal(metric), xlabel=_STEP if by_step else "generation")
    axes.margins(0.08, 0.15)
    axes.grid(alpha=0.25)
    canvas.whole_ticks(axes.xaxis)
    return drawn


def of_records(path: str, records: Sequence[Record], metrics: Sequence[str]) -> Figure:
    known = metric_names(records)
    if not known:
        raise ValueError(f"{path}: no record has metrics to plot: append with metrics=")
    for metric in metrics:
        if metric not in known:
            raise ValueError(f"{path}: no record has the metric {metric!r}: there are {known}")
    metrics = metrics or [metric for metric in known if metric != _STEP] or known
    runs = list(dict.fromkeys(record.run for record in records if record.run))
    across = min(len(metrics), _PANELS_ACROSS)
    figure, panels = canvas.panels([2.8] * -(-len(metrics) // across), across)
    lines: dict[str, Any] = {}
    for axes, metric in zip(panels, metrics, strict=False):
        lines |= _panel(axes, records, metric, runs)
    for axes in panels[len(metrics) :]:
        axes.remove()
    if any(lines):
        labels = [run or "no run" for run in lines]
        canvas.legend(figure, list(lines.values()), labels, loc="outside right upper")
    return figure
