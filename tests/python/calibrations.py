"""Importance matrices and calibrations, written as their specification says."""

import struct
from pathlib import Path

import numpy as np

TOKENS = 512
HEADER = {
    "general.type": "imatrix",
    "imatrix.datasets": ["text"],
    "imatrix.chunk_count": 2,
    "imatrix.chunk_size": TOKENS // 2,
}


def inputs(width, seed=0):
    """[TOKENS, width], with columns of unlike sizes that move together."""
    random = np.random.default_rng(seed)
    shared = random.normal(size=(TOKENS, 8)) @ random.normal(size=(8, width))
    return (shared + random.normal(size=(TOKENS, width))) * np.exp(random.normal(size=width))


def inputs_of(model):
    """[experts, TOKENS, width] for each matrix in a layer of the model."""
    return {
        name: np.stack([inputs(t.shape[-1], 100 * seed + i) for i in range(experts(t))])
        for seed, (name, t) in enumerate(model.items())
        if t.ndim >= 2 and t.role.layer is not None
    }


def experts(tensor):
    return tensor.shape[0] if tensor.ndim == 3 else 1


def moments(x, block=None):
    """Of [experts, TOKENS, width], as [experts, width, block]."""
    whole = x.transpose(0, 2, 1) @ x / TOKENS
    block = block or x.shape[-1]
    rows = np.zeros((*whole.shape[:2], block), np.float32)
    for start in range(0, x.shape[-1], block):
        square = whole[:, start : start + block, start : start + block]
        rows[:, start : start + block, : square.shape[-1]] = square
    return rows


def importance(seen):
    tensors = {}
    for name, x in seen.items():
        tensors[f"{name}.in_sum2"] = np.square(x).sum(1).astype(np.float32)
        tensors[f"{name}.counts"] = np.full((len(x), 1), TOKENS, np.float32)
    return tensors


def with_moments(seen, block=None):
    return importance(seen) | {f"{name}.moments": moments(x, block) for name, x in seen.items()}


def save(path, tensors, **metadata):
    import weightbox as wb  # the fuzzers' seeds are made with a core of their own, imported first

    wb.save(path, tensors, HEADER | metadata)
    return path


def dat(seen, tail=True):
    """The bytes of llama.cpp's older form."""
    data = struct.pack("<i", len(seen))
    for name, x in seen.items():
        sums = np.square(x).sum(1).astype("<f4")
        data += struct.pack("<i", len(name)) + name.encode()
        data += struct.pack("<ii", TOKENS, sums.size) + sums.tobytes()
    return data + (struct.pack("<ii", 2, 4) + b"text" if tail else b"")


def save_dat(path, seen, tail=True):
    Path(path).write_bytes(dat(seen, tail))
    return path
