"""Properties over generated models. The examples are the same in every run."""

import itertools
import tempfile
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import weightbox as wb
from models import FORMATS, weights

quick = settings(max_examples=120, deadline=None, derandomize=True, database=None)

EVERYWHERE = ["f4", "f2", "f8", "i1", "i2", "i4", "i8", ml_dtypes.bfloat16]
NOT_IN_GGML = ["u1", "u2", "u4", "u8", "?", ml_dtypes.float8_e5m2]
NOT_IN_HK = ("q4_k_soa", "q1_0", "q2_0")
BLOCKS = [
    e
    for e in wb.ENCODINGS.values()
    if e.block_elements > 4 and e.decodes and e.name not in NOT_IN_HK
]
NAMES = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=12)
SCALARS = st.sampled_from(["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8", "?"])
VALUES = st.one_of(
    st.text(st.characters(codec="utf-8")),
    SCALARS.flatmap(
        lambda dtype: hnp.arrays(
            dtype, hnp.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3)
        )
    ),
    st.lists(NAMES, max_size=3),
)


def noise(size, seed):
    return np.random.default_rng(seed).integers(0, 256, size, np.uint8)


@st.composite
def tensors(draw, chain):
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3))
    seed = draw(st.integers(0, 99))
    if "safetensors" not in chain and draw(st.booleans()):
        block = draw(st.sampled_from(BLOCKS))
        shape = (*shape[:3], block.block_elements)
        # P64 tells nvfp4 from fp8 by its size alone, so it cannot hold an empty one.
        assume(not ("p64" in chain and block.name == "nvfp4" and 0 in shape))
        return wb.Tensor.from_bytes(
            noise(int(np.prod(shape[:-1])) * block.block_bytes, seed), block.name, shape
        )
    dtype = np.dtype(
        draw(st.sampled_from(EVERYWHERE + ([] if {"gguf", "p64"} & set(chain) else NOT_IN_GGML)))
    )
    return wb.Tensor.from_bytes(
        noise(int(np.prod(shape)) * dtype.itemsize, seed), dtype.name, shape
    )


def contents(model):
    return {name: (t.encoding, t.shape, bytes(t.raw)) for name, t in model.items()}


@quick
@given(st.data(), st.lists(st.sampled_from(FORMATS), min_size=1, max_size=4))
def test_any_model_survives_any_chain_of_formats_that_can_hold_it(data, chain):
    original = data.draw(st.dictionaries(NAMES, tensors(chain), min_size=1, max_size=4))
    values = NAMES if "safetensors" in chain else VALUES
    metadata = {} if "p64" in chain else data.draw(st.dictionaries(NAMES, values, max_size=4))
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        # P64 adds a default of its own, whose type safetensors cannot keep.
        warnings.filterwarnings("ignore", r".*p64\.rope\.freq_base", wb.LossWarning)
        paths = [Path(folder, f"{step}.{format}") for step, format in enumerate(chain)]
        wb.save(paths[0], original, metadata)
        for source, target in itertools.pairwise(paths):
            wb.convert(source, target)
        first, last = wb.open(paths[0]), wb.open(paths[-1])
        assert contents(last) == contents(original)
        assert last.fingerprint == first.fingerprint
        for key, value in metadata.items():
            assert repr(last.metadata[key]) == repr(
                np.asarray(value).tolist() if isinstance(value, np.ndarray) else value
            )
            assert last.metadata.type(key) == first.metadata.type(key)


@quick
@given(st.data(), st.sampled_from([e for e in wb.ENCODINGS.values() if e.encodes]))
def test_any_slice_equals_the_same_slice_of_the_whole(data, encoding):
    leading = data.draw(hnp.array_shapes(min_dims=0, max_dims=2, max_side=6))
    shape = (*leading, data.draw(st.integers(1, 3)) * max(encoding.block_elements, 4))
    importance = np.ones(shape[-1]) if encoding.name.startswith("iq") else None
    tensor = wb.quantize(weights(*shape), encoding.name, prune=True, importance=importance)
    key = data.draw(hnp.basic_indices(shape, allow_newaxis=True) | hnp.integer_array_indices(shape))
    part, expected = tensor[key], tensor.numpy()[key]
    assert (np.shape(part), np.asarray(part).tobytes()) == (
        np.shape(expected),
        np.asarray(expected).tobytes(),
    )
