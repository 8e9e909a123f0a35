"""One tensor: a histogram beside a picture of its values."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.patches import Rectangle

from .. import figures, heat
from . import canvas

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ...results import Outlier, Stats
    from ...tensor import Tensor

_LONGEST_LINE, _MOST_RULED = 4096, 32


def _histogram(axes: Any, stats: Stats) -> None:
    if stats.min < stats.max:
        axes.stairs(stats.histogram, stats.edges, fill=True, baseline=0.5)
    elif stats.histogram.any():
        axes.bar([stats.min], [stats.histogram.sum()])
    if stats.histogram.any():
        axes.set_yscale("log")  # or the outliers, which decide a quantizer's scales, would not show
    flaws = stats.nan_count + stats.inf_count
    axes.set(xlabel="value" + (f" ({flaws:,} not finite)" if flaws else ""), ylabel="count")


def _line(axes: Any, tensor: Tensor, element: int, value: float) -> tuple[float, float]:
    """A long vector goes up and down through the least and greatest of each run of values."""
    step = -(-tensor.size // _LONGEST_LINE)
    ends = heat.extremes(tensor, 0, (1, tensor.size), (1, step))[:, 0].T
    values = ends[:, :1] if step == 1 else ends
    places = np.repeat(np.arange(0, tensor.size, step), values.shape[1])
    axes.plot(places, values.ravel(), "o-" if tensor.size < 64 else "-", lw=0.7, ms=3)
    for place in np.unique(places[~np.isfinite(values.ravel())])[: heat.SIDE]:
        axes.axvline(place, color=canvas.NOT_FINITE, lw=1)
    axes.set(xlabel="index", ylabel="value")
    canvas.whole_ticks(axes.xaxis)
    return element, value if math.isfinite(value) else float(np.mean(axes.get_ylim()))


def _units(layout: heat.Layout, shape: tuple[int, ...]) -> tuple[float, float]:
    """The width and height of a tile on the axes. Its last cells may hold fewer values."""
    if layout.kind in ("stack", "kernels"):
        return 1, 1
    tall, wide = layout.block
    per_column = math.prod(shape[2:]) if layout.kind == "convolution" else 1
    return -(-layout.width // wide) * wide / per_column, -(-layout.height // tall) * tall


def _rule_tiles(axes: Any, layout: heat.Layout) -> None:
    paper = axes.get_facecolor()
    if max(layout.down, layout.across) <= _MOST_RULED:
        axes.hlines(range(1, layout.down), 0, layout.across, "darkgray", lw=0.6)
        axes.vlines(range(1, layout.across), 0, layout.down, "darkgray", lw=0.6)
    if spare := layout.down * layout.across - layout.count:
        axes.add_patch(Rectangle((layout.across - spare, layout.down - 1), spare, 1, color=paper))


def _number_tiles(axes: Any, layout: heat.Layout, together: int) -> None:
    """Each row's first number, and what each column adds. `together` tiles share a number."""
    abreast = layout.across // together
    rows = range(0, layout.down, -(-layout.down // 8))
    axes.set_yticks([row + 0.5 for row in rows], [row * abreast for row in rows])
    columns = range(0, abreast, -(-abreast // 8))
    axes.set_xticks([(each + 0.5) * together for each in columns], [f"+{each}" for each in columns])


def _name_axes(axes: Any, layout: heat.Layout, shape: tuple[int, ...]) -> None:
    canvas.whole_ticks(axes.xaxis, axes.yaxis)
    size = figures.shape((layout.height, layout.width))
    if layout.kind == "matrix":
        axes.set(xlabel="column", ylabel="row")
    elif layout.kind == "stack":
        _number_tiles(axes, layout, 1)
        axes.set(xlabel=f"{layout.count} matrices of {size}", ylabel="matrix")
    elif layout.across > shape[1]:
        _number_tiles(axes, layout, shape[1])
        axes.set(xlabel=f"{figures.counted(shape[1], 'kernel')} each", ylabel="output channel")
    else:
        axes.set(xlabel="input channel", ylabel="output channel")


def _heat_map(axes: Any, tensor: Tensor, element: int) -> tuple[float, float]:
    layout = heat.Layout.of(tensor)
    image, is_exact = heat.image(tensor, layout), layout.block == (1, 1)
    magnitudes = np.abs(image[np.isfinite(image) & (image != 0)])
    # A few huge values would leave the rest one colour. They take the last one.
    low, high = np.percentile(magnitudes, (0.1, 99.9)) if magnitudes.size else (0, 1)
    wide, tall = _units(layout, tensor.shape)
    drawn = axes.imshow(
        image,
        cmap=canvas.colour_map("RdBu_r" if is_exact else "magma"),
        vmin=-high if is_exact else low if image.all() and low < high else 0,
        vmax=high,
        extent=(0, layout.across * wide, layout.down * tall, 0),
        aspect="auto",
        interpolation="nearest",
    )
    label = "value" if is_exact else f"largest magnitude of each {figures.shape(layout.block)}"
    axes.figure.colorbar(drawn, ax=axes, label=label, extend="both")
    axes.set_autoscale_on(False)
    _rule_tiles(axes, layout)
    _name_axes(axes, layout, tensor.shape)
    across, down = layout.place(element)
    return across * wide, down * tall


def _label(outlier: Outlier) -> str:
    text = f"{figures.index(outlier.index)} = {figures.exact(outlier.value)}"
    return f"{text}, {figures.sigmas(outlier.sigmas)}" if math.isfinite(outlier.sigmas) else text


def of_tensor(tensor: Tensor, bins: int) -> Figure:
    if not tensor.size:
        raise ValueError(f"tensor {tensor.name!r} has no values to plot")
    stats, worst = tensor.stats(bins), tensor.outliers(1)
    figure, (left, right) = canvas.panels([3.6], 2)
    left.get_gridspec().set_width_ratios((2, 3))
    title = f"{canvas.literal(tensor.name)}  ({tensor.encoding}, {figures.shape(tensor.shape)})"
    figure.suptitle(title)
    _histogram(left, stats)
    element = int(np.ravel_multi_index(worst[0].index, tensor.shape)) if worst else 0
    if tensor.size == max(tensor.shape, default=1):
        point = _line(right, tensor, element, worst[0].value if worst else 0)
    else:
        point = _heat_map(right, tensor, element)
    if worst and worst[0].sigmas:
        canvas.point_out(right, point, _label(worst[0]))
    return figure
