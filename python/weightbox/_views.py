"""The arguments of a tensor's lazy views, as the core takes them."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray


def row_numbers(rows: Any, shape: tuple[int, ...]) -> NDArray[np.uint64]:
    """From a slice, a mask, or integers, which count from the end if they are negative."""
    if not shape:
        raise ValueError("a tensor of shape () has no rows")
    length = shape[0]
    if isinstance(rows, slice):
        return np.arange(*rows.indices(length)).astype(np.uint64)
    numbers = np.asarray(rows)
    if numbers.dtype == bool and numbers.shape == (length,):
        return np.flatnonzero(numbers).astype(np.uint64)
    if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
        raise TypeError(f"rows must be a list of integers, a slice, or a mask of {length} bools")
    outside = numbers[(numbers < -length) | (numbers >= length)]
    if outside.size:
        raise IndexError(f"row {outside[0]} is out of range for the shape {list(shape)}")
    return (numbers.astype(np.int64) % max(length, 1)).astype(np.uint64)


def whole_shape(shape: Any, size: int) -> tuple[int, ...]:
    """One length may be -1, for what the others leave."""
    lengths = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    known = math.prod(length for length in lengths if length != -1)
    if lengths.count(-1) == 1 and known > 0 and size % known == 0:
        lengths = tuple(size // known if length == -1 else length for length in lengths)
    if min(lengths, default=0) < 0:
        raise ValueError(f"cannot reshape {size} elements to {list(lengths)}")
    return lengths
