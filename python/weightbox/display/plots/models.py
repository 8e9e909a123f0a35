"""One figure of every tensor, such as its error, as a map of layers by modules."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib import colors, ticker

from ...roles import role
from .. import figures, layers
from . import canvas

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ...results import Diff, ModelStats

_DIFF_FIGURES = {
    "relative_error": "relative error",
    "rmse": "RMSE",
    "max_error": "largest error",
}
_STATS_FIGURES = {
    "std": "standard deviation",
    "kurtosis": "excess kurtosis",
    "min": "least value",
    "max": "greatest value",
    "mean": "mean",
    "zeros": "share of zeros",
}
_MOST_ROWS, _MOST_LINES, _MOST_BARS = 40, 10, 12
_ROW, _MARGIN = 0.23, 0.8  # inches
_WIDE_RANGE = 30  # a greater ratio would leave all but a few cells one colour


def _rank(value: float) -> float:
    return abs(value) if math.isfinite(value) else math.inf


def _largest(values: Mapping[str, float], count: int) -> list[str]:
    """The keys of the largest, in their own order."""
    kept = set(sorted(values, key=lambda key: -_rank(values[key]))[:count])
    return [key for key in values if key in kept]


@dataclass
class _Module:
    """The tensors whose names differ only in their numbers. A layer's experts give their worst."""

    name: str
    """Of one of them."""
    by_layer: dict[int, float]

    @property
    def worst(self) -> float:
        return max(self.by_layer.values(), key=_rank)


def _modules(values: Mapping[str, float]) -> dict[str, _Module]:
    """By label, which lacks the layer's number."""
    found: dict[str, _Module] = {}
    stacks = list(dict.fromkeys(map(layers.stack_of, values)))
    for name in sorted(
        values, key=lambda name: (stacks.index(layers.stack_of(name)), layers.place_in_layer(name))
    ):
        place = role(name)
        if place.layer is not None:
            rest = "*".join(layers.pattern_of(name.removeprefix(place.prefix)))
            label = f"{layers.stack_of(name)}{rest.removeprefix('.')}".rstrip(".")
            by_layer = found.setdefault(label, _Module(name, {})).by_layer
            by_layer[place.layer] = max(values[name], by_layer.get(place.layer, 0), key=_rank)
    return found


def _scale(values: Sequence[float]) -> tuple[Any, Any]:
    """A norm and a colour map. Zeros are left blank, and so have no place on the scale."""
    finite = np.array([value for value in values if value and math.isfinite(value)] or [1.0])
    low, high, usual = finite.min(), finite.max(), np.median(abs(finite))
    if low == high:
        norm = colors.Normalize(min(low, 0), max(high, 0))
    elif low > 0 and high > _WIDE_RANGE * low:
        norm = colors.LogNorm(low, high)
    elif abs(finite).max() > _WIDE_RANGE * usual:
        norm = colors.AsinhNorm(float(usual), low, high)
    else:
        norm = colors.Normalize(low, high)
    return norm, canvas.colour_map("YlOrRd_r" if high < 0 else "YlOrRd")


def _map(axes: Any, modules: Mapping[str, _Module], label: str) -> None:
    depths = sorted({layer for module in modules.values() for layer in module.by_layer})
    grid = np.array([[m.by_layer.get(layer, 0) for layer in depths] for m in modules.values()])
    norm, colours = _scale(grid.ravel().tolist())
    drawn = axes.imshow(
        np.where(grid == 0, norm.vmin, grid),
        colours,
        norm,
        alpha=(grid != 0).astype(float),
        aspect="auto",
        interpolation="nearest",
    )
    bar = axes.figure.colorbar(drawn, ax=axes, label=label, pad=0.015, aspect=1.3 * len(grid) + 4)
    if isinstance(norm, colors.AsinhNorm | colors.LogNorm):  # whose own ticks crowd, or are few
        marks = {float(f"{mark:.1g}") for mark in norm.inverse(np.linspace(0.1, 0.9, 5))}
        bar.set_ticks(sorted(mark for mark in marks if 0 <= norm(mark) <= 1))
        bar.formatter = ticker.FormatStrFormatter("%g")
        bar.minorticks_off()
    canvas.name_rows(axes, list(modules))
    ticks = range(0, len(depths), -(-len(depths) // 16))
    axes.set_xticks(ticks, [depths[tick] for tick in ticks])
    axes.set_xlabel("layer")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.set_autoscale_on(False)
    row, column = np.unravel_index(np.vectorize(_rank)(grid).argmax(), grid.shape)
    if grid[row, column]:
        text = f"layer {depths[column]}: {figures.exact(float(grid[row, column]))}"
        canvas.point_out(axes, (float(column), float(row)), text)


def _lines(axes: Any, modules: Mapping[str, _Module], label: str) -> None:
    lines = [
        axes.plot(
            *zip(*sorted(module.by_layer.items()), strict=True),
            "o--" if module.name.endswith("bias") else "o-",
            color=canvas.colour_of(module.name),
            markersize=3,
        )[0]
        for module in modules.values()
    ]
    names = layers.without_shared_ends(list(modules))
    canvas.legend(axes, lines, names, loc="upper left", bbox_to_anchor=(1, 1))
    axes.update_datalim([(0, 0)], updatex=False)
    axes.autoscale_view()
    axes.set(xlabel="layer", ylabel=label)
    axes.grid(alpha=0.25)
    canvas.whole_ticks(axes.xaxis)


def _bars(axes: Any, values: Mapping[str, float], reach: float) -> None:
    """The axis goes as far as `reach`, so that a small value has a short bar."""
    lengths = [value if math.isfinite(value) else 0 for value in values.values()]
    bars = axes.barh(range(len(values)), lengths, 0.7, color=list(map(canvas.colour_of, values)))
    axes.bar_label(bars, list(map(figures.exact, values.values())), padding=3, fontsize="small")
    canvas.name_rows(axes, list(values))
    axes.set(xticks=[], ylim=(len(values) - 0.5, -0.5))
    axes.update_datalim([(reach, 0)])
    axes.margins(x=0.12)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _cut(shown: int, count: int) -> str:
    return f" (the largest {shown} of {count:,})" if shown < count else ""


class _Panel(NamedTuple):
    height: float
    title: str
    draw: Callable[[Any], None]


def _panels(label: str, values: Mapping[str, float], lines: bool) -> Iterator[_Panel]:
    """One for the layers, and one for the tensors outside them."""
    modules = _modules(values)
    worst = {key: module.worst for key, module in modules.items() if module.worst or not lines}
    shown = {key: modules[key] for key in _largest(worst, _MOST_LINES if lines else _MOST_ROWS)}
    if shown:
        cut = _cut(len(shown), len(worst))
        yield _Panel(
            canvas.HEIGHT if lines else _ROW * max(len(shown), 4) + _MARGIN,
            cut and f"modules{cut}",
            partial(_lines if lines else _map, modules=shown, label=label),
        )
    rest = {name: value for name, value in values.items() if not layers.layer_of(name)}
    if any(rest.values()):
        bars = {name: rest[name] for name in _largest(rest, _MOST_BARS)}
        title = label + " outside the layers" * bool(modules) + _cut(len(bars), len(rest))
        reach = max(filter(math.isfinite, values.values()), key=abs, default=0)
        yield _Panel(_ROW * len(bars) + 0.1, title, partial(_bars, values=bars, reach=reach))


def _draw(tables: Mapping[str, Mapping[str, float]], lines: bool) -> Figure:
    """For each label, a figure's value by tensor."""
    panels = [panel for label, values in tables.items() for panel in _panels(label, values, lines)]
    if not panels:
        return canvas.message("every value is zero" if any(tables.values()) else "nothing to plot")
    figure, grid = canvas.panels([panel.height for panel in panels])
    figure.set_figheight(figure.get_figheight() + 0.4 * len(panels))
    for axes, panel in zip(grid, panels, strict=True):
        panel.draw(axes)
        axes.set_title(panel.title, loc="left", fontsize="small")
    return figure


def _tables(
    rows: Mapping[str, Any], wanted: Sequence[str], labels: Mapping[str, str]
) -> dict[str, dict[str, float]]:
    for figure in wanted:
        if figure not in labels:
            raise ValueError(f"cannot plot {figure!r}: the figures are {', '.join(labels)}")
    names = layers.in_order(rows)
    return {labels[each]: {name: getattr(rows[name], each) for name in names} for each in wanted}


def of_diff(diff: Diff, wanted: Sequence[str], lines: bool) -> Figure:
    rows = {name: row for name, row in diff.items() if row.status in ("equal", "changed")}
    tables = _tables(rows, wanted or ["relative_error"], _DIFF_FIGURES)
    figure = canvas.message("no values differ") if diff.equal else _draw(tables, lines)
    title = " → ".join(canvas.literal(side, 50) for side in figures.short_sides(diff.sides))
    if missing := len(diff) - len(rows):
        title += f"\n{figures.counted(missing, 'tensor')} could not be compared"
    figure.suptitle(title, fontsize="medium")
    return figure


def of_stats(stats: ModelStats, wanted: Sequence[str], lines: bool) -> Figure:
    tables = _tables(stats, wanted or ["std", "kurtosis"], _STATS_FIGURES)
    for table in tables.values():
        for name, value in table.items():
            if stats[name].nan_count or stats[name].inf_count:
                table[name] = math.nan
            elif math.isnan(value):  # a constant has no kurtosis, and is left blank
                table[name] = 0
    return _draw(tables, lines)
