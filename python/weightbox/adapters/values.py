"""Comparing tensors, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..tensor import Tensor, as_tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

_ELEMENTS_AT_ONCE = 1 << 20


def tensor_of(value: Any, name: str = "") -> Tensor:
    return value if isinstance(value, Tensor) else Tensor(as_tensor(value, name))


def transpose(matrix: Tensor) -> Tensor:
    return tensor_of(matrix.numpy().T)


def side_by_side(a: Tensor, b: Tensor) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """The values of two tensors of one shape, some rows at a time."""
    if not a.ndim:
        yield a.numpy(), b.numpy()
        return
    step = max(1, _ELEMENTS_AT_ONCE * len(a) // max(a.size, 1))
    for start in range(0, len(a), step):
        yield a[start : start + step], b[start : start + step]


def _same(a: NDArray[Any], b: NDArray[Any]) -> bool:
    if a.dtype == b.dtype:
        return a.tobytes() == b.tobytes()
    return np.array_equal(a.astype(np.float64), b.astype(np.float64))


def same_values(a: Tensor, b: Tensor) -> bool:
    """Whether two tensors hold the same numbers, whatever their encodings."""
    return a.shape == b.shape and all(_same(*rows) for rows in side_by_side(a, b))
