"""Tensors from whatever an adapter holds."""

from typing import Any

from .. import _core, _options
from .._running import quiet
from ..model import Model
from ..tensor import Tensor, as_tensor


def tensor_of(value: Any, name: str = "") -> Tensor:
    return value if isinstance(value, Tensor) else Tensor(as_tensor(value, name))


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
