"""A pass over a mapped model gives its pages back, and no array loses a byte by that."""

import json
import os
import struct
from pathlib import Path

import numpy as np
import pytest

import weightbox as wb
from weightbox import _core
from weightbox._running import quiet
from weightbox.tensor import _DATA, _stream

MIB = 1 << 20
SIDE, COUNT = 4096, 6  # of f32 matrices: 384 MiB, nearly all of it a hole
SIZE = 4 * SIDE * SIDE

pytestmark = pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="needs Linux")


def resident_mib(path):
    """Of this process's mappings of the file."""
    total, inside = 0, False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        key, value, *_ = line.split()
        if not key.endswith(":"):
            inside = line.endswith(str(path))
        elif inside and key == "Rss:":
            total += int(value)
    return total / 1024


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """Matrix i starts with i + 1, and is otherwise zeros."""
    path = tmp_path_factory.mktemp("resident") / "sparse.safetensors"
    entries = {
        f"w{i}": {"dtype": "F32", "shape": [SIDE, SIDE], "data_offsets": [i * SIZE, (i + 1) * SIZE]}
        for i in range(COUNT)
    }
    header = json.dumps(entries).encode().ljust(1016)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for i in range(COUNT):
            file.seek(1024 + i * SIZE)
            file.write(struct.pack("<f", i + 1))
        file.truncate(1024 + COUNT * SIZE)
    yield path
    path.unlink()


def transposed(model):
    return {name: tensor.transpose() for name, tensor in model.items()}


PASSES = {
    "checksums": lambda model, out: model.fingerprint,
    "stats": lambda model, out: model.stats(bins=0, threads=2),
    "convert": lambda model, out: wb.save(out, model, encoding="q4_0", threads=2),
    "transpose": lambda model, out: wb.save(out, transposed(model), encoding="q4_0"),
}


@pytest.mark.parametrize("name", PASSES)
def test_a_pass_gives_pages_back(path, tmp_path, name):
    with wb.open(path) as model:
        PASSES[name](model, tmp_path / "out.gguf")
        assert resident_mib(path) < 160


def test_unpacking_gives_back_the_pages_of_codes_that_it_transposes(path, tmp_path):
    """The words of GPTQ's 8-bit codes run down the columns."""
    config = {"quantization_config": {"quant_method": "gptq", "bits": 8, "group_size": -1}}
    with wb.open(path) as model:
        tensors = {}
        for name, tensor in model.items():
            tensors[f"{name}.qweight"] = tensor.numpy().view(np.int32)
            tensors[f"{name}.qzeros"] = np.full((1, SIDE // 4), 0x7F7F7F7F, np.int32)
            tensors[f"{name}.scales"] = np.ones((1, SIDE), np.float16)
        wb.save(tmp_path / "gptq", tensors)
    (tmp_path / "gptq/config.json").write_text(json.dumps(config))
    packed = tmp_path / "gptq/model.safetensors"
    with wb.open(packed.parent, unpack=True) as model:
        assert model.fingerprint
        resident = resident_mib(packed)
    packed.unlink()
    assert resident < 160


def test_a_callers_own_reads_keep_their_pages(path):
    out = np.empty((SIDE, SIDE), np.float32)
    with wb.open(path) as model:
        for tensor in model.values():
            tensor.dequantize(out=out)
        assert resident_mib(path) >= COUNT * SIZE / MIB


def test_views_and_private_copies_keep_their_values(path, tmp_path):
    with wb.open(path) as model:
        view = model["w0"].numpy()
        copy = _core.tensor_private_copy(model["w0"], quiet())  # as for torch
        private = _stream(copy, _DATA, writable=True)
        private[::MIB] = 7
        wb.save(tmp_path / "out.gguf", {"copy": wb.Tensor(copy), **model}, encoding="q4_0")
        assert view[0, 0] == 1
        assert (private[::MIB] == 7).all()


def test_a_file_that_was_read_into_memory_keeps_its_values(path):
    with wb.open(path, mmap=False) as model, wb.open(path) as mapped:
        assert model.fingerprint == mapped.fingerprint
        assert [tensor.numpy()[0, 0] for tensor in model.values()] == list(range(1, COUNT + 1))


def test_reading_ahead_changes_nothing_and_ends_with_the_call(path):
    with wb.open(path) as model:
        warm = model.fingerprint
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    with wb.open(path) as model:
        assert model.fingerprint == warm
    assert str(path) not in Path("/proc/self/maps").read_text()
