"""The operations that a generation is made of. They apply in order.

Arithmetic sees a tensor of any rank as a matrix ``[shape[0], the rest]``, which covers
convolutions. An operand is a `Tensor`, a NumPy array or a torch tensor; the operations that
`Record.operations` gives back hold lazy `Tensor` objects.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

__all__ = [
    "Add",
    "Copy",
    "Delta",
    "LowRank",
    "Operation",
    "Remove",
    "Replace",
    "ReplaceRows",
    "Rescale",
    "SetFile",
    "SetMetadata",
]

Operand: TypeAlias = Any


@dataclass(frozen=True)
class LowRank:
    """``target += scale * b @ a``, with `a` of shape ``[r, in]`` and `b` of ``[out, r]``.

    The target is stored ``[out, in]``, or ``[in, out]`` if `transposed`. A stack of matrices
    ``[n, out, in]``, such as experts, takes `a` of ``[n, r, in]`` and `b` of ``[n, out, r]``.
    """

    target: str
    a: Operand
    b: Operand
    scale: float = 1.0
    transposed: bool = False


@dataclass(frozen=True)
class Rescale:
    """DoRA: output feature ``i`` is scaled to the Euclidean norm ``magnitude[i]``.

    The features are the target's rows, or its columns if `transposed`.
    """

    target: str
    magnitude: Operand
    transposed: bool = False


@dataclass(frozen=True)
class Add:
    """``target += scale * values``, where both have the same shape."""

    target: str
    values: Operand
    scale: float = 1.0


@dataclass(frozen=True)
class ReplaceRows:
    """``target[rows[j]] = values[j]`` for each ``j`` in turn; `rows` holds integers."""

    target: str
    values: Operand
    rows: Operand


@dataclass(frozen=True)
class Replace:
    """The target becomes `values`, in any shape, and may be new.

    It is left out of the record if the target already has those very bytes.
    """

    target: str
    values: Operand


@dataclass(frozen=True)
class Delta:
    """Like `Replace`, but stored as an exact, compressed difference."""

    target: str
    values: Operand


@dataclass(frozen=True)
class Copy:
    """The target, which may be new, becomes what the tensor `source` is by then. Stores nothing."""

    target: str
    source: str


@dataclass(frozen=True)
class Remove:
    """Removes the target."""

    target: str


@dataclass(frozen=True)
class SetMetadata:
    """Sets the metadata key `target`, or removes it if `value` is None."""

    target: str
    value: Any


@dataclass(frozen=True)
class SetFile:
    """Sets a file that goes with the model, such as ``config.json``; None removes it."""

    target: str
    value: bytes | None


Entry: TypeAlias = SetMetadata | SetFile
Operation: TypeAlias = (
    LowRank | Rescale | Add | ReplaceRows | Replace | Delta | Copy | Remove | SetMetadata | SetFile
)


@dataclass(frozen=True)
class Change:
    """What an adapter comes to: its operations, and any JSON that exporting it will need."""

    operations: list[Operation]
    details: dict[str, Any] | None = None
    tokenizer: Path | None = None
    """The folder that may hold the tokenizer, templates and generation config of its training."""
    generation_config: bytes | None = None
    """A live model's, if it is not the parent's."""
