"""One record of a history, and the ways to refer to one."""

from __future__ import annotations

import json
import operator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from . import _core, _op_fields
from ._running import quiet
from ._shown import Shown
from ._text import path_bytes, to_bytes
from .operations import Operation

_DEFAULT, _NUMBER, _TEXT, _RECORD = range(4)


@dataclass(frozen=True)
class Record(Shown):
    """A record of an HK file's appendix. Records are equal if their numbers and ids are.

    It stays valid across appends and rollbacks, though `active` and `head` are as they were when it
    was read. Once the record is discarded or dropped, using it raises `LineageError`.
    """

    generation: int
    id: str = field(repr=False)
    """A hash of its operations, its tensors and its parent's id."""
    parent: int | None = field(compare=False)
    """The generation that it applies on, 0 being the base. None for a foreign record."""
    kind: str = field(compare=False)
    """One of HK's six: "lora_adapter", "delta_patch" and "new_layer", which change weights, and
    "code_eval", "kv_cache_sink" and "topology_head"."""
    name: str = field(compare=False)
    target: str = field(compare=False, repr=False)
    timestamp: int = field(compare=False, repr=False)
    """In Unix seconds."""
    metrics: dict[str, float] = field(compare=False)
    active: bool = field(compare=False, repr=False)
    nbytes: int = field(compare=False)
    """The size of its payload."""
    head: bool = field(compare=False, repr=False)
    foreign: bool = field(compare=False, repr=False)
    """Whether its payload is opaque bytes, which can be extracted but not checked out."""
    path: str = field(compare=False, repr=False)
    _details: str = field(compare=False, repr=False)
    run: str | None = field(default=None, compare=False, repr=False)
    """The label of the training run that it belongs to, if any."""

    @classmethod
    def _from_core(cls, path: str, fields: _core.RecordFields) -> Record:
        generation, id, parent, kind, name, target, timestamp, metrics = fields[:8]
        active, nbytes, head, foreign, details, run = fields[8:]
        return cls(
            generation,
            id,
            None if parent < 0 else parent,
            kind,
            name,
            target,
            timestamp,
            dict(metrics),
            bool(active),
            nbytes,
            bool(head),
            bool(foreign),
            path,
            details,
            run or None,
        )

    @property
    def details(self) -> Any:
        """The JSON that was appended with it, such as PEFT's config and key names, or None."""
        return json.loads(self._details) if self._details else None

    def data(self) -> bytes:
        """The payload, checked against its CRC. Unless foreign, it is a safetensors document."""
        return _core.lineage_payload(path_bytes(self.path), ref_fields(self), self.nbytes, quiet())

    def operations(self) -> list[Operation]:
        """What it does to its parent. The operands are read when they are used."""
        stored = _core.lineage_operations(path_bytes(self.path), ref_fields(self), quiet())
        return [_op_fields.from_core(fields) for fields in stored]


Ref: TypeAlias = int | str | Record
"""A generation's number, a Record, a record's name or id, "base" or "head"."""


def ref_fields(ref: Ref | None) -> _core.RefFields:
    if ref is None:
        return (_DEFAULT, 0, b"")
    if isinstance(ref, Record):
        return (_RECORD, ref.generation, ref.id.encode())
    if isinstance(ref, str):
        return (_TEXT, 0, to_bytes(ref))
    if isinstance(ref, bool) or not hasattr(ref, "__index__"):
        raise TypeError(
            f'a generation is a number, a Record, a name, "base" or "head", not {ref!r}'
        )
    return (_NUMBER, max(-(2**63), min(operator.index(ref), 2**63 - 1)), b"")
