"""The updates of stored tensors, gathered into one pair for each tensor of another runtime."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .locations import Locations, Pair, as_stack, factors, zeros

if TYPE_CHECKING:
    from ..model import Model
    from ..operations import LowRank


def scaled_factors(update: LowRank, base: Model) -> Pair:
    left, right = factors(update, base[update.target].shape)
    return (left.astype(np.float64) * update.scale).astype(np.float32), right.astype(np.float32)


def sources(locations: Locations, name: str) -> set[str]:
    """The stored tensors that a located one is made of."""
    return {block.stored for block in locations.blocks(name)}


def _by_matrix(locations: Locations, name: str, updates: dict[str, list[Pair]]) -> list[list[Pair]]:
    shape = locations.addresses[name].shape
    found: list[list[Pair]] = [[] for _ in range(as_stack(shape)[0])]
    for block in locations.blocks(name):
        for stored in updates.get(block.stored, ()):
            own = zeros(as_stack(shape)[1:], stored)
            block.get(stored, own, 0)
            if own[1].any() or len(found) == 1:  # or it is for other experts
                found[block.matrix].append(own)
    return found


def gathered(locations: Locations, name: str, updates: dict[str, list[Pair]]) -> Pair:
    """All that adds to a located tensor. Zeros pad each matrix to the highest rank of any."""
    shape, found = locations.addresses[name].shape, _by_matrix(locations, name, updates)
    count, rows, columns = as_stack(shape)
    ranks = [sum(left.shape[-1] for left, _ in pairs) for pairs in found]
    left = np.zeros((count, rows, max(*ranks, 1)), np.float32)
    right = np.zeros((count, left.shape[-1], columns), np.float32)
    for matrix, pairs in enumerate(found):
        if pairs:
            left[matrix, :, : ranks[matrix]] = np.hstack([pair[0][0] for pair in pairs])
            right[matrix, : ranks[matrix]] = np.vstack([pair[1][0] for pair in pairs])
    return (left, right) if len(shape) == 3 else (left[0], right[0])
