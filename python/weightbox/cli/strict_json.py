"""JSON that every parser accepts, whatever a file holds."""

from __future__ import annotations

import base64
import json
import math
import re
from collections.abc import Mapping
from typing import Any

from ..display.text import printable

_SURROGATE = re.compile("[\ud800-\udfff]")


def _valid(value: Any) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else _SURROGATE.sub(lambda m: printable(m[0]), value)
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        return {_valid(key): _valid(item) for key, item in value.items()}
    return [_valid(item) for item in value]


def dumps(value: Any, ascii: bool = True) -> str:
    """One line. NaN and the infinities become strings, and bytes that are not UTF-8 `\\xNN`."""
    return json.dumps(_valid(value), allow_nan=False, ensure_ascii=ascii)


def figure(number: float) -> float | None:
    """The library gives NaN for a figure that does not exist."""
    return None if math.isnan(number) else number
