"""Singular values and vectors of a tensor, which is read a tile at a time.

Everything works on the Gram matrix of the shorter side. A few leading values come from a block
Krylov iteration with a random start (Musco and Musco, 2015), which never forms that matrix. Many
come from the matrix itself.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from . import _core
from ._linalg import Cut, Floats, Svd
from .errors import DataError
from .results import Spectrum

if TYPE_CHECKING:
    from .tensor import Tensor

_FLOAT32 = np.dtype(np.float32)
_TILE = 1 << 20  # values
_HELD = 1 << 24  # the most values that are decoded at once
_BLOCK = 16  # fewer vectors would make a pass no faster
_FIRST_CHECK = 4  # in fewer steps, a value that barely stands out may not have shown
_DIRECT_SHARE = 1 / 12  # of all the values: from here, forming the Gram matrix costs less
_FLOAT32_RANGE = 1e-4  # of squared values: below this share of the largest, f32 blurs them
_FLOAT32_SCALE = 1e20  # of a squared norm: far within what neither overflows nor underflows
_FLOAT32_NOISE = 1e-4  # of a squared norm: what is left below this share is not known to 1%
_GRAM_DEPTH = 1024  # vectors a product, so that adding it to the total costs little
_VALUE_TOLERANCE = 1e-3  # of each squared value
_ENERGY_TOLERANCE = 0.04  # of what a pair holds; and a quarter of it, of what the pair leaves

Settled: TypeAlias = Callable[[Floats, Floats], bool]
"""Says whether squared values will do, given them and an estimate of what each still lacks."""


def is_stack(tensor: Tensor) -> bool:
    """Whether it holds a matrix for each expert, and so is no convolution."""
    return tensor.ndim == 3 and ("experts" in tensor.name or "_exps." in tensor.name)


class Matrix:
    """A tensor as [shape[0], the rest], for products with a few vectors at a time."""

    def __init__(self, tensor: Tensor, run: _core.Run) -> None:
        self.rows, self.columns = tensor.shape[0], math.prod(tensor.shape[1:])
        self.side = min(self.rows, self.columns)
        """The length of the shorter side."""
        self._tensor: _core.Tensor = tensor
        self._run, self._values = run, None
        if tensor.size <= _HELD:
            self._values = self._read(0, (self.rows, self.columns))
            self._tensor = _core.tensor_wrap(self._values.reshape(-1), "f32", (tensor.size,))
        count, _, nans, infs, _, _, mean, std, _ = _core.tensor_stats(
            self._tensor, np.zeros(0, np.uint64), run
        )
        if nans or infs:
            raise DataError(
                f"tensor {tensor.name!r} holds {nans:,} NaN and {infs:,} infinite values, so it "
                "has no singular values"
            )
        self.squared_norm = count * (mean * mean + std * std) if count else 0.0

    @property
    def is_wide(self) -> bool:
        return self.columns > self.rows

    def _read(self, first: int, shape: tuple[int, ...], out: Any = None) -> Floats:
        return _core.tensor_read(self._tensor, first, shape, "f32", _FLOAT32, out, self._run)

    def _row_tiles(self, dtype: Any, least: int = 1) -> Iterator[tuple[slice, Floats]]:
        """Of at least that many rows. Each is valid until the next."""
        step = min(max(least, _TILE // self.columns), self.rows)
        room = np.empty((step, self.columns), _FLOAT32)
        for first in range(0, self.rows, step):
            rows = slice(first, min(first + step, self.rows))
            if self._values is None:
                tile = room[: rows.stop - first]
                self._read(first * self.columns, tile.shape, tile)
            else:
                tile = self._values[rows]
            yield rows, tile.astype(dtype, copy=False)

    def _column_tiles(self) -> Iterator[Floats]:
        """In float64. Each row of a band is a read of its own, so a band holds many tiles."""
        width, step = max(1, _HELD // self.rows), max(_GRAM_DEPTH, _TILE // self.rows)
        room = np.empty((self.rows, width), _FLOAT32) if self._values is None else self._values
        for first in range(0, self.columns, width):
            band = room[:, : self.columns - first]
            for number, row in enumerate(band if self._values is None else ()):
                self._read(number * self.columns + first, row.shape, row)
            for start in range(0, band.shape[1], step):
                yield band[:, start : start + step].astype(np.float64)

    def gram(self) -> Floats:
        """In float64, so that squaring loses none of the small values."""
        if self.is_wide:
            return _total(tile @ tile.T for tile in self._column_tiles())
        return _total(tile.T @ tile for _, tile in self._row_tiles(np.float64, _GRAM_DEPTH))

    def across(self, vectors: Floats) -> Floats:
        """Takes columns as long as the shorter side to the longer one."""
        tiles = self._row_tiles(vectors.dtype)
        if self.is_wide:
            return _total(tile.T @ vectors[rows] for rows, tile in tiles)
        return np.concatenate([tile @ vectors for _, tile in tiles])

    def there_and_back(self, vectors: Floats) -> Floats:
        """``gram() @ vectors``."""
        tiles = self._row_tiles(vectors.dtype)
        if self.is_wide:
            there = self.across(vectors)
            return np.concatenate([tile @ there for _, tile in tiles])
        return _total(tile.T @ (tile @ vectors) for _, tile in tiles)


def _total(terms: Iterator[Floats]) -> Floats:
    total = next(terms)
    for term in terms:
        total += term
    return total


class Leading(NamedTuple):
    """The largest eigenvalues of a Gram matrix, with a column for each."""

    squares: Floats
    vectors: Floats


def _orthonormal(block: Floats, basis: Floats) -> Floats:
    """Columns that extend the basis's rows. One round would leave too much of the basis in."""
    for _ in range(2):
        block = np.linalg.qr(block - basis.T @ (basis @ block))[0]
    return block


def _krylov(matrix: Matrix, k: int, settled: Settled, dtype: Any) -> Leading | None:
    """None if the basis fills the whole side first."""
    random, size = np.random.default_rng(0), max(k, _BLOCK)
    basis, projected = np.empty((0, matrix.side), dtype), np.empty((0, 0))
    block = random.standard_normal((matrix.side, size), dtype)
    squares: Floats = np.zeros(k)
    for step in range(1, matrix.side // size + 1):
        block = _orthonormal(block, basis)
        basis = np.concatenate([basis, block.T])
        block = matrix.there_and_back(block)
        projected = np.pad(projected, (0, size))
        projected[-size:] = (basis @ block).T  # NumPy reads only the lower triangle
        before, squares = squares, np.linalg.eigvalsh(projected)[::-1][:k]
        # At worst, in a spectrum without gaps, what is left falls with the square of the steps.
        if step >= _FIRST_CHECK and settled(squares, (squares - before) * step / 2):
            vectors = np.linalg.eigh(projected)[1][:, ::-1][:, :k]
            return Leading(squares, basis.T @ vectors.astype(dtype))
        # A matrix of low rank runs out of new directions, and this noise then stands in for them.
        block += np.finfo(dtype).eps * abs(block).max() * random.standard_normal(block.shape, dtype)
    return None


def _is_blurred(squares: Floats) -> bool:
    return bool(squares[-1] < _FLOAT32_RANGE * squares[0])


def _iterate(matrix: Matrix, k: int, settled: Settled) -> Leading | None:
    """In float32 where that is enough. None where the Gram matrix is the better way."""
    if max(k, _BLOCK) >= matrix.side * _DIRECT_SHARE:
        return None

    def settled_or_blurred(squares: Floats, lacking: Floats) -> bool:
        return _is_blurred(squares) or settled(squares, lacking)

    if 1 / _FLOAT32_SCALE < matrix.squared_norm < _FLOAT32_SCALE:
        found = _krylov(matrix, k, settled_or_blurred, np.float32)
        if found is None or not _is_blurred(found.squares):
            return found
    return _krylov(matrix, k, settled, np.float64)


def _values_settled(squares: Floats, lacking: Floats) -> bool:
    return bool(np.all(lacking <= _VALUE_TOLERANCE * squares + 1e-14 * squares[0]))


def _matrix_values(matrix: Matrix, k: int) -> Floats:
    if matrix.squared_norm == 0 or k == 0:
        return np.zeros(k)
    found = _iterate(matrix, k, _values_settled)
    squares = found.squares if found else np.linalg.eigvalsh(matrix.gram())[::-1][:k]
    return np.sqrt(np.maximum(squares, 0))


def matrices(tensor: Tensor, run: _core.Run) -> Iterator[Matrix]:
    """Each expert's, or else the one."""
    if not is_stack(tensor):
        yield Matrix(tensor, run)
        return
    for expert in range(len(tensor)):
        yield Matrix(tensor.take([expert]).reshape(tensor.shape[1:]), run)


def spectrum(tensor: Tensor, k: int | None, run: _core.Run) -> Spectrum:
    if tensor.ndim < 2:
        raise ValueError(
            f"tensor {tensor.name!r} has the shape {list(tensor.shape)}, and only a matrix has "
            "singular values"
        )
    if k is not None and operator.index(k) < 0:
        raise ValueError(f"k cannot be negative, as {k} is")

    rows, squared_norms = [], []
    for matrix in matrices(tensor, run):
        rows.append(_matrix_values(matrix, matrix.side if k is None else min(k, matrix.side)))
        squared_norms.append(matrix.squared_norm)
    if is_stack(tensor):
        return Spectrum._of(np.array(rows, np.float64), tensor.name, squared_norms)
    return Spectrum._of(np.array(rows[0], np.float64), tensor.name, squared_norms[0])


def _leading(matrix: Matrix, k: int, energy: float | None) -> Leading:
    """k of them; or perhaps fewer, if those hold that share of the squared norm."""

    def settled(squares: Floats, lacking: Floats) -> bool:
        held = squares.sum()
        left = max(matrix.squared_norm - held, _FLOAT32_NOISE * held)
        return bool(lacking.sum() <= _ENERGY_TOLERANCE * min(held, left / 4))

    count = k if energy is None else min(k, _BLOCK)
    while found := _iterate(matrix, count, settled):
        if count == k or found.squares.sum() >= (energy or 1) * matrix.squared_norm:
            return found
        count = min(k, 2 * count)
    squares, vectors = np.linalg.eigh(matrix.gram())
    return Leading(squares[::-1][:k], vectors[:, ::-1][:, :k])


def leading_svd(matrix: Matrix, rank: int | None, energy: float | None = None) -> Svd:
    """Of the least rank that holds that share of the squared norm, and of at most `rank`."""
    if matrix.squared_norm == 0:
        shapes = (matrix.rows, 1), (1,), (1, matrix.columns)
        return Svd(*(np.zeros(shape, _FLOAT32) for shape in shapes))
    squares, short = _leading(matrix, min(rank or matrix.side, matrix.side), energy)
    if energy is not None:
        too_few = np.count_nonzero(np.cumsum(squares) < energy * matrix.squared_norm)
        short = short[:, : too_few + 1]
    short = np.ascontiguousarray(short, _FLOAT32)
    long = matrix.across(short)
    values = np.sqrt(np.einsum("ij,ij->j", long, long, dtype=np.float64))
    long /= np.where(values > 0, values, 1)
    return Svd(short, values, long.T) if matrix.is_wide else Svd(long, values, short.T)


def best_pair(rank: int | None, energy: float | None, tensor: Tensor, run: _core.Run) -> Cut:
    """See `leading_svd`. In a stack, zeros bring each expert up to the highest rank of any."""

    def cut(matrix: Matrix) -> tuple[Cut, float]:
        svd = leading_svd(matrix, rank, energy)
        return svd.cut(len(svd.values), matrix.squared_norm), matrix.squared_norm

    cuts: tuple[Cut, ...]
    cuts, norms = zip(*map(cut, matrices(tensor, run)), strict=True)
    if not is_stack(tensor):
        return cuts[0]
    most = max(len(each.a) for each in cuts)
    a = np.stack([np.pad(each.a, ((0, most - len(each.a)), (0, 0))) for each in cuts])
    b = np.stack([np.pad(each.b, ((0, 0), (0, most - len(each.a)))) for each in cuts])
    held = np.dot([each.energy for each in cuts], norms)
    return Cut(a, b, float(held / sum(norms)) if any(norms) else 1.0)
