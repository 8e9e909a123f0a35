"""Singular values against numpy.linalg.svd."""

import numpy as np
import pytest

import weightbox as wb
from weightbox import _spectrum


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def with_values(values):
    return (np.linalg.qr(normal(len(values), len(values)))[0] * values).astype(np.float32)


def exact(tensor):
    return np.linalg.svd(tensor.dequantize().astype(float), compute_uv=False)


HARD = {
    "flat": lambda: normal(400, 300),
    "wide": lambda: normal(250, 700),
    "repeated": lambda: np.eye(250, dtype=np.float32),
    "barely standing out": lambda: with_values(np.r_[1.004, np.linspace(1, 1.001, 299)]),
    "steep": lambda: with_values(0.5 ** np.arange(300)),
    "tiny": lambda: 1e-25 * normal(250, 250),
    "huge": lambda: 1e25 * normal(250, 250),
    "low rank and noise": lambda: normal(400, 4) @ normal(4, 400) + 1e-3 * normal(400, 400, seed=1),
    "one value": lambda: np.pad(np.ones((1, 1), np.float32), (0, 249)),
    "zeros": lambda: np.zeros((250, 250), np.float32),
}


@pytest.mark.parametrize("kind", HARD)
def test_leading_values(kind):
    tensor = wb.quantize(HARD[kind](), "f32")
    expected = exact(tensor)
    for k in (1, 16):
        np.testing.assert_allclose(tensor.spectrum(k), expected[:k], 1e-3, 1e-7 * expected[0])
    np.testing.assert_allclose(tensor.spectrum(), expected, 1e-9, 1e-7 * expected[0])


@pytest.mark.parametrize("shape", [(1100, 256), (210, 1280)])
@pytest.mark.parametrize("encoding", ["bf16", "q4_k"])
def test_a_tensor_too_large_to_hold_is_streamed(shape, encoding, monkeypatch):
    monkeypatch.setattr(_spectrum, "_HELD", 100_000)
    monkeypatch.setattr(_spectrum, "_TILE", 30_000)
    tensor = wb.quantize(normal(*shape), encoding)
    np.testing.assert_allclose(tensor.spectrum(8), exact(tensor)[:8], 1e-3)
    np.testing.assert_allclose(tensor.spectrum(), exact(tensor), 1e-9)


def test_experts_and_convolutions(tmp_path):
    values = normal(3, 8, 5)
    wb.save(tmp_path / "m.hk", {"blk.0.ffn_up_exps.weight": values, "conv.weight": values})
    stack, convolution = wb.open(tmp_path / "m.hk").values()
    np.testing.assert_allclose(stack.spectrum(2), exact(stack)[:, :2])
    np.testing.assert_allclose(convolution.spectrum(99), exact(convolution.reshape(3, -1)))


def test_what_has_no_spectrum():
    assert wb.quantize(normal(0, 4), "f32").spectrum().shape == (0,)
    with pytest.raises(ValueError, match="only a matrix"):
        wb.quantize(normal(4), "f32").spectrum()
    with pytest.raises(ValueError, match="negative"):
        wb.quantize(normal(4, 4), "f32").spectrum(-1)
    with pytest.raises(wb.DataError, match="4 NaN"):
        wb.quantize(np.full((2, 2), np.nan, np.float32), "f32").spectrum()
