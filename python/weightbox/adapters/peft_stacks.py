"""Updates of stacked experts, for the fused parameters in which transformers holds them."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from ..errors import Error
from ..operations import LowRank
from .gathering import gathered, scaled_factors, sources
from .locations import Locations, Pair

if TYPE_CHECKING:
    from ..tensor import Tensor
    from .targets import Base


def is_parameter(tensor: Tensor) -> bool:
    """Whether it is a stack that no layer owns, as a convolution owns its kernel."""
    return tensor.ndim == 3 and not tensor.name.endswith(".weight")


def _stored_transposed(base: Base) -> set[str]:
    """The stored stacks that are [experts, in, out]. GGUF's never are."""
    try:
        usual = Locations(base.stored, "gguf")
    except Error:  # it is of no known family
        return set()
    stacks = (name for name, tensor in usual.addresses.items() if tensor.ndim == 3)
    firsts = (next(usual.blocks(name), None) for name in stacks)
    return {block.stored for block in firsts if block and block.flipped}


def by_parameter(base: Base, steps: list[LowRank]) -> tuple[list[LowRank], list[str]]:
    """For each parameter, a pair from inputs to outputs; and the targets that lie in none."""
    locations = base.view.locations if base.view else Locations(base.model, "hf")
    transposed = _stored_transposed(base)
    updates: dict[str, list[Pair]] = defaultdict(list)
    for step in steps:
        updates[step.target].append(scaled_factors(step, base.stored))
    pairs, used = [], set()
    for name, tensor in locations.addresses.items():
        if is_parameter(tensor) and (updated := updates.keys() & sources(locations, name)):
            used |= updated
            left, right = gathered(locations, name, updates)
            first = next(locations.blocks(name))
            if first.flipped != (first.stored in transposed):
                left, right = right.swapaxes(1, 2), left.swapaxes(1, 2)
            pairs.append(LowRank(name, right, left))
    return pairs, [target for target in updates if target not in used]
