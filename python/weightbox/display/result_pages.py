"""The pages of statistics, differences, reports and verifications."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from . import figures, layers
from .figures import number
from .page import Block, Cell, Fold, Histogram, Notes, Page, Row, Table, Tone, percent
from .text import human_bytes, human_count

if TYPE_CHECKING:
    from ..results import Diff, ModelStats, Report, Stats, TensorDiff, TensorReport, Verification

_MOMENTS = ("min", "max", "mean", "std", "kurtosis", "zeros")
_STATUS_TONES: dict[str, Tone] = {
    "equal": "",
    "changed": "",
    "reshaped": "warning",
    "added": "good",
    "removed": "bad",
}


def _flaws(stats: Sequence[Stats]) -> list[tuple[str, Cell | str]]:
    counts = {"NaN": sum(s.nan_count for s in stats), "infinite": sum(s.inf_count for s in stats)}
    return [(label, Cell(f"{count:,}", "bad" if count else "")) for label, count in counts.items()]


def _moments(stats: Stats) -> list[str]:
    moments = (stats.min, stats.max, stats.mean, stats.std, stats.kurtosis)
    return [*map(number, moments), percent(stats.zeros)]


def stats_page(stats: Stats) -> Page:
    moments = zip(_MOMENTS, _moments(stats), strict=True)
    facts = [*((label, value) for label, value in moments if value), *_flaws([stats])]
    histogram = Histogram(stats.histogram.tolist(), number(stats.min), number(stats.max))
    blocks = [histogram] if stats.histogram.any() else []
    return Page("Stats", f"of {figures.counted(stats.count, 'value')}", facts, blocks)


def model_stats_page(stats: ModelStats) -> Page:
    flawed = {
        name: f"tensor '{name}' has {each.nan_count:,} NaN and {each.inf_count:,} infinite"
        for name, each in stats.items()
        if each.nan_count or each.inf_count
    }

    def row(name: str) -> Row:
        histogram = Cell("", histogram=stats[name].histogram.tolist())
        return Row((Cell(name, "bad" if name in flawed else ""), *_moments(stats[name]), histogram))

    every = list(stats.values())
    count = sum(each.count for each in every)
    facts = [
        ("weights", human_count(count)),
        ("zeros", percent(sum(each.zero_count for each in every) / max(count, 1))),
        *_flaws(every),
    ]
    columns = ("Tensor", *(f">{moment.title()}" for moment in _MOMENTS), "Histogram")
    blocks: list[Block] = [
        Notes("Not finite", list(flawed.values()), "bad"),
        Notes("Skipped", list(stats.skipped.values()), "warning"),
        Table(columns, layers.in_order(stats), row),
    ]
    return Page("Stats", f"of {figures.counted(len(stats), 'tensor')}", facts, blocks)


def _diff_row(row: TensorDiff) -> Row:
    cosine = "" if math.isnan(row.cosine) else f"{row.cosine:.6f}"
    status = Cell(row.status, _STATUS_TONES[row.status])
    errors = (row.relative_error, row.max_error, row.rmse)
    return Row((row.name, status, *map(number, errors), cosine))


def diff_page(diff: Diff) -> Page:
    counts = Counter(row.status for row in diff.values())
    facts: list[tuple[str, Cell | str]] = [
        *zip(("from", "to"), figures.short_sides(diff.sides), strict=True)
    ]
    facts += [
        (status, Cell(f"{counts[status]:,}", tone))
        for status, tone in _STATUS_TONES.items()
        if counts[status]
    ]
    rows = [row for row in diff.worst_first() if row.status != "equal"]
    columns = ("Tensor", "Status", ">Relative error", ">Max error", ">RMSE", ">Cosine")
    table = Table(columns, rows, _diff_row)
    title = f"in {len(rows):,} of {figures.counted(len(diff), 'tensor')}"
    return Page("Diff", title if rows else "with no differences", facts, [table])


def recoding(tensor: TensorReport, arrow: str = "→") -> str:
    if tensor.source_encoding == tensor.encoding:
        return tensor.encoding
    return f"{tensor.source_encoding} {arrow} {tensor.encoding}"


def by_recoding(tensors: Sequence[TensorReport]) -> list[list[TensorReport]]:
    """Those that go from one encoding to one other, with the largest result first."""
    groups: dict[str, list[TensorReport]] = {}
    for tensor in tensors:
        groups.setdefault(recoding(tensor), []).append(tensor)
    return sorted(groups.values(), key=lambda group: -sum(tensor.nbytes for tensor in group))


def totals(tensors: Sequence[TensorReport], with_kept: bool) -> list[str]:
    """Their size before and after, and the least and most that they kept of an update."""
    before = sum(tensor.source_nbytes for tensor in tensors)
    after = sum(tensor.nbytes for tensor in tensors)
    shares = (tensor.survived for tensor in tensors if tensor.survived is not None)
    return [human_bytes(before), human_bytes(after), *[figures.span(shares, percent)] * with_kept]


def _report_tables(tensors: Sequence[TensorReport]) -> list[Block]:
    merged = any(tensor.survived is not None for tensor in tensors)

    def group_row(group: Sequence[TensorReport]) -> Row:
        return Row((recoding(group[0]), f"{len(group):,}", *totals(group, merged)))

    def tensor_row(tensor: TensorReport) -> Row:
        return Row((tensor.name, recoding(tensor), *totals([tensor], merged)))

    columns = (">Before", ">After", *[">Update kept"] * merged)
    each = Table(("Tensor", "Encoding", *columns), tensors, tensor_row)
    return [
        Table(("Encoding", ">Tensors", *columns), by_recoding(tensors), group_row),
        Fold("Each tensor", figures.counted(len(tensors), "row"), each),
    ]


def report_page(report: Report) -> Page:
    title = figures.short_path(report.paths[0]) if report.paths else "with nothing written"
    if len(report.paths) > 1:
        title += f" and {figures.counted(len(report.paths) - 1, 'more file')}"
    facts: list[tuple[str, Cell | str]] = []
    if report.dry_run:
        facts.append(("dry run", Cell("nothing written", "warning")))
    if report.nbytes:
        facts.append(("size", human_bytes(report.nbytes)))
    if before := sum(tensor.source_nbytes for tensor in report.tensors):
        after = sum(tensor.nbytes for tensor in report.tensors)
        facts += [
            ("tensors", f"{len(report.tensors):,}"),
            ("of the source", percent(after / before)),
        ]
    blocks = [
        Notes("Lost", report.losses, "bad"),
        Notes("Fallback", report.fallbacks, "warning"),
        Notes("Note", report.notes),
        *_report_tables(report.tensors),
    ]
    return Page("Report", title, facts, blocks)


def verification_page(result: Verification) -> Page:
    title = "passed" if result else f"failed: {figures.counted(len(result.problems), 'problem')}"
    notes = [Notes("Problem", result.problems, "bad"), Notes("Note", result.notes)]
    return Page("Verification", title, blocks=notes, tone="good" if result else "bad")
