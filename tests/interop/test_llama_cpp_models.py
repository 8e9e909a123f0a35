"""Tiny models of each architecture in llama.cpp, and the mixes against llama-quantize."""

import gguf
import numpy as np
import pytest
from transformers import AutoModelForCausalLM

import weightbox as wb
from llama_tools import (
    MIXED_TEXT,
    logits,
    needs_llama_cpp,
    relative_error,
    run,
    tiny_model,
    torch_logits,
)

pytestmark = needs_llama_cpp

TEXT = MIXED_TEXT[:120]
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
MODELS = {
    "llama": ("llama", {"rope_theta": 500.0}),
    "tied, with biases": (
        "llama",
        {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
    ),
    "linear": ("llama", {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}),
    "llama3": ("llama", {"rope_scaling": LLAMA3}),
    "yarn with a gain": ("llama", {"rope_scaling": YARN | {"attention_factor": 1.4}}),
    "mistral": ("mistral", {"head_dim": 32}),
    "qwen2": ("qwen2", {"rope_scaling": YARN}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "gpt2": ("gpt2", {}),
}


@pytest.mark.parametrize("case", MODELS)
def test_logits_agree_with_transformers_there_and_back(case, tmp_path):
    model_type, settings = MODELS[case]
    model, path = tiny_model(tmp_path / "hf", model_type, **settings), tmp_path / "m.gguf"
    wb.convert(tmp_path / "hf", path)
    tokens, found = logits(path, TEXT)
    expected = torch_logits(model, tokens)
    assert relative_error(found, expected) < 2e-3  # ggml's GELU is a table of f16

    # Without the stored config, as for a GGUF from any other converter.
    wb.set_metadata(path, {key: None for key in wb.open(path).metadata if key.startswith("hf.")})
    wb.convert(path, tmp_path / "back")
    back = AutoModelForCausalLM.from_pretrained(tmp_path / "back")
    assert relative_error(torch_logits(back, tokens), expected) < 1e-4
    wb.convert(tmp_path / "back", tmp_path / "again.gguf")
    assert wb.diff(path, tmp_path / "again.gguf").equal


def test_a_model_without_a_tokenizer_loads(tmp_path):
    tiny_model(tmp_path / "hf", with_tokenizer=False)
    wb.convert(tmp_path / "hf", tmp_path / "m.gguf")
    run("llama-bench", "-m", tmp_path / "m.gguf", "-p", 4, "-n", 0, "-r", 1, "-t", 1)


def skeleton(path, architecture, layers, width=256, tied=False, experts=0):
    """All that llama-quantize looks at: the names, the row lengths and a few hyperparameters."""
    fused = architecture in ("gpt2", "falcon")
    roles = ["attn_qkv"] if fused else ["attn_q", "attn_k", "attn_v"]
    roles += ["attn_output", *(f"ffn_{r}{'_exps' if experts else ''}" for r in ("up", "down"))]
    roles += ["ffn_gate_inp"] if experts else []
    names = ["token_embd"] if tied else ["token_embd", "output"]
    names += ["position_embd"] if architecture == "gpt2" else []
    names += [f"blk.{layer}.{role}" for layer in range(layers) for role in roles]
    rows = np.random.default_rng(0).standard_normal((2, width), np.float32)
    settings = {
        "block_count": layers,
        "context_length": 64,
        "embedding_length": width,
        "feed_forward_length": width,
        "attention.head_count": 4,
        "attention.head_count_kv": 2,
        "attention.layer_norm_epsilon": 1e-5,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "expert_count": experts,
        "expert_used_count": min(experts, 2),
    }
    metadata = {f"{architecture}.{key}": value for key, value in settings.items()}
    tensors = {f"{name}.weight": rows.copy() for name in names} | {"output_norm.weight": rows[0]}
    if width % 32:  # llama-quantize has no fallback for such a head
        tensors["output.weight"] = rows[:, :32]
    wb.save(path, tensors, {"general.architecture": architecture} | metadata)


def summary(path):
    reader = gguf.GGUFReader(path)
    keys = ("general.file_type", "general.quantization_version")
    return {t.name: t.tensor_type.name for t in reader.tensors} | {
        key: reader.fields[key].contents() for key in keys
    }


@pytest.mark.parametrize(
    "shape",
    [
        ("llama", 32),
        ("llama", 22, 896, True),
        ("llama", 3, 48),
        ("llama", 80),
        ("llama", 9, 256, False, 8),
        ("qwen2", 80, 256, True),
        ("qwen3", 28),
        ("gpt2", 12, 256, True),
        ("falcon", 32),
    ],
    ids=str,
)
def test_every_mix_has_llama_quantizes_types(shape, tmp_path):
    source, ours, theirs = (tmp_path / f"{name}.gguf" for name in ("source", "ours", "theirs"))
    skeleton(source, *shape)
    for mix in ("q3_k_s", "q3_k_m", "q3_k_l", "q4_k_s", "q4_k_m", "q5_k_s", "q5_k_m"):
        wb.convert(source, ours, mix)
        run("llama-quantize", source, theirs, mix, 1)
        assert summary(ours) == summary(theirs), mix


def test_a_plain_encoding_is_labelled_as_llama_quantize_labels_a_pure_one(tmp_path):
    source, ours, theirs = (tmp_path / f"{name}.gguf" for name in ("source", "ours", "theirs"))
    skeleton(source, "gpt2", 2)
    for encoding in ("q4_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_xs"):
        wb.convert(source, ours, encoding)
        run("llama-quantize", "--pure", source, theirs, encoding, 1)
        assert summary(ours) == summary(theirs), encoding
