"""Tiny Hugging Face folders, made without transformers."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np

import weightbox as wb
from models import weights

TOKENS = ["<s>", "</s>", "a", "b", "c", "ab", "abc", "Ġ", "Ġa"]
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False}
Q, K = (f"model.layers.0.self_attn.{role}_proj.weight" for role in "qk")


def tokenizer(**changes):
    return {
        "added_tokens": [
            {"id": 0, "content": "<s>", "special": True},
            {"id": 1, "content": "</s>", "special": True},
            {"id": 9, "content": "<think>", "special": False},
        ],
        "pre_tokenizer": BYTE_LEVEL,
        "model": {
            "type": "BPE",
            "vocab": {token: index for index, token in enumerate(TOKENS)},
            "merges": [["a", "b"], "ab c", ["Ġ", "a"]],
        },
    } | changes


def llama_shapes(width=32, inner=64, layers=2, vocabulary=12, tied=False):
    """Of a model with four query heads and two key heads."""
    shapes = {"model.embed_tokens.weight": (vocabulary, width), "model.norm.weight": (width,)}
    for layer in range(layers):
        for module, shape in {
            "input_layernorm": (width,),
            "self_attn.q_proj": (width, width),
            "self_attn.k_proj": (width // 2, width),
            "self_attn.v_proj": (width // 2, width),
            "self_attn.o_proj": (width, width),
            "post_attention_layernorm": (width,),
            "mlp.gate_proj": (inner, width),
            "mlp.up_proj": (inner, width),
            "mlp.down_proj": (width, inner),
        }.items():
            shapes[f"model.layers.{layer}.{module}.weight"] = shape
    return shapes if tied else shapes | {"lm_head.weight": (vocabulary, width)}


def _write(path, shapes, dtype, extra, files):
    tensors = {
        name: (weights(*shape, seed=seed) / 50).astype(dtype)
        for seed, (name, shape) in enumerate(shapes.items())
    }
    files = {
        "tokenizer.json": tokenizer(),
        "tokenizer_config.json": {"eos_token": {"content": "</s>"}, "chat_template": "{{ x }}"},
    } | files
    encoded = {
        name: value if isinstance(value, bytes) else json.dumps(value).encode()
        for name, value in files.items()
        if value is not None
    }
    wb.save(path, tensors | extra, files=encoded)
    return Path(path)


def llama(path, config=None, files=None, extra=None, dtype=ml_dtypes.bfloat16, **sizes):
    shapes = llama_shapes(**sizes)
    whole = {
        "model_type": "llama",
        "hidden_size": sizes.get("width", 32),
        "intermediate_size": sizes.get("inner", 64),
        "num_hidden_layers": sizes.get("layers", 2),
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 128,
        "rms_norm_eps": 1e-5,
        "vocab_size": sizes.get("vocabulary", 12),
        "tie_word_embeddings": sizes.get("tied", False),
    } | (config or {})
    return _write(path, shapes, dtype, extra or {}, {"config.json": whole} | (files or {}))


def gpt2(path, root="", dtype=np.float16):
    """As the original checkpoints are: without the root, and with their attention masks."""
    shapes = {"wte.weight": (12, 32), "wpe.weight": (64, 32)}
    for module in ("ln_f", "h.0.ln_1", "h.0.ln_2"):
        shapes |= {f"{module}.weight": (32,), f"{module}.bias": (32,)}
    for module, shape in {
        "attn.c_attn": (32, 96),
        "attn.c_proj": (32, 32),
        "mlp.c_fc": (32, 128),
        "mlp.c_proj": (128, 32),
    }.items():
        shapes |= {f"h.0.{module}.weight": shape, f"h.0.{module}.bias": shape[1:]}
    buffers = {
        f"{root}h.0.attn.bias": np.tri(64, dtype=np.float32)[None, None],
        f"{root}h.0.attn.masked_bias": np.array(-1e4, np.float32),
    }
    config = {"model_type": "gpt2", "n_embd": 32, "n_head": 4, "n_layer": 1, "n_positions": 64}
    shapes = {root + name: shape for name, shape in shapes.items()}
    return _write(path, shapes, dtype, buffers, {"config.json": config})


def interleaved(rows, heads):
    """Hugging Face's rows in llama.cpp's order, one at a time."""
    size = len(rows) // heads
    return np.array(
        [
            rows[head * size + half * size // 2 + pair]
            for head in range(heads)
            for pair in range(size // 2)
            for half in (0, 1)
        ]
    )
