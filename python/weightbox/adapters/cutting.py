"""Cutting a combination's updates of matrices to a rank."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .. import _linalg, _spectrum
from ..operations import Add, Change, LowRank, Operation
from ..tensor import tensor_of
from .values import is_stack

if TYPE_CHECKING:
    from .._core import Run


def _cut_pair(step: LowRank, rank: int) -> tuple[LowRank, float]:
    """A convolution's factors keep the axes of its kernel."""
    a, b = (tensor_of(factor).numpy() for factor in (step.a, step.b))
    matrices = (a, b) if is_stack(step) else (a.reshape(len(a), -1), b.reshape(len(b), -1))
    if matrices[0].shape[-2] <= rank:
        return step, 1.0
    new_a, new_b, energy = _linalg.cut(*matrices, rank)
    if not is_stack(step):
        new_a, new_b = new_a.reshape(-1, *a.shape[1:]), new_b.reshape(len(b), -1, *b.shape[2:])
    return replace(step, a=new_a, b=new_b), energy


def _cut(step: Operation, rank: int, run: Run) -> tuple[Operation, float]:
    if isinstance(step, LowRank):
        return _cut_pair(step, rank)
    if isinstance(step, Add) and step.values.ndim > 1 and step.values.size:
        pair = _spectrum.best_pair(rank, None, tensor_of(step.values), run)
        return LowRank(step.target, pair.a, pair.b, step.scale), pair.energy
    return step, 1.0


def _has_a_key_for_each_pair(notes: Any, operations: list[Operation]) -> bool:
    """Otherwise one of PEFT's pairs lies over several tensors, whose cuts share no factor."""
    keys = sum(recipe["from"] == "a" for recipe in notes["keys"].values())
    return bool(sum(isinstance(step, LowRank) for step in operations) <= keys)


def to_rank(change: Change, rank: int, run: Run) -> Change:
    """The details gain the least share of its squared norm that any update has kept."""
    details = change.details or {}
    cuts = [_cut(step, rank, run) for step in change.operations]
    steps, kept = [step for step, _ in cuts], min((kept for _, kept in cuts), default=1.0)
    new = {"combination": details["combination"] | {"rank": rank, "least_kept": kept}}
    if "peft" in details and _has_a_key_for_each_pair(details["peft"], steps):
        new["peft"] = details["peft"]
    return Change(steps, new)
