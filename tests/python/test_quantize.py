"""wb.quantize against NumPy and ml_dtypes, and its refusals."""

import ml_dtypes
import numpy as np
import pytest

import weightbox as wb

NARROW_FLOATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp8_e4m3": ml_dtypes.float8_e4m3fn,
    "fp8_e5m2": ml_dtypes.float8_e5m2,
}
# Ceilings on the RMSE for standard normal values: some 5% above what ggml's encoders give.
BLOCK_ERRORS = {
    "q2_k": 0.31,
    "q3_k": 0.158,
    "q4_k": 0.075,
    "q5_k": 0.038,
    "q6_k": 0.0186,
    "iq4_nl": 0.08,
    "iq4_xs": 0.081,
    "q4_0": 0.09,
    "q8_0": 0.0056,
    "mxfp4": 0.121,
}


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize(("encoding", "dtype"), NARROW_FLOATS.items())
def test_narrow_floats_round_as_numpy_does(encoding, dtype):
    """Every sign, exponent and leading fraction, on and beside each tie."""
    leading = np.arange(1 << 20, dtype=np.uint32) << 12
    values = np.concatenate([leading - 1, leading, leading + 1]).view(np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        expected = values.astype(dtype)
    rounded = expected.astype(np.float32)
    fits = np.isfinite(rounded)
    assert wb.quantize(values[fits], encoding).raw.tobytes() == expected[fits].tobytes()

    first_too_large = np.abs(values[~fits & np.isfinite(values)]).min(keepdims=True)
    with pytest.raises(ValueError, match=f"would overflow {encoding}"):
        wb.quantize(first_too_large, encoding)


@pytest.mark.parametrize(("encoding", "dtype"), NARROW_FLOATS.items())
def test_non_finite_values_pass_where_the_type_has_them(encoding, dtype):
    special = [np.nan, -np.nan] if encoding == "fp8_e4m3" else [np.nan, np.inf, -np.inf]
    values = np.resize(np.array([1.5, *special, -0.0, 3], np.float32), 101)
    assert wb.quantize(values, encoding).raw.tobytes() == values.astype(dtype).tobytes()


@pytest.mark.parametrize(("encoding", "ceiling"), BLOCK_ERRORS.items())
def test_block_types_stay_close(encoding, ceiling):
    values = normal(64, 1024)
    tensor = wb.quantize(values, encoding)
    assert (tensor.encoding, tensor.shape) == (encoding, values.shape)
    assert np.sqrt(np.mean((tensor.numpy() - values) ** 2)) < ceiling


@pytest.mark.parametrize("encoding", ["q4_0", "q4_k", "q6_k", "iq4_xs"])
def test_bytes_depend_on_the_block_alone(encoding):
    values = normal(1501, 2048)
    whole = wb.quantize(values, encoding, threads=1).raw
    assert np.array_equal(wb.quantize(values, encoding, threads=3).raw, whole)
    assert np.array_equal(
        wb.quantize(values[777, 256:512], encoding).raw, whole.reshape(1501, 8, -1)[777, 1]
    )


@pytest.mark.parametrize("encoding", ["q2_k", "q3_k", "q4_k", "q5_k", "q6_k"])
@pytest.mark.parametrize("importance", [None, np.linspace(0.1, 1, 512)], ids=["plain", "guided"])
def test_ternary_rows_stay_as_they_are_and_leave_their_neighbours_alone(encoding, importance):
    values = normal(64, 512)
    values[::2] = np.rint(values[::2]).clip(-1, 1) * 0.03
    tensor = wb.quantize(values, encoding, importance=importance)
    assert np.linalg.norm((tensor.numpy() - values)[::2]) < np.linalg.norm(values[::2]) / 100
    others = wb.quantize(values[1::2], encoding, importance=importance)
    assert np.array_equal(tensor.numpy()[1::2], others.numpy())


def test_q4_k_soa_from_floats_spans_each_group():
    values = normal(16, 256)
    values[0, :32] = 0.75
    groups = values.reshape(-1, 32)
    low, high = groups.min(1, keepdims=True), groups.max(1, keepdims=True)
    scale = np.where(high > low, (high - low) / 15, 1).astype(np.float16).astype(np.float32)
    minimum = (-low).astype(np.float16).astype(np.float32)
    codes = np.floor(((groups + minimum) / scale).astype(np.float64) + 0.5).clip(0, 15)
    expected = scale * codes.astype(np.float32) - minimum
    assert np.array_equal(wb.quantize(values, "q4_k_soa").numpy().reshape(-1, 32), expected)


def test_q4_k_soa_from_q4_k_keeps_the_codes():
    q4_k = wb.quantize(normal(16, 256), "q4_k")
    repacked = wb.quantize(q4_k, "q4_k_soa")
    assert np.array_equal(repacked.raw.reshape(16, -1)[:, :128], q4_k.raw.reshape(16, -1)[:, 16:])
    np.testing.assert_allclose(repacked.numpy(), q4_k.numpy(), atol=0.01)


@pytest.mark.parametrize(
    ("encoding", "value", "cause"),
    [
        ("q4_k", np.nan, "NaN"),
        ("q8_0", -np.inf, "infinity"),
        ("fp8_e4m3", np.inf, "infinity"),
        ("f16", 70000, "70000 would overflow"),
        ("q4_0", -1e6, "up to 524032"),
        ("nvfp4", 3000, "up to 2688"),
    ],
)
def test_a_refusal_names_the_tensor_and_writes_nothing(tmp_path, encoding, value, cause):
    values = normal(8, 256)
    values[5, 17] = value
    with pytest.raises(ValueError, match=rf"bad\.weight.*{cause}"):
        wb.save(tmp_path / "model.hk", {"bad.weight": values}, encoding=encoding)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("encoding", ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs"])
def test_the_smallest_i_quants_need_importance(encoding):
    with pytest.raises(wb.UnsupportedError, match=f"{encoding} .* importance matrix"):
        wb.quantize(normal(256), encoding)
