"""Operations to and from the tuples that the core takes."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from . import _core, metadata
from ._text import to_bytes
from .operations import (
    Add,
    Copy,
    Delta,
    LowRank,
    Operation,
    Remove,
    Replace,
    ReplaceRows,
    Rescale,
    SetFile,
    SetMetadata,
)
from .tensor import Tensor, as_tensor

# In the order of wb_op_kind.
_KINDS = (LowRank, Rescale, Add, ReplaceRows, Replace, Delta, Copy, Remove, SetMetadata, SetFile)
# The core's name for each attribute that has another.
_CORE_NAMES = {"magnitude": "a", "values": "a", "rows": "b"}


def _row_numbers(op: ReplaceRows) -> Any:
    rows = np.asarray(op.rows)
    if rows.size and rows.dtype.kind not in "iu":
        raise TypeError(f"tensor {op.target!r}: row numbers must be integers, not {rows.dtype}")
    return rows.astype(np.int64)


def _value(op: Operation) -> _core.Fields | None:
    if not isinstance(op, SetMetadata | SetFile) or op.value is None:
        return None
    return metadata.encode_entry({op.target: op.value}, op.target)


def to_core(op: Operation) -> _core.OpFields:
    if type(op) not in _KINDS:
        raise TypeError(f"{type(op).__name__} is not an operation of weightbox.operations")
    given = {_CORE_NAMES.get(name, name): value for name, value in vars(op).items()}
    if isinstance(op, ReplaceRows):
        given["b"] = _row_numbers(op)
    a, b = (as_tensor(given[name], op.target) if name in given else None for name in "ab")
    return (
        _KINDS.index(type(op)),
        to_bytes(op.target),
        a,
        b,
        float(given.get("scale", 1)),
        bool(given.get("transposed")),
        to_bytes(given.get("source", "")),
        _value(op),
    )


def from_core(fields: _core.StoredOpFields) -> Operation:
    kind, target, a, b, scale, transposed, source, value = fields
    stored: dict[str, Any] = {
        "target": target,
        "a": None if a is None else Tensor(a),
        "b": None if b is None else Tensor(b),
        "scale": scale,
        "transposed": transposed,
        "source": source,
        "value": metadata.decode(value),
    }
    names = (field.name for field in dataclasses.fields(_KINDS[kind]))
    return _KINDS[kind](*(stored[_CORE_NAMES.get(name, name)] for name in names))
