"""Outliers, a profile and a spectrum."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import ticker

from .. import figures
from ..measure_pages import SHARES, largest
from . import canvas

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ...results import Outliers, Profile, Spectrum

_MOST_BARS, _ROW = 40, 0.22
_FLOOR = 1e-6  # of the largest singular value: below it there is only float32's rounding


def of_outliers(outliers: Outliers) -> Figure:
    if not outliers:
        return canvas.message("no outliers")
    shown = outliers[:_MOST_BARS]
    figure, (axes,) = canvas.panels([_ROW * len(shown) + 0.8])
    full = max((each.sigmas for each in shown if math.isfinite(each.sigmas)), default=1)
    lengths = [min(each.sigmas, full) for each in shown]
    colours = [
        canvas.colour_of(each.name) if math.isfinite(each.sigmas) else canvas.NOT_FINITE
        for each in shown
    ]
    bars = axes.barh(range(len(shown)), lengths, 0.7, color=colours)
    values = [f"{figures.index(each.index)} = {figures.exact(each.value)}" for each in shown]
    axes.bar_label(bars, values, padding=3, fontsize="small")
    canvas.name_rows(axes, [each.name for each in shown], 70)
    cut = f" (the first {len(shown)} of {len(outliers):,})" if len(shown) < len(outliers) else ""
    axes.set(xlabel=f"standard deviations from its tensor's mean{cut}")
    axes.set_ylim(len(shown) - 0.5, -0.5)
    axes.margins(x=0.25)
    axes.tick_params(axis="y", length=0)
    return figure


def of_profile(profile: Profile) -> Figure:
    if not len(profile.rms):
        return canvas.message("nothing to plot")
    figure, panels = canvas.panels([1.9, 1.7, 1.4])
    for axes, label in zip(panels, ("rms", "peak", "mean"), strict=True):
        values = getattr(profile, label)
        axes.plot(values, "o-" if len(values) < 64 else "-", lw=0.7, ms=3)
        axes.set_ylabel(label)
        axes.sharex(panels[0])
        axes.label_outer()
        (index,) = largest(abs(values), 1)
        height = values[index] if np.isfinite(values[index]) else np.mean(axes.get_ylim())
        canvas.point_out(axes, (index, height), f"{index}: {figures.exact(values[index])}")
    panels[-1].set_xlabel(f"index along axis {profile.axis}")
    canvas.whole_ticks(panels[-1].xaxis)
    figure.suptitle(canvas.literal(profile.name))
    return figure


def _mark_ranks(axes: Any, energy: Any) -> None:
    for share in SHARES[:2]:
        if (rank := int((energy < share).sum()) + 1) <= len(energy):
            point = (rank, energy[rank - 1])
            axes.plot(*point, "o", color="C0", ms=5)
            is_right = rank**2 > len(energy)
            axes.annotate(
                f"{share:.0%} by rank {rank}",
                point,
                (-7, 3) if is_right else (7, -11),
                textcoords="offset points",
                ha="right" if is_right else "left",
                fontsize="small",
            )


def of_spectrum(spectrum: Spectrum) -> Figure:
    if not spectrum.any():
        return canvas.message("every value is zero")
    count = spectrum.shape[-1]
    values, energy = (np.asarray(each).reshape(-1, count) for each in (spectrum, spectrum.energy))
    figure, (left, right) = canvas.panels([canvas.HEIGHT], 2)
    style = {"color": "C0", "alpha": max(0.1, len(values) ** -0.5), "ms": 3}
    marker = "o-" if count <= 32 else "-"
    ranks = np.arange(1, count + 1)
    left.loglog(ranks, np.maximum(values, _FLOOR * values.max()).T, marker, **style)
    right.semilogx(ranks, energy.T, marker, **style)
    left.set(xlabel="rank", ylabel="singular value")
    right.set(xlabel="rank", ylabel="share of the squared norm", ylim=(0, 1.05))
    right.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    for axes in (left, right):
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.25)
    if len(values) == 1:
        _mark_ranks(right, energy[0])
    stack = f"  ({len(values)} matrices)" if len(values) > 1 else ""
    figure.suptitle(canvas.literal(spectrum.name) + stack)
    return figure
