"""Lines and tables: fitted and coloured for a terminal, one line a row for a pipe.

Every cell passes through `printable`, and nothing is ever parsed as markup.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TextIO, TypeAlias

from ..display.text import printable

_GAP = "  "
_NARROWEST_NAME = 8
_REMARKS = {
    "errors": ("error", "bold red"),
    "problems": ("problem", "bold red"),
    "warnings": ("warning", "yellow"),
    "losses": ("loss", "yellow"),
    "fallbacks": ("fallback", "yellow"),
    "notes": ("note", "cyan"),
}


@dataclass(frozen=True)
class Table:
    """Rows under headings. A heading that starts with ">" is for a column set flush right.

    The first column gives way on a narrow terminal: a long cell there takes a line of its own.
    """

    headings: Sequence[str]
    rows: Iterable[Sequence[str]]


@dataclass(frozen=True)
class Fields:
    """Labelled values, one a line."""

    values: dict[str, str]


Block: TypeAlias = str | Table | Fields


class Screen:
    """Standard output or standard error."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self._is_terminal = stream is not None and stream.isatty()
        self._width = sys.maxsize
        self._has_colour = False

    def _measure(self) -> None:
        if self._is_terminal:
            from rich.console import Console

            console = Console(file=self._stream)
            self._width = console.width
            self._has_colour = console.color_system is not None and not console.no_color

    def write(self, data: str | bytes) -> None:
        """A reader that has left, as `head` does, is no error."""
        stream = self._stream
        if stream is None or not data:
            return
        try:
            if isinstance(data, bytes):
                rest = memoryview(data)
                while rest:  # an unbuffered stream may take only a part
                    rest = rest[stream.buffer.write(rest) :]
            else:
                encoding = stream.encoding or "utf-8"
                stream.write(data.encode(encoding, "backslashreplace").decode(encoding))
            stream.flush()
        except OSError as error:
            # Or the interpreter would try the buffered rest again on exit, and complain.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
            if not isinstance(error, BrokenPipeError):
                raise OSError(error.errno, error.strerror, "standard output") from None

    def show(self, blocks: Iterable[Block]) -> None:
        self._measure()
        self.write("".join(line + "\n" for block in blocks for line in self._lines(block)))

    def remark(self, kind: str, texts: Sequence[str]) -> None:
        """Sentences, each under the label of its kind."""
        if texts:
            self._measure()
        label, style = _REMARKS[kind]
        for text in texts:
            lines = "\n  ".join(self._wrapped(f"{label}: {printable(text)}", len(_GAP)))
            self.write(self._styled(f"{label}:", style) + lines[len(label) + 1 :] + "\n")

    def _styled(self, text: str, style: str) -> str:
        if not self._has_colour:
            return text
        from rich.style import Style

        return Style.parse(style).render(text)

    def _cells(self, text: str) -> int:
        if not self._is_terminal or text.isascii():
            return len(text)
        from rich.cells import cell_len

        return cell_len(text)

    def _wrapped(self, text: str, indent: int) -> list[str]:
        """Breaks at spaces only, so that a name or a path can always be copied whole."""
        room = self._width - indent
        if self._cells(text) <= room:
            return [text]
        lines: list[str] = []
        for word in text.split(" "):
            if lines and self._cells(lines[-1]) + 1 + self._cells(word) <= room:
                lines[-1] += " " + word
            else:
                lines.append(word)
        return lines

    def _lines(self, block: Block) -> Iterable[str]:
        if isinstance(block, str):
            return [printable(block)]
        return self._table(block) if isinstance(block, Table) else self._fields(block)

    def _fields(self, fields: Fields) -> Iterator[str]:
        indent = max(map(len, fields.values)) + len(_GAP)
        for label, value in fields.values.items():
            first, *rest = self._wrapped(printable(value), indent)
            yield self._styled(label.ljust(indent), "bold") + first
            yield from (" " * indent + line for line in rest)

    def _table(self, table: Table) -> Iterator[str]:
        rows = [[heading.lstrip(">") for heading in table.headings]]
        rows += (list(map(printable, row)) for row in table.rows)
        flush_right = [heading.startswith(">") for heading in table.headings]
        widths = [max(map(self._cells, column)) for column in zip(*rows, strict=True)]
        if not flush_right[-1]:  # free text, which wraps
            widths[-1] = min(widths[-1], self._width // 3)
        excess = sum(widths) + len(_GAP) * (len(widths) - 1) - self._width
        if excess > 0:
            widths[0] = max(widths[0] - excess, min(widths[0], _NARROWEST_NAME))
        yield from (self._styled(line, "bold") for line in self._row(rows[0], widths, flush_right))
        for row in rows[1:]:
            yield from self._row(row, widths, flush_right)

    def _row(self, row: list[str], widths: list[int], flush_right: list[bool]) -> Iterator[str]:
        line, start = "", 0
        for index, (cell, width, right) in enumerate(zip(row, widths, flush_right, strict=True)):
            padding = width - self._cells(cell)
            if index == len(row) - 1 and padding < 0:
                yield from self._last_cell(line, cell, start)
                return
            start += width + len(_GAP)
            if padding < 0:
                yield line + cell
                line = " " * start
            else:
                line += (" " * padding + cell if right else cell + " " * padding) + _GAP
        if line := line.rstrip():
            yield line

    def _last_cell(self, line: str, text: str, indent: int) -> Iterator[str]:
        """Wraps in its column, or if a word is too long for that, below the rest of its line."""
        pieces = self._wrapped(text, indent)
        if indent + max(map(self._cells, pieces)) > self._width:
            indent = len(_GAP)
            pieces = ["", *self._wrapped(text, indent)]
            line = line.rstrip()
        yield line + pieces[0]
        yield from (" " * indent + piece for piece in pieces[1:])
