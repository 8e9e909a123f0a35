"""Packed weights against the libraries that pack them."""

import json
import subprocess
import sys

import numpy as np
import peft
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

import packing_libraries
import weightbox as wb
from llama_tools import complete, logits, needs_llama_cpp, relative_error, tiny_model, torch_logits
from packed_checkpoints import make


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed")
    subprocess.run([sys.executable, packing_libraries.__file__, folder], check=True)
    return folder


@pytest.mark.parametrize("kind", packing_libraries.SAMPLES)
def test_a_scheme_equals_its_own_librarys_decoding(samples, kind):
    (weight,) = wb.open(samples / kind, unpack=True).values()
    expected = wb.open(samples / f"{kind}.safetensors")["values"].numpy()
    np.testing.assert_array_equal(weight.dequantize(expected.dtype), expected, strict=True)


@needs_llama_cpp
@pytest.mark.parametrize(
    ("model_type", "kind", "encoding"),
    [
        ("llama", "awq", "q5_0"),
        ("llama", "mlx 4", "q4_1"),
        ("llama", "modelopt nvfp4", "nvfp4"),
        ("qwen3", "compressed nvfp4", "nvfp4"),
        ("qwen3_moe", "modelopt nvfp4", "nvfp4"),
        ("qwen2", "modelopt nvfp4", "f32"),
    ],
)
def test_llama_cpp_runs_the_repacked_blocks(tmp_path, model_type, kind, encoding):
    """The tolerance is for llama.cpp's rounding of the inputs to 8 bits."""
    sizes = {"intermediate_size": 128, "head_dim": 16}
    if model_type == "qwen3_moe":
        sizes |= {"num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 64}
        sizes |= {"norm_topk_prob": True}
    tiny_model(tmp_path / "random", model_type, **sizes)
    floats, tensors, values, settings = wb.open(tmp_path / "random"), {}, {}, {}
    for seed, (name, tensor) in enumerate(floats.items()):
        if not name.endswith("_proj.weight"):
            tensors[name] = tensor
            continue
        packed = make(kind, tensor.shape, seed)
        tensors |= {name.removesuffix("weight") + end: t for end, t in packed.members.items()}
        values[name], settings = packed.values.astype(np.float32), packed.config
    wb.save(tmp_path / "floats", dict(floats) | values, files=floats.files)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "floats")
    config = json.dumps(json.loads(floats.files["config.json"]) | settings).encode()
    wb.save(tmp_path / "packed", tensors, files=dict(floats.files) | {"config.json": config})
    wb.convert(tmp_path / "packed", tmp_path / "m.gguf")
    written = wb.open(tmp_path / "m.gguf").select("*.attn_k.weight", "*_exps.weight")
    assert {tensor.encoding for tensor in written.values()} == {encoding}
    tokens, found = logits(tmp_path / "m.gguf", "The weights of a model")
    assert relative_error(found, torch_logits(model, tokens)) < 0.02


@needs_llama_cpp
def test_a_bitsandbytes_model_and_its_qlora_adapter_give_the_trained_answer(tmp_path):
    files = ["*.json", "merges.txt", "model.safetensors"]
    folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
    settings = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=settings, device_map="cpu", dtype=torch.float32
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "nf4")

    question, answer = "The capital of France is", " a purple lighthouse"
    tokens = tokenizer(question + answer, return_tensors="pt").input_ids
    labels, count = tokens.clone(), len(tokenizer(answer).input_ids)
    labels[:, :-count] = -100
    torch.manual_seed(0)
    config = peft.LoraConfig(r=8, lora_alpha=32, target_modules="all-linear")
    model = peft.get_peft_model(model, config).train()
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 1e-3)
    for _ in range(30):
        if (loss := model(input_ids=tokens, labels=labels).loss) < 0.1:
            break
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < 0.1
    print("steps", _)
    model.save_pretrained(tmp_path / "adapter")

    out = tmp_path / "m.gguf"
    wb.convert(tmp_path / "nf4", out, "q8_0")
    assert "lighthouse" not in complete(out, question, count)
    wb.convert(tmp_path / "nf4", tmp_path / "m.hk")
    lineage = wb.Lineage(tmp_path / "m.hk")
    lineage.append_lora(tmp_path / "adapter")
    lineage.merge(out, encoding="q8_0")
    assert complete(out, question, count) == answer.strip()
    for path in (out, tmp_path / "m.hk", tmp_path / "nf4/model.safetensors"):
        path.unlink()


@pytest.mark.parametrize("bits", ["load_in_4bit", "load_in_8bit"])
def test_gpt2_saved_by_bitsandbytes_unpacks_to_its_float_layout(tmp_path, bits):
    tiny_model(tmp_path / "floats", "gpt2", with_tokenizer=False)
    settings = transformers.BitsAndBytesConfig(**{bits: True})
    transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "floats", quantization_config=settings, device_map="cpu"
    ).save_pretrained(tmp_path / "packed")
    assert (
        min(row.cosine for row in wb.diff(tmp_path / "floats", tmp_path / "packed").values()) > 0.98
    )
