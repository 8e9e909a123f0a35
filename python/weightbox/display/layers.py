"""The structure in tensors' names: "blk.3.ffn_up.weight" is "blk.*.ffn_up.weight" of layer 3."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from string import digits

from ..roles import role

_NUMBER = re.compile(r"([0-9](?<![^.][0-9])[0-9]{0,8})(?![^.])")  # digits first, for speed
_MOST_RANGES = 4


def pattern_of(name: str) -> tuple[str, ...]:
    """The text around the parts that are numbers."""
    return tuple(_NUMBER.split(name)[::2])


def layer_of(name: str) -> str:
    """The name up to the end of its layer's number, or "" if it has none."""
    return role(name).prefix


def stack_of(name: str) -> str | None:
    """The text before its layer's number, if it has one."""
    prefix = layer_of(name)
    return prefix.rstrip(digits) if prefix else None


def in_order(names: Iterable[str]) -> list[str]:
    """The names as they come, but with each stack of layers together and in numerical order."""
    places: dict[str, int] = {}

    def place(name: str) -> tuple[int, int]:
        found = role(name)
        stack = name if found.layer is None else found.prefix.rstrip(digits)
        return places.setdefault(stack, len(places)), found.layer or 0

    return sorted(names, key=place)


def ranges(numbers: Iterable[int]) -> str:
    """Such as "7" or "{0-3,8}"."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    texts = [str(low) if low == high else f"{low}-{high}" for low, high in runs]
    if len(texts) > _MOST_RANGES:
        texts[_MOST_RANGES - 1 : -1] = ["…"]
    return texts[0] if len(runs) == 1 and runs[0][0] == runs[0][1] else f"{{{','.join(texts)}}}"


def joint_name(names: Sequence[str]) -> str:
    """Names with one pattern as one name, such as "blk.{0-29}.ffn_up.weight"."""
    columns = map(set, zip(*map(_NUMBER.findall, names), strict=True))
    parts = (each.pop() if len(each) == 1 else ranges(map(int, each)) for each in columns)
    return _NUMBER.sub(lambda _: next(parts), names[0])
