"""Names, row orders and hyperparameters between Hugging Face folders and GGUF."""

import json
import subprocess
import sys

import numpy as np
import pytest

import weightbox as wb
from language_models import K, Q, gpt2, interleaved, llama
from models import assert_holds, weights
from weightbox.adapters.locations import Locations
from weightbox.operations import Replace


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def converted(src, dst, **options):
    wb.convert(src, dst, **options)
    return wb.open(dst)


def arrays(path):
    return {name: tensor.numpy() for name, tensor in wb.open(path).items()}


def config_of(path):
    return json.loads(wb.open(path).files["config.json"])


def without_provenance(path):
    """As a GGUF from another converter would be."""
    wb.set_metadata(path, {key: None for key in wb.open(path).metadata if key.startswith("hf.")})


def test_q_and_k_rows_are_interleaved_by_their_own_head_counts():
    bias = {"model.layers.0.self_attn.k_proj.bias": weights(16)}
    source = arrays(llama("hf", extra=bias))
    gguf = converted("hf", "m.gguf")
    assert np.array_equal(gguf["blk.0.attn_q.weight"], interleaved(source[Q], 4))
    assert np.array_equal(gguf["blk.0.attn_k.weight"], interleaved(source[K], 2))
    assert np.array_equal(gguf["blk.0.attn_k.bias"], interleaved(weights(16), 2))
    assert np.array_equal(gguf["blk.0.attn_v.weight"], source[K.replace("k_proj", "v_proj")])


def test_qwen_rows_stay_in_order():
    source = arrays(llama("hf", {"model_type": "qwen2"}))
    assert np.array_equal(converted("hf", "m.gguf")["blk.0.attn_q.weight"], source[Q])


def test_hyperparameters_have_the_types_that_llama_cpp_reads():
    metadata = converted(llama("hf", {"rope_theta": 500000}), "m.gguf").metadata
    for key, value, kind in [
        ("llama.block_count", 2, "u32"),
        ("llama.attention.head_count_kv", 2, "u32"),
        ("llama.rope.dimension_count", 8, "u32"),
        ("llama.rope.freq_base", 500000, "f32"),
        ("general.file_type", 32, "u32"),
    ]:
        assert (metadata[key], metadata.type(key)) == (value, kind)


@pytest.mark.parametrize(
    "make",
    [
        llama,
        lambda path: llama(path, tied=True, dtype=np.float16),
        lambda path: llama(path, {"model_type": "mistral", "sliding_window": None}),
        lambda path: llama(
            path, extra={"model.layers.0.self_attn.rotary_emb.inv_freq": weights(4)}
        ),
        gpt2,
        lambda path: gpt2(path, "transformer.", np.float32),
    ],
)
@pytest.mark.parametrize("middle", ["m.gguf", "m.hk"])
def test_a_folder_comes_back_bit_for_bit(make, middle):
    there = converted(make("hf"), middle, names="gguf")
    assert {t.encoding for t in there.values() if t.ndim == 1} == {"f32"}
    wb.convert(middle, "back")
    assert_holds(wb.open("back"), arrays("hf"))
    assert config_of("back") == config_of("hf") | {"vocab_size": 12}
    for a, b in (("hf", middle), (middle, "hf")):
        difference = wb.diff(a, b)
        assert difference.equal
        assert set(difference) <= set(wb.open(a))


def test_gpt2_matrices_are_transposed_even_where_square():
    source, gguf = arrays(gpt2("hf")), converted("hf", "m.gguf")
    assert np.array_equal(gguf["blk.0.attn_output.weight"], source["h.0.attn.c_proj.weight"].T)
    assert np.array_equal(gguf["position_embd.weight"], source["wpe.weight"])
    assert gguf["position_embd.weight"].encoding == "f32"
    assert gguf.metadata["gpt2.feed_forward_length"] == 128


def test_a_norm_that_now_needs_f32_is_not_rounded_back():
    gguf = converted(llama("hf"), "m.gguf")
    wb.save("new.gguf", {**gguf, "output_norm.weight": weights(32)}, gguf.metadata)
    back = converted("new.gguf", "back")
    assert np.array_equal(back["model.norm.weight"], weights(32))
    assert back["model.layers.0.input_layernorm.weight"].encoding == "bf16"


def test_every_way_to_a_gguf_gives_the_same_file(tmp_path):
    wb.convert(llama("hf"), "direct.gguf")
    wb.convert("hf", "kept.hk")
    named = converted("hf", "named.hk", names="gguf")
    assert named.metadata["hk.rope_style"] == "neox"
    assert np.array_equal(named["blk.0.attn_q.weight"], wb.open("hf")[Q])
    wb.convert("direct.gguf", "copy.hk")
    for source in ("kept.hk", "named.hk", "copy.hk", "direct.gguf"):
        wb.convert(source, "again.gguf")
        assert (tmp_path / "again.gguf").read_bytes() == (tmp_path / "direct.gguf").read_bytes()
        assert wb.diff(source, "direct.gguf").equal


def test_a_gguf_appended_whole_brings_its_own_row_order():
    wb.convert(llama("hf"), "direct.gguf")
    wb.convert("hf", "named.hk", names="gguf")
    lineage = wb.Lineage("named.hk")
    lineage.append_delta("direct.gguf")
    lineage.merge("merged.gguf")
    assert wb.diff("merged.gguf", "direct.gguf").equal
    assert wb.diff(lineage.checkout("base"), "direct.gguf").equal


def test_p64_says_when_it_loses_the_row_order():
    wb.convert(llama("hf"), "named.hk", names="gguf")
    for names, is_lost in ((None, True), ("gguf", False)):
        with pytest.warns(wb.LossWarning):
            losses = wb.convert("named.hk", "m.p64", names=names).losses
        assert any("rows of q and k" in loss for loss in losses) == is_lost
    assert np.array_equal(wb.open("m.p64")["blk.0.attn_q.weight"], interleaved(arrays("hf")[Q], 4))


def test_names_are_kept_by_default_elsewhere():
    llama("hf")
    assert_holds(converted("hf", "m.hk"), arrays("hf"))
    assert dict(converted("m.hk", "back").files) == dict(wb.open("hf").files)
    with pytest.warns(wb.LossWarning, match="config and tokenizer files"):
        assert_holds(converted("hf", "m.gguf", names="keep"), arrays("hf"))


def test_p64_gets_the_hyperparameters_and_the_tokenizer():
    with pytest.warns(wb.LossWarning, match="P64 has no place"):
        p64 = converted(llama("hf"), "m.p64", names="gguf")
    hparams = p64.header["hparams"]
    assert [hparams[k] for k in ("n_layer", "n_embd", "n_head", "n_kv_head")] == [2, 32, 4, 2]
    assert (p64.header["tokenizer"]["token_count"], p64.header["tokenizer"]["pre"]) == (12, "gpt-2")
    assert np.array_equal(p64["blk.0.attn_k.weight"], interleaved(wb.open("hf")[K].numpy(), 2))


@pytest.mark.parametrize(
    "config", [{"model_type": "gemma"}, {"architectures": ["LlamaForSequenceClassification"]}]
)
def test_another_architecture_keeps_its_names_with_a_warning(config):
    with pytest.warns(wb.LossWarning) as caught:
        report = wb.convert(llama("hf", config), "m.gguf")
    assert "llama.cpp will not run" in report.losses[0]
    assert report.losses[0] in [str(warning.message) for warning in caught]
    assert_holds(wb.open("m.gguf"), arrays("hf"))


def test_a_gguf_of_another_architecture_keeps_its_names_in_a_folder():
    tensors = {"token_embd.weight": weights(4, 8)}
    wb.save("m.gguf", tensors, {"general.architecture": "mamba", "mamba.context_length": 8})
    with (
        pytest.warns(wb.LossWarning, match="metadata is text"),
        pytest.warns(wb.LossWarning, match="transformers will not load.*'mamba'"),
    ):
        assert_holds(converted("m.gguf", "out"), tensors)
    with pytest.raises(wb.UnsupportedError, match="mamba"):
        wb.convert("m.gguf", "other", names="hf")


def test_a_stray_tensor_is_refused_unless_it_is_skipped():
    llama("hf", extra={"v_head.weight": weights(1, 32)})
    with pytest.raises(wb.UnsupportedError, match=r"no place for tensor 'v_head\.weight'"):
        wb.convert("hf", "m.gguf")
    assert "v_head.weight" not in converted("hf", "m.gguf", encoding={"v_head.*": "skip"})


def test_globs_match_either_name_and_functions_see_the_new_one():
    rules = {"*.1.mlp.down_proj.*": "q4_0", "*.ffn_down.*": "q8_0", "nothing*": "f16"}
    report = wb.convert(llama("hf"), "m.gguf", rules)
    changed = {row.name: row.encoding for row in report.tensors if row.encoding.startswith("q")}
    assert changed == {"blk.0.ffn_down.weight": "q8_0", "blk.1.ffn_down.weight": "q4_0"}
    assert report.fallbacks == ["the encoding rule 'nothing*' matches no tensor"]
    assert {row.source_encoding for row in report.tensors} == {"bf16"}
    seen = []
    wb.convert("hf", "m.gguf", lambda tensor: seen.append(tensor.name))
    assert seen == list(wb.open("m.gguf"))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("hidden_size", None),
        ("hidden_size", "32"),
        ("hidden_size", 64),
        ("num_hidden_layers", True),
        ("num_attention_heads", 0),
        ("num_key_value_heads", 4),
        ("intermediate_size", 2**40),
        ("rms_norm_eps", float("nan")),
        ("rope_scaling", "linear"),
        ("rope_scaling", {"rope_type": "linear"}),
        ("rope_theta", [1]),
        ("model_type", 7),
        ("architectures", "LlamaForCausalLM"),
        ("eos_token_id", "2"),
        ("tie_word_embeddings", "false"),
    ],
)
def test_a_wrong_value_in_the_config_is_named(key, value, tmp_path):
    with pytest.raises(wb.FormatError, match=rf"config\.json.*{key}"):
        wb.convert(llama("hf", {key: value}), "m.gguf")
    assert not (tmp_path / "m.gguf").exists()


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_scaling": {"type": "longrope"}}, "longrope"),
        ({"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 8}}, "beta_fast"),
    ],
)
def test_what_llama_cpp_would_run_differently_is_refused(config, named):
    with pytest.raises(wb.UnsupportedError, match=named):
        wb.convert(llama("hf", config), "m.gguf")


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"model_type": "mistral", "sliding_window": 16}, "first 16 tokens"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "first 128 tokens"),
        ({"num_hidden_layers": 3}, "num_hidden_layers = 3"),
    ],
)
def test_a_partial_match_warns(config, named):
    with pytest.warns(wb.LossWarning, match=named):
        wb.convert(llama("hf", config), "m.gguf")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_gives_the_same_file(encoding, tmp_path):
    wb.convert(llama("hf"), "clean.gguf")
    text = json.dumps(config_of("hf"), indent=2).replace("\n", "\r\n")
    (tmp_path / "hf/config.json").write_bytes(text.encode(encoding))
    wb.convert("hf", "m.gguf")
    assert (tmp_path / "m.gguf").read_bytes() == (tmp_path / "clean.gguf").read_bytes()


@pytest.mark.parametrize(
    "scaling",
    [
        {"rope_type": "linear", "factor": 2.0},
        {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32},
        {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    ],
)
def test_a_config_is_derived_from_the_metadata_alone(scaling):
    wb.convert(llama("hf", {"rope_scaling": scaling, "rope_theta": 5e5}), "m.gguf")
    without_provenance("m.gguf")
    assert wb.diff("hf", converted("m.gguf", "back")).equal
    assert all(config_of("back")[key] == value for key, value in config_of("hf").items())


def test_edited_metadata_outranks_the_stored_config():
    wb.convert(llama("hf"), "m.gguf")
    wb.set_metadata("m.gguf", {"llama.context_length": 512})
    wb.convert("m.gguf", "back")
    assert config_of("back")["max_position_embeddings"] == 512


@pytest.mark.parametrize(
    "text",
    [
        "[",
        '{"widened": 3}',
        '{"buffers": {"h.0.attn.bias": {"encoding": "f32", "shape": [1, 1, 99999, 99999]}}}',
        '{"buffers": {"h.0.attn.bias": {"encoding": "f32", "shape": [1, 1, -1, -1]}}}',
        '{"buffers": {"h.0.attn.bias": {"encoding": "?", "shape": [1], "data": "00"}}}',
        '{"buffers": {"wte.weight": {"encoding": "int8", "shape": [1], "data": "00"}}}',
    ],
)
def test_damaged_provenance_is_named(text):
    wb.convert(gpt2("hf"), "m.gguf")
    wb.set_metadata("m.gguf", {"hf.tensors": text})
    with pytest.raises(wb.FormatError, match=r"hf\.tensors"):
        wb.convert("m.gguf", "back")


def test_diff_finds_the_one_tensor_that_differs_from_the_original():
    wb.convert(llama("hf"), "m.gguf")
    difference = wb.diff("m.gguf", arrays("hf") | {K: weights(16, 32), Q: weights(3, 32)})
    assert {name: row.status for name, row in difference.items() if row.status != "equal"} == {
        "blk.0.attn_k.weight": "changed",
        "blk.0.attn_q.weight": "reshaped",
    }


def test_verify_proves_parity_with_the_original_folder():
    wb.convert(llama("hf"), "m.gguf")
    assert wb.verify("m.gguf", source="hf")
    wb.convert("hf", "m.gguf", {K: "q8_0"})
    (problem,) = wb.verify("m.gguf", source="hf").problems
    assert f"{K!r} is changed" in problem


def test_a_missing_model_type_is_named_where_the_class_is_known():
    llama("hf", {"model_type": None, "architectures": ["LlamaForCausalLM"]})
    with pytest.raises(wb.FormatError, match="'model_type' must be 'llama'"):
        wb.convert("hf", "m.gguf")


def test_a_norm_that_a_generation_replaces_is_f32_in_a_merged_gguf():
    wb.convert(converted(llama("hf"), "m.gguf"), "m.hk")
    lineage, norm = wb.Lineage("m.hk"), weights(32).astype(np.float16)
    lineage.append([Replace("output_norm.weight", norm)])
    lineage.merge("merged.gguf")
    assert_holds(
        wb.open("merged.gguf").select("output_norm.*"),
        {"output_norm.weight": norm.astype(np.float32)},
    )


def test_locations_obey_the_rope_style():
    def rows(model):
        return list(Locations(model, "hf").whole(K).stored_rows)

    assert np.argsort(rows(converted(llama("hf"), "m.gguf"))).tolist() == list(
        interleaved(range(16), 2)
    )
    assert rows(converted("hf", "m.hk", names="gguf")) == rows(wb.open("hf")) == list(range(16))
    wb.set_metadata("m.gguf", {"general.architecture": "next_year"})
    with pytest.raises(wb.UnsupportedError, match="next_year"):
        rows(wb.open("m.gguf"))


def test_wrong_arguments_are_refused():
    with pytest.raises(ValueError, match="names must be"):
        wb.convert(llama("hf"), "m.gguf", names="ggml")
    with pytest.raises(ValueError, match="pre_tokenizer"):
        wb.convert("hf", "m.hk", pre_tokenizer="qwen2")
    with pytest.raises(wb.UnsupportedError, match=r"config\.json"):
        wb.convert("hf/model.safetensors", "m.gguf", names="gguf")
    assert "no config.json" in wb.convert("hf/model.safetensors", "m.gguf").fallbacks[0]


def test_no_conversion_imports_a_peer():
    llama("hf")
    script = """if True:
        import sys, weightbox as wb
        wb.convert("hf", "m.gguf", "q8_0"), wb.convert("m.gguf", "back", "f16")
        wb.convert("hf", "m.hk", names="gguf"), wb.diff("hf", "m.gguf")
        peers = {"torch", "transformers", "tokenizers", "sentencepiece", "gguf", "safetensors"}
        sys.exit(sorted(peers & set(sys.modules)) or 0)"""
    subprocess.run([sys.executable, "-c", script], check=True)
