import gc
import mmap
import pickle

import ml_dtypes
import numpy as np
import pytest

import weightbox as wb
from models import assert_holds, every_format, small_model, weights


@pytest.fixture
def path(tmp_path):
    wb.save(tmp_path / "model.hk", small_model())
    return tmp_path / "model.hk"


@every_format
def test_views_share_the_mapping_and_outlive_the_model(tmp_path, format):
    wb.save(tmp_path / f"m.{format}", small_model())
    with wb.open(tmp_path / f"m.{format}") as model:
        assert model.format == format
        tensor = model["embed.weight"]
        views = [
            tensor.numpy(),
            np.asarray(tensor),
            tensor.raw,
            np.frombuffer(tensor, "f4"),
            tensor[2:],
        ]
        assert all(np.shares_memory(view, model["embed.weight"].numpy()) for view in views)
    del model, tensor
    gc.collect()
    assert np.array_equal(views[0], small_model()["embed.weight"])
    for view in views:
        with pytest.raises(ValueError, match="WRITEABLE"):
            view.flags.writeable = True


def test_attributes(path):
    tensor = wb.open(path)["layer.0.weight"]
    assert (tensor.name, tensor.shape, tensor.ndim, tensor.size) == (
        "layer.0.weight",
        (6, 512),
        2,
        3072,
    )
    assert (tensor.encoding, tensor.nbytes, tensor.dtype, len(tensor)) == (
        "f16",
        6144,
        np.float16,
        6,
    )
    view = memoryview(tensor)
    assert (view.format, view.shape, view.strides, view.readonly) == (
        "e",
        (6, 512),
        (1024, 2),
        True,
    )


@pytest.mark.parametrize(
    ("dtype", "encoding"),
    [
        (ml_dtypes.bfloat16, "bf16"),
        (ml_dtypes.float8_e4m3fn, "fp8_e4m3"),
        (ml_dtypes.float8_e5m2, "fp8_e5m2"),
    ],
)
def test_narrow_floats_are_typed_views(tmp_path, dtype, encoding):
    values = weights(4, 9).astype(dtype)
    wb.save(tmp_path / "m.safetensors", {"w": values})
    tensor = wb.open(tmp_path / "m.safetensors")["w"]
    assert (tensor.encoding, np.asarray(tensor).dtype) == (encoding, dtype)
    assert np.shares_memory(np.asarray(tensor), tensor.raw)
    assert np.array_equal(tensor.dequantize(), values.astype(np.float32))
    with pytest.raises(BufferError, match=encoding):
        memoryview(tensor)


def test_an_encoded_tensor_is_values_to_numpy_and_no_buffer():
    tensor = wb.quantize(weights(4, 64), "Q8_0")
    assert (tensor.encoding, tensor.nbytes, tensor.dtype) == ("q8_0", 8 * 34, np.float32)
    assert np.array_equal(np.asarray(tensor), tensor.dequantize())
    assert np.array_equal(np.array(list(tensor)), tensor.dequantize())
    with pytest.raises(BufferError):
        memoryview(tensor)


@every_format
def test_scalars_and_empty_tensors(tmp_path, format):
    arrays = {
        "scalar": np.array(2.5, "f4"),
        "none": np.zeros((0, 3), "f4"),
        "last": np.zeros((2, 0), "f2"),
    }
    wb.save(tmp_path / f"m.{format}", arrays)
    model = wb.open(tmp_path / f"m.{format}")
    assert_holds(model, arrays)
    assert model["scalar"][()] == model["scalar"].dequantize() == np.asarray(model["scalar"]) == 2.5
    assert model["last"].dequantize().shape == (2, 0)


@every_format
def test_any_strides_and_byte_order_save_their_logical_values(tmp_path, format):
    base = weights(6, 10)
    arrays = {
        "transposed": base.T,
        "fortran": np.asfortranarray(base),
        "strided": base[::-2, 1::3],
        "swapped": base.astype(">f4"),
        "broadcast": np.broadcast_to(base[0], (3, 10)),
    }
    wb.save(tmp_path / f"m.{format}", arrays)
    expected = {name: np.array(array, "<f4", order="C") for name, array in arrays.items()}
    assert_holds(wb.open(tmp_path / f"m.{format}"), expected)


KEYS = [
    3, -1, (1, 2), (1, 2, 3), (2, slice(1, 3)), slice(None, None, -2), slice(4, 2),
    (slice(1, 4), 0, slice(5)), [4, 0, 4],
    np.array([[0, 1], [3, 1]]), ([0, 2], slice(None), [5, 6]), (1, slice(None), [5, 6]),
    np.arange(5) % 2 == 0, (..., 7), (None, 2, None, 1), (), [], True, (0, 0, slice(3, None, 100)),
]  # fmt: skip


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_indexing_equals_numpy(key):
    tensor = wb.quantize(weights(5, 4, 512), "q4_k")
    expected = tensor.dequantize()[key]
    assert np.shape(tensor[key]) == np.shape(expected)
    assert np.array_equal(tensor[key], expected)


@pytest.mark.parametrize("key", [5, -6, (0, 64), [0, 9], (0, 0, 0), 1.5, "a", 2**70])
def test_a_bad_index_is_an_index_error(key):
    with pytest.raises(IndexError):
        wb.quantize(weights(5, 64), "q4_0")[key]


def test_a_slice_decodes_only_its_rows():
    # The whole would be 256 GiB of floats, over pages that are never touched.

    rows, size = 1 << 24, (1 << 24) * 128 * 18
    blocks = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
    tensor = wb.Tensor.from_bytes(blocks, "q4_0", (rows, 4096))
    assert tensor[rows - 8 :, :4].shape == (8, 4)
    assert tensor[:: rows // 4].shape == tensor[[0, -1, 5, 9]].shape == (4, 4096)


@pytest.mark.parametrize(
    "dtype", ["float32", "float16", "bfloat16", np.float16, ml_dtypes.bfloat16, "F16"]
)
def test_dequantize_to_each_dtype(dtype):
    tensor = wb.quantize(weights(7, 256), "q6_k")
    result = tensor.dequantize(dtype)
    assert result.dtype == np.dtype("float16" if dtype == "F16" else dtype)
    assert result.tobytes() == tensor.dequantize().astype(result.dtype).tobytes()
    out = np.empty_like(result)
    assert tensor.dequantize(dtype, out=out) is out
    assert out.tobytes() == result.tobytes()


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        (np.empty((4, 64), "f8"), "dtype"),
        (np.empty((4, 64), ">f4"), "dtype"),
        (np.empty((4, 63), "f4"), "shape"),
        (np.empty((64, 4), "f4").T, "contiguous"),
        (np.frombuffer(bytes(1024), "f4").reshape(4, 64), "read-only"),
        (bytearray(1024), "NumPy array"),
    ],
)
def test_a_wrong_out_is_refused(out, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        wb.quantize(weights(4, 64), "q8_0").dequantize(out=out)


def test_from_bytes_shares_memory_and_checks_sizes():
    data = wb.quantize(weights(2, 256), "q4_k").raw.copy()
    assert np.shares_memory(wb.Tensor.from_bytes(data, "Q4_K", (2, 256)).raw, data)
    for encoding, shape, cause in [
        ("q4_k", (3, 256), "432 bytes"),
        ("q4_k", (4, 128), "multiple of 256"),
        ("q4_z", (2, 256), "unknown encoding"),
        ("f32", (-1,), "negative"),
        ("f32", (2**40, 2**40), "impossibly large"),
        ("f32", (1,) * 9, "at most 8"),
    ]:
        with pytest.raises(ValueError, match=cause):
            wb.Tensor.from_bytes(data, encoding, shape)


def test_a_large_result_is_the_same_in_fresh_and_in_used_memory():
    small = wb.quantize(weights(9, 1024), "q4_0")
    large = wb.Tensor.from_bytes(np.tile(small.raw, 1000), "q4_0", (1000, 9, 1024))
    fresh, used = large.dequantize(), np.ones(large.shape, "f4")
    assert fresh.flags.writeable and fresh.flags.c_contiguous
    assert (fresh == small.dequantize()).all() and (large.dequantize(out=used) == fresh).all()


def test_quantize_never_shares_the_callers_array():
    array = weights(4, 4)
    assert not np.shares_memory(wb.quantize(array, "f32").numpy(), array)


def test_a_model_is_a_mapping(path):
    model = wb.open(path)
    assert list(model) == list(small_model())
    assert "odd.weight" in model and "x" not in model and 3 not in model and model.get("x") is None
    assert list(model.select("layer.[0-3].*")) == ["layer.0.weight", "layer.0.bias"]
    with pytest.raises(KeyError, match=r"did you mean 'layer\.0\.weight'"):
        model["layer.0.wieght"]
    with pytest.raises(TypeError):
        model.metadata["k"] = 1


def test_a_closed_model_says_so(path):
    model = wb.open(path)
    model.close()
    model.close()
    for use in (len, list, lambda m: m["odd.weight"], lambda m: m.metadata, pickle.dumps):
        with pytest.raises(ValueError, match="closed"):
            use(model)


def test_without_mmap_truncation_is_harmless(path):
    model = wb.open(path, mmap=False)
    path.write_bytes(b"")
    assert_holds(model, small_model())


@every_format
def test_the_fingerprint_is_the_same_in_every_container(tmp_path, path, format):
    arrays = dict(reversed(small_model().items()))
    wb.save(tmp_path / f"same.{format}", arrays)
    arrays["odd.weight"][0, 0, 0] += 1
    wb.save(tmp_path / f"other.{format}", arrays)
    assert wb.open(tmp_path / f"same.{format}").fingerprint == wb.open(path).fingerprint
    assert wb.open(tmp_path / f"other.{format}").fingerprint != wb.open(path).fingerprint


@every_format
def test_pickles_are_small_and_notice_a_replaced_file(tmp_path, format):
    path = tmp_path / f"m.{format}"
    wb.save(path, small_model())
    model = wb.open(path)
    pickles = [
        pickle.dumps(thing) for thing in (model, model["embed.weight"], model.select("odd.*"))
    ]
    assert max(map(len, pickles)) < 1000
    whole, tensor, part = map(pickle.loads, pickles)
    assert_holds(whole, small_model())
    assert np.array_equal(tensor, small_model()["embed.weight"])
    assert list(part) == ["odd.weight"]
    wb.save(path, {name: -array for name, array in small_model().items()})
    for data in pickles:
        with pytest.raises(wb.Error, match="replaced"):
            pickle.loads(data)


def test_a_tensor_without_a_file_pickles_its_bytes():
    tensor = wb.quantize(weights(2, 32), "q4_0")
    assert np.array_equal(pickle.loads(pickle.dumps(tensor)), tensor)
