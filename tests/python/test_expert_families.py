"""The configs of the families with experts. tests/interop runs their models."""

import json

import numpy as np
import pytest

import weightbox as wb

pytestmark = pytest.mark.filterwarnings("ignore::weightbox.LossWarning")
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "moe_intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_local_experts": 2,
}


def save(folder, config, tensors=None):
    tensors = tensors or {"model.norm.weight": np.ones(32, "f4")}
    wb.save(folder, tensors, files={"config.json": json.dumps(SIZES | config).encode()})
    return folder


@pytest.mark.parametrize(
    ("model_type", "changes", "cause"),
    [
        ("qwen2_moe", {"norm_topk_prob": True}, "norm_topk_prob"),
        ("qwen2_moe", {"decoder_sparse_step": 2}, "decoder_sparse_step"),
        ("qwen2_moe", {"mlp_only_layers": [1]}, "mlp_only_layers"),
        ("qwen3_moe", {}, "norm_topk_prob"),
        ("qwen3_5_text", {"linear_value_head_dim": 64}, "linear_value_head_dim"),
        ("qwen3_5_text", {"layer_types": ["full_attention", "linear_attention"]}, "layer_types"),
        ("gpt_oss", {"layer_types": ["full_attention"] * 2}, "layer_types"),
        ("gpt_oss", {"swiglu_limit": 10.0}, "swiglu_limit"),
        ("gpt_oss", {"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 8}}, "beta_fast"),
    ],
)
def test_what_llama_cpp_would_run_otherwise_is_refused(tmp_path, model_type, changes, cause):
    save(tmp_path / "hf", {"model_type": model_type} | changes)
    with pytest.raises(wb.UnsupportedError, match=cause):
        wb.convert(tmp_path / "hf", tmp_path / "m.gguf")


@pytest.mark.parametrize("inner", [16, 32, 48])
@pytest.mark.parametrize("transposed", [False, True])
def test_fused_experts_are_told_by_whichever_shape_is_not_square(tmp_path, inner, transposed):
    gate, up, down = np.random.default_rng(0).random((3, 2, inner, 32), "f4")
    fused = {"gate_up_proj": np.concatenate([gate, up], 1), "down_proj": down.swapaxes(1, 2)}
    tensors = {
        f"model.layers.0.mlp.experts.{name}": t.swapaxes(1, 2) if transposed else t
        for name, t in fused.items()
    }
    config = {"model_type": "qwen3_moe", "norm_topk_prob": True, "moe_intermediate_size": inner}
    wb.convert(save(tmp_path / "hf", config, tensors), tmp_path / "m.gguf")
    gguf = wb.open(tmp_path / "m.gguf")
    for role, expected in (("gate", gate), ("up", up), ("down", fused["down_proj"])):
        np.testing.assert_array_equal(gguf[f"blk.0.ffn_{role}_exps.weight"].numpy(), expected)
    back = wb.open(tmp_path / "m.gguf", names="hf")
    for name, expected in tensors.items():
        np.testing.assert_array_equal(back[name].numpy(), expected)


def test_a_variant_must_say_how_it_is_recognised(tmp_path):
    family = {
        "version": 1,
        "name": "mine",
        "extends": ["llama"],
        "model_types": {"mine": "MineForCausalLM"},
        "tensors": {"norm.*": {"gguf": "output_norm.*", "variants": [{"form": "other"}]}},
    }
    (tmp_path / "mine.json").write_text(json.dumps(family))
    with pytest.raises(wb.FormatError, match=r"variants.*recognised_by"):
        wb.open(save(tmp_path / "hf", {"model_type": "mine"}), architecture=tmp_path / "mine.json")


def test_a_large_stack_of_blocks_is_transposed_on_the_way_back(tmp_path):
    """At this size the blocks are decoded where they are read, without a buffer."""
    config = {"model_type": "gpt_oss", "hidden_size": 2000, "intermediate_size": 2112}
    down = np.random.default_rng(0).random((2, 2112, 2000), "f4")
    save(tmp_path / "hf", config, {"model.layers.0.mlp.experts.down_proj": down})
    wb.convert(tmp_path / "hf", tmp_path / "m.gguf", "q8_0")
    wb.convert(tmp_path / "m.gguf", tmp_path / "back")
    (blocks,), (back,) = (wb.open(tmp_path / name).values() for name in ("m.gguf", "back"))
    assert blocks.encoding == "q8_0"
    assert np.array_equal(back.numpy(), blocks.numpy().swapaxes(1, 2))
