"""Tensors from whatever an adapter holds."""

from typing import Any

from .. import _core, _options
from .._encodings import ENCODINGS
from .._running import quiet
from ..model import Model
from ..operations import LowRank, Operation, Replace
from ..tensor import Tensor, quantize, tensor_of

# How much more error another encoder may leave than ours, as when it follows an importance matrix.
_OTHER_ENCODERS = 1.5


def is_packed(parameter: Any) -> bool:
    """Whether a live model holds a parameter in a quantized form of its own, as QLoRA does."""
    return hasattr(parameter, "quant_state") or not parameter.is_floating_point()


def same_values(a: _core.Tensor, b: _core.Tensor) -> bool:
    return _core.tensor_diff(a, b, quiet())[0] == "equal"


def transpose(matrix: Tensor) -> Tensor:
    return tensor_of(matrix.numpy().T)


def as_written(model: Model, format: str) -> Model:
    """With the names, metadata and files that `convert` would give it in that format."""
    options = _options.for_core(_options.WRITE, {"format": format, "names": "auto"})
    return Model(_core.model_for_writing(model._handle, b"model", options, quiet()))


def _error(values: Tensor, rounded: Tensor) -> float:
    return float(_core.tensor_diff(values, rounded, quiet())[2])


def is_frozen_copy(step: Operation, base: Model) -> bool:
    """Whether it replaces a rounded tensor with what the tensor was rounded from.

    PEFT saves the frozen embedding and head beside their LoRA. Such a copy is no further from the
    base than from its own rounding.
    """
    if not isinstance(step, Replace) or step.target not in base:
        return False
    values, stored = tensor_of(step.values), base[step.target]
    if values.shape != stored.shape or not ENCODINGS[stored.encoding].encodes:
        return False
    return _error(values, stored) <= _OTHER_ENCODERS * _error(
        values, quantize(values, stored.encoding)
    )


def is_stack(step: LowRank) -> bool:
    """Whether it has a pair for each expert."""
    a, b = step.a.shape, step.b.shape
    return bool(len(a) == len(b) == 3 and (b[0], b[2]) == a[:2])
