"""Profiles, outliers and kurtosis against NumPy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import weightbox as wb

KINDS = ["f32", "bf16", "q4_0", "float64", "int32"]


def heavy(*shape, seed=0):
    return np.random.default_rng(seed).laplace(3, 5, shape).astype(np.float32)


def stored(array, kind=None):
    if kind in ("bf16", "q4_0", "f32"):
        return wb.quantize(array, kind)
    array = array.astype(kind or array.dtype)
    return wb.Tensor.from_bytes(array, array.dtype.name, array.shape)


def assert_profile(tensor, axis):
    values = tensor.numpy().astype(np.float64)
    others = tuple(np.delete(np.arange(values.ndim), axis))
    found = tensor.profile(axis)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(found.mean, values.mean(others), rtol=1e-12, atol=1e-12)
    np.testing.assert_allclose(found.rms, np.sqrt((values**2).mean(others)), rtol=1e-12)
    np.testing.assert_array_equal(found.peak, abs(values).max(others))
    assert found == tensor.profile(axis % values.ndim, threads=3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_profiles_of_each_kind(kind, axis):
    assert_profile(stored(heavy(5, 37, 96), kind), axis)


@pytest.mark.parametrize(
    "shape", [(7,), (1, 1), (5000, 1), (9, 4, 3, 3), (1500, 771), (3, 700, 601), (2, 1 << 20 | 5)]
)
def test_profiles_of_any_shape(shape):
    tensor = stored(heavy(*shape))
    for axis in range(len(shape)):
        assert_profile(tensor, axis)


@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_a_profile_shows_where_nan_and_infinities_are(kind):
    values = heavy(40, 50)
    values[3, 4], values[5, 49], values[7, 8:10] = np.nan, -np.inf, (np.inf, -np.inf)
    assert_profile(stored(values, kind), 0)
    assert_profile(stored(values, kind), 1)


def test_a_profile_of_nothing():
    empty = stored(heavy(3, 0))
    assert np.isnan(empty.profile(0).peak).all() and empty.profile(0).rms.shape == (3,)
    assert empty.profile(1).mean.shape == (0,)
    with pytest.raises(ValueError, match="axis"):
        empty.profile(2)


def assert_outliers(tensor, k):
    values = tensor.numpy().astype(np.float64)
    finite = np.isfinite(values)
    sigmas = np.where(finite, abs(values - values[finite].mean()) / values[finite].std(), np.inf)
    order = np.argsort(-sigmas, None, "stable")[:k]
    found = tensor.outliers(k)
    assert [each.index for each in found] == [np.unravel_index(i, values.shape) for i in order]
    np.testing.assert_array_equal([each.value for each in found], values.flat[order])
    np.testing.assert_allclose([each.sigmas for each in found], sigmas.flat[order], atol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("k", [0, 1, 20, 10**30])
def test_outliers_of_each_kind(kind, k):
    assert_outliers(stored(heavy(3, 15, 96), kind), k)


def test_equal_outliers_keep_their_order_across_threads():
    tensor = stored(np.clip(heavy(2100, 1000), -60, 60))
    assert_outliers(tensor, 60)
    assert tensor.outliers(60, threads=1) == tensor.outliers(60, threads=3)


@pytest.mark.parametrize("kind", ["float32", "float64"])
@pytest.mark.parametrize("k", [2, 9, 5010])
def test_nan_and_infinities_are_the_first_outliers(kind, k):
    values = heavy(20000)
    values[[9000, 15000, 19999]] = -np.inf, np.nan, np.inf
    assert_outliers(stored(values, kind), k)
    values[:5000] = np.nan
    assert_outliers(stored(values, kind), k)


def test_a_constant_has_no_sigmas_and_no_kurtosis():
    tensor = stored(np.full((100, 100), 0.1, np.float32))
    assert [(each.index, each.sigmas) for each in tensor.outliers(2)] == [((0, 0), 0), ((0, 1), 0)]
    assert np.isnan(tensor.stats().kurtosis)
    assert stored(np.array(2, np.float32)).outliers() == [wb.Outlier("", (), 2, 0)]


def test_a_models_outliers_are_relative_to_each_tensor(tmp_path):
    quiet, loud = heavy(64, 64) / 1000, heavy(64, 64, seed=1)
    quiet[5, 6], loud[7, 8] = -1, 100
    wb.save(
        tmp_path / "m.safetensors", {"loud": loud, "quiet": quiet, "odd": np.ones(2, np.complex64)}
    )
    model = wb.open(tmp_path / "m.safetensors")
    with (
        pytest.warns(wb.LossWarning, match="1 of 3 tensors were not searched"),
        ThreadPoolExecutor(2) as pool,
    ):
        found, shared_out = model.outliers(2), model.outliers(2, executor=pool)
    assert [(each.name, each.index) for each in found] == [("quiet", (5, 6)), ("loud", (7, 8))]
    assert found == shared_out
    with pytest.raises(ValueError, match="negative"):
        model.outliers(-1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("offset", [0, 1000])
def test_kurtosis(kind, offset):
    values = heavy(300, 96) + offset + np.arange(300, dtype=np.float32)[:, None] / 10
    values[0, 0] += 500
    tensor = stored(values, kind)
    centred = tensor.numpy().astype(np.float64)
    centred -= centred.mean()
    expected = (centred**4).mean() / (centred**2).mean() ** 2 - 3
    assert tensor.stats(0).kurtosis == pytest.approx(expected, rel=1e-8)
