"""What each operation computes, how results are rounded, and what is refused."""

import ml_dtypes
import numpy as np
import pytest

import weightbox as wb
from histories import assert_close, bytes_read, new_history, pair, refused
from models import assert_holds, weights
from weightbox import operations as ops


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.hk"


def product(a, b):
    return b.reshape(len(b), -1).astype(np.float64) @ a.reshape(len(a), -1)


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (7, 3), (300, 701), (2, 70001)])
def test_low_rank_in_both_orientations_and_any_range(path, shape, transpose):
    w = weights(*shape)
    a, b = pair(*(shape[::-1] if transpose else shape), rank=3)
    lin = new_history(path, {"w": w})
    lin.append_lora({"w": (a, b)}, alpha=1.5, transpose=transpose)
    tensor = lin.checkout()["w"]
    whole = tensor.dequantize(threads=1)
    assert_close(whole, w + 0.5 * (product(a, b).T if transpose else product(a, b)))
    assert np.array_equal(tensor.dequantize(threads=3), whole)
    assert np.array_equal(tensor[-1, 1:], whole[-1, 1:])


def test_a_convolution_is_flattened(path):
    w, a, b = weights(6, 4, 3, 3), weights(2, 4, 3, 3, seed=1), weights(6, 2, 1, 1, seed=2)
    lin = new_history(path, {"w": w})
    lin.append_lora({"w": (a, b)})
    assert_close(lin.checkout()["w"], w + product(a, b).reshape(w.shape))


@pytest.mark.parametrize("transposed", [False, True])
def test_dora_along_either_axis(path, transposed):
    w, (a, b) = weights(900, 301), pair(900, 301)
    magnitude = weights(301 if transposed else 900, seed=5)
    lin = new_history(path, {"w": w, "zero": np.zeros((2, 2), "f4")})
    lin.append(
        [
            ops.LowRank("w", a, b, 0.25),
            ops.Rescale("w", magnitude, transposed),
            ops.Rescale("zero", np.ones(2), transposed),
        ]
    )
    v = w + 0.25 * product(a, b)
    norms = np.linalg.norm(v, axis=0 if transposed else 1, keepdims=True)
    whole = lin.checkout()["w"].dequantize(threads=1)
    assert_close(whole, v * magnitude.reshape(norms.shape) / norms)
    assert np.array_equal(lin.checkout()["w"].dequantize(threads=3), whole)
    assert np.array_equal(lin.checkout()["w"][5, 7:9], whole[5, 7:9])
    assert not lin.checkout()["zero"].numpy().any()


def test_scattered_rows_are_replaced_across_tiles_and_the_last_of_each_stands(path):
    w, rows = weights(3000, 101), weights(999, 101, seed=1)
    numbers = np.random.default_rng(0).integers(0, len(w), len(rows))
    lin = new_history(path, {"w": w})
    lin.append([ops.ReplaceRows("w", rows, numbers)])
    expected = w.copy()
    for number, row in zip(numbers, rows, strict=True):
        expected[number] = row
    assert_holds(lin.checkout(), {"w": expected})
    assert np.array_equal(lin.checkout()["w"][numbers[0], 7:9], expected[numbers[0], 7:9])


def test_untying_growing_and_the_config(tmp_path, path):
    embed, grown, rows = weights(10, 8), weights(12, 8, seed=1), weights(3, 8, seed=2)
    tensors = {"embed": embed, "bias": weights(8), "old": weights(2)}
    lin = new_history(path, tensors, metadata={"size": np.uint32(10), "gone": 1})
    change = [
        ops.Replace("embed", grown),
        ops.Copy("head", "embed"),
        ops.ReplaceRows("embed", rows, [11, 0, 11]),
        ops.Add("bias", np.ones(8, "f2"), 0.5),
        ops.Remove("old"),
        ops.SetMetadata("size", 12),
        ops.SetMetadata("gone", None),
        ops.SetMetadata("tokens", ["a", "b"]),
        ops.SetFile("config.json", b'{"vocab_size": 12}'),
    ]
    record = lin.append(change, details={"r": [1, None]})
    lin.merge(tmp_path / "merged.hk")
    edited = grown.copy()
    edited[[0, 11]] = rows[1:]
    for model in (lin.checkout(), wb.open(tmp_path / "merged.hk")):
        assert_holds(model, {"embed": edited, "head": grown, "bias": weights(8) + 0.5})
        assert dict(model.metadata) == {"size": 12, "tokens": ["a", "b"]}
        assert model.metadata.type("size") == "u32"
        assert model.files["config.json"] == b'{"vocab_size": 12}'
    assert dict(lin.checkout(0).metadata) == {"size": 10, "gone": 1}

    assert record.details == {"r": [1, None]}
    assert [type(op) for op in record.operations()] == [type(op) for op in change]
    assert record.operations()[4:] == change[4:]
    lin.append(record.operations(), on="base")
    assert lin.checkout().fingerprint == lin.checkout(record).fingerprint


def test_a_replacement_that_equals_the_parents_is_not_stored(path):
    lin = new_history(path, {"embed": weights(500, 64)})
    record = lin.append(
        [ops.Replace("embed", weights(500, 64)), ops.LowRank("embed", *pair(500, 64))]
    )
    assert [type(op) for op in record.operations()] == [ops.LowRank]
    assert record.nbytes < 12_000


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_stack_adds_in_f32_and_rounds_once(tmp_path, path, dtype):
    w = weights(64, 96).astype(dtype)
    lin, exact = (
        new_history(path, {"w": w}),
        new_history(tmp_path / "f32.hk", {"w": w.astype("f4")}),
    )
    for seed in range(3):
        for history in (lin, exact):
            history.append_lora({"w": pair(64, 96, seed)}, alpha=0.004, on="head")
    unrounded = exact.checkout()["w"].numpy()
    assert_holds(lin.checkout(), {"w": unrounded.astype(dtype)})
    lin.merge(tmp_path / "wide.safetensors", encoding="f32")
    assert_holds(wb.open(tmp_path / "wide.safetensors"), {"w": unrounded})

    # A delta promises exactly the values that it was given, even those that were there already.
    lin.append_delta({"w": unrounded.astype(dtype)})
    lin.merge(tmp_path / "wide.safetensors", encoding="f32")
    assert_holds(
        wb.open(tmp_path / "wide.safetensors"), {"w": unrounded.astype(dtype).astype("f4")}
    )


def test_a_light_update_of_a_4_bit_base_becomes_f16_or_reports_what_survived(tmp_path, path):
    blocks = {name: wb.quantize(weights(128, 256), "q4_0") for name in ("tuned", "other")}
    lin = new_history(path, blocks)
    a, b = pair(128, 256, rank=8)
    lin.append_lora({"tuned": (a, b)}, alpha=0.03)
    base, change = blocks["tuned"].dequantize(), 0.03 / 8 * product(a, b)

    def survival(name, **options):
        report = lin.merge(tmp_path / name, **options)
        merged = wb.open(tmp_path / name)
        assert merged["other"].raw.tobytes() == blocks["other"].raw.tobytes()
        kept = ((merged["tuned"].dequantize() - base) * change).sum() / (change**2).sum()
        return merged["tuned"].encoding, kept, report.tensors[0].survived

    encoding, kept, _ = survival("default.hk")
    assert encoding == "f16" and kept == pytest.approx(1, abs=0.01)
    with pytest.warns(wb.LossWarning, match="survives in 'tuned'"):
        encoding, kept, reported = survival("again.hk", encoding="q4_0")
    assert encoding == "q4_0" and kept < 0.2 and reported == pytest.approx(kept, abs=1e-3)


def test_an_fp8_weight_without_a_scale_becomes_f16(path):
    fp8 = weights(8, 16).astype(ml_dtypes.float8_e4m3fn)
    lin = new_history(path, {"b.weight": fp8})
    a, b = pair(8, 16)
    lin.append_lora({"b.weight": (a, b)})
    plain = lin.checkout()["b.weight"]
    assert plain.encoding == "f16"
    np.testing.assert_allclose(
        plain.numpy(), fp8.astype("f4") + product(a, b), rtol=1e-3, atol=1e-5
    )


def poisoned(value):
    a, b = pair(6, 10)
    b = b.astype(np.float64)
    b[3, 1] = value
    return {"w": (a, b)}


@pytest.mark.parametrize(
    ("adapter", "options", "error", "message"),
    [
        ({}, {}, ValueError, "empty"),
        (poisoned(np.nan), {}, ValueError, "'w'.*NaN"),
        (poisoned(np.inf), {}, ValueError, "infinite"),
        (poisoned(1e300), {}, ValueError, "infinite"),
        ({"w": pair(6, 10), "W": pair(6, 10)}, {}, KeyError, "'W'.*did you mean 'w'"),
        ({"w": pair(10, 6)}, {}, ValueError, "transpose=True"),
        ({"w": pair(6, 10)}, {"transpose": True}, ValueError, "leave out transpose"),
        ({"w": pair(6, 11)}, {}, ValueError, "another model"),
        ({"w": pair(6, 10)[::-1]}, {}, ValueError, r"A must be \[r, in\]"),
        ({"w": pair(6, 10, rank=0)}, {}, ValueError, "rank"),
        ({"w": pair(6, 10)}, {"alpha": np.nan}, ValueError, "scale"),
        ({"ids": pair(6, 10)}, {}, wb.UnsupportedError, "int32"),
    ],
)
def test_a_bad_adapter_is_refused(path, adapter, options, error, message):
    lin = new_history(path, {"w": weights(6, 10), "ids": np.zeros((6, 10), "i4")})
    refused(lin, error, message, lambda: lin.append_lora(adapter, **options))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ([ops.ReplaceRows("w", weights(1, 10), [6])], ValueError, "no row 6"),
        ([ops.ReplaceRows("w", weights(1, 10), [-1])], ValueError, "no row -1"),
        ([ops.ReplaceRows("w", weights(2, 10), [1])], ValueError, "does not fit"),
        ([ops.Rescale("w", weights(10))], ValueError, "does not fit"),
        ([ops.Add("w", weights(10, 6))], ValueError, "does not fit"),
        ([ops.Replace("w", np.full(3, np.nan))], ValueError, "NaN"),
        ([ops.Replace("w", weights(2)), ops.Delta("w", weights(3))], ValueError, "twice"),
        ([ops.Remove("w"), ops.Copy("x", "w")], KeyError, "'w'"),
        ([ops.SetMetadata("weightbox.crc", 1)], ValueError, "reserved"),
        ([ops.SetFile("../config.json", b"")], ValueError, "file name"),
        ([ops.Add("w", weights(6, 10))] * 257, ValueError, "stacked"),
    ],
)
def test_a_bad_operation_is_refused(path, change, error, message):
    lin = new_history(path, {"w": weights(6, 10)})
    refused(lin, error, message, lambda: lin.append(change))


def test_the_deepest_stack_reads(path):
    lin = new_history(path, {"w": np.zeros((600, 1000), "f4")})
    lin.append([ops.LowRank("w", np.ones((1, 1000)), np.ones((600, 1)))] * 256)
    assert (lin.checkout()["w"].dequantize(threads=2) == 256).all()


def test_eight_rows_read_little_of_the_appendix(path):
    large = weights(4096, 512)
    lin = new_history(path, {"coded": large, "replaced": weights(1)})
    lin.append([ops.Delta("coded", large * 1.01), ops.Replace("replaced", large)], "delta_patch")
    a, b = pair(4096, 512)
    lin.append_lora({"coded": (a, b), "replaced": (a, b)}, on="head")
    for name, before in (("coded", large * 1.01), ("replaced", large)):
        start = bytes_read()
        rows = lin.checkout()[name][2000:2008]
        assert bytes_read() - start < large.nbytes / 16
        assert_close(rows, before[2000:2008] + product(a, b[2000:2008]))


# ---- Deltas


def any_bits(dtype, *shape):
    size = np.prod(shape, dtype=int) * np.dtype(dtype).itemsize
    return np.frombuffer(np.random.default_rng(size).bytes(size), dtype).reshape(shape)


@pytest.mark.parametrize("compress", [True, False])
def test_a_delta_is_exact_for_any_bits_type_and_shape(tmp_path, path, compress):
    old = {name: weights(300, 256, seed=1) for name in ("f32", "grown", "cut", "retyped", "same")}
    lin = new_history(path, old | {"removed": weights(3)}, files={"config.json": b"{}"})
    new = {
        "f32": any_bits("f4", 300, 256),
        "grown": np.concatenate([old["grown"], weights(300, 256)]),
        "cut": old["cut"][:17],
        "retyped": old["retyped"].astype(ml_dtypes.bfloat16),
        "same": old["same"],
        "f64": any_bits("f8", 40001),
        "bytes": any_bits("u1", 2**18 + 1),
        "scalar": np.float16(3),
        "empty": np.zeros((0, 4), "i4"),
        "blocks": wb.quantize(weights(8, 256), "q4_k"),
    }
    wb.save(tmp_path / "new.hk", new, {"task": "x"}, files={"config.json": b'{"labels": 2}'})
    record = lin.append_delta(tmp_path / "new.hk", compress=compress)
    found, expected = lin.checkout(), wb.open(tmp_path / "new.hk")
    assert found.fingerprint == expected.fingerprint and lin.verify()
    assert all(found[name].raw.tobytes() == expected[name].raw.tobytes() for name in new)
    assert (found.metadata["task"], found.files["config.json"]) == ("x", b'{"labels": 2}')
    assert "same" not in [op.target for op in record.operations()]
    assert np.array_equal(found["grown"][299:302], new["grown"][299:302])


def test_a_mapping_is_a_part_unless_it_is_said_to_be_whole(path):
    lin = new_history(path, {"a": weights(4), "b": weights(5)})
    lin.append_delta({"a": weights(6)})
    assert list(lin.checkout()) == ["a", "b"]
    lin.append_delta({"a": weights(6)}, whole=True)
    assert list(lin.checkout()) == ["a"]
    refused(lin, ValueError, "empty", lambda: lin.append_delta({}))


def test_a_delta_on_a_lora_compares_with_the_checkout_and_codes_against_stored_bytes(path):
    w = weights(256, 256)
    lin = new_history(path, {"w": w})
    lin.append_lora({"w": pair(256, 256)})
    assert lin.append_delta(lin.checkout()).operations() == []
    record = lin.append_delta({"w": w})
    assert len(record.operations()) == 1 and record.nbytes < 2000
    assert_holds(lin.checkout(), {"w": w})


def test_renamed_and_tied_tensors_cost_little(path):
    w, norm = weights(256, 256), weights(9000, seed=1)
    lin = new_history(path, {"layer.weight": w, "norm.beta": -norm, "norm.gamma": norm})
    tied = weights(100, 100)
    new = {"bert.layer.weight": w, "bert.norm.weight": norm, "embed": tied, "head": tied}
    assert lin.append_delta(new, whole=True).nbytes < tied.nbytes
    assert_holds(lin.checkout(), new)


def test_a_name_that_loses_a_prefix_finds_its_tensor_among_like_ones(path):
    old = {f"bert.h.{i}.norm.weight": weights(9000, seed=i) for i in range(3)}
    new = {name.removeprefix("bert."): values for name, values in old.items()}
    lin = new_history(path, old)
    assert lin.append_delta(new, whole=True).nbytes < 9000
    assert_holds(lin.checkout(), new)


def test_a_removed_key_can_come_back_with_another_type(path):
    lin = new_history(path, metadata={"size": np.uint8(1), "other": 2})
    lin.append([ops.SetMetadata("size", None)])
    lin.append([ops.SetMetadata("size", None), ops.SetMetadata("size", 3)], on="head")
    assert dict(lin.checkout(1).metadata) == {"other": 2}
    assert dict(lin.checkout(2).metadata) == {"other": 2, "size": 3}
    assert lin.checkout(2).metadata.type("size") == lin.checkout(2).metadata.type("other")


def test_new_twins_of_an_unchanged_tensor_are_stored_once(path):
    tied = weights(16, 16)
    lin = new_history(path, {"old": tied})
    new = dict.fromkeys(["old", "first", "second"], tied)
    record = lin.append_delta(new, whole=True)
    assert [(type(op), op.target) for op in record.operations()] == [
        (ops.Delta, "first"),
        (ops.Copy, "second"),
    ]
    assert_holds(lin.checkout(), new)


def test_a_packed_tensor_keeps_its_values(path):
    packed = wb.quantize(weights(8, 64), "dq4")
    lin = new_history(path, {"w": packed})
    assert lin.append_delta({"w": packed}).operations() == []
    with pytest.warns(wb.LineageWarning, match="same values"):
        lin.append_delta({"x": packed})
    assert np.array_equal(lin.checkout()["x"].numpy(), packed.dequantize())


def test_chains_are_capped_and_do_not_depend_on_the_threads(tmp_path, path):
    w = weights(300, 512)
    lin, twin = new_history(path, {"w": w}), new_history(tmp_path / "twin.hk", {"w": w})
    costs = {}
    for step in range(1, 41):
        w = w + 1e-3 * weights(300, 512, seed=step)
        record = lin.append_delta({"w": w}, threads=1)
        assert step > 3 or twin.append_delta({"w": w}, threads=3).id == record.id
        tensor, start = lin.checkout()["w"], bytes_read()
        assert np.array_equal(tensor.numpy(), w)
        costs[step] = bytes_read() - start
    assert max(costs.values()) < 1.2 * costs[8]
