"""What version 0.1.0 stored. Every later version must open it."""

from pathlib import Path

import numpy as np
import pytest

import weightbox as wb

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"

# q8_0 holds these exactly: each block's scale is 1/4.
MATRIX = np.tile(np.linspace(-127, 127, 32).round() / 4, (2, 2)).astype("f4")
VECTOR = np.array([1.5, -2, 0], "f2")
METADATA = {
    "general.architecture": ("string", "llama"),
    "llama.block_count": ("u32", 1),
    "llama.rope.freq_base": ("f32", 500.0),
    "tokenizer.ggml.tokens": ("array[string]", ["a", "é"]),
}
GGUF_ONLY = {"wide": ("array[u64]", [2**63]), "nested": ("array[array]", [[1], ["x"]])}
HK_ONLY = {"tree": ("json", {"k": [None]}), "blob": ("bytes", b"\1\0\0\0\0\0\0\0"), "n": ("i64", 3)}


def assert_opens(name, metadata, matrix_encoding="q8_0"):
    model = wb.open(FIXTURES / name, verify=True)
    assert wb.verify(FIXTURES / name, strict=True)
    matrix, vector = model["blk.0.attn_q.weight"], model["output_norm.weight"]
    assert (matrix.encoding, vector.encoding) == (matrix_encoding, "f16")
    assert np.array_equal(matrix, MATRIX) and np.array_equal(vector, VECTOR)
    for key, expected in metadata.items():
        assert (model.metadata.type(key), model.metadata[key]) == expected
    return model


def test_hk():
    model = assert_opens("model-v1.hk", METADATA | GGUF_ONLY | HK_ONLY)
    assert dict(model.files) == {"config.json": b"{}"} and model.header["sealed"]
    assert np.shares_memory(model["tied"].raw, model["blk.0.attn_q.weight"].raw)
    assert model["scaled"].encoding == "dq8" and np.array_equal(model["scaled"], MATRIX)
    assert model["sparse"].encoding == "bitmask" and np.array_equal(model["sparse"], VECTOR)


@pytest.mark.parametrize(
    ("name", "metadata"),
    [
        ("model-v3.gguf", METADATA | GGUF_ONLY),
        ("model-v4.p64", {}),
        ("model-v4-raw.p64", {}),
        ("shards-v1.hk.index.json", {}),
    ],
)
def test_the_other_files_and_their_fingerprint(name, metadata):
    fingerprint = "db4c2012abad37262939393edeb250d2bd71d32972431e84cc67bf54587e319e"
    assert assert_opens(name, metadata).fingerprint == fingerprint


def test_p64_keeps_its_hyperparameters_and_tokenizer():
    model = wb.open(FIXTURES / "model-v4.p64")
    assert model.header["hparams"]["rope_freq_base"] == 500
    assert model.metadata["tokenizer.ggml.tokens"] == ["a", "é"]


def test_safetensors():
    assert_opens("model.safetensors", {"k": ("string", "v")}, "f32")
