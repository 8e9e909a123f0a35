"""Tensors from whatever an adapter holds."""

from typing import Any

from ..tensor import Tensor, as_tensor


def tensor_of(value: Any, name: str = "") -> Tensor:
    return value if isinstance(value, Tensor) else Tensor(as_tensor(value, name))


def is_packed(parameter: Any) -> bool:
    """Whether a live model holds a parameter in a quantized form of its own, as QLoRA does."""
    return hasattr(parameter, "quant_state") or not parameter.is_floating_point()


def transpose(matrix: Tensor) -> Tensor:
    return tensor_of(matrix.numpy().T)
