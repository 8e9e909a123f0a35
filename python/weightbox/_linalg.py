"""Singular values of low-rank products, which are never multiplied out.

A pair is `a` [r, in] and `b` [out, r], and stands for ``b @ a``. A stack of experts has one more
axis in front of each, and every matrix in it is treated by itself.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from .errors import DataError

if TYPE_CHECKING:
    from numpy.typing import NDArray

Floats: TypeAlias = "NDArray[np.floating[Any]]"


class Cut(NamedTuple):
    """A pair in float32, whose scale is 1."""

    a: Floats
    b: Floats
    energy: float
    """The share of the squared norm that it holds of what it was cut from."""


class Svd(NamedTuple):
    """``u * values @ vt``, with the largest values first. It may be only the leading part."""

    u: Floats
    values: Floats
    vt: Floats

    def cut(self, rank: int, squared_norm: float | None = None) -> Cut:
        """The best pair of at most that rank. Each factor takes the roots of the values.

        `squared_norm` is that of the whole, if this is only a part.
        """
        squares = np.square(self.values, dtype=np.float64)
        whole = squares.sum() if squared_norm is None else squared_norm
        energy = min(1.0, float(squares[..., :rank].sum() / whole)) if whole > 0 else 1.0
        roots = np.sqrt(self.values[..., :rank])
        a = self.vt[..., :rank, :] * roots[..., :, None]
        b = self.u[..., :rank] * roots[..., None, :]
        return Cut(np.ascontiguousarray(a, np.float32), np.ascontiguousarray(b, np.float32), energy)


def checked_rank(rank: int) -> int:
    if operator.index(rank) < 1:
        raise ValueError(f"rank must be at least 1, not {rank}")
    return operator.index(rank)


def _pair(a: Any, b: Any) -> tuple[Floats, Floats]:
    right, left = np.asarray(a, np.float64), np.asarray(b, np.float64)
    if not (np.isfinite(right).all() and np.isfinite(left).all()):
        raise DataError("a low-rank factor holds NaN or an infinity")
    return right, left


def product_svd(a: Any, b: Any, scale: float = 1.0) -> Svd:
    """Of ``scale * b @ a``: a QR of each factor leaves only an r by r matrix to decompose."""
    right, left = _pair(a, b)
    left_basis, left_square = np.linalg.qr(left)
    right_basis, right_square = np.linalg.qr(right.swapaxes(-1, -2))
    core = scale * left_square @ right_square.swapaxes(-1, -2)
    u, values, vt = np.linalg.svd(core, full_matrices=False)
    return Svd(left_basis @ u, values, vt @ right_basis.swapaxes(-1, -2))


def cut(a: Any, b: Any, rank: int, scale: float = 1.0) -> Cut:
    """The pair of at most that rank that is nearest to ``scale * b @ a``."""
    return product_svd(a, b, scale).cut(checked_rank(rank))


def product_norm(a: Any, b: Any) -> float:
    """The Frobenius norm of ``b @ a``, over a whole stack. NaN if a factor holds one."""
    right, left = np.asarray(a, np.float64), np.asarray(b, np.float64)
    products = (left.swapaxes(-1, -2) @ left) * (right @ right.swapaxes(-1, -2))
    return float(np.sqrt(np.maximum(products.sum(), 0)))
