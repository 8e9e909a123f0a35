"""Figures, in the user's own matplotlib style."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._optional import need
from . import figures, heat, layers
from .lineage_pages import metric_names
from .page import clipped

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ..record import Record
    from ..results import Diff, Stats, TensorDiff
    from ..tensor import Tensor

pyplot = need("matplotlib.pyplot", "plot()")

_WIDTH, _HEIGHT = 9.0, 3.2  # inches
_MOST_LINES, _MOST_BARS, _PANELS_ACROSS = 10, 12, 3


class _Figure(pyplot.Figure):  # type: ignore[misc, name-defined]
    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """As a cell's result it is shown once, and not again when the cell ends."""
        if "inline" in pyplot.get_backend():
            pyplot.close(self)
        return {}


def _panels(rows: int, columns: int, height: float = _HEIGHT) -> tuple[Figure, list[Any]]:
    figure = pyplot.figure(
        figsize=(_WIDTH, height * rows), layout="constrained", FigureClass=_Figure
    )
    panels = list(figure.subplots(rows, columns, squeeze=False).flat)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _literal(text: str) -> str:
    """Text that matplotlib will not read as a formula."""
    return clipped(text, 70).replace("$", r"\$")


def _whole_ticks(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_locator(pyplot.MaxNLocator("auto", integer=True, min_n_ticks=1))


def _histogram(axes: Any, stats: Stats) -> None:
    if stats.min < stats.max:
        axes.stairs(stats.histogram, stats.edges, fill=True, baseline=0.5)
    elif stats.histogram.any():
        axes.bar([stats.min], [stats.histogram.sum()])
    if stats.histogram.any():
        axes.set_yscale("log")  # or the outliers, which decide a quantizer's scales, would not show
    flaws = stats.nan_count + stats.inf_count
    axes.set(xlabel="value" + (f" ({flaws:,} not finite)" if flaws else ""), ylabel="count")


def _heat_map(axes: Any, tensor: Tensor) -> None:
    height, width = heat.as_matrix(tensor)
    is_small = max(height, width) <= heat.SIDE
    image = tensor.dequantize().reshape(height, width) if is_small else heat.mean_magnitudes(tensor)
    magnitudes = np.abs(image[np.isfinite(image)])
    # A few huge values would leave the rest one colour.
    low, high = np.percentile(magnitudes, (0.1, 99.9)) if magnitudes.size else (0, 0)
    high = high or magnitudes.max(initial=0) or 1
    drawn = axes.imshow(
        image,
        cmap=pyplot.get_cmap("RdBu_r" if is_small else "magma").with_extremes(bad="lime"),
        vmin=-high if is_small else low,
        vmax=high,
        extent=(0, width, height, 0),
        aspect="auto",
        interpolation="nearest",
    )
    label = "value" if is_small else "mean magnitude"
    axes.figure.colorbar(drawn, ax=axes, label=label, extend="both")
    axes.set(xlabel="column", ylabel="row")
    _whole_ticks(axes.xaxis, axes.yaxis)


def of_tensor(tensor: Tensor, bins: int) -> Figure:
    if not tensor.size:
        raise ValueError(f"tensor {tensor.name!r} has no values to plot")
    stats = tensor.stats(bins)
    figure, (left, right) = _panels(1, 2)
    figure.suptitle(f"{_literal(tensor.name)}  ({tensor.encoding}, {figures.shape(tensor.shape)})")
    _histogram(left, stats)
    _heat_map(right, tensor)
    return figure


def _metric_panel(axes: Any, records: Sequence[Record], metric: str) -> None:
    """The records on one parent are a run: a line, which starts from that parent."""
    runs: dict[int | None, list[tuple[int, float]]] = {}
    values: dict[int | None, float] = {}
    for record in records:
        if metric in record.metrics:
            values[record.generation] = value = record.metrics[metric]
            runs.setdefault(record.parent, []).append((record.generation, value))
            if record.head:
                axes.annotate(
                    "head",
                    (record.generation, value),
                    (0, 7),
                    textcoords="offset points",
                    ha="center",
                )
    for parent, points in runs.items():
        axes.plot(*zip(*points, strict=True), "o-", color="C0", markersize=4)
        if parent and parent in values:
            axes.plot((parent, points[0][0]), (values[parent], points[0][1]), ":", color="C0")
    axes.set(title=_literal(metric), xlabel="generation")
    axes.margins(0.08, 0.15)
    axes.grid(alpha=0.25)
    _whole_ticks(axes.xaxis)


def of_records(path: str, records: Sequence[Record], metrics: Sequence[str]) -> Figure:
    known = metric_names(records)
    if not known:
        raise ValueError(f"{path}: no record has metrics to plot: append with metrics=")
    for metric in metrics:
        if metric not in known:
            raise ValueError(f"{path}: no record has the metric {metric!r}: there are {known}")
    metrics = metrics or known
    across = min(len(metrics), _PANELS_ACROSS)
    figure, panels = _panels(-(-len(metrics) // across), across, 2.8)
    for axes, metric in zip(panels, metrics, strict=False):
        _metric_panel(axes, records, metric)
    for axes in panels[len(metrics) :]:
        axes.remove()
    return figure


def _errors_by_role(rows: Sequence[TensorDiff]) -> dict[str, dict[int, float]]:
    """For each name with its numbers left open, the largest error in each layer. Worst first."""
    roles: dict[str, dict[int, float]] = {}
    for row in rows:
        if layer := layers.layer_of(row.name):
            depth = int(layer.rpartition(".")[2])
            errors = roles.setdefault("*".join(layers.pattern_of(row.name)), {})
            errors[depth] = max(row.rmse, errors.get(depth, 0))
    changed = [(role, errors) for role, errors in roles.items() if any(errors.values())]
    return dict(sorted(changed, key=lambda item: -max(item[1].values())))


def _layer_panel(axes: Any, roles: dict[str, dict[int, float]]) -> None:
    shown = list(roles)[:_MOST_LINES]
    lines = [
        axes.plot(*zip(*sorted(roles[role].items()), strict=True), "o-", markersize=3)[0]
        for role in shown
    ]
    title = f"the worst {len(shown)} of {len(roles):,}" if len(roles) > len(shown) else None
    labels = [_literal(role) for role in shown]
    place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    axes.legend(lines, labels, title=title, frameon=False, fontsize="small", **place)
    axes.set(xlabel="layer", ylabel="RMSE", ylim=(0, 1.08 * max(roles[shown[0]].values())))
    axes.grid(alpha=0.25)
    _whole_ticks(axes.xaxis)


def _bar_panel(axes: Any, rows: Sequence[TensorDiff]) -> None:
    shown = sorted(rows, key=lambda row: row.rmse)[-_MOST_BARS:]
    axes.barh(range(len(shown)), [row.rmse for row in shown], height=0.6)
    axes.set_yticks(range(len(shown)), [_literal(row.name) for row in shown], fontsize="small")
    axes.yaxis.tick_right()
    axes.tick_params(axis="y", length=0)
    cut = f" (the worst {len(shown)} of {len(rows):,})" if len(rows) > len(shown) else ""
    axes.set(xlabel=f"RMSE outside the layers{cut}")


def of_diff(diff: Diff) -> Figure:
    rows = [row for row in diff.values() if math.isfinite(row.rmse)]
    roles = _errors_by_role(rows)
    others = [row for row in rows if row.rmse and not layers.layer_of(row.name)]
    figure, panels = _panels(2 if roles and others else 1, 1)
    if roles:
        _layer_panel(panels[0], roles)
    if others:
        _bar_panel(panels[-1], others)
    if roles and others:
        panels[1].set_xlim(0, max(panels[0].get_ylim()[1], panels[1].get_xlim()[1]))
        bars = 0.25 * min(len(others), _MOST_BARS)
        panels[0].get_gridspec().set_height_ratios((_HEIGHT, bars))
        figure.set_figheight(_HEIGHT + bars + 0.6)
    if not roles and not others:
        panels[0].text(
            0.5, 0.5, "no values differ" if diff.equal else "no error to plot", ha="center"
        )
        panels[0].set_axis_off()
    if missing := len(diff) - len(rows):
        figure.suptitle(f"{figures.counted(missing, 'tensor')} could not be compared")
    return figure
