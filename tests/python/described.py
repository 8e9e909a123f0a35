"""A family that is not built in: q, k and v are fused, and each layer has experts."""

import json
from pathlib import Path

import numpy as np

import weightbox as wb
from language_models import llama_shapes, tokenizer
from models import weights

FAMILY = {
    "version": 1,
    "name": "chorus",
    "extends": ["llama"],
    "architecture": "llama",
    "model_types": {"chorus": "ChorusForCausalLM"},
    "recognised_by": "expert_count",
    "layer": {
        **dict.fromkeys(f"self_attn.{role}_proj.*" for role in "qkv"),
        **dict.fromkeys(f"mlp.{role}_proj.*" for role in ("gate", "up", "down")),
        "self_attn.qkv.*": {
            "gguf": "attn_q.* attn_k.* attn_v.*",
            "steps": [
                {
                    "split": 0,
                    "parts": [
                        "attention.head_count * attention.key_length",
                        *2 * ["attention.head_count_kv * attention.key_length"],
                    ],
                },
                {"rotary": "attention.head_count", "only": 0},
                {"rotary": "attention.head_count_kv", "only": 1},
            ],
        },
        "router.weight": "ffn_gate_inp.weight",
        "voices.{expert}.in.weight": {
            "gguf": "ffn_gate_exps.weight ffn_up_exps.weight",
            "steps": [{"split": 1}],
        },
        "voices.{expert}.out.weight": "ffn_down_exps.weight",
    },
    "settings": {"expert_count": "voices", "expert_used_count": "singing"},
}
CONFIG = {
    "model_type": "chorus",
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "voices": 3,
    "singing": 2,
}


def shapes():
    found = {
        name: shape
        for name, shape in llama_shapes().items()
        if "o_proj" in name or "_proj" not in name
    }
    for layer in range(2):
        prefix = f"model.layers.{layer}."
        found |= {prefix + "self_attn.qkv.weight": (64, 32), prefix + "router.weight": (3, 32)}
        for expert in range(3):
            found[f"{prefix}voices.{expert}.in.weight"] = (128, 32)
            found[f"{prefix}voices.{expert}.out.weight"] = (32, 64)
    return found


def describe(family=FAMILY, path="family.json"):
    Path(path).write_text(json.dumps(family))
    return path


def folder(path="hf", without=(), **config):
    tensors = {
        name: weights(*shape, seed=seed).astype(np.float32)
        for seed, (name, shape) in enumerate(shapes().items())
        if name not in without
    }
    files = {"config.json": CONFIG | config, "tokenizer.json": tokenizer()}
    wb.save(
        path, tensors, files={name: json.dumps(value).encode() for name, value in files.items()}
    )
    return path
