"""NumPy indexing over a tensor that has to be decoded or computed, reading only the rows needed."""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Fills an array with the elements that start at a position in the flattened tensor.
Reader: TypeAlias = Callable[[int, NDArray[Any]], object]

# Skipping fewer elements than this costs more than decoding them.
_SHORTEST_GAP = 1024


def _is_integer(index: object) -> bool:
    return isinstance(index, int | np.integer) and not isinstance(index, bool)


def _in_range(index: Any, size: int, axis: int) -> Any:
    outside = np.asarray(index)[np.logical_or(index < -size, index >= size)]
    if outside.size:
        raise IndexError(
            f"index {outside.flat[0]} is out of bounds for axis {axis} with size {size}"
        )
    return index + size * (index < 0)


def _choose_rows(index: Any, size: int, axis: int) -> tuple[range | NDArray[np.intp], Any]:
    """The ascending rows that an index needs, and the index that does the same on just those."""
    if isinstance(index, slice):
        rows = range(size)[index]
        return (rows, slice(None)) if rows.step > 0 else (rows[::-1], slice(None, None, -1))
    picks = np.asarray(index)
    if picks.dtype == bool and picks.shape == (size,):
        picks = np.flatnonzero(picks)
    if picks.dtype.kind not in "iu":
        return range(size), index
    unique, positions = np.unique(_in_range(picks.astype(np.intp), size, axis), return_inverse=True)
    return unique, positions.reshape(picks.shape)


def _read_rows(read: Reader, first: int, rows: range | NDArray[np.intp], out: NDArray[Any]) -> None:
    """Fills `out`, a matrix with one line for each row."""
    width, start, span = out.shape[1], int(rows[0]), int(rows[-1] - rows[0]) + 1
    if span == len(rows):
        read(first + start * width, out)
        return
    wanted = np.asarray(rows)
    ends = [*(np.flatnonzero((np.diff(wanted) - 1) * width >= _SHORTEST_GAP) + 1), len(rows)]
    for begin, end in zip([0, *ends], ends, strict=False):
        low, high = int(wanted[begin]), int(wanted[end - 1])
        block = np.empty((high - low + 1, width), out.dtype)
        read(first + low * width, block)
        out[begin:end] = block[wanted[begin:end] - low]


def take(read: Reader, shape: tuple[int, ...], dtype: np.dtype[Any], key: Any) -> Any:
    """What `array[key]` would give. Leading integers, and the index after them, narrow the read."""
    indices = list(key) if isinstance(key, tuple) else [key]
    positions = [at for at, index in enumerate(indices) if index is not None]
    part, first, axis = list(shape), 0, 0
    for at in positions[: len(shape)]:
        if not _is_integer(indices[at]):
            break
        first += _in_range(operator.index(indices[at]), shape[axis], axis) * math.prod(
            shape[axis + 1 :]
        )
        indices[at], part[axis] = 0, 1
        axis += 1
    rows: range | NDArray[np.intp] = range(1)
    if axis < min(len(shape), len(positions)):
        rows, indices[positions[axis]] = _choose_rows(indices[positions[axis]], shape[axis], axis)
        part[axis] = len(rows)
    out = np.empty(part, dtype)
    if out.size:
        _read_rows(read, first, rows, out.reshape(len(rows), -1))
    return out[tuple(indices)]
