"""A family that exists only as a user's description, against llama.cpp and transformers."""

import json

import torch

import weightbox as wb
from described import describe
from llama_tools import (
    MIXED_TEXT,
    logits,
    needs_llama_cpp,
    relative_error,
    tiny_model,
    torch_logits,
)


@needs_llama_cpp
def test_llama_cpp_runs_a_family_with_experts_and_a_fused_projection(tmp_path):
    """It computes as Mixtral does, under names and a config that nothing built in knows."""
    model = tiny_model(tmp_path / "mixtral", "mixtral", num_local_experts=3, num_experts_per_tok=2)
    tensors = {name: value for name, value in model.state_dict().items() if "mlp" not in name}
    for number, layer in enumerate(model.model.layers):
        prefix = f"model.layers.{number}."
        parts = [tensors.pop(f"{prefix}self_attn.{role}_proj.weight") for role in "qkv"]
        tensors[prefix + "self_attn.qkv.weight"] = torch.cat(parts)
        tensors[prefix + "router.weight"] = layer.mlp.gate.weight
        for expert in range(3):
            tensors[f"{prefix}voices.{expert}.in.weight"] = layer.mlp.experts.gate_up_proj[expert]
            tensors[f"{prefix}voices.{expert}.out.weight"] = layer.mlp.experts.down_proj[expert]
    files = dict(wb.open(tmp_path / "mixtral").files)
    own = {
        "model_type": "chorus",
        "architectures": ["ChorusForCausalLM"],
        "voices": 3,
        "singing": 2,
    }
    files["config.json"] = json.dumps(json.loads(files["config.json"]) | own).encode()
    wb.save(tmp_path / "chorus", tensors, files=files)

    wb.convert(
        tmp_path / "chorus", tmp_path / "m.gguf", architecture=describe(path=tmp_path / "f.json")
    )
    tokens, found = logits(tmp_path / "m.gguf", MIXED_TEXT[:56])
    assert relative_error(found, torch_logits(model, tokens)) < 2e-5
