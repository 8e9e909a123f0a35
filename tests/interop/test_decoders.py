"""Every decoder against one that we did not write, or else NumPy, on every instruction set.

Values must match bit for bit, signed zeros included. The one exception is that any NaN matches any
other: which operand's sign and payload a product inherits is up to the compiler.
"""

import functools
import os
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import ggml
import weightbox as wb

ISAS = ("scalar", "avx2", "avx512", "neon")
OUTPUTS = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
AWKWARD_HALVES = (0, 0x8000, 1, 0x83FF, 0x400, 0x7BFF, 0x7C00, 0xFC00, 0x7E00, 0x7F80, 0x7F7F)
DENSE = {
    "fp8_e4m3": ml_dtypes.float8_e4m3fn,
    "fp8_e5m2": ml_dtypes.float8_e5m2,
    "fp8_e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "fp8_e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "fp8_e8m0": ml_dtypes.float8_e8m0fnu,
    "f64": np.float64,
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}

DECODE_ALL = """
import pickle, sys
import weightbox as wb
tensors = {
    key: wb.Tensor.from_bytes(data, key[0], (count,))
    for key, (data, count) in pickle.load(sys.stdin.buffer).items()
}
results = {
    (*key, dtype): tensor.dequantize(dtype).tobytes()
    for key, tensor in tensors.items()
    for dtype in sys.argv[1:]
}
pickle.dump(results, sys.stdout.buffer)
"""


def halves(columns):
    return np.ascontiguousarray(columns).view(np.float16).astype(np.float32)


def q8_1_values(data):
    blocks = data.reshape(-1, 36)
    return halves(blocks[:, :2]) * blocks[:, 4:].view(np.int8)


def q4_k_soa_values(data):
    blocks = data.reshape(-1, 160)
    runs = blocks[:, :128].reshape(-1, 4, 1, 32)
    codes = np.concatenate([runs & 15, runs >> 4], axis=2).reshape(-1, 8, 32)
    return halves(blocks[:, 128:144])[..., None] * codes - halves(blocks[:, 144:])[..., None]


def q2_0_values(data):
    blocks = data.reshape(-1, 18)
    codes = (blocks[:, 2:, None] >> np.arange(0, 8, 2) & 3).reshape(-1, 64)
    return halves(blocks[:, :2]) * (codes - 1).astype(np.float32)


def ternary_values(data):
    digits = data[4:, None] // 3 ** np.arange(5) % 3
    return data[:4].view(np.float32) * (digits - 1).astype(np.float32)


# Name: (bytes a block, reference).
WITHOUT_GGML = {
    "q8_1": (36, q8_1_values),
    "q2_0": (18, q2_0_values),
    "q4_k_soa": (160, q4_k_soa_values),
    "ternary": (4, ternary_values),
    "bool": (1, lambda data: data != 0),
    **{
        name: (np.dtype(dtype).itemsize, lambda data, dtype=dtype: data.view(dtype))
        for name, dtype in DENSE.items()
    },
}
FROM_GGML = ggml.decoded_types() if ggml.available() else []
RANDOM = [(name, "random") for name in (*FROM_GGML, *WITHOUT_GGML)]
REAL = [(name, "gpt2") for name in (*FROM_GGML, "q8_1", "q4_k_soa", "ternary")]

pytestmark = pytest.mark.skipif(not ggml.available(), reason="WEIGHTBOX_LLAMA_CPP is not set")


def reference(name, data):
    if name in FROM_GGML:
        return ggml.to_float(name, data)
    with np.errstate(all="ignore"):
        return WITHOUT_GGML[name][1](data).astype(np.float32).ravel()


def random_bytes(name, rng):
    """Enough to reach every point of every grid; the second half is full of awkward scales."""
    size = ggml.traits(name).block_bytes if name in FROM_GGML else WITHOUT_GGML[name][0]
    words = rng.integers(0, 1 << 16, size * (512 if size > 8 else 32768), np.uint16)
    awkward = (rng.random(words.size) < 0.5) & (np.arange(words.size) > words.size // 2)
    words[awkward] = rng.choice(AWKWARD_HALVES, awkward.sum())
    return words.view(np.uint8)


def quantized(name, weights):
    if name in ggml.codes():
        return ggml.quantize(name, weights)
    return np.array(wb.quantize(weights, name).raw)


@pytest.fixture(scope="module")
def cases(gpt2_rows):
    """(name, source): (stored bytes, expected float32 values)."""
    rng = np.random.default_rng(0)
    stored = {key: random_bytes(key[0], rng) for key in RANDOM}
    stored |= {key: quantized(key[0], gpt2_rows) for key in REAL}
    return {key: (data, reference(key[0], data)) for key, data in stored.items()}


@pytest.fixture(scope="module")
def gpt2_rows():
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    names = ("wte", "wpe", "h.0.attn.c_proj", "h.3.mlp.c_proj", "h.11.mlp.c_proj")
    with safe_open(hf_hub_download("openai-community/gpt2", "model.safetensors"), "np") as model:
        return np.concatenate([model.get_slice(f"{name}.weight")[:16] for name in names])


@pytest.fixture(scope="module", params=ISAS)
def decoded(request, cases):
    """Every case in every output type, from a process held to one instruction set."""
    run = functools.partial(
        subprocess.run,
        stdout=subprocess.PIPE,
        env=os.environ | {"WEIGHTBOX_ISA": request.param},
        check=True,
    )
    isa = run([sys.executable, "-c", "import weightbox; print(weightbox.isa())"], text=True).stdout
    if isa.strip() != request.param:
        pytest.skip(f"this processor has no {request.param}")
    inputs = {key: (data.tobytes(), values.size) for key, (data, values) in cases.items()}
    child = run([sys.executable, "-c", DECODE_ALL, *OUTPUTS], input=pickle.dumps(inputs))
    return pickle.loads(child.stdout)


def assert_same_bits(found, expected):
    bits = f"u{expected.itemsize}"
    with np.errstate(invalid="ignore"):
        same = (found.view(bits) == expected.view(bits)) | (np.isnan(found) & np.isnan(expected))
    at = same.argmin()
    assert same.all(), f"{expected.dtype} value {at} is {found[at]!r}, not {expected[at]!r}"


@pytest.mark.parametrize(("name", "source"), RANDOM + REAL)
def test_equals_the_reference(decoded, cases, name, source):
    expected = cases[name, source][1]
    assert np.isfinite(expected).mean() > 0.5
    for output, dtype in OUTPUTS.items():
        with np.errstate(all="ignore"):
            rounded = expected.astype(dtype)
        assert_same_bits(np.frombuffer(decoded[name, source, output], dtype), rounded)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", ["ternary", "dq4", "bitmask"])
def test_a_large_packed_tensor_equals_its_slices(gpt2_rows, name, dtype):
    """The whole is large enough to be written past the cache, and the slices are not."""
    tensor = wb.quantize(np.tile(np.maximum(gpt2_rows, -0.05) + 0.05, (288, 1)), name)
    whole = tensor.dequantize(dtype)
    for start in range(0, len(whole), 640):
        rows = slice(start, start + 640)
        assert np.array_equal(whole[rows], tensor[rows].astype(dtype, copy=False))


@pytest.mark.parametrize("name", ["f16", "q5_0", "q4_k", "iq2_xs"])
def test_a_large_tensor_is_the_same_on_any_threads_and_at_any_offset(cases, name):
    data, expected = (np.tile(part, 256) for part in cases[name, "gpt2"])
    tensor = wb.Tensor.from_bytes(data, name, (expected.size,))
    room = np.empty(expected.size + 3, np.float32)
    for threads in (1, 2, 3):
        room.fill(np.nan)
        out = room[threads : threads + expected.size]
        tensor.dequantize(out=out, threads=threads)
        assert np.array_equal(out.view(np.uint32), expected.view(np.uint32))
        assert np.isnan(room).sum() == 3
