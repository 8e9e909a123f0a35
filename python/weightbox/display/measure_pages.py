"""The pages of what stands out in a tensor: outliers, a profile and a spectrum."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from . import figures
from .figures import exact
from .page import Block, Cell, Histogram, Notes, Page, Row, Table, percent

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ..results import Outlier, Outliers, Profile, Spectrum

SHARES = (0.5, 0.9, 0.99)
_LARGEST = 5


def outliers_page(outliers: Outliers) -> Page:
    def row(outlier: Outlier) -> Row:
        is_finite = math.isfinite(outlier.value)
        value = Cell(exact(outlier.value), "" if is_finite else "bad")
        sigmas = f"{outlier.sigmas:.1f}" if is_finite else ""
        return Row((outlier.name, figures.index(outlier.index), value, sigmas))

    table = Table(("Tensor", ">Index", ">Value", ">Sigmas"), outliers, row, "it is a list")
    names = {outlier.name for outlier in outliers}
    return Page("Outliers", f"in {figures.counted(len(names), 'tensor')}", blocks=[table])


def largest(values: NDArray[np.float64], count: int) -> list[int]:
    """The indices of the largest, after any of NaN."""
    order = np.argsort(-np.where(np.isnan(values), np.inf, values), kind="stable")
    return list(map(int, order[:count]))


def profile_page(profile: Profile) -> Page:
    count, finite = len(profile.rms), profile.rms[np.isfinite(profile.rms)]
    usual = float(np.median(finite)) if finite.size else 0

    def row(index: int) -> Row:
        rms, peak, mean = (exact(each[index]) for each in (profile.rms, profile.peak, profile.mean))
        ratio = f"{profile.rms[index] / usual:.3g}" if usual else ""
        return Row((str(index), rms, ratio, peak, mean))

    facts = [("axis", str(profile.axis)), ("length", f"{count:,}"), ("median rms", exact(usual))]
    facts.append(("all zero", f"{np.count_nonzero(profile.peak == 0):,}"))
    columns = ("Largest at", ">RMS", ">Over the median", ">Peak", ">Mean")
    blocks: list[Block] = [Table(columns, largest(profile.rms, _LARGEST), row)]
    if count:
        blocks.insert(0, Histogram(profile.rms.tolist(), "rms at index 0", str(count - 1)))
    return Page("Profile", profile.name, facts, blocks)


def _rank_for(share: float, energy: NDArray[np.float64]) -> str:
    count = energy.shape[-1]
    ranks = np.ravel((energy < share).sum(-1) + 1).tolist()
    return figures.span(ranks, lambda rank: f"over {count}" if rank > count else str(rank))


def spectrum_page(spectrum: Spectrum) -> Page:
    if not spectrum.size:
        return Page("Spectrum", spectrum.name, [("values", "0")])
    energy, count = spectrum.energy, spectrum.shape[-1]
    facts = [("matrices", f"{spectrum.size // count:,}")] * (spectrum.ndim > 1)
    facts += [
        ("values", f"{count:,}"),
        ("largest", figures.span(spectrum[..., 0].ravel().tolist(), exact)),
    ]
    if not spectrum.any():
        return Page("Spectrum", spectrum.name, facts, [Notes("Note", ["every value is zero"])])
    facts.append(("energy at rank 1", figures.span(energy[..., 0].ravel().tolist(), percent)))
    facts += [(f"rank for {percent(share)}", _rank_for(share, energy)) for share in SHARES]
    tallest = np.asarray(spectrum).reshape(-1, count).max(0).tolist()
    return Page("Spectrum", spectrum.name, facts, [Histogram(tallest, "rank 1", str(count))])
