"""A tensor of any size as a small image, in one pass and bounded memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .. import _core
from .._running import quiet

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ..tensor import Tensor

SIDE = 256
_AT_ONCE = 1 << 20  # elements


def as_matrix(tensor: Tensor) -> tuple[int, int]:
    """Its last axis against all the others."""
    width = tensor.shape[-1] if tensor.ndim else 1
    return tensor.size // width, width


def _cells(start: int, count: int, step: int) -> tuple[slice, NDArray[np.intp]]:
    """The cells that a run of rows or columns falls in, and where in the run each begins."""
    first, end = start // step, (start + count - 1) // step + 1
    return slice(first, end), np.maximum(np.arange(first, end) * step - start, 0)


def mean_magnitudes(tensor: Tensor) -> NDArray[np.float64]:
    """The mean of |value| over each block, in at most SIDE by SIDE blocks. Every value counts."""
    height, width = as_matrix(tensor)
    tall, wide = -(-height // SIDE), -(-width // SIDE)
    sums = np.zeros((-(-height // tall), -(-width // wide)))
    rows_at_once = max(1, _AT_ONCE // width)
    for top in range(0, height, rows_at_once):
        for left in range(0, width, _AT_ONCE):
            shape = (min(rows_at_once, height - top), min(_AT_ONCE, width - left))
            values = _core.tensor_read(
                tensor, top * width + left, shape, "f32", np.dtype(np.float32), None, quiet()
            )
            rows, row_starts = _cells(top, shape[0], tall)
            columns, column_starts = _cells(left, shape[1], wide)
            strips = np.add.reduceat(np.abs(values, out=values), column_starts, 1, np.float64)
            sums[rows, columns] += np.add.reduceat(strips, row_starts, 0)
    heights = np.diff([*range(0, height, tall), height])
    sums /= np.outer(heights, np.diff([*range(0, width, wide), width]))
    return sums
