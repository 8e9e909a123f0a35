"""LoRA on a 3-D parameter, which stacks the matrices of a mixture's experts.

PEFT packs the experts' factors into one pair: expert ``e`` has the ``e``-th block of A's rows, and
every ``count``-th column of B from ``e``. Their product is the expert's update ("upright") or its
transpose, depending on PEFT's version and on the model.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..errors import UnsupportedError
from ..operations import LowRank
from .peft_source import PeftAdapter
from .targets import Base

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Keys omit the parameter's name. The first that the module defines gets the innermost wrapper.
_DEFINITION_ORDER = ("gate_up_proj", "gate_proj", "up_proj", "down_proj")
UPRIGHT_SINCE = (0, 19, 1)
_PASS_LIVE = "load it in PEFT, and pass the live model"


class Stack(NamedTuple):
    """A 3-D parameter in the base: one tensor, or the `parts` of each expert."""

    shape: tuple[int, ...]
    whole: str | None
    parts: list[list[str]]


def parameters_of(adapter: PeftAdapter, base: Base, module: str, depths: list[int]) -> list[str]:
    """The targeted parameters of a module, outermost wrapper first; none for a plain layer."""
    if adapter.layers:
        layers = [adapter.layers.get((module, depth)) for depth in depths]
        return [name for layer in layers if (name := getattr(layer, "parameter_name", None))]
    names = {
        name
        for name in adapter.config.parameters(module)
        if base.find(path := f"{module}.{name}") or base.expert_parts(path, 1)
    }
    return outermost_first(adapter.origin, module, names, depths) if names else []


def outermost_first(origin: str, module: str, names: set[str], depths: list[int]) -> list[str]:
    """The targeted parameters of a module whose pairs lie at these depths."""
    if depths != list(range(len(names))) or (len(names) > 1 and names - set(_DEFINITION_ORDER)):
        raise UnsupportedError(
            f"{origin}: the keys of {module!r} do not say which of its parameters "
            f"({', '.join(sorted(names))}) each pair is for: {_PASS_LIVE}"
        )
    return list(names) if len(names) < 2 else sorted(names, key=_DEFINITION_ORDER.index)[::-1]


def find_stack(base: Base, name: str, count: int) -> Stack | None:
    """Where a parameter of `count` experts is stored."""
    if found := base.find(name):
        return Stack(base.model[found].shape, found, [])
    parts = base.expert_parts(name, count)
    if parts is None or base.expert_parts(name, count + 1):
        return None
    shapes = [base.model[part].shape for part in parts[0]]
    return Stack((count, sum(shape[0] for shape in shapes), *shapes[0][1:]), None, parts)


def upright_by_shape(stack: Stack, a: tuple[int, ...], b: tuple[int, ...]) -> bool | None:
    """Whether the factors' shapes show the product to be upright; None if experts are square."""
    return None if a[1] == b[0] else stack.shape[1:] == (b[0], a[1])


def upright_by_version(adapter: PeftAdapter, name: str, stack: Stack) -> bool:
    version = adapter.config.version
    if version and version < (0, 19, 0):
        return False
    if version and stack.whole is None:  # what transformers stacks on loading is [out, in]
        return version >= UPRIGHT_SINCE
    raise UnsupportedError(
        f"{adapter.origin}: the experts of {name!r} are square, and PEFT's layout for them "
        f"depends on its version and on the model's code: {_PASS_LIVE}"
    )


def unstack(a: NDArray[Any], b: NDArray[Any], count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each expert's B and A."""
    return b.reshape(len(b), -1, count).transpose(2, 0, 1), a.reshape(count, -1, a.shape[1])


def unpack(
    base: Base, stack: Stack, a: NDArray[Any], b: NDArray[Any], upright: bool, scale: float
) -> list[LowRank]:
    """The operations for PEFT's packed factors."""
    left, right = unstack(a, b, stack.shape[0])
    if not upright:
        left, right = right.swapaxes(1, 2), left.swapaxes(1, 2)
    if stack.whole:
        return [LowRank(stack.whole, right, left, scale)]
    operations = []
    for expert, parts in enumerate(stack.parts):
        edges = np.cumsum([len(base.model[part]) for part in parts[:-1]], dtype=int)
        for part, rows in zip(parts, np.split(left[expert], edges), strict=True):
            operations.append(LowRank(part, right[expert], rows, scale))
    return operations


def pack(experts: list[list[LowRank]], upright: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    """The inverse of `unpack`: A and B, from each expert's operations or from the one of all."""
    right = np.stack([np.asarray(parts[0].a) for parts in experts])
    left = np.stack([np.concatenate([np.asarray(part.b) for part in parts]) for parts in experts])
    if right.ndim == 4:
        left, right = left[0], right[0]
    if not upright:
        left, right = right.swapaxes(1, 2), left.swapaxes(1, 2)
    return right.reshape(-1, right.shape[2]), left.transpose(1, 2, 0).reshape(left.shape[1], -1)
