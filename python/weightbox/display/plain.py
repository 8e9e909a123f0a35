"""A page as plain text, free of escape sequences."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from .page import Block, Cell, Histogram, Notes, Page, Shares, Table, as_cell, clipped, heights

_ROWS, _NOTES, _WIDTH = 60, 12, 100
_BRANCHES = str.maketrans({"│": "│  ", "├": "├─ ", "└": "└─ ", " ": "   ", "…": "…  "})


def _bars(counts: Sequence[float], width: int) -> str:
    return "".join(" ▁▂▃▄▅▆▇█"[math.ceil(8 * height)] for height in heights(counts, width))


def _cell(value: Cell | str) -> str:
    cell = as_cell(value)
    if cell.histogram:
        return _bars(cell.histogram, 16)
    return cell.branches.translate(_BRANCHES) + clipped(cell.text)


def _table(table: Table) -> Iterator[str]:
    lines: list[list[str] | str] = [[clipped(name.removeprefix(">")) for name in table.columns]]
    for row in table.shown(_ROWS):
        cells = [_cell(cell) for cell in row.cells]
        cells[0] = "  " * (row.kind == "member") + cells[0]
        lines.append(cells[0] if row.kind == "gap" else cells)
    grid = [line for line in lines if isinstance(line, list)]
    widths = [max(map(cell_len, column)) for column in zip(*grid, strict=True)]

    def padded(text: str, width: int, heading: str) -> str:
        space = " " * (width - cell_len(text))
        return space + text if heading.startswith(">") else text + space

    for line in lines:
        yield line if isinstance(line, str) else "  ".join(map(padded, line, widths, table.columns))


def _block(block: Block) -> list[str]:
    if isinstance(block, Table):
        return ["", *_table(block)] if block.items else []
    if isinstance(block, Notes):
        return [f"{block.label}: {line}" for line in block.shown(_NOTES)]
    if isinstance(block, Shares):
        return [", ".join(label for label, _ in block.shown())] if block.shown() else []
    if isinstance(block, Histogram):
        return [f"{block.low} {_bars(block.counts, 64)} {block.high}"]
    return []


def _facts(page: Page) -> list[str]:
    lines: list[str] = []
    for label, value in page.facts:
        fact = f"{clipped(label)}: {_cell(value)}"
        if lines and cell_len(lines[-1] + fact) < _WIDTH:
            lines[-1] += f"   {fact}"
        else:
            lines.append(fact)
    return lines


def render(page: Page) -> str:
    lines = [f"{page.kind} {clipped(page.title)}", *_facts(page)]
    for block in page.blocks:
        lines += _block(block)
    return "\n".join(line.rstrip() for line in lines)
