"""Where a matrix lies among a model's stored tensors, when they follow another convention.

The core runs a family's rules on tensors that hold their own addresses. Reading one row and one
column of the result shows how a matrix is permuted, transposed, split or stacked, and so how the
two factors of its update must be.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from .. import _core
from ..errors import UnsupportedError
from ..model import Model
from ..operations import LowRank
from ..tensor import tensor_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ..tensor import Tensor

Array: TypeAlias = "NDArray[Any]"
Pair: TypeAlias = "tuple[Array, Array]"
"""The left and right factor of one matrix, or of each matrix of a stack."""

_POSITION_BITS = 40  # of an address, below the number of the stored tensor
_EXPERT_NUMBER = re.compile(r"(?<=experts\.)\d+(?=\.)")


def is_of_one_expert(name: str) -> bool:
    return _EXPERT_NUMBER.search(name) is not None


def arranged(model: Model, like: Model) -> Model:
    """A model's tensors under the names of another, and in its layouts."""
    handle = _core.model_arrange_like(model._handle, like._handle)
    return model if handle is None else Model(handle)


def as_stack(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """How many matrices a tensor is, and their rows and columns."""
    if len(shape) == 3:
        return shape[0], shape[1], shape[2]
    return 1, math.prod(shape[:1]), math.prod(shape[1:])


def factors(step: LowRank, shape: tuple[int, ...]) -> Pair:
    """``left[i] @ right[i]``, scaled, is what matrix ``i`` of a target of that shape gains."""
    a, b = (tensor_of(factor).numpy() for factor in (step.a, step.b))
    if len(shape) == 3:
        if step.transposed or (b.shape[:-1], a.shape[::2]) != (shape[:2], shape[::2]):
            raise UnsupportedError(
                f"{step.target!r} is a convolution, whose update cannot follow it to another "
                "runtime's layout: merge the adapter into a model with its own names"
            )
        return b, a
    left, right = b.reshape(1, len(b), -1), a.reshape(1, len(a), -1)
    return (right.swapaxes(1, 2), left.swapaxes(1, 2)) if step.transposed else (left, right)


def low_rank(target: Tensor, pair: Pair, scale: float, transposed: bool) -> LowRank:
    """The inverse of `factors`. A stack has no transposed form."""
    left, right = pair
    if target.ndim == 3:
        return LowRank(target.name, right, left, scale)
    a, b = (left[0].T, right[0].T) if transposed else (right[0], left[0])
    return LowRank(target.name, a, b, scale, transposed)


class Block(NamedTuple):
    """Some rows and columns of one matrix, which lie in one stored matrix."""

    matrix: int
    rows: Array
    columns: Array
    stored: str
    stored_matrix: int
    stored_rows: Array
    """Where each of `rows` is: among the stored columns if it is `flipped`."""
    stored_columns: Array
    flipped: bool

    def _stored_side(self, pair: Pair) -> Pair:
        left, right = pair[0][self.stored_matrix], pair[1][self.stored_matrix]
        return (right.T, left.T) if self.flipped else (left, right)

    def put(self, own: Pair, stored: Pair) -> None:
        """Copies its part of its own tensor's factors into those of the stored one."""
        left, right = self._stored_side(stored)
        left[self.stored_rows] = own[0][self.matrix][self.rows]
        right[:, self.stored_columns] = own[1][self.matrix][:, self.columns]

    def get(self, stored: Pair, own: Pair, matrix: int) -> None:
        """The reverse, into that matrix of `own`."""
        left, right = self._stored_side(stored)
        own[0][matrix][self.rows] = left[self.stored_rows]
        own[1][matrix][:, self.columns] = right[:, self.stored_columns]


def zeros(shape: tuple[int, ...], like: Pair) -> Pair:
    """Factors of no update for a tensor of that shape, with the rank and type of others."""
    count, rows, columns = as_stack(shape)
    rank, dtype = like[0].shape[-1], like[0].dtype
    dtype = dtype if like[1].dtype == dtype else np.dtype(np.float32)
    return np.zeros((count, rows, rank), dtype), np.zeros((count, rank, columns), dtype)


def _groups(owners: Array) -> list[Array]:
    """The positions of each different value, in the order of their first appearance."""
    order = np.argsort(owners, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)
    return sorted(parts, key=lambda part: int(part[0]))


class Locations:
    """The tensors that a model has under `names`, "hf" or "gguf", as places in its own.

    With `like`, its experts are apart or fused as that model's are.
    """

    def __init__(self, model: Model, names: str, like: Model | None = None) -> None:
        self.stored = model
        self.addresses = Model(_core.model_locate(model._handle, names))
        if like is not None:
            self.addresses = arranged(self.addresses, like)
        self.names = list(model)
        self._stacks = np.array([as_stack(t.shape) for t in model.values()], np.int64).reshape(
            -1, 3
        )
        self._traced: dict[tuple[str, tuple[int, ...]], list[Block]] = {}

    def read(self, name: str, positions: Any) -> tuple[Array, Array]:
        """For these elements of a tensor, the number of the stored tensor and the place in it."""
        found = self.addresses[name].reshape(-1).take(positions).numpy().astype(np.int64)
        return found >> _POSITION_BITS, found & ((1 << _POSITION_BITS) - 1)

    def first(self, name: str) -> str:
        """The stored tensor that holds the first element."""
        return self.names[self.read(name, [0])[0][0]] if self.addresses[name].size else ""

    def _cells(self, name: str, positions: Any) -> tuple[Array, Array, Array, Array]:
        """The stored tensor, matrix, row and column of each."""
        tensors, places = self.read(name, positions)
        _, height, width = self._stacks[tensors].T
        return tensors, places // (height * width), places // width % height, places % width

    def _owners(self, name: str, positions: Array) -> list[Array]:
        tensors, matrices, _, _ = self._cells(name, positions)
        return _groups(tensors << _POSITION_BITS | matrices)

    def _block(self, name: str, rows: Array, columns: Array, width: int) -> Block:
        down = self._cells(name, rows * width + columns[0])
        across = self._cells(name, rows[0] * width + columns)
        corner = self._cells(name, [rows[-1] * width + columns[-1]])
        for flipped, (along, beside) in ((False, (2, 3)), (True, (3, 2))):
            is_straight = not np.ptp(down[beside]) and not np.ptp(across[along])
            wanted = (down[0][0], down[1][0], down[along][-1], across[beside][-1])
            if is_straight and wanted == tuple(corner[i][0] for i in (0, 1, along, beside)):
                stored = self.names[down[0][0]], int(down[1][0])
                return Block(0, rows, columns, *stored, down[along], across[beside], flipped)
        raise UnsupportedError(
            f"{self.stored.path}: the rows and columns of {name!r} are mixed in "
            f"{self.names[down[0][0]]!r}, so no pair of factors can follow them: merge the "
            "adapter into a model with the names that it was made for"
        )

    def _trace(self, name: str) -> list[Block]:
        """The blocks of the first matrix."""
        _, height, width = as_stack(self.addresses[name].shape)
        by_row = self._owners(name, np.arange(height) * width)
        by_column = self._owners(name, np.arange(width))
        return [self._block(name, rows, columns, width) for rows in by_row for columns in by_column]

    def blocks(self, name: str) -> Iterator[Block]:
        """All experts follow one rule, so only the first is traced, and the others are found."""
        shape = self.addresses[name].shape
        count, height, width = as_stack(shape)
        if not count * height * width:
            return
        key = _EXPERT_NUMBER.sub("", name), shape
        if key not in self._traced:
            self._traced[key] = self._trace(name)
        for block in self._traced[key]:
            starts = (np.arange(count) * height + block.rows[0]) * width + block.columns[0]
            tensors, matrices, _, _ = self._cells(name, starts)
            for matrix in range(count):
                stored = self.names[tensors[matrix]]
                yield block._replace(
                    matrix=matrix, stored=stored, stored_matrix=int(matrices[matrix])
                )

    def whole(self, name: str) -> Block | None:
        """The one block of a matrix that is exactly one stored matrix, in whatever order."""
        blocks = list(self.blocks(name))
        is_whole = (
            len(blocks) == 1 and self.stored[blocks[0].stored].size == self.addresses[name].size
        )
        return blocks[0] if is_whole else None


class Updates:
    """Collects low-rank updates of located tensors, as operations on the stored ones.

    Those of different experts share one operation on their stack, if they have one scale and rank.
    """

    def __init__(self, locations: Locations) -> None:
        self._locations = locations
        self._by_target: dict[str, list[_Update]] = {}

    def _with_room(self, blocks: list[Block], own: Pair, scale: float, transposed: bool) -> int:
        target = self._locations.stored[blocks[0].stored]
        updates = self._by_target.setdefault(target.name, [])
        kind = scale, own[0].shape[-1], own[0].dtype, own[1].dtype
        matrices = {block.stored_matrix for block in blocks}
        for number, update in enumerate(updates):
            if update.kind == kind and update.matrices.isdisjoint(matrices):
                update.matrices.update(matrices)
                return number
        flipped = transposed != blocks[0].flipped
        updates.append(_Update(kind, zeros(target.shape, own), flipped, matrices))
        return len(updates) - 1

    def add(self, name: str, own: Pair, scale: float, transposed: bool) -> dict[str, int]:
        """Gives, for each stored tensor, which of its low-rank operations took this update."""
        by_target: dict[str, list[Block]] = {}
        for block in self._locations.blocks(name):
            by_target.setdefault(block.stored, []).append(block)
        numbers = {}
        for target, blocks in by_target.items():
            numbers[target] = self._with_room(blocks, own, scale, transposed)
            for block in blocks:
                block.put(own, self._by_target[target][numbers[target]].pair)
        return numbers

    def operations(self) -> list[LowRank]:
        return [
            low_rank(self._locations.stored[target], update.pair, update.kind[0], update.transposed)
            for target, updates in self._by_target.items()
            for update in updates
        ]


class _Update(NamedTuple):
    kind: tuple[float, int, Any, Any]
    pair: Pair
    transposed: bool
    matrices: set[int]
    """Those that it already updates."""
