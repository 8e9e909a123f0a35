"""Tiny models of each architecture in llama.cpp."""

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
    with pytest.warns(wb.LossWarning, match="only token ids"):
        wb.convert(tmp_path / "hf", tmp_path / "m.gguf")
    run("llama-bench", "-m", tmp_path / "m.gguf", "-p", 4, "-n", 0, "-r", 1, "-t", 1)
