"""The core's table of options."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

from . import _core
from ._text import path_bytes, to_bytes

RUN = ("threads", "progress")


class Option(NamedTuple):
    """A row of the table. The lists have spaces between their words, and None allows anything."""

    name: str
    type: str
    choices: str | None
    formats: str | None
    help: str


WRITE, OPEN = ({row[0]: Option(*row) for row in rows} for rows in _core.options())


def _plain(option: Option, value: Any) -> int | bytes:
    if option.type == "flag":
        return bool(value)
    if option.type == "path":
        return path_bytes(value)
    if isinstance(value, str) and option.type != "count":
        return to_bytes(value)
    if option.type == "text":
        raise TypeError(f"{option.name} must be a string, not {value!r}")
    if option.type == "size" and isinstance(value, float) and value.is_integer():  # such as 4e9
        value = int(value)
    if not hasattr(value, "__index__"):
        raise TypeError(f"{option.name} must be a whole number, not {value!r}")
    # The core takes 0 for its default, which only a revision could mean.
    if operator.index(value) == 0 and option.name != "revision":
        raise ValueError(f"{option.name} must be positive")
    return operator.index(value)


def for_core(table: Mapping[str, Option], given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are not None, less those of the run."""
    if unknown := given.keys() - table.keys() - set(RUN):
        known = ", ".join([*table, *RUN])
        raise TypeError(f"unknown option {min(unknown)!r}: the options are {known}")
    return {
        name: _plain(table[name], value)
        for name, value in given.items()
        if value is not None and name in table
    }
