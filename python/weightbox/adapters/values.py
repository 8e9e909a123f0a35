"""Tensors from whatever an adapter holds."""

from typing import Any

from ..tensor import Tensor, as_tensor


def tensor_of(value: Any, name: str = "") -> Tensor:
    return value if isinstance(value, Tensor) else Tensor(as_tensor(value, name))


def transpose(matrix: Tensor) -> Tensor:
    return tensor_of(matrix.numpy().T)
