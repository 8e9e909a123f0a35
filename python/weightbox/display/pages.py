"""Which page each class has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..adapters.adapter import Adapter
from ..lineage import Lineage
from ..metadata import Table
from ..model import Model
from ..record import Record
from ..results import Diff, ModelStats, Outliers, Profile, Report, Spectrum, Stats, Verification
from ..tensor import Tensor
from . import lineage_pages, low_rank, measure_pages, model_pages, result_pages
from .page import Page

_PAGES: dict[type, Callable[[Any], Page]] = {
    Model: model_pages.model_page,
    Tensor: model_pages.tensor_page,
    Table: model_pages.values_page,
    Stats: result_pages.stats_page,
    ModelStats: result_pages.model_stats_page,
    Diff: result_pages.diff_page,
    Outliers: measure_pages.outliers_page,
    Profile: measure_pages.profile_page,
    Spectrum: measure_pages.spectrum_page,
    Adapter: low_rank.adapter_page,
    Report: result_pages.report_page,
    Verification: result_pages.verification_page,
    Lineage: lineage_pages.lineage_page,
    Record: lineage_pages.record_page,
}


def describe(thing: object) -> Page:
    return next(page(thing) for kind, page in _PAGES.items() if isinstance(thing, kind))
