"""What a page is made of. All of its text is raw: the renderers escape it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from . import layers
from .text import printable

Tone: TypeAlias = Literal["", "muted", "good", "warning", "bad"]

_LONGEST_CELL = 120


@dataclass(frozen=True)
class Cell:
    text: str
    tone: Tone = ""
    branches: str = ""
    """The lines of a tree before the text, one character a level."""
    histogram: Sequence[float] = ()
    """Drawn in place of the text."""


@dataclass(frozen=True)
class Row:
    cells: Sequence[Cell | str]
    kind: Literal["", "group", "member", "current", "gap"] = ""


@dataclass(frozen=True)
class Table:
    """A row is made only if it is shown, so a table of any length costs the same."""

    columns: Sequence[str]
    """Headings. One that starts with ">" is set to the right."""
    items: Sequence[Any]
    row: Callable[[Any], Row]
    rest: str = "to_pandas() has them all"
    """Where to find the rows that are left out."""

    def shown(self, limit: int) -> Iterator[Row]:
        """The rows, or the first and the last with a gap that says how many are missing."""
        count = len(self.items)
        if count <= limit:
            yield from map(self.row, self.items)
            return
        last = limit // 3
        yield from map(self.row, self.items[: limit - last])
        yield Row([f"… {count - limit:,} rows left out: {self.rest}"], "gap")
        yield from map(self.row, self.items[-last:])


@dataclass(frozen=True)
class Notes:
    label: str
    lines: Sequence[str]
    tone: Tone = "muted"

    def shown(self, limit: int) -> list[str]:
        """The lines, with those that say one thing of many layers made one."""
        alike: dict[object, list[list[str]]] = {}
        for line in self.lines:
            parts = line.split("'", 2)  # a message quotes its tensor's name
            key = (parts[0], layers.pattern_of(parts[1]), parts[2]) if len(parts) == 3 else line
            alike.setdefault(key, []).append(parts)
        groups = list(alike.values())
        lines = [printable(_joined(group)) for group in groups[:limit]]
        rest = sum(map(len, groups[limit:]))
        return [*lines, f"… and {rest:,} more"] if rest else lines


def _joined(alike: list[list[str]]) -> str:
    first = alike[0]
    if len(first) < 3:
        return "'".join(first)
    return f"{first[0]}'{layers.joint_name([parts[1] for parts in alike])}'{first[2]}"


@dataclass(frozen=True)
class Shares:
    """The parts of a whole, as (label, size)."""

    parts: Sequence[tuple[str, int]]

    def shown(self) -> list[tuple[str, float]]:
        """Each part's label with its percentage, and its share, largest first."""
        whole = sum(size for _, size in self.parts) or 1
        shares = [(label, size / whole) for label, size in self.parts if size]
        return [
            (f"{printable(label)} {percent(share)}", share)
            for label, share in sorted(shares, key=lambda part: -part[1])
        ]


@dataclass(frozen=True)
class Histogram:
    counts: Sequence[float]
    low: str
    high: str


@dataclass(frozen=True)
class Fold:
    """A table that starts closed, and that plain text leaves out."""

    label: str
    detail: str
    table: Table


Block: TypeAlias = Table | Notes | Shares | Histogram | Fold


@dataclass(frozen=True)
class Page:
    kind: str
    title: str
    facts: Sequence[tuple[str, Cell | str]] = ()
    blocks: Sequence[Block] = ()
    tone: Tone = ""


def percent(share: float) -> str:
    """Never rounds some to none, or most to all."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def as_cell(value: Cell | str) -> Cell:
    return Cell(value) if isinstance(value, str) else value


def clipped(text: str, longest: int = _LONGEST_CELL) -> str:
    """Printable, and cut short with an ellipsis."""
    return printable(text if len(text) <= longest else text[: longest - 1] + "…")


def heights(values: Sequence[float], bars: int) -> list[float]:
    """At most that many bars, from 0 to 1, each the largest of its values. NaN is at the top."""
    tallest = max(filter(math.isfinite, values), default=0) or 1
    shares = [value / tallest if math.isfinite(value) else 1 for value in values]
    step = max(1, -(-len(shares) // bars))
    return [max(shares[start : start + step]) for start in range(0, len(shares), step)]
