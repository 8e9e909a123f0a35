"""q2_0 and fp8 in GGUF, which the pinned build of llama.cpp does not have."""

import warnings

import ml_dtypes
import numpy as np
import pytest

import gguf_builder as g
import weightbox as wb
from models import weights

LLAMA = {"general.architecture": "llama", "llama.block_count": 1}


def fp8(*shape):
    return weights(*shape).astype(ml_dtypes.float8_e4m3fn)


def test_q2_0_is_the_peak_and_rounded_two_bit_codes():
    random = np.random.default_rng(0)
    ties = random.integers(-2, 3, (50, 64))
    values = np.concatenate([random.normal(size=(200, 64)), ties, np.zeros((1, 64))]).astype("f4")
    peaks = np.abs(values).max(1, keepdims=True)
    units = values * np.divide(1, peaks, np.zeros_like(peaks), where=peaks > 0)
    codes = (np.sign(units) * (np.abs(units) >= 0.5) + 1).astype(np.uint8)
    packed = (codes.reshape(-1, 16, 4) << np.arange(0, 8, 2)).sum(2).astype(np.uint8)
    blocks = np.concatenate([peaks.astype("f2").view(np.uint8), packed], axis=1)
    assert bytes(wb.quantize(values, "q2_0").raw) == blocks.tobytes()


def test_both_are_read_and_copied_without_a_loss(tmp_path):
    block = np.float16(0.5).tobytes() + bytes([0b11100100] * 16)
    tensors = [("a", (1, 64), 42, block), ("b", (2, 3), 43, fp8(2, 3).tobytes())]
    (tmp_path / "m.gguf").write_bytes(g.build([], tensors))
    for name in ("copy.gguf", "copy.p64"):
        with warnings.catch_warnings(action="error"):
            wb.convert(tmp_path / "m.gguf", tmp_path / name)
        model = wb.open(tmp_path / name)
        assert model["a"].dequantize().tolist() == [[-0.5, 0, 0.5, 1] * 16]
        assert np.array_equal(model["b"].numpy(), fp8(2, 3))
    assert (tmp_path / "copy.gguf").read_bytes() == (tmp_path / "m.gguf").read_bytes()


@pytest.mark.parametrize(
    "tensors",
    [
        [("a", (8, 256), 42, bytes(16 * 34)), ("b", (8, 256), 42, bytes(16 * 34))],
        [("a", (8, 32), 42, bytes(8 * 10))],
        [("a", (8, 256), 43, bytes(64 * 33))],
        [("a", (1, 32), 43, bytes(32)), ("b", (8, 256), 43, bytes(64 * 33))],
    ],
)
def test_a_forks_layout_under_the_same_code_is_unknown(tmp_path, tensors):
    (tmp_path / "m.gguf").write_bytes(g.build([], tensors))
    for name in ("copy.gguf", "copy.p64"):
        wb.convert(tmp_path / "m.gguf", tmp_path / name)
        assert {tensor.encoding for tensor in wb.open(tmp_path / name).values()} == {"unknown"}
    assert (tmp_path / "copy.gguf").read_bytes() == (tmp_path / "m.gguf").read_bytes()


def test_a_cut_file_is_not_taken_for_a_forks(tmp_path):
    (tmp_path / "m.gguf").write_bytes(g.build([], [("a", (8, 256), 43, bytes(2048))])[:-100])
    with pytest.raises(wb.FormatError, match=r"cut short.*'a'"):
        wb.open(tmp_path / "m.gguf")


@pytest.mark.parametrize(("encoding", "file_type"), [("q2_0", 41), ("fp8_e4m3", 42)])
def test_asking_for_one_gives_its_file_type_and_a_loss(tmp_path, encoding, file_type):
    tensors = {"blk.0.ffn_up.weight": weights(4, 64)}
    with pytest.warns(wb.LossWarning, match=f"9222 and older cannot load {encoding}, which 1 "):
        wb.save(tmp_path / "m.gguf", tensors, LLAMA, encoding=encoding)
    model = wb.open(tmp_path / "m.gguf")
    assert model["blk.0.ffn_up.weight"].encoding == encoding
    assert model.metadata["general.file_type"] == file_type


@pytest.mark.filterwarnings("ignore::weightbox.LossWarning")
@pytest.mark.parametrize("metadata", [{}, LLAMA])
@pytest.mark.parametrize("encoding", ["q8_0", "f16", "q4_k_m"])
def test_another_encoding_leaves_no_fp8_behind(tmp_path, encoding, metadata):
    tensors = {
        "blk.0.attn_norm.weight": fp8(64),
        "blk.0.ffn_gate_inp.weight": fp8(4, 256),
        "blk.0.ffn_up.weight": fp8(4, 50),
    }
    wb.save(tmp_path / "m.gguf", tensors, metadata, encoding=encoding)
    model = wb.open(tmp_path / "m.gguf")
    assert "fp8_e4m3" not in {tensor.encoding for tensor in model.values()}
    vector = "blk.0.attn_norm.weight"
    assert np.array_equal(model[vector].numpy(), tensors[vector].astype(np.float32))
