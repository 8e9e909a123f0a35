"""Families as data: a user's own description, its expressions, and what a wrong one is told."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import weightbox as wb
from described import FAMILY, describe, folder
from language_models import Q, gpt2, interleaved, llama
from models import weights

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def like_llama(**members):
    family = {"version": 1, "name": "mine", "extends": ["llama"], "architecture": "llama"}
    return describe(family | {"model_types": {"llama": "LlamaForCausalLM"}} | members)


def test_rules_split_stack_and_permute():
    source = wb.open(folder())
    gguf = wb.open("hf", names="gguf", architecture=describe())
    qkv = source["model.layers.1.self_attn.qkv.weight"].numpy()
    assert np.array_equal(gguf["blk.1.attn_q.weight"], interleaved(qkv[:32], 4))
    assert np.array_equal(gguf["blk.1.attn_k.weight"], interleaved(qkv[32:48], 2))
    assert np.array_equal(gguf["blk.1.attn_v.weight"], qkv[48:])
    fused = np.stack([source[f"model.layers.0.voices.{i}.in.weight"].numpy() for i in range(3)])
    assert np.array_equal(gguf["blk.0.ffn_gate_exps.weight"], fused[:, :64])
    assert np.array_equal(gguf["blk.0.ffn_up_exps.weight"], fused[:, 64:])
    assert gguf.metadata["llama.expert_count"] == 3
    assert gguf.metadata["general.size_label"].startswith("3x")


def test_a_described_family_comes_back_and_lines_up():
    wb.convert(folder(), "m.gguf", architecture=describe())
    wb.convert("m.gguf", "back", architecture="family.json")
    assert wb.open("back").fingerprint == wb.open("hf").fingerprint
    gguf = wb.open("m.gguf", architecture="family.json")
    for rows in (wb.diff(gguf, "hf"), wb.diff("hf", gguf)):
        assert rows.equal
    assert list(wb.diff("hf", gguf)) == list(wb.open("hf"))


def test_quantized_blocks_are_split_and_stacked_undecoded():
    wb.convert(folder(), "q.hk", "q8_0")
    wb.convert("q.hk", "early.gguf", architecture=describe())
    wb.convert("hf", "late.gguf", {"*router*": "q8_0", None: "q8_0"}, architecture="family.json")
    assert wb.open("early.gguf").fingerprint == wb.open("late.gguf").fingerprint


def test_an_unknown_family_cannot_be_opened_under_gguf_names():
    with pytest.raises(wb.UnsupportedError, match=r"architecture is unknown.*architecture=$"):
        wb.open(folder(), names="gguf")


@pytest.mark.parametrize("name", ["", "my family", "\x1b[32m"])
def test_a_name_that_cannot_start_a_key_is_refused(name):
    with pytest.raises(wb.FormatError, match="'architecture' must be a word"):
        wb.open(llama("hf"), names="gguf", architecture=like_llama(architecture=name))


def test_a_slip_in_the_json_is_told_with_its_line():
    Path("family.json").write_text('{\n  "version": 1,\n  "name": "x",\n}')
    with pytest.raises(wb.FormatError, match="in line 4"):
        wb.open(llama("hf"), names="gguf", architecture="family.json")


def test_an_unknown_family_says_so_first_and_points_to_its_description():
    (first, *_) = wb.convert(folder(), "m.gguf", dry_run=True).losses
    assert first.startswith("the architecture is unknown") and first.endswith("architecture=")


def test_a_missing_expert_and_a_surplus_one_are_named():
    folder(without=["model.layers.1.voices.2.in.weight"])
    with pytest.raises(
        wb.FormatError, match=r"'layers\.1\.voices\.2\.in\.weight', which the model lacks"
    ):
        wb.convert("hf", "m.gguf", architecture=describe())
    with pytest.raises(wb.UnsupportedError, match=r"no place for tensor 'model.layers.0.voices.2"):
        wb.convert(folder("two", voices=2), "m.gguf", architecture="family.json")
    assert not Path("m.gguf").exists()


@pytest.mark.parametrize(
    "step, change",
    [
        ({"add": 1}, lambda x: x + 1),
        ({"negate_exp": True}, lambda x: -np.exp(x)),
        ({"transpose": True}, np.transpose),
        (
            {"rearrange": "(a b) ... -> (b a) ...", "sizes": {"a": "block_count"}},
            lambda x: x.reshape(2, 16, 32).swapaxes(0, 1).reshape(32, 32),
        ),
        (
            {"rearrange": "a (b c) -> c 1 (a b)", "sizes": {"b": 4}},
            lambda x: x.reshape(128, 8).T[:, None],
        ),
        ({"add": 1, "when": "layer == 1"}, lambda x: x),
        ({"add": 1, "leaf": "bias"}, lambda x: x),
    ],
)
def test_each_step_and_its_inverse(step, change):
    family = like_llama(layer={"self_attn.q_proj.*": {"gguf": "attn_q.*", "steps": [step]}})
    wb.convert(llama("hf"), "m.gguf", architecture=family)
    expected = change(wb.open("hf")[Q].dequantize())
    np.testing.assert_allclose(
        wb.open("m.gguf")["blk.0.attn_q.weight"].dequantize(), expected, 1e-6
    )
    wb.convert("m.gguf", "back", architecture=family)
    np.testing.assert_allclose(
        wb.open("back")[Q].dequantize(), wb.open("hf")[Q].dequantize(), atol=2e-7
    )


def test_tensors_are_fused_and_come_apart_again():
    rule = {"gguf": "attn_qkv.*", "steps": [{"concat": 0, "parts": [32, 16, 16]}]}
    rules = dict.fromkeys(f"self_attn.{role}_proj.*" for role in "qkv")
    family = like_llama(layer=rules | {" ".join(rules): rule})
    wb.convert(llama("hf"), "m.gguf", architecture=family)
    parts = [wb.open("hf")[Q.replace("q_", f"{role}_")].numpy() for role in "qkv"]
    assert np.array_equal(wb.open("m.gguf")["blk.0.attn_qkv.weight"], np.vstack(parts))
    wb.convert("m.gguf", "back", architecture=family)
    assert wb.open("back").fingerprint == wb.open("hf").fingerprint


@pytest.mark.parametrize(
    "expression",
    [
        "1 + 2 * 3 - 4 / 8",
        "-2 ** 2 + 7 // 2 + -7 % 3",
        "2 ** -1 + 1e-2",
        "hidden_size // num_attention_heads",
        "min(3, 4) + max(3, 4) + int(2.9) + round(2.5) + len([1, 2])",
        "10 if hidden_size > 64 else 20 if hidden_size >= 32 else 30",
        "0 or 2 and 3",
        "5 if not 1 == 2 and 'a' in ['b', 'a'] else 6",
        "[4, 5, 6][-1] + [4, 5, 6][1]",
    ],
)
def test_expressions_mean_what_they_do_in_python(expression):
    family = like_llama(settings={"x": {"f32": expression}})
    found = wb.open(llama("hf"), names="gguf", architecture=family).metadata["llama.x"]
    assert found == pytest.approx(eval(expression, {"hidden_size": 32, "num_attention_heads": 4}))


def test_null_lists_and_defaults():
    settings = {
        "a": "nothing ?? inner.size ?? 9",
        "b": {"u32": "nothing + 1", "optional": True},
        "c": {"i32": "each(num_hidden_layers, index([1, 0], i) - twice)"},
        "d": {"bool": "absent('nothing') and not absent('empty')"},
    }
    family = like_llama(settings=settings, defaults={"twice": "2 * inner.size"})
    llama("hf", {"inner": {"size": 7}, "empty": None})
    keys = wb.open("hf", names="gguf", architecture=family).metadata
    assert (keys["llama.a"], list(keys["llama.c"]), keys["llama.d"]) == (7, [-13, -14], True)
    assert "llama.b" not in keys


@pytest.mark.parametrize(
    "members, named",
    [
        ({"version": None}, "'version'"),
        ({"colour": 1}, "'colour' is unknown"),
        ({"extends": ["lama"]}, "'extends'"),
        ({"model_types": {}}, "'model_types'"),
        ({"rope_style": "both"}, "'rope_style'"),
        ({"layer": {"a.*": 3}}, r"'layer\.a\.\*'"),
        ({"layer": {"a.*": "b"}}, r"'layer\.a\.\*'"),
        ({"layer": {"a": {"gguf": "b", "step": []}}}, r"'layer\.a\.step' is unknown"),
        ({"layer": {"a": {"gguf": "b", "steps": [{}]}}}, r"'layer\.a\.steps'"),
        ({"layer": {"a": {"gguf": "b", "steps": [{"rearrange": "a b -> a"}]}}}, r"\.rearrange'"),
        ({"layer": {"input_layernorm.*": "a.* b.*"}}, "give 1 tensors for 2 names"),
        ({"settings": {"x": "1 +"}}, r"'settings\.x'.*expected a value"),
        ({"settings": {"x": "cube(2)"}}, r"'settings\.x'.*unknown function"),
        ({"settings": {"x": {"u8": "1"}}}, r"'settings\.x\.u8' is unknown"),
        ({"settings": {"x": "(" * 99 + "1" + ")" * 99}}, "too deep"),
        ({"defaults": {"a": "b", "b": "a"}, "settings": {"x": "a"}}, "depends on itself"),
        ({"settings": {"x": "each(999, each(999, each(999, 1)))"}}, "too long"),
        ({"buffers": ["a"] * 600}, "more than 512"),
    ],
)
def test_a_wrong_description_is_named_with_its_key(members, named):
    with pytest.raises(wb.FormatError, match=rf"family\.json.*{named}"):
        wb.convert(llama("hf"), "m.gguf", architecture=like_llama(**members))


def test_a_later_version_of_a_description_is_refused():
    with pytest.raises(wb.UnsupportedError, match="'version'"):
        wb.open(llama("hf"), architecture=like_llama(version=2))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_description_may_be_saved_in_any_way(encoding):
    expected = wb.open(folder(), names="gguf", architecture=describe()).fingerprint
    Path("saved.json").write_bytes(
        json.dumps(FAMILY, indent=1).replace("\n", "\r\n").encode(encoding)
    )
    assert wb.open("hf", names="gguf", architecture="saved.json").fingerprint == expected


def test_a_stored_description_of_version_1_still_converts():
    stored = ROOT / "tests/fixtures/family-v1.json"
    expected = wb.open(folder(), names="gguf", architecture=describe()).fingerprint
    assert wb.open("hf", names="gguf", architecture=stored).fingerprint == expected


def test_a_config_is_read_as_python_reads_it():
    llama("hf")
    text = Path("hf/config.json").read_text()[:-1]
    text += (
        r', "limit": [Infinity, -Infinity, NaN, 1E5], "name": "é\ud83d🦙\n", "rms_norm_eps": 0.5}'
    )
    Path("hf/config.json").write_text(text)
    keys = wb.open("hf", names="gguf").metadata
    assert keys["llama.attention.layer_norm_rms_epsilon"] == 0.5
    assert keys["hf.config.json"] == json.dumps(json.loads(text))


def test_open_shows_what_convert_writes_and_pickles():
    wb.convert(gpt2("hf"), "m.gguf")
    for path, names, other in (("hf", "gguf", "m.gguf"), ("m.gguf", "hf", "hf")):
        shown = pickle.loads(pickle.dumps(wb.open(path, names=names)))
        assert shown.fingerprint == wb.open(other).fingerprint
    with pytest.raises(ValueError, match="names"):
        wb.open("hf", names="onnx")


def test_a_gguf_is_named_after_its_folder():
    llama("hub/models--someone--Tiny-1M/snapshots/0123".replace("/", "_"))
    Path("hub/models--someone--Tiny-1M/snapshots").mkdir(parents=True)
    Path("hub_models--someone--Tiny-1M_snapshots_0123").rename(
        "hub/models--someone--Tiny-1M/snapshots/0123"
    )
    keys = wb.open("hub/models--someone--Tiny-1M/snapshots/0123", names="gguf").metadata
    assert [keys[f"general.{key}"] for key in ("name", "type", "size_label")] == [
        "Tiny-1M",
        "model",
        "19K",
    ]


@pytest.mark.parametrize("names", ["keep", "gguf"])
def test_an_edited_setting_wins_in_every_later_format(names):
    wb.convert(
        llama("hf", {"rope_parameters": {"rope_theta": 100.0}, "mine": 1}), "m.hk", names=names
    )
    wb.set_metadata("m.hk", {"llama.context_length": 64, "llama.rope.freq_base": 5e5})
    wb.convert("m.hk", "m.gguf")
    keys = wb.open("m.gguf").metadata
    assert (keys["llama.context_length"], keys["llama.rope.freq_base"]) == (64, 5e5)
    for source in ("m.hk", "m.gguf"):
        wb.convert(source, f"{source[2:]}-back")
        config = json.loads(Path(f"{source[2:]}-back/config.json").read_text())
        assert (config["max_position_embeddings"], config["rope_theta"], config["mine"]) == (
            64,
            5e5,
            1,
        )
        assert "rope_parameters" not in config


def test_what_llama_cpp_would_not_load_is_a_loss():
    def losses(source, rules=None):
        return " ".join(wb.convert(source, "out.gguf", rules, dry_run=True).losses)

    wb.convert(llama("hf"), "m.gguf")
    assert "needs tensor 'blk.1.ffn_up.weight'" in losses("hf", {"*.1.mlp.up_proj.weight": "skip"})
    assert "needs tensor 'output_norm.weight'" in losses("m.gguf", {"output_norm.*": "skip"})
    assert "no place for tensor 'blk.1." in losses(llama("short", {"num_hidden_layers": 1}))
    bias = {"model.layers.0.self_attn.o_proj.bias": weights(32)}
    assert losses(llama("allowed", extra=bias)) == ""
    assert "no place for tensor 'blk.0.attn_output.bias'" in losses(
        llama("other", {"model_type": "smollm3"}, extra=bias)
    )


def test_the_same_weights_line_up_with_and_without_a_root():
    gpt2("bare")
    gpt2("rooted", root="transformer.")
    assert wb.diff("bare", "rooted").equal and wb.diff("rooted", "bare").equal
    assert wb.verify("bare", source="rooted")
    unknown = {"encoder.dense.weight": weights(4, 4)}
    assert wb.diff(unknown, {f"net.{name}": value for name, value in unknown.items()}).equal
    assert not wb.diff(unknown, {"decoder.dense.weight": weights(4, 4)}).equal


def test_every_description_is_compiled_in():
    files = {path.stem for path in (ROOT / "csrc/arch/families").glob("*.json")}
    compiled = [json.loads(text)["name"] for text in wb._core.family_descriptions()]
    assert sorted(compiled) == sorted(files)


def test_the_manual_lists_each_family_with_its_model_types():
    rows = re.findall(
        r"^\| `([\w.]+)` \| (.+?) \| `(\w[\w-]*)` \|", (ROOT / "docs/families.md").read_text(), re.M
    )
    listed = {name: (set(re.findall(r"`(\w+)`", types)), gguf) for name, types, gguf in rows}
    assert listed == {
        name: (
            {*family["model_types"], *family.get("wrappers", ())},
            family.get("architecture", name),
        )
        for name, family in wb.ARCHITECTURES.items()
    }


def test_an_empty_selection_is_not_called_an_unknown_family():
    with pytest.warns(wb.LossWarning) as caught:
        wb.convert(wb.open(llama("hf")).select("nothing"), "m.gguf")
    assert str(caught[0].message) == "the model has no tensors"
