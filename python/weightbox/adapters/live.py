"""A live torch model beside a stored one: whether they agree, and what a full fine-tune changed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._encodings import ENCODINGS
from ..operations import Delta, Operation, Remove
from ..tensor import Tensor, tensor_of
from . import peft_keys
from .heads import trained_head
from .peft_source import has_adapter, unwrap
from .plan import Plan
from .settings import CLASSIFIERS
from .targets import Base
from .values import is_packed

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ..model import Model

# The share of a tensor's energy that quantizing may change. Two bits a weight cost about 0.1, and
# an unrelated tensor differs by 2.
_QUANTIZING_ERROR = 0.5
_ELEMENTS_AT_ONCE = 1 << 20


def _side_by_side(a: Tensor, b: Tensor) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """The values of two tensors of one shape, some rows at a time."""
    if not a.ndim:
        yield a.numpy(), b.numpy()
        return
    step = max(1, _ELEMENTS_AT_ONCE * len(a) // max(a.size, 1))
    for start in range(0, len(a), step):
        yield a[start : start + step], b[start : start + step]


def _one_is_rounded(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """Whether two arrays are equal once either is cast to the other's type."""
    with np.errstate(over="ignore"):
        return any(x.astype(y.dtype).tobytes() == y.tobytes() for x, y in ((a, b), (b, a)))


def _agree(stored: Tensor, live: Tensor) -> bool:
    if ENCODINGS[stored.encoding].block_elements == 1 and stored.dtype.itemsize > 1:
        if all(_one_is_rounded(*rows) for rows in _side_by_side(stored, live)):
            return True
        # A file and a model may each have rounded the original in their own way.
        if stored.encoding == live.encoding or "f32" in (stored.encoding, live.encoding):
            return False
    error = energy = 0.0
    for ours, theirs in _side_by_side(stored, live):
        wide = theirs.astype(np.float64)
        error += float(np.square(wide - ours.astype(np.float64)).sum())
        energy += float(np.square(wide).sum())
    is_half = stored.encoding in ("f16", "bf16")
    return error <= energy * (2.0**-14 if is_half else _QUANTIZING_ERROR)


def _common_rows(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The tokens that two vocabularies share."""
    return (a, b) if len(a) == len(b) else (tensor_of(a[: len(b)]), tensor_of(b[: len(a)]))


def _starting_weights(model: Any) -> Iterator[tuple[str, Any]]:
    """The parameters that a parent must hold: all, or those that an adapter leaves alone."""
    is_adapted = has_adapter(model)
    for name, value in model.named_parameters():
        key = peft_keys.parse(name)
        is_trained = is_adapted and (value.requires_grad or key.adapter)
        if key.role == "whole" and not (is_packed(value) or is_trained):
            yield key.path, value


def _base_of(stored: Model, network: Any) -> Base:
    return Base(stored, map(peft_keys.unwrapped, network.state_dict()), trained_head((), network))


class Comparison(NamedTuple):
    """A live model's starting weights beside a stored model."""

    problem: str | None
    """How they first differ, if they do."""
    culprit: str
    absent: list[str]
    """The weights that are not stored."""


def _difference(base: Base, name: str, stored: Tensor, live: Tensor) -> str | None:
    if base.follows_vocabulary(name) and stored.shape[1:] == live.shape[1:]:
        stored, live = _common_rows(stored, live)
    if stored.shape == live.shape:
        return None if _agree(stored, live) else f"{name!r} has other values"
    if name.replace(".bias", ".weight") in CLASSIFIERS:  # made anew, for other labels
        return None
    return f"{name!r} has the shape {list(live.shape)}, not {list(stored.shape)}"


def compare(stored: Model, model: Any, suspect: str = "") -> Comparison:
    """Reads both up to their first difference, starting with the parameter `suspect`."""
    base, shared = _base_of(stored, unwrap(model)), 0
    absent: list[str] = []
    weights = sorted(_starting_weights(unwrap(model)), key=lambda item: item[0] != suspect)
    values = base.values(path for path, _ in weights)
    for path, parameter in weights:
        for name, value in base.as_stored(path, tensor_of(parameter, path)):
            if found := base.find(name):
                shared += 1
                if problem := _difference(base, name, values[found], value):
                    return Comparison(problem, path, absent)
            elif not (base.is_head(name) and base.tie):
                absent.append(name)
    return Comparison(None if shared else "they have no weight in common", "", absent)


def to_delta(model: Any, parent: Model) -> list[Operation]:
    """The operations that turn `parent` into a live model, under the parent's names."""
    network = unwrap(model)
    plan = Plan(base := _base_of(parent, network), "the live model", Delta)
    state = {peft_keys.unwrapped(name): value for name, value in network.state_dict().items()}
    known = {value.data_ptr() for name, value in state.items() if base.find(name)}
    for path, value in state.items():
        is_alias = value.data_ptr() in known and not base.is_head(path) and not base.find(path)
        if not is_alias:
            for name, part in base.as_stored(path, tensor_of(value, path)):
                plan.set_values(name, part, is_private=True)
    operations = plan.finish(plan.tie(has_head=False), network)
    if base.has_gguf_names or base.view:  # a GGUF may hold constants that no live model has
        return base.translate(operations)
    return operations + [Remove(name) for name in parent if name not in plan.edits]
