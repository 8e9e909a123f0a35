"""Checkpoints that torch, transformers and hknt wrote, against what they load from them."""

import argparse
import json
import zipfile

import numpy as np
import pytest
import torch
from hk.adaptive import self_play
from torch.utils.serialization import config as serialization_config

import weightbox as wb
from tiny_models import build, logits

DTYPES = """float32 float64 float16 bfloat16 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool
    complex64 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.pt"


def assert_same(model, tensors):
    assert list(model) == list(tensors)
    for name, tensor in tensors.items():
        found = model[name].numpy()
        assert (f"torch.{found.dtype}", found.shape) == (str(tensor.dtype), tensor.shape)
        wanted = tensor.detach().clone(memory_format=torch.contiguous_format).reshape(-1)
        assert found.tobytes() == wanted.view(torch.uint8).numpy().tobytes(), name


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_dtype_and_layout(path, protocol):
    block = torch.rand(4, 5, 6, 7) * 100
    tensors = {
        name: block.to(getattr(torch, name))[1:, 2].transpose(0, 2) for name in DTYPES.split()
    }
    labelled, parameter = block[0].clone(), torch.nn.Parameter(block[1])
    labelled.note = parameter.note = "an attribute"
    tensors |= {
        "whole": block,
        "tied": block,
        "channels_last": block.to(memory_format=torch.channels_last),
        "stepped": block[::2, 1::3, :, ::2],
        "expanded": block[0, 0, :, :1].expand(3, 6, 9),
        "diagonal": block[0, 0].diagonal(),
        "scalar": block[1, 2, 3, 4],
        "empty": torch.zeros(0, 3),
        "parameter": torch.nn.Parameter(block[2]),
        "with attributes": labelled,
        "parameter with attributes": parameter,
    }
    torch.save(tensors, path, pickle_protocol=protocol)
    assert_same(wb.open(path), tensors)
    assert wb.verify(path).ok


def test_a_training_checkpoint(path):
    net = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    optimizer = torch.optim.AdamW(net.parameters(), lr=0.25)
    net(torch.randn(5, 3)).square().sum().backward()
    optimizer.step()
    others = {
        "args": argparse.Namespace(lr=0.25),
        "best": np.float64(0.5),
        "dtype": torch.bfloat16,
        "sparse": torch.eye(3).to_sparse(),
    }
    saved = {"epoch": 3, "state_dict": net.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save(saved | others, path)
    model = wb.open(path)
    tensors = {f"state_dict.{name}": tensor for name, tensor in net.state_dict().items()}
    for index, state in saved["optimizer"]["state"].items():
        tensors |= {f"optimizer.state.{index}.{name}": tensor for name, tensor in state.items()}
    assert_same(model, tensors)
    assert model.metadata["epoch"] == 3
    assert model.metadata["optimizer.param_groups.0.lr"] == 0.25
    assert [name for name, _ in model.header["foreign_objects"]] == list(others)


def test_each_refusal_has_advice_that_works(path):
    net = torch.nn.Linear(3, 4)
    torch.save(net.state_dict(), path, _use_new_zipfile_serialization=False)
    with pytest.raises(wb.FormatError, match=r"before torch 1\.6"):
        wb.open(path)
    torch.save(torch.load(path, weights_only=True), path)
    assert_same(wb.open(path), net.state_dict())

    torch.save(net, path)
    with pytest.raises(wb.UnsupportedError, match=r"torch\.nn\.modules\.linear\.Linear"):
        wb.open(path)

    conjugate = torch.randn(3, dtype=torch.complex64).conj()
    torch.save({"w": conjugate}, path)
    with pytest.raises(wb.UnsupportedError, match="resolve_conj"):
        wb.open(path)
    torch.save(resolved := {"w": conjugate.resolve_conj().resolve_neg()}, path)
    assert_same(wb.open(path), resolved)


def test_a_file_without_checksums_verifies(path):
    with serialization_config.patch({"save.compute_crc32": False}):
        torch.save({"w": torch.randn(8)}, path)
    with zipfile.ZipFile(path) as archive:
        assert archive.getinfo("m/data/0").CRC == 0
    assert wb.verify(path).ok


def test_a_cut_file_names_its_first_cut_tensor(path):
    tensors = {f"w{i}": torch.randn(1000) for i in range(12)}
    torch.save(tensors, path)
    data = path.read_bytes()
    path.write_bytes(data[: data.index(tensors["w10"].numpy().tobytes()) + 5])
    with pytest.raises(wb.FormatError, match=r"cut short.*'w10'"):
        wb.open(path)


@pytest.mark.parametrize("kind", ["llama", "tied"])
@pytest.mark.parametrize("shards", [1, 3])
def test_a_folder_of_bin_weights_becomes_one_that_transformers_loads(tmp_path, kind, shards):
    model, folder = build(kind), tmp_path / "old"
    model.config.save_pretrained(folder)
    state, files = model.state_dict(), {}
    for index in range(shards):
        number = f"-{index + 1:05}-of-{shards:05}" if shards > 1 else ""
        part = dict(list(state.items())[index::shards])
        torch.save(part, folder / f"pytorch_model{number}.bin")
        files |= dict.fromkeys(part, f"pytorch_model{number}.bin")
    if shards > 1:
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    torch.save(argparse.Namespace(), folder / "training_args.bin")
    wb.convert(folder, tmp_path / "new")
    assert torch.equal(logits(type(model).from_pretrained(tmp_path / "new")), logits(model))


def test_the_records_of_hknts_self_play_check_out(tmp_path):
    net = torch.nn.Sequential(torch.nn.Linear(6, 4), torch.nn.Linear(4, 5))
    wb.save(tmp_path / "m.hk", net.state_dict())
    engine = self_play.SelfPlayEvolutionEngine(str(tmp_path / "m.hk"), net, "1", lora_rank=3)
    inputs, outputs = torch.randn(7, 4), []

    def train(_):
        engine.adapter.lora_B.data.normal_()
        outputs.append(engine.adapter(inputs).detach())
        return 0.0

    for _ in range(2):
        engine.run_evolution_step(train, lambda _: (0.0, 1.0))
    for generation, wanted in enumerate(outputs, 1):
        tuned = wb.Lineage(tmp_path / "m.hk").checkout(generation)
        found = torch.nn.functional.linear(
            inputs, tuned["1.weight"].torch(), tuned["1.bias"].torch()
        )
        assert torch.allclose(found, wanted, atol=1e-5)
