"""Cutting a generation's updates of matrices to a rank."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import _linalg, _spectrum
from ..operations import Add, LowRank, Operation
from .values import tensor_of

if TYPE_CHECKING:
    from .._core import Run


def _cut(step: Operation, rank: int, run: Run) -> tuple[Operation, float]:
    if isinstance(step, LowRank) and step.a.shape[-2] > rank:
        pair = _linalg.cut(step.a, step.b, rank, step.scale)
        return LowRank(step.target, pair.a, pair.b, 1.0, step.transposed), pair.energy
    if isinstance(step, Add) and step.values.ndim > 1 and step.values.size:
        pair = _spectrum.best_pair(rank, None, tensor_of(step.values), run)
        return LowRank(step.target, pair.a, pair.b, step.scale), pair.energy
    return step, 1.0


def to_rank(operations: list[Operation], rank: int, run: Run) -> tuple[list[Operation], float]:
    """The operations, and the least share of its squared norm that any update has kept.

    A factor is a matrix, or a stack of them.
    """
    cuts = [_cut(step, rank, run) for step in operations]
    return [step for step, _ in cuts], min((kept for _, kept in cuts), default=1.0)
