"""Handing tensors to torch, taking them from it, and its DataLoader."""

import warnings
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import weightbox as wb

every_format = pytest.mark.parametrize("format", ["hk", "p64", "gguf", "safetensors"])


def values(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def file_behind(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        if start <= address < end:
            return line.split(maxsplit=5)[-1]


@every_format
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_torch_tensor_is_not_a_copy_and_is_safe_to_write_to(tmp_path, format, dtype):
    path, expected = tmp_path / f"m.{format}", values(512, 512).to(dtype)
    wb.save(path, {"w": expected})
    before, tensor = path.read_bytes(), wb.open(path)["w"]
    with warnings.catch_warnings(action="error"):
        mine = tensor.torch()
    assert file_behind(mine.data_ptr()) == str(path)
    mine += 1
    assert torch.equal(mine, expected + 1)
    assert torch.equal(tensor.torch(), expected)
    assert tensor.raw.tobytes() == expected.view(torch.uint8).numpy().tobytes()
    assert path.read_bytes() == before


def test_a_tensor_that_is_not_mapped_is_safe_to_write_to(tmp_path):
    wb.save(tmp_path / "m.hk", {"w": values(4, 32), "empty": values(0, 3), "one": values()})
    in_memory = [wb.quantize(values(4, 32), encoding) for encoding in ("f32", "q8_0")]
    for tensor in (*wb.open(tmp_path / "m.hk", mmap=False).values(), *in_memory):
        expected = torch.tensor(tensor.dequantize())
        assert torch.equal(tensor.torch().add_(1), expected + 1)
        assert torch.equal(tensor.torch(), expected)


@every_format
def test_a_state_dict_of_awkward_tensors(tmp_path, format):
    embedding = torch.nn.Parameter(values(256, 256))
    state = {
        "embedding": embedding,
        "head": embedding.detach(),
        "transposed": values(8, 6).T,
        "strided": values(8, 6)[1::2, ::3],
        "expanded": values(1, 6).expand(3, 6),
        "bf16": values(8, 6).bfloat16().T,
        "computed": embedding[:2] * 2,
    }
    report = wb.save(tmp_path / f"m.{format}", state)
    model = wb.open(tmp_path / f"m.{format}")
    for name, expected in state.items():
        assert model[name].torch().dtype == expected.dtype
        assert torch.equal(model[name].torch(), expected), name
    if format == "hk":
        assert report.nbytes < 2 * embedding.nbytes


class Rows:
    def __init__(self, model):
        self.model = model

    def __len__(self):
        return len(self.model["dense"])

    def __getitem__(self, row):
        dense = self.model["dense"].torch()[row].add_(1)
        return dense, self.model["packed"][row], torch.utils.data.get_worker_info().id


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_data_loader_reads_from_one_model(tmp_path, start):
    packed = wb.quantize(values(64, 256), "q4_k")
    wb.save(tmp_path / "m.hk", {"dense": values(64, 256), "packed": packed})
    rows = Rows(wb.open(tmp_path / "m.hk"))
    loader = DataLoader(rows, 8, num_workers=2, multiprocessing_context=start, timeout=120)
    dense, decoded, workers = map(torch.cat, zip(*loader, strict=True))
    assert torch.equal(dense, values(64, 256) + 1)
    assert torch.equal(decoded, packed.torch())
    assert set(workers.tolist()) == {0, 1}
