"""What the families with experts need beyond test_families.py."""

import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import weightbox as wb
from families_with_experts import CASES, GPT_OSS
from family_cases import Case
from llama_tools import MIXED_TEXT, logits, needs_llama_cpp, relative_error, torch_logits

pytestmark = pytest.mark.filterwarnings("ignore::weightbox.LossWarning")
TEXT = MIXED_TEXT[:56]


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def usual_error(path, model):
    """Over all the logits, since rounding may send a token to another expert."""
    tokens, found = logits(path, TEXT)
    expected = torch_logits(model, tokens)
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@needs_llama_cpp
def test_gpt_oss_differs_only_in_how_yarn_is_truncated(tmp_path):
    yarn = {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 4096}
    model = Case("gpt_oss", "gpt_oss", GPT_OSS | {"rope_parameters": yarn}).save(tmp_path / "hf")
    assert not wb.convert(tmp_path / "hf", tmp_path / "m.gguf").losses
    tokens, found = logits(tmp_path / "m.gguf", TEXT)
    assert relative_error(found, torch_logits(model, tokens)) < 2e-5


def pack_experts(folder, model):
    """Gives the folder random MXFP4 experts, and the model their values."""
    rng, tensors = np.random.default_rng(0), load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj")]:
        count, columns, rows = tensors.pop(name).shape
        blocks = rng.integers(0, 256, (count, rows, columns // 32, 16), np.uint8)
        scales = rng.integers(120, 124, blocks.shape[:-1], np.uint8)
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        values = convert_moe_packed_tensors(torch.tensor(blocks), torch.tensor(scales))
        model.get_parameter(name).data.copy_(values)
    save_file(tensors, folder / "model.safetensors")
    edit_config(folder, quantization_config={"quant_method": "mxfp4"}, dtype="bfloat16")


@needs_llama_cpp
def test_gpt_oss_keeps_its_mxfp4_blocks(tmp_path):
    model = CASES["gpt_oss"].save(tmp_path / "hf")
    pack_experts(tmp_path / "hf", model)
    wb.convert(tmp_path / "hf", tmp_path / "m.gguf")
    gguf = wb.open(tmp_path / "m.gguf")
    assert {t.encoding for name, t in gguf.items() if name.endswith("_exps.weight")} == {"mxfp4"}
    assert wb.verify(tmp_path / "m.gguf", source=tmp_path / "hf")
    wb.convert(gguf, tmp_path / "back", {"*_proj": "bf16"})
    back = wb.open(tmp_path / "back")
    for name, parameter in model.named_parameters():
        np.testing.assert_array_equal(back[name].numpy().astype("f4"), parameter.detach())
    # llama.cpp rounds what it multiplies with blocks to 8 bits.
    assert usual_error(tmp_path / "m.gguf", model) < 0.05


@needs_llama_cpp
@pytest.mark.parametrize("name", ["qwen3_5_moe", "gpt_oss"])
def test_a_quantized_model_runs_and_comes_back(tmp_path, name):
    model = CASES[name].save(tmp_path / "hf")
    wb.convert(tmp_path / "hf", tmp_path / "m.gguf", mix="q8_0")
    assert usual_error(tmp_path / "m.gguf", model) < 0.1
    wb.convert(tmp_path / "m.gguf", tmp_path / "back", "f32")
    rows = wb.diff(tmp_path / "back", tmp_path / "hf")
    assert all(rows[name].cosine > 0.9999 for name in wb.open(tmp_path / "back"))


@needs_llama_cpp
def test_qwen3_5_comes_back_from_a_gguf_as_llama_cpp_writes_it(tmp_path):
    """That keeps the layer that predicts several tokens, and the shared gate's axis of one."""
    CASES["qwen3_5_moe"].save(tmp_path / "hf")
    wb.convert(tmp_path / "hf", tmp_path / "ours.gguf")
    ours = wb.open(tmp_path / "ours.gguf")
    tensors = {n: t.numpy()[None] if "inp_shexp" in n else t for n, t in ours.items()}
    tensors |= {n.replace("blk.1.", "blk.2."): t for n, t in tensors.items() if "blk.1." in n}
    tensors |= {f"blk.2.nextn.{role}norm.weight": np.ones(64, "f4") for role in "eh"}
    tensors["blk.2.nextn.eh_proj.weight"] = np.ones((64, 128), "f4")
    metadata = {key: value for key, value in ours.metadata.items() if not key.startswith("hf.")}
    metadata |= {"qwen35moe.block_count": 3, "qwen35moe.nextn_predict_layers": 1}
    assert not wb.save(tmp_path / "m.gguf", tensors, metadata).losses
    found, expected = (logits(tmp_path / name, TEXT)[1] for name in ("m.gguf", "ours.gguf"))
    assert relative_error(found, expected) < 1e-6

    (loss,) = wb.convert(tmp_path / "m.gguf", tmp_path / "back").losses
    assert "predict several tokens" in loss
    back = wb.open(tmp_path / "back")
    assert json.loads(back.files["config.json"])["num_hidden_layers"] == 2
    rows = wb.diff(back, tmp_path / "hf")
    assert all(rows[name].max_error < 1e-6 for name in back)


def test_qwen3_vl_tells_llama_cpp_how_to_take_images(tmp_path):
    CASES["qwen3_vl"].save(tmp_path)
    metadata = wb.open(tmp_path, names="gguf").metadata
    assert metadata["qwen3vl.n_deepstack_layers"] == 1
    assert list(metadata["qwen3vl.rope.dimension_sections"]) == [24, 20, 20, 0]
