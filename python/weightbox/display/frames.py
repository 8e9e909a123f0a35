"""Tables as pandas DataFrames."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from .._optional import need
from . import layers
from .lineage_pages import metric_names

if TYPE_CHECKING:
    from pandas import DataFrame

    from ..model import Model
    from ..record import Record
    from ..results import Diff, ModelStats, Outliers, Profile, Report


def _frame(index: Sequence[Any], label: str, rows: Iterable[Any], fields: str) -> DataFrame:
    """A column for each of the rows' attributes that `fields` names."""
    pandas = need("pandas", "to_pandas()")
    columns = fields.split()
    values = [[getattr(row, column) for column in columns] for row in rows]
    return pandas.DataFrame(values, pandas.Index(index, name=label), columns)


def _by_tensor(names: list[str], rows: Iterable[Any], fields: str) -> DataFrame:
    frame = _frame(names, "name", rows, fields)
    frame.insert(0, "layer", [layers.layer_of(name) for name in names])
    return frame


def of_model(model: Model) -> DataFrame:
    frame = _by_tensor(list(model), model.values(), "shape encoding size nbytes")
    frame["bits_per_weight"] = 8 * frame["nbytes"] / frame["size"]
    return frame


def of_stats(stats: ModelStats) -> DataFrame:
    fields = "count min max mean std zeros zero_count nan_count inf_count kurtosis"
    return _by_tensor(list(stats), stats.values(), fields)


def of_diff(diff: Diff) -> DataFrame:
    return _by_tensor(list(diff), diff.values(), "status max_error rmse cosine relative_error")


def of_outliers(outliers: Outliers) -> DataFrame:
    return _by_tensor([outlier.name for outlier in outliers], outliers, "index value sigmas")


def of_profile(profile: Profile) -> DataFrame:
    columns = {"rms": profile.rms, "peak": profile.peak, "mean": profile.mean}
    return need("pandas", "to_pandas()").DataFrame(columns).rename_axis("index")


def of_report(report: Report) -> DataFrame:
    names = [tensor.name for tensor in report.tensors]
    fields = "source_encoding encoding source_nbytes nbytes survived expected_error"
    return _by_tensor(names, report.tensors, fields).astype(
        {"survived": float, "expected_error": float}
    )


def of_records(records: Sequence[Record]) -> DataFrame:
    fields = "name parent kind target head active foreign nbytes timestamp id run"
    frame = _frame([record.generation for record in records], "generation", records, fields)
    taken = {"generation", *frame.columns}
    for name in metric_names(records):
        column = f"metrics.{name}" if name in taken else name
        frame[column] = [record.metrics.get(name, math.nan) for record in records]
    return frame.astype({"parent": "Int64"})
