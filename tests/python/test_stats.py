"""Tensor.stats and wb.diff against NumPy."""

import math
import statistics

import ml_dtypes
import numpy as np
import pytest

import weightbox as wb

DENSE_TYPES = [
    *(np.float16, np.float32, np.float64, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, np.bool_),
    *(np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64),
]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def as_stored(array, encoding=None):
    return wb.Tensor.from_bytes(array, encoding or array.dtype.name, array.shape)


def difference(a, b, **options):
    return wb.diff({"t": a}, {"t": b}, **options)["t"]


def assert_stats_match(tensor, bins=64):
    values = tensor.numpy().astype(np.float64)
    finite = values[np.isfinite(values)]
    stats = tensor.stats(bins)
    assert (stats.count, stats.zeros) == (values.size, np.mean(values == 0))
    assert (stats.nan_count, stats.inf_count) == (np.isnan(values).sum(), np.isinf(values).sum())
    assert (stats.min, stats.max) == (finite.min(), finite.max())
    assert (stats.mean, stats.std) == pytest.approx((finite.mean(), finite.std()), rel=1e-10)
    assert np.array_equal(stats.histogram, np.histogram(finite, bins)[0])


@pytest.mark.parametrize("dtype", DENSE_TYPES)
def test_stats_of_dense_types(dtype):
    values = normal(3, 4099) * 20
    values[:, ::5] = 0
    assert_stats_match(
        as_stored((abs(values) if np.dtype(dtype).kind == "u" else values).astype(dtype))
    )


@pytest.mark.parametrize("encoding", ["q4_0", "q8_0", "q4_k", "q6_k", "iq4_xs", "mxfp4", "dq8"])
def test_stats_of_encoded_types(encoding):
    assert_stats_match(wb.quantize(normal(37, 768), encoding))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_stats_count_non_finite_values_apart(dtype):
    values = normal(20000).astype(dtype)
    values[:5000], values[9000::7], values[-1] = np.nan, -np.inf, np.inf
    assert_stats_match(as_stored(values))


@pytest.mark.parametrize("bins", [1, 7, 100000])
def test_any_number_of_bins(bins):
    assert_stats_match(as_stored(normal(30000)), bins)


def test_a_value_on_an_edge_is_in_the_bin_above():
    for bins in range(1, 120):
        values = np.arange(0, 49 * bins + 1, 49, dtype=np.float32)
        assert as_stored(values).stats(bins).histogram.tolist() == [1] * (bins - 1) + [2]


def test_a_constant_has_no_spread():
    stats = as_stored(np.full(10001, 0.1, np.float32)).stats(4)
    assert (stats.mean, stats.std) == (float(np.float32(0.1)), 0)
    assert stats.histogram.tolist() == [10001, 0, 0, 0]


@pytest.mark.parametrize(
    "values",
    [
        1e6 + normal(9000),
        1e15 + normal(9000).astype(np.float64),
        1e200 * normal(9000).astype(np.float64),
        2**62 + np.arange(9000, dtype=np.int64) % 7,
    ],
    ids=["f32", "f64", "huge", "int64"],
)
def test_the_spread_survives_a_large_mean(values):
    exact = statistics.pstdev(values.tolist())
    assert as_stored(values).stats().std == pytest.approx(exact, rel=1e-6)


def test_stats_at_an_odd_address():
    values = normal(5000)
    shifted = memoryview(b"\0" + values.tobytes())[1:]
    assert wb.Tensor.from_bytes(shifted, "f32", 5000).stats() == as_stored(values).stats()


def test_threads_change_nothing():
    values = normal(3100, 1024)
    tensor = wb.quantize(values, "q4_k")
    assert tensor.stats(threads=1) == tensor.stats(threads=3)
    assert difference(values, tensor, threads=1) == difference(values, tensor, threads=3)


def test_stats_refuse_what_has_no_real_values():
    with pytest.raises(wb.UnsupportedError, match="complex64"):
        as_stored(np.ones(4, np.complex64)).stats()


@pytest.mark.parametrize("encoding", ["f16", "q8_0", "q4_k"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_diff_figures(encoding, dtype):
    values = normal(37, 768).astype(dtype)
    tensor = wb.quantize(values, encoding)
    a, b = values.astype(np.float64).ravel(), tensor.numpy().astype(np.float64).ravel()
    found = difference(values, tensor)
    assert (found.status, found.max_error) == ("changed", np.abs(a - b).max())
    assert found.rmse == pytest.approx(np.sqrt(np.mean((a - b) ** 2)), rel=1e-12)
    assert found.cosine == pytest.approx(a @ b / math.sqrt((a @ a) * (b @ b)), rel=1e-12)


def test_diff_statuses():
    tensor, ones = wb.quantize(normal(2, 256), "q4_k"), np.ones(4, np.complex64)
    before = {"decoded": tensor, "complex": ones, "doubled": ones, "flat": tensor, "old": ones}
    after = {
        "decoded": tensor.numpy(),
        "complex": ones.copy(),
        "doubled": 2 * ones,
        "flat": tensor.numpy().ravel(),
        "new": ones,
    }
    found = wb.diff(before, after)
    assert {name: row.status for name, row in found.items()} == {
        "decoded": "equal",
        "complex": "equal",
        "doubled": "changed",
        "flat": "reshaped",
        "old": "removed",
        "new": "added",
    }
    assert math.isnan(found["doubled"].rmse)


@pytest.mark.parametrize(
    ("dtype", "value", "neighbour"),
    [
        (np.float64, 1.0, 1 + 2**-52),
        (np.int32, 2**31 - 1, 2**31 - 2),
        (np.int64, -(2**63), 1 - 2**63),
        (np.uint64, 2**64 - 1, 2**64 - 2),
    ],
)
def test_diff_sees_the_last_bit_of_wide_types(dtype, value, neighbour):
    a = np.full(10000, value, dtype)
    b = a.copy()
    b[-1] = neighbour
    found = difference(a, b)
    assert (found.status, found.max_error) == ("changed", abs(value - neighbour))
