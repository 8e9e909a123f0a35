"""The regular expressions of rank_pattern and alpha_pattern, of which EVA writes one per module.

Trying each on every module would take quadratic time. So a pattern is filed under its fixed ending,
and is tried only on the modules that end that way.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

_TOKEN = re.compile(r"\\.|.", re.DOTALL)
_LITERAL = re.compile(r"\w|-|\\[._-]")
_ANY = "\0"


class _Pattern(NamedTuple):
    position: int
    value: Any
    is_anchored: bool
    regex: re.Pattern[str] | None
    """None if the pattern is nothing but its ending."""


def _fixed_ending(text: str) -> tuple[str, bool]:
    """What every match ends with, a NUL standing for any character; and whether that is all."""
    if "|" in text or "(?" in text:
        return "", False
    tokens = _TOKEN.findall(text.removeprefix("^"))
    if tokens[-1:] == ["$"]:
        tokens.pop()
    ending = ""
    for token in reversed(tokens):
        if token != "." and not _LITERAL.fullmatch(token):
            is_code = token.startswith("\\")  # what follows \x or \1 may belong to it
            return "" if is_code else ending, False
        ending = (_ANY if token == "." else token[-1]) + ending
    return ending, True


class Patterns:
    """Values by pattern. A pattern matches a whole dotted path, or its last components."""

    def __init__(self) -> None:
        self._by_ending: dict[str, list[_Pattern]] = defaultdict(list)
        self._shapes: set[tuple[int, tuple[int, ...]]] = set()
        """The length of each ending, and where it allows any character."""
        self._count = 0

    def add(self, text: str, value: Any) -> None:
        """Raises what `re.compile` does."""
        ending, is_all = _fixed_ending(text)
        regex = None if is_all else re.compile(rf"(?:.*\.)?(?:{text})")
        self._by_ending[ending].append(_Pattern(self._count, value, text.startswith("^"), regex))
        self._shapes.add((len(ending), tuple(i for i, c in enumerate(ending) if c == _ANY)))
        self._count += 1

    def _matching(self, path: str) -> Iterator[_Pattern]:
        for length, wildcards in self._shapes:
            start = len(path) - length
            if start < 0:
                continue
            ending = list(path[start:])
            for index in wildcards:
                ending[index] = _ANY
            for pattern in self._by_ending.get("".join(ending), ()):
                if pattern.regex:
                    fits = pattern.regex.fullmatch(path) is not None
                else:
                    fits = start == 0 or (path[start - 1] == "." and not pattern.is_anchored)
                if fits:
                    yield pattern

    def values(self, path: str) -> list[Any]:
        """Of the patterns that match, in the order in which they were added."""
        found = {pattern.position: pattern.value for pattern in self._matching(path)}
        return [found[position] for position in sorted(found)]
