"""Numbers and paths as the pages write them."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..record import Record


def number(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.4g}"


def exact(value: float) -> str:
    """Like `number`, where NaN is a finding and not a gap."""
    return f"{value:.4g}"


def metric(value: float, digits: int = 4) -> str:
    """A count, such as the step, keeps all its digits."""
    return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.{digits}g}"


def when(timestamp: int, form: str = "%Y-%m-%d %H:%M") -> str:
    try:
        return time.strftime(form, time.localtime(timestamp))
    except (OverflowError, OSError, ValueError):  # a foreign record may hold any number
        return str(timestamp)


def span(values: Iterable[float], text: Callable[[float], str]) -> str:
    """Such as "4" or "4 to 16". A NaN among the values is all that shows."""
    ordered = sorted(values)
    ends = [value for value in ordered if math.isnan(value)] or ordered
    return " to ".join(dict.fromkeys(map(text, ends[:1] + ends[-1:])))


def index(position: Sequence[int]) -> str:
    return f"[{', '.join(map(str, position))}]"


def sigmas(count: float) -> str:
    return f"{count:.{0 if count >= 10 else 1}f} \N{GREEK SMALL LETTER SIGMA}"


def bits(nbytes: int, size: int) -> str:
    return f"{8 * nbytes / size:.2f}".rstrip("0").rstrip(".") if size else ""


def shape(sizes: tuple[int, ...]) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(map(str, sizes)) or "scalar"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def generation(record: Record) -> str:
    return f"{record.generation} · {record.name}" if record.name else str(record.generation)


def short_path(path: str) -> str:
    """A file's own name, or its name on the Hub if it is there or in the Hub's cache."""
    if path.startswith("hf://"):
        return re.sub(r"(@[0-9a-f]{7})[0-9a-f]{33}", r"\1", path)
    cached = re.search(r"/models--([^/]+?)--([^/]+)/snapshots/[^/]+(.*)", path)
    return f"{cached[1]}/{cached[2]}{cached[3]}" if cached else os.path.basename(path.rstrip("/"))


def short_sides(sides: Sequence[str]) -> Sequence[str]:
    """A diff's sides with short paths, unless only the long ones tell them apart."""
    parts = [re.split(r"(?= at generation \d| at its base$)", side, maxsplit=1) for side in sides]
    short = [short_path(path) + "".join(rest) for path, *rest in parts]
    return short if len(set(short)) == len(set(sides)) else sides
