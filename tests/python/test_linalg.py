"""Cutting a pair of low-rank factors, against the SVD of their product."""

import numpy as np
import pytest

import weightbox as wb
from weightbox import _linalg


@pytest.mark.parametrize("stack", [(), (3,)])
@pytest.mark.parametrize(("inner", "rank"), [(8, 3), (8, 8), (8, 20), (40, 5)])
def test_a_cut_is_the_truncated_svd(stack, inner, rank):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(*stack, inner, 24)), rng.normal(size=(*stack, 30, inner))
    whole = -0.5 * b @ a
    u, values, vt = np.linalg.svd(whole, full_matrices=False)
    best = u[..., :rank] * values[..., None, :rank] @ vt[..., :rank, :]
    cut = _linalg.cut(a, b, rank, scale=-0.5)
    assert cut.a.shape == (*stack, min(inner, rank), 24)
    np.testing.assert_allclose(cut.b @ cut.a, best, atol=1e-5)
    assert cut.energy == pytest.approx((best**2).sum() / (whole**2).sum())
    assert _linalg.product_norm(a, b) == pytest.approx(np.linalg.norm(b @ a))


def test_an_untrained_pair_is_cut_to_zeros():
    cut = _linalg.cut(np.ones((4, 8)), np.zeros((8, 4)), 2)
    assert not (cut.b @ cut.a).any()
    assert cut.energy == 1


def test_a_cut_refuses_nan_and_rank_zero():
    with pytest.raises(wb.DataError, match="NaN"):
        _linalg.cut(np.full((4, 8), np.nan), np.ones((8, 4)), 2)
    with pytest.raises(ValueError, match="at least 1"):
        _linalg.cut(np.ones((4, 8)), np.ones((8, 4)), 0)
