"""Running sums over one matrix's inputs and gradients, and sharing out memory among them."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from typing import Any

import torch

from ..errors import DataError

_BLOCK_UNIT, _FLOAT_BYTES = 256, 4


class Sums:
    """One entry of a calibration. Its tensors are made on the device of the first values."""

    def __init__(self, name: str, width: int, experts: int = 1) -> None:
        self.name, self.width, self.experts = name, width, experts
        self.block = width
        """The width of the moments' diagonal blocks, or 0 for no moments."""
        self.owner: Sums | None = None
        """The entry with the same input, which sums it for both."""
        self.counts = [0] * experts
        self._parts: dict[str, Any] = {}

    @property
    def blocks(self) -> int:
        return -(-self.width // self.block) if self.block else 0

    @property
    def moment_bytes(self) -> int:
        return _FLOAT_BYTES * self.experts * self.blocks * self.block**2

    def _part(self, name: str, like: Any, *shape: int) -> Any:
        if name not in self._parts:
            self._parts[name] = like.new_zeros((self.experts, *shape))
        return self._parts[name]

    def add_inputs(self, rows: Any, expert: int = 0) -> None:
        """`rows` is [tokens, width]."""
        if self.owner:
            return
        rows = rows.detach().float()
        self.counts[expert] += len(rows)
        self._part("in_sum2", rows, self.width)[expert] += rows.square().sum(0)
        if self.block:
            padded = torch.nn.functional.pad(rows, (0, self.blocks * self.block - self.width))
            cut = padded.reshape(len(rows), self.blocks, self.block).transpose(0, 1)
            moments = self._part("moments", rows, self.blocks, self.block, self.block)
            moments[expert].baddbmm_(cut.transpose(1, 2), cut)

    def add_gradients(self, gradients: Any, expert: int = 0) -> None:
        """Of the loss, by the matrix's outputs along the last axis."""
        squares = gradients.detach().float().flatten(0, -2).square().sum(0)
        self._part("sensitivity", squares, len(squares))[expert] += squares

    def finish(self, tokens: int) -> dict[str, Any]:
        """The entry's tensors by name; none if the matrix was never used. Call it once."""
        source = self.owner or self
        if not any(source.counts):
            return {}
        counts = torch.tensor(source.counts, dtype=torch.float32)[:, None]
        parts = {"in_sum2": source._parts["in_sum2"].cpu(), "counts": counts}
        if "moments" in self._parts:
            sums = self._parts.pop("moments").cpu().flatten(1, 2)[:, : self.width]
            parts["moments"] = sums.div_(counts.clamp(min=1)[..., None]).contiguous()
        if "sensitivity" in self._parts:
            parts["sensitivity"] = self._parts["sensitivity"].cpu() / tokens
        if not all(parts[name].isfinite().all() for name in parts.keys() - {"moments"}):
            raise DataError(
                f"'{self.name}' meets values that are not finite: run the model in bfloat16 or "
                "float32"
            )
        return {f"{self.name}.{suffix}": values for suffix, values in parts.items()}


def fit_blocks(entries: Iterable[Sums], memory: int) -> None:
    """Halves the blocks of whichever moments are largest, until all of them fit."""
    owners = [entry for entry in entries if not entry.owner]
    total = sum(entry.moment_bytes for entry in owners)
    largest = sorted((-entry.moment_bytes, place) for place, entry in enumerate(owners))
    while total > memory:
        place = heapq.heappop(largest)[1]
        entry = owners[place]
        total -= entry.moment_bytes
        units = -(-entry.block // _BLOCK_UNIT)
        entry.block = units // 2 * _BLOCK_UNIT
        total += entry.moment_bytes
        heapq.heappush(largest, (-entry.moment_bytes, place))
