"""A page as HTML. It has no script, and stays readable where a viewer strips its style."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from html import escape
from importlib.resources import files

from .page import (
    Block,
    Cell,
    Histogram,
    Notes,
    Page,
    Row,
    Shares,
    Table,
    as_cell,
    clipped,
    heights,
)

_ROWS, _NOTES, _COLOURS = 450, 12, 6
_BRANCHES = {"│": "wb-pass", "├": "wb-fork", "└": "wb-last"}


@cache
def _style() -> str:
    sheet = files(__package__).joinpath("style.css").read_text("utf-8")
    return " ".join(re.sub(r"/\*.*?\*/", "", sheet, flags=re.DOTALL).split())


def _tag(name: str, content: str, *classes: str) -> str:
    names = " ".join(f"wb-{each}" for each in classes if each)
    opening = f'{name} class="{names}"' if names else name
    return f"<{opening}>{content}</{name}>"


def _text(text: str) -> str:
    return escape(clipped(text))


def _bars(counts: Sequence[float], width: int, size: str) -> str:
    """The thinnest bar stays visible: outliers are what one looks for."""
    bars = [max(4, round(100 * height)) if height else 0 for height in heights(counts, width)]
    outline = "".join(f"V{100 - height}h1" for height in bars)
    return (
        f'<svg class="wb-{size}" viewBox="0 0 {len(bars)} 100" preserveAspectRatio="none" '
        f'width="96" height="16" role="img" aria-label="histogram">'
        f'<path d="M0 100{outline}V100z"/></svg>'
    )


def _content(cell: Cell) -> str:
    if cell.histogram:
        return _bars(cell.histogram, 32, "spark")
    lines = "".join(
        f'<span class="wb-branch {_BRANCHES.get(line, "")}">{line}</span>' for line in cell.branches
    )
    return lines + _text(cell.text)


def _row(row: Row, sides: Sequence[str]) -> str:
    cells = [as_cell(cell) for cell in row.cells]
    if row.kind == "gap":
        return _tag("tr", f'<td colspan="{len(sides)}">{_content(cells[0])}</td>', "gap")
    tags = (_tag("td", _content(c), c.tone, side) for c, side in zip(cells, sides, strict=True))
    return _tag("tr", "".join(tags), row.kind)


def _table(table: Table) -> str:
    if not table.items:
        return ""
    sides = ["right" if name.startswith(">") else "" for name in table.columns]
    headings = "".join(
        _tag("th", _text(name.removeprefix(">")), side)
        for name, side in zip(table.columns, sides, strict=True)
    )
    body = "".join(_row(row, sides) for row in table.shown(_ROWS))
    grid = _tag("table", _tag("thead", _tag("tr", headings)) + _tag("tbody", body))
    return _tag("div", grid, "scroll")


def _shares(shares: Shares) -> str:
    bar = legend = ""
    for rank, (label, share) in enumerate(shares.shown()):
        colour = f"c{min(rank, _COLOURS - 1)}"
        bar += f'<span class="wb-{colour}" style="flex:{1000 * share:.2f}"></span>'
        legend += _tag("span", _tag("span", "", "dot", colour) + escape(label)) + " "
    return _tag("div", bar, "shares") + _tag("div", legend, "legend") if bar else ""


def _block(block: Block) -> str:
    if isinstance(block, Table):
        return _table(block)
    if isinstance(block, Shares):
        return _shares(block)
    if isinstance(block, Notes):
        lines = "".join(_tag("div", escape(line)) for line in block.shown(_NOTES))
        label = _tag("b", _text(block.label), block.tone)
        return _tag("div", label + _tag("div", lines), "notes") if lines else ""
    if isinstance(block, Histogram):
        ends = " ".join(_tag("span", _text(end)) for end in (block.low, block.high))
        return _bars(block.counts, 128, "histogram") + _tag("div", ends, "ends")
    summary = _tag("summary", f"{_text(block.label)} {_tag('span', _text(block.detail), 'muted')}")
    return _tag("details", summary + _table(block.table)) if block.table.items else ""


def _fact(label: str, value: Cell | str) -> str:
    cell = as_cell(value)
    return _tag("div", f"{_tag('span', _text(label))} {_tag('b', _content(cell), cell.tone)}")


def render(page: Page) -> str:
    title = f"{_tag('span', page.kind, 'kind')} {_tag('b', _text(page.title), page.tone)}"
    facts = "".join(_fact(*fact) for fact in page.facts)
    body = _tag("div", title, "title") + (_tag("div", facts, "facts") if facts else "")
    body += "".join(map(_block, page.blocks))
    # Notebooks would typeset whatever stands between two dollar signs in a name.
    return f'<style>{_style()}</style><div class="wb tex2jax_ignore mathjax_ignore">{body}</div>'
