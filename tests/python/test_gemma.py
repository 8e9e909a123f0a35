"""Gemma's configs as they were published, and what llama.cpp cannot run of them."""

import numpy as np
import pytest

import weightbox as wb
from language_models import llama
from models import weights
from peft_folders import Q, adapter, embedding_pair, pair

SLIDING, FULL = "sliding_attention", "full_attention"
GEMMA2 = {"model_type": "gemma2", "head_dim": 8, "query_pre_attn_scalar": 8}
GEMMA3 = GEMMA2 | {"model_type": "gemma3_text"}
GEMMA4 = {
    "model_type": "gemma4_text",
    "head_dim": 8,
    "global_head_dim": 8,
    "hidden_size_per_layer_input": 0,
}
EXPERTS = {
    "enable_moe_block": True,
    "num_experts": 2,
    "top_k_experts": 1,
    "moe_intermediate_size": 4,
}


def in_layers(shapes):
    return {
        f"model.layers.{layer}.{name}": weights(*shape, seed=seed)
        for layer in range(2)
        for seed, (name, shape) in enumerate(shapes.items())
    }


def gemma(path, config, extra=None):
    norms = {f"{place}_feedforward_layernorm.weight": (32,) for place in ("pre", "post")}
    if config["model_type"] != "gemma2":
        norms |= {f"self_attn.{role}_norm.weight": (8,) for role in "qk"}
    return llama(path, config, extra=in_layers(norms) | (extra or {}), dtype=np.float32, tied=True)


def settings(path, config):
    metadata = wb.open(gemma(path, config), names="gguf").metadata
    return {key.partition(".")[2]: metadata[key] for key in metadata if key.startswith("gemma")}


def test_gemma3s_first_configs_mean_what_the_later_ones_do(tmp_path):
    scaling = {"rope_type": "linear", "factor": 8.0}
    first = {"rope_scaling": scaling, "rope_local_base_freq": 100.0, "sliding_window_pattern": 2}
    parameters = {FULL: scaling | {"rope_theta": 1e6}, SLIDING: {"rope_theta": 100.0}}
    later = {"rope_parameters": parameters, "layer_types": [SLIDING, FULL]}
    found = settings(tmp_path / "first", GEMMA3 | first)
    assert found == settings(tmp_path / "later", GEMMA3 | later)
    assert (found["rope.freq_base"], found["rope.scaling.factor"]) == (1e6, 8)


def test_gemma4s_first_configs_mean_what_the_later_ones_do(tmp_path):
    common = GEMMA4 | {"head_dim": 16, "num_key_value_heads": 1, "attention_k_eq_v": True}
    common |= {"layer_types": [FULL, FULL]}
    full = {"head_dim": 8, "num_key_value_heads": 2}
    first = {"num_global_key_value_heads": 2}
    later = {"global_head_dim": None, "per_layer_config": {"00": full, "01": full}}
    found = settings(tmp_path / "first", common | first)
    assert found == settings(tmp_path / "later", common | later)
    assert (found["attention.head_count_kv"], found["attention.key_length"]) == ([2, 2], 8)


@pytest.mark.parametrize(
    ("config", "text"),
    [
        (GEMMA2 | {"query_pre_attn_scalar": 16}, "query_pre_attn_scalar = 8"),
        (GEMMA2 | {"hidden_activation": "relu"}, "hidden_activation"),
        (GEMMA3 | {"layer_types": [FULL, SLIDING]}, "regular interval"),
        (GEMMA3 | {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        (GEMMA3 | {"rope_parameters": {SLIDING: {"rope_type": "linear"}}}, "cannot scale RoPE"),
        (GEMMA4 | {"num_kv_shared_layers": 1}, "num_kv_shared_layers"),
        (GEMMA4 | {"hidden_size_per_layer_input": 4}, "vocab_size_per_layer_input"),
        (GEMMA4 | {"rope_parameters": {FULL: {"rope_type": "yarn", "rope_theta": 9}}}, "proport"),
    ],
)
def test_what_llama_cpp_would_run_otherwise_is_refused(tmp_path, config, text):
    with pytest.raises(wb.UnsupportedError, match=text):
        wb.convert(gemma(tmp_path / "hf", config), tmp_path / "m.gguf")


def test_gemma2s_head_is_a_loss_unless_it_is_the_embedding(tmp_path):
    embedding = wb.open(gemma(tmp_path / "plain", GEMMA2))["model.embed_tokens.weight"].numpy()
    wb.convert(gemma(tmp_path / "tied", GEMMA2, {"lm_head.weight": embedding}), tmp_path / "m.gguf")
    assert "output.weight" not in wb.open(tmp_path / "m.gguf")
    untied = gemma(tmp_path / "untied", GEMMA2, {"lm_head.weight": 2 * embedding})
    with pytest.warns(wb.LossWarning, match="always uses the embedding"):
        wb.convert(untied, tmp_path / "m.gguf")


def test_gemma4_needs_keys_only_in_the_layers_that_have_their_own(tmp_path):
    folder = gemma(tmp_path / "hf", GEMMA4)
    wb.convert(folder, tmp_path / "m.gguf", {"blk.1.attn_v.weight": "skip"})
    with pytest.warns(wb.LossWarning, match="needs tensor 'blk.0.attn_v.weight'"):
        wb.convert(folder, tmp_path / "m.gguf", {"blk.0.attn_v.weight": "skip"})


def test_gemma4s_experts_may_lie_apart(tmp_path):
    shapes = {"gate_proj": (4, 32), "up_proj": (4, 32), "down_proj": (32, 4)}
    apart = in_layers(
        {f"experts.{e}.{name}.weight": shapes[name] for e in (0, 1) for name in shapes}
    )
    model = wb.open(gemma(tmp_path / "hf", GEMMA4 | EXPERTS, apart), names="gguf")
    second = [apart[f"model.layers.0.experts.1.{name}_proj.weight"] for name in ("gate", "up")]
    assert np.array_equal(model["blk.0.ffn_gate_up_exps.weight"].numpy()[1], np.vstack(second))


@pytest.mark.parametrize("keys", [embedding_pair(12, 32)[0], {"lm_head.weight": weights(12, 32)}])
def test_a_gguf_that_has_no_place_for_a_head_is_not_untied(tmp_path, keys):
    folder = gemma(tmp_path / "base", GEMMA2)
    wb.convert(folder, tmp_path / "m.gguf")
    untying = adapter(tmp_path, keys | pair(Q, 32, 32)[0], modules_to_save=["lm_head"])
    with pytest.raises(wb.UnsupportedError, match=r"unties the head.*the Hugging Face model"):
        wb.open(tmp_path / "m.gguf", adapters=untying)
    tuned = wb.open(folder, adapters=untying)
    assert "lm_head.weight" in tuned
    with pytest.raises(wb.DataError, match="has a head of its own"):
        wb.extract_lora(tmp_path / "m.gguf", tuned)


def test_a_head_that_llama_cpp_has_no_place_for_still_counts_in_a_comparison(tmp_path):
    base, gguf = gemma(tmp_path / "base", GEMMA2), tmp_path / "m.gguf"
    wb.convert(base, gguf)
    embedding = wb.open(base)["model.embed_tokens.weight"].numpy()
    tied = gemma(tmp_path / "tied", GEMMA2, {"lm_head.weight": embedding})
    untied = gemma(tmp_path / "untied", GEMMA2, {"lm_head.weight": embedding + 1})
    assert "lm_head.weight" not in wb.diff(gguf, tied)
    assert wb.diff(gguf, untied)["lm_head.weight"].status == "added"
    assert wb.diff(untied, gguf)["lm_head.weight"].status == "removed"
    with pytest.raises(wb.DataError, match="lm_head"):
        wb.combine([gguf, untied])
