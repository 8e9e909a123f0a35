"""A tensor of any size as a small image, in one pass and bounded memory.

A block of values becomes its least and its greatest, so a single extreme weight is never lost.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .. import _core
from .._running import quiet
from .._spectrum import is_stack

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ..tensor import Tensor

SIDE = 192  # cells: no more than a panel has pixels, or drawing would drop some
_AT_ONCE = 1 << 20  # elements
_WIDEST_KERNEL, _MOST_TILES = 32, 1024


def _cells(start: int, count: int, step: int) -> tuple[slice, NDArray[np.intp]]:
    """The cells that a run of rows or columns falls in, and where in the run each begins."""
    first, end = start // step, (start + count - 1) // step + 1
    return slice(first, end), np.maximum(np.arange(first, end) * step - start, 0)


def extremes(
    tensor: Tensor, first: int, shape: tuple[int, int], block: tuple[int, int]
) -> NDArray[np.float32]:
    """The least and the greatest of each block of the matrix that starts at element `first`."""
    (height, width), (tall, wide) = shape, block
    found = np.empty((2, -(-height // tall), -(-width // wide)), np.float32)
    found[0], found[1] = np.inf, -np.inf
    rows_at_once = max(1, _AT_ONCE // width)
    for top in range(0, height, rows_at_once):
        for left in range(0, width, _AT_ONCE):
            part = (min(rows_at_once, height - top), min(_AT_ONCE, width - left))
            start = first + top * width + left
            values = _core.tensor_read(tensor, start, part, "f32", found.dtype, None, quiet())
            rows, row_starts = _cells(top, part[0], tall)
            columns, column_starts = _cells(left, part[1], wide)
            for ends, pick in zip(found, (np.minimum, np.maximum), strict=True):
                pooled = pick.reduceat(pick.reduceat(values, column_starts, 1), row_starts, 0)
                ends[rows, columns] = pick(ends[rows, columns], pooled)
    return found


@dataclass(frozen=True)
class Layout:
    """A tensor as equal matrices, laid out in rows."""

    kind: str
    """"matrix", "stack", "kernels" (a tile for each pair of channels) or "convolution"."""
    down: int
    across: int
    count: int
    height: int
    width: int

    @classmethod
    def of(cls, tensor: Tensor) -> Layout:
        shape = tensor.shape
        widest = _WIDEST_KERNEL if len(shape) > 3 else _WIDEST_KERNEL // 2
        if len(shape) > 2 and max(shape[2:]) <= widest and not is_stack(tensor):
            height, width = math.prod(shape[2:-1]), shape[-1]
            abreast = max(1, round(math.sqrt(shape[0] / shape[1])))  # output channels in a row
            down, across = -(-shape[0] // abreast), abreast * shape[1]
            if max(down * height, across * width) <= SIDE and height * width > 1:
                return cls("kernels", down, across, shape[0] * shape[1], height, width)
            return cls("convolution", 1, 1, 1, shape[0], tensor.size // shape[0])
        count = math.prod(shape[:-2])
        if not 1 < count <= _MOST_TILES:
            return cls("matrix", 1, 1, 1, tensor.size // shape[-1], shape[-1])
        across = math.ceil(math.sqrt(count))
        return cls("stack", -(-count // across), across, count, *shape[-2:])

    @property
    def block(self) -> tuple[int, int]:
        """The rows and columns of values in one cell."""
        return -(-self.height // (SIDE // self.down)), -(-self.width // (SIDE // self.across))

    def place(self, element: int) -> tuple[float, float]:
        """Where an element is drawn, in tiles from the left and from the top."""
        tile, within = divmod(element, self.height * self.width)
        (row, column), (tall, wide) = divmod(within, self.width), self.block
        across = (column // wide + 0.5) / -(-self.width // wide)
        down = (row // tall + 0.5) / -(-self.height // tall)
        return tile % self.across + across, tile // self.across + down


def image(tensor: Tensor, layout: Layout) -> NDArray[np.float32]:
    """The values if each has a cell, and otherwise the largest magnitude in each block."""
    shape, block = (layout.height, layout.width), layout.block
    if block == (1, 1):
        tiles = tensor.dequantize().reshape(-1, *shape)
    else:
        starts = range(0, tensor.size, layout.height * layout.width)
        tiles = np.stack([abs(extremes(tensor, first, shape, block)).max(0) for first in starts])
    spare = layout.down * layout.across - layout.count
    tiles = np.pad(tiles, ((0, spare), (0, 0), (0, 0)))
    rows = tiles.reshape(layout.down, layout.across, *tiles.shape[1:]).swapaxes(1, 2)
    return rows.reshape(layout.down * tiles.shape[1], -1)
