"""What all the figures share: their panels, text and colours."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

from matplotlib import colormaps, pyplot
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..._text import to_bytes
from ...roles import role
from .. import layers
from ..page import clipped

WIDTH, HEIGHT = 9.0, 3.2  # inches
MARK = "#12b5cb"  # stands out from every colour of the maps, in both themes
NOT_FINITE = "lime"

# Each has one of tab10's colours, under any model's name for it. An expert's is its plain one's.
_COLOURED = (
    *("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"),
    *("attn_norm", "ffn_norm", "token_embd"),
)


class _Figure(Figure):
    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """As a cell's result it is shown once, and not again when the cell ends."""
        if "inline" in pyplot.get_backend():
            pyplot.close(self)
        return {}


def panels(heights: Sequence[float], across: int = 1) -> tuple[Figure, list[Any]]:
    """A row of panels for each height, in inches."""
    figure = pyplot.figure(figsize=(WIDTH, sum(heights)), layout="constrained", FigureClass=_Figure)
    grid = figure.subplots(len(heights), across, squeeze=False, height_ratios=heights)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, list(grid.flat)


def message(text: str) -> Figure:
    figure, (axes,) = panels([1.0])
    axes.text(0.5, 0.5, text, ha="center")
    axes.set_axis_off()
    return figure


def literal(text: str, longest: int = 70) -> str:
    """Text that matplotlib will not read as a formula."""
    return clipped(text, longest).replace("$", r"\$")


def whole_ticks(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def name_rows(axes: Any, names: Sequence[str], longest: int = 44) -> None:
    """Labels each row with the part of its name that tells it from the others."""
    labels = [literal(name, longest) for name in layers.without_shared_ends(names)]
    axes.set_yticks(range(len(labels)), labels, fontsize="small")


def colour_map(name: str) -> Any:
    return colormaps[name].with_extremes(bad=NOT_FINITE)


def colour_of(name: str) -> Any:
    """The colour of a tensor's module, which is the same in every figure."""
    module = role(name).name or "*".join(layers.pattern_of(name))
    module = module.removesuffix("_exps")
    if module in _COLOURED:
        return colormaps["tab10"](_COLOURED.index(module))
    return colormaps["tab20b"](zlib.crc32(to_bytes(module)) % 20)


def legend(owner: Any, lines: Sequence[Any], labels: Sequence[str], **place: Any) -> None:
    owner.legend(lines, list(map(literal, labels)), frameon=False, fontsize="small", **place)


def point_out(axes: Any, point: tuple[float, float], text: str) -> None:
    """Rings a point, with a label on the side where there is room."""
    axes.plot(*point, "o", ms=11, mfc="none", mec=MARK, mew=1.8, clip_on=False, zorder=5)
    axes.autoscale_view()
    across, up = (axes.transScale + axes.transLimits).transform(point)
    axes.annotate(
        text,
        point,
        (-11 if across > 0.5 else 11, -9 if up > 0.5 else 9),
        textcoords="offset points",
        ha="right" if across > 0.5 else "left",
        va="top" if up > 0.5 else "bottom",
        color="black",
        fontsize="small",
        bbox={"boxstyle": "round,pad=0.25", "fc": "white", "ec": MARK, "alpha": 0.92},
        annotation_clip=False,
        zorder=6,
    )
