"""An adapter's page, whose ranks and norms a record's page has too."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from . import figures, layers
from .figures import number
from .page import Block, Cell, Fold, Notes, Page, Row, Table, percent

if TYPE_CHECKING:
    from ..adapters.adapter import Adapter


class Update(NamedTuple):
    name: str
    rank: int
    scale: float
    norm: float
    kept: float | None = None
    """The share that it holds of the change that it was cut from."""


def facts(updates: Sequence[Update]) -> list[tuple[str, str]]:
    if not updates:
        return []
    norm = sum(update.norm**2 for update in updates) ** 0.5
    ranks = figures.span((update.rank for update in updates), str)
    return [("rank", ranks), ("norm", figures.exact(norm))]


def _table(groups: Sequence[Sequence[Update]]) -> Table:
    is_cut = any(update.kept is not None for group in groups for update in group)
    is_joint = any(len(group) > 1 for group in groups)

    def row(group: Sequence[Update]) -> Row:
        norms = [update.norm for update in group]
        kept = (update.kept for update in group if update.kept is not None)
        cells: list[Cell | str] = [
            layers.joint_name([update.name for update in group]),
            figures.span((update.rank for update in group), str),
            figures.span((update.scale for update in group), number),
            figures.span(norms, lambda norm: f"{norm:.3g}"),
            *[figures.span(kept, percent)] * is_cut,
            *[Cell("", histogram=norms if len(norms) > 1 else ())] * is_joint,
        ]
        return Row(cells)

    columns = ("Target", ">Rank", ">Scale", ">Norm", *[">Kept"] * is_cut)
    return Table((*columns, *["Norm by layer"] * is_joint), groups, row, "too many to show")


def _alike(updates: Iterable[Update]) -> list[list[Update]]:
    groups: dict[tuple[str, ...], list[Update]] = {}
    for update in updates:
        groups.setdefault(layers.pattern_of(update.name), []).append(update)
    return list(groups.values())


def blocks(updates: Sequence[Update], others: Mapping[str, str]) -> list[Block]:
    """`others` says what else happens, by name."""
    updates = layers.sorted_by_name(updates, lambda update: update.name)
    groups = _alike(updates)
    found: list[Block] = [_table(groups)]
    if len(groups) < len(updates):
        each = _table([[update] for update in updates])
        found.append(Fold("Each target", figures.counted(len(updates), "tensor"), each))
    lines = [f"'{name}': {others[name]}" for name in layers.in_order(others)]
    return [*found, Notes("Also" if updates else "Changes", lines)]


def adapter_page(adapter: Adapter) -> Page:
    updates = [
        Update(name, target.rank, target.scale, target.norm, target.kept)
        for name, target in adapter.targets.items()
    ]
    own = [("kind", adapter.kind or "computed")]
    if adapter.base is not None and adapter.base.path:
        own.append(("base", figures.short_path(adapter.base.path)))
    title = adapter.path.removesuffix("/adapter_model.safetensors")
    title = figures.short_path(title) if adapter.kind else title
    return Page("Adapter", title, own + facts(updates), blocks(updates, adapter.others))
