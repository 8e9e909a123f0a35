"""The pages of a history and of one record."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from .._linalg import product_norm
from ..errors import Error
from ..operations import LowRank
from . import combinations, figures, low_rank
from .page import Block, Cell, Notes, Page, Row, Table
from .text import human_bytes

if TYPE_CHECKING:
    from ..lineage import Lineage
    from ..record import Record

_DEEPEST = 8  # a chain of deltas would otherwise walk off the page
_MOST_METRICS = 6
_EFFECTS = {
    "Rescale": "rescaled",
    "Add": "added to",
    "ReplaceRows": "some rows replaced",
    "Replace": "replaced",
    "Delta": "changed",
    "Copy": "copied from another",
    "Remove": "removed",
    "SetMetadata": "key edited",
    "SetFile": "file edited",
}


def metric_names(records: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(name for record in records for name in record.metrics))


def tree(records: Sequence[Record]) -> Iterator[tuple[str, Record]]:
    """Each record below its parent, or if foreign the base, with the lines that lead to it."""
    children: list[list[int]] = [[] for _ in range(len(records) + 1)]
    places: dict[int | None, int] = {}
    for place, record in enumerate(records, 1):
        children[places.get(record.parent, 0) if record.parent else 0].append(place)
        if not record.foreign:
            places[record.generation] = place

    def below(place: int, lines: str) -> list[tuple[int, str, bool]]:
        lines = lines if len(lines) < _DEEPEST else lines[: _DEEPEST - 2] + "…"
        return [(child, lines, child == children[place][-1]) for child in children[place][::-1]]

    pending = below(0, "")
    while pending:
        place, lines, is_last = pending.pop()
        yield lines + ("└" if is_last else "├"), records[place - 1]
        pending += below(place, lines + (" " if is_last else "│"))


def _state(record: Record) -> Cell:
    words = ["head"] * record.head + ["inactive"] * (not record.active)
    return Cell(", ".join(words + ["foreign"] * record.foreign), "good" if record.head else "muted")


def _tree_table(records: Sequence[Record], metrics: Sequence[str]) -> Table:
    at_base = not any(record.head for record in records)
    has_runs = any(record.run for record in records)

    def row(item: tuple[str, Record] | None) -> Row:
        if item is None:
            state = Cell("head" if at_base else "", "good")
            return Row(
                ("0 · base", state, *[""] * (len(columns) - 2)), "current" if at_base else ""
            )
        lines, record = item
        own = record.metrics
        values = (figures.metric(own[name]) if name in own else "" for name in metrics)
        cells: tuple[Cell | str, ...] = (
            Cell(figures.generation(record), branches=lines),
            _state(record),
            *[record.run or ""] * has_runs,
            "" if record.parent is None else str(record.parent),
            record.kind,
            *values,
            human_bytes(record.nbytes),
            Cell(figures.when(record.timestamp), "muted"),
        )
        return Row(cells, "current" if record.head else "")

    columns = ["Generation", "", *["Run"] * has_runs, ">On", "Kind"]
    columns += [*(f">{metric}" for metric in metrics), ">Size", ">Added"]
    return Table(columns, [None, *tree(records)], row)


def lineage_page(lineage: Lineage) -> Page:
    title = figures.short_path(lineage.path)
    try:
        with warnings.catch_warnings(record=True) as flaws:
            warnings.simplefilter("always")
            records = lineage.log()
    except (Error, OSError) as error:  # the file may have gone since
        return Page("Lineage", title, blocks=[Notes("Unreadable", [str(error)], "bad")])
    metrics = metric_names(records)
    facts = [
        ("records", f"{len(records):,}"),
        ("head", next((figures.generation(record) for record in records if record.head), "base")),
        ("size of history", human_bytes(sum(record.nbytes for record in records))),
    ]
    blocks: list[Block] = [
        Notes("Warning", [str(flaw.message) for flaw in flaws], "warning"),
        _tree_table(records, metrics[:_MOST_METRICS]),
    ]
    if hidden := len(metrics[_MOST_METRICS:]):
        blocks.append(Notes("Left out", [f"{figures.counted(hidden, 'metric')}: see to_pandas()"]))
    return Page("Lineage", title, facts, blocks)


def _update(operation: LowRank) -> low_rank.Update:
    norm = abs(operation.scale) * product_norm(operation.a, operation.b)
    return low_rank.Update(operation.target, operation.b.shape[-1], operation.scale, norm)


def _changes(record: Record) -> tuple[list[low_rank.Update], dict[str, str]]:
    """Its low-rank updates, whose factors this reads, and what else it does, by name."""
    updates, others = [], {}
    for operation in [] if record.foreign else record.operations():
        if isinstance(operation, LowRank):
            updates.append(_update(operation))
        else:
            others[operation.target] = _EFFECTS[type(operation).__name__]
    return updates, others


def record_page(record: Record) -> Page:
    facts: list[tuple[str, Cell | str]] = [("kind", record.kind)]
    if record.parent is not None:
        facts.append(("on", str(record.parent or "base")))
    if record.run:
        facts.append(("run", record.run))
    if record.target:
        facts.append(("target", record.target))
    if _state(record).text:
        facts.append(("state", _state(record)))
    facts += [(name, figures.metric(value)) for name, value in record.metrics.items()]
    facts += [("size", human_bytes(record.nbytes)), ("added", figures.when(record.timestamp))]
    try:
        updates, others = _changes(record)
        facts += low_rank.facts(updates)
        blocks = low_rank.blocks(updates, others)
    except (Error, OSError) as error:  # it may have been dropped since
        blocks = [Notes("Unreadable", [str(error)], "bad")]
    sources = Notes("Combined", combinations.lines(record))
    return Page("Record", figures.generation(record), facts, [sources, *blocks])
