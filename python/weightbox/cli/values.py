"""Names, shapes and metadata values, to and from text."""

from __future__ import annotations

import json
import re
from typing import Any

import numpy as np

from ..display.text import human_bytes
from ..metadata import LazyArray, Table, TypedList
from ..tensor import Tensor
from .strict_json import dumps

_NUMBERS = {
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "ui" for size in (1, 2, 4, 8)},
    "f32": np.dtype("f4"),
    "f64": np.dtype("f8"),
}
_ITEM_TYPES = ("string", "bool", *_NUMBERS)
TYPES = (*_ITEM_TYPES, "json", "bytes", *(f"array[{name}]" for name in _ITEM_TYPES))
_LONGEST_PREVIEW, _EXCERPT = 60, 24
_DIGITS, _WIDEST_NUMBER = re.compile(r"[0-9]+"), 10


def by_name(name: str) -> str:
    """Puts layer 9 before layer 10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(_WIDEST_NUMBER), name)


def shape(tensor: Tensor) -> str:
    """One word, so that a row splits into columns at its spaces."""
    return "x".join(map(str, tensor.shape)) or "scalar"


def listed(table: Table) -> dict[str, Any]:
    """A table's values, with a long array's type and length in place of its items."""
    return {
        key: {"array": value.item_type, "length": len(value)}
        if isinstance(value, LazyArray)
        else value
        for key, value in table.items()
    }


def text(value: Any, type_name: str) -> str:
    """A value in full, as `parse` takes it."""
    if isinstance(value, bytes):
        return value.hex()
    if type_name == "string":
        return str(value)
    if type_name in ("f32", "f64"):
        return str(_NUMBERS[type_name].type(value))  # the fewest digits that give the same bits
    if type_name == "array[f32]":
        value = [float(text(item, "f32")) for item in value]
    return dumps(value, ascii=False)


def preview(value: Any, type_name: str) -> str:
    """A value for a listing. What is left out is counted."""
    if isinstance(value, LazyArray):
        return f"({len(value):,} items)"
    whole = text(value, type_name)
    if len(whole) <= _LONGEST_PREVIEW:
        return whole
    if isinstance(value, bytes):
        total = human_bytes(len(value))
    else:
        total = f"{len(value):,} items" if isinstance(value, list) else f"{len(whole):,} characters"
    return f"{whole[:_EXCERPT]}... ({total})"


def _number(word: str, type_name: str) -> Any:
    dtype = _NUMBERS[type_name]
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            value = dtype.type(float(word))
        if np.isinf(value) and "inf" not in word.lower():
            raise ValueError("it is out of range")
        return value
    limits = np.iinfo(dtype)
    if not re.fullmatch(r"[-+]?[0-9]+", word) or not limits.min <= int(word) <= limits.max:
        raise ValueError(f"expected a whole number from {limits.min} to {limits.max}")
    return dtype.type(int(word))


def _array(word: str, item_type: str) -> TypedList | np.ndarray[Any, Any]:
    items = json.loads(word)
    if not isinstance(items, list):
        raise ValueError("expected a JSON list")
    if item_type == "string":
        if not all(isinstance(item, str) for item in items):
            raise ValueError("expected a JSON list of strings")
        return TypedList(items, item_type)
    parsed = [parse(json.dumps(item), item_type) for item in items]
    return np.array(parsed, _NUMBERS.get(item_type, bool))


def parse(word: str, type_name: str) -> Any:
    """The value of one of TYPES that `set_metadata` stores with that type. Raises ValueError."""
    if type_name in _NUMBERS:
        return _number(word, type_name)
    if type_name == "bool":
        if word.lower() not in ("true", "false"):
            raise ValueError("expected true or false")
        return word.lower() == "true"
    if type_name == "json":
        return _json_container(json.loads(word))
    if type_name == "bytes":
        return bytes.fromhex(word)
    return word if type_name == "string" else _array(word, type_name[len("array[") : -1])


def _json_container(value: Any) -> Any:
    if not isinstance(value, dict | list):
        raise ValueError("expected a JSON object or list")
    return value
