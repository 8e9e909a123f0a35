"""Small models, and comparisons, that many tests share."""

import os
from pathlib import Path

import numpy as np
import pytest

FORMATS = ("hk", "p64", "gguf", "safetensors")
every_format = pytest.mark.parametrize("format", FORMATS)


def weights(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def small_model():
    return {
        "embed.weight": weights(12, 256, seed=1),
        "layer.0.weight": weights(6, 512, seed=2).astype(np.float16),
        "layer.0.bias": weights(6, seed=3),
        "odd.weight": weights(3, 5, 7, seed=4),
    }


def assert_holds(model, arrays):
    assert sorted(model) == sorted(arrays)
    for name, expected in arrays.items():
        found = model[name].numpy()
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), name
        assert found.tobytes() == expected.tobytes(), name


def sample(name):
    """A file that is not ours to ship."""
    if "WEIGHTBOX_SAMPLES" not in os.environ:
        pytest.skip("WEIGHTBOX_SAMPLES is not set")
    return Path(os.environ["WEIGHTBOX_SAMPLES"], name)
