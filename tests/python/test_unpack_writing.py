"""Packed checkpoints through conversions, histories and comparisons."""

import json

import numpy as np
import pytest

import weightbox as wb
from language_models import Q
from packed_checkpoints import BF16, make, packed_llama, save
from peft_folders import adapter, pair
from weightbox import operations as op
from weightbox.cli import main

SOME = ["fp8 blocks", "gptq symmetric", "awq", "mlx 4", "bnb nested", "compressed act-order"]
MODULE = Q.removesuffix(".weight")


def assert_same_values(found, expected, **tolerance):
    found, expected = (m if isinstance(m, wb.Model) else wb.open(m) for m in (found, expected))
    assert sorted(found) == sorted(expected)
    for name in expected:
        np.testing.assert_allclose(
            found[name].dequantize(), expected[name].dequantize(), **{"rtol": 0} | tolerance
        )


def config_of(model):
    return json.loads(model.files["config.json"])


@pytest.mark.parametrize("kind", [*SOME, "mxfp4"])
def test_a_gguf_has_the_values_in_the_type_that_holds_them(tmp_path, kind):
    folder, twin = packed_llama(tmp_path / "m", kind)
    wb.convert(folder, tmp_path / "m.gguf")
    wb.convert(twin, tmp_path / "twin.gguf")
    assert_same_values(tmp_path / "m.gguf", tmp_path / "twin.gguf")
    written = wb.open(tmp_path / "m.gguf")
    assert written["blk.0.attn_q.weight"].encoding == make(kind, (64, 64)).encoding
    wb.convert(written, tmp_path / "back", "f32")
    assert config_of(wb.open(tmp_path / "back")) == config_of(wb.open(twin))


@pytest.mark.parametrize("kind", ["fp8 blocks", "awq"])
def test_floats_are_rounded_to_the_models_type_unless_f32_is_asked_for(tmp_path, kind):
    folder, twin = packed_llama(tmp_path / "m", kind, {"dtype": "bfloat16"})
    report = wb.convert(wb.open(folder, unpack=True), tmp_path / "narrow")
    assert "rounded to bf16" in report.fallbacks[0]
    narrow = wb.open(tmp_path / "narrow")
    np.testing.assert_array_equal(narrow[Q].numpy(), wb.open(twin)[Q].numpy().astype(BF16))
    assert "quantization_config" not in config_of(narrow)
    assert not wb.convert(folder, tmp_path / "wide", "f32").fallbacks
    assert_same_values(tmp_path / "wide", twin)


@pytest.mark.parametrize("kind", SOME)
def test_a_copy_keeps_every_member(tmp_path, kind):
    folder, _ = packed_llama(tmp_path / "m", kind)
    source = wb.open(folder)
    wb.convert(folder, tmp_path / "m.hk")
    wb.convert(tmp_path / "m.hk", tmp_path / "back")
    assert wb.open(tmp_path / "back").fingerprint == source.fingerprint
    assert config_of(wb.open(tmp_path / "back")) == config_of(source)
    wb.convert(folder, tmp_path / "part.hk", {"*.mlp.*": "skip", "lm_head.weight": "f16"})
    assert list(wb.open(tmp_path / "part.hk")) == [name for name in source if ".mlp." not in name]


@pytest.mark.parametrize("kind", SOME)
def test_no_rule_or_selection_parts_codes_from_their_scales(tmp_path, kind):
    packed = make(kind, (32, 64))
    source, out = wb.open(save(tmp_path / "m.hk", packed)), tmp_path / "out.hk"
    codes, *others = (f"layer.{end}" for end in packed.members)

    def values():
        return wb.open(out, unpack=True)["layer.weight"].dequantize()

    for name in others:
        for wish in ("skip", "f16"):
            for rule in ({name: wish}, lambda t: wish if t.name == name else None):  # noqa: B023
                wb.convert(source, out, rule)
                np.testing.assert_array_equal(values(), packed.values)
    for encoding in (None, "f32"):
        wb.convert(source.select(codes), out, encoding)
        np.testing.assert_array_equal(values(), packed.values)
    wb.convert(source, out, {"layer.weight": "skip"})
    assert not wb.open(out)


def test_a_repacked_gguf_is_labelled_with_its_blocks(tmp_path):
    wb.convert(packed_llama(tmp_path / "m", "gptq symmetric")[0], tmp_path / "m.gguf")
    assert wb.open(tmp_path / "m.gguf").metadata["general.file_type"] == 2  # q4_0


def test_a_gguf_keeps_its_scales_until_it_is_re_encoded(tmp_path):
    codes = wb.quantize(np.ones((4, 64), "f4"), "nvfp4")
    wb.save(tmp_path / "m.gguf", {"a.weight": codes, "a.scale": np.float32([0.25])})
    wb.convert(tmp_path / "m.gguf", tmp_path / "copy.gguf")
    assert wb.open(tmp_path / "copy.gguf").fingerprint == wb.open(tmp_path / "m.gguf").fingerprint
    wb.convert(tmp_path / "m.gguf", tmp_path / "out.safetensors", "f32")
    (weight,) = wb.open(tmp_path / "out.safetensors").values()
    np.testing.assert_array_equal(weight.numpy(), codes.dequantize() / 4)


@pytest.mark.parametrize("kind", ["modelopt nvfp4", "compressed nvfp4"])
def test_nvfp4_reaches_a_gguf_as_its_blocks_and_a_scale(tmp_path, kind):
    folder, twin = packed_llama(tmp_path / "m", kind)
    wb.convert(folder, tmp_path / "m.gguf", {"*.o_proj.weight": "f32"})
    wb.convert(twin, tmp_path / "twin.gguf")
    written = wb.open(tmp_path / "m.gguf")
    assert written["blk.0.attn_q.weight"].encoding == "nvfp4"
    assert written["blk.0.attn_q.scale"].shape == (1,)
    assert "blk.0.attn_output.scale" not in written
    assert_same_values(written.unpack(), tmp_path / "twin.gguf", rtol=3e-7)


def test_a_merge_leaves_the_scales_of_the_weights_that_it_does_not_change(tmp_path):
    codes, scale = wb.quantize(np.ones((4, 64), "f4"), "nvfp4"), np.float32([0.25])
    tensors = {"a.weight": codes, "a.scale": scale, "b.weight": codes, "b.scale": scale}
    wb.save(tmp_path / "m.hk", tensors)
    lineage = wb.Lineage(tmp_path / "m.hk")
    lineage.append_lora({"a.weight": (np.ones((1, 64), "f4"), np.ones((4, 1), "f4"))})
    lineage.merge(tmp_path / "m.gguf")
    merged = wb.open(tmp_path / "m.gguf")
    assert [(t.name, t.encoding) for t in merged.values()] == [
        ("a.weight", "f16"),
        ("b.weight", "nvfp4"),
        ("b.scale", "f32"),
    ]
    np.testing.assert_allclose(merged["a.weight"], codes.dequantize() / 4 + 1, rtol=1e-3)


def histories(tmp_path, kind):
    """Of a packed model, and of its twin."""
    for folder in packed_llama(tmp_path / "m", kind):
        wb.convert(folder, folder.with_suffix(".hk"))
        yield wb.Lineage(folder.with_suffix(".hk"))


@pytest.mark.parametrize("kind", SOME)
def test_an_adapter_goes_on_the_values_and_the_base_keeps_its_bytes(tmp_path, kind):
    packed, twin = histories(tmp_path, kind)
    path = adapter(tmp_path, pair(MODULE, 64, 64)[0], target_modules=["q_proj"])
    for name, lineage in {"a": packed, "b": twin}.items():
        lineage.append_lora(path)
        lineage.merge(tmp_path / name)
    assert_same_values(tmp_path / "a", tmp_path / "b")
    assert config_of(wb.open(tmp_path / "a")) == config_of(wb.open(tmp_path / "b"))
    assert packed.checkout("base").fingerprint == wb.open(tmp_path / "m").fingerprint
    assert wb.verify(packed.path).ok
    rows = wb.diff(packed.checkout("base"), packed.checkout()).values()
    assert [row.name for row in rows if row.status != "equal"] == [Q]
    packed.export_adapter(tmp_path / "exported")
    assert wb.open(tmp_path / "exported/adapter_model.safetensors").keys() == (
        wb.open(path / "adapter_model.safetensors").keys()
    )


@pytest.mark.parametrize("kind", ["fp8 blocks", "awq", "bnb nested"])
@pytest.mark.parametrize(
    "change",
    [
        lambda lineage, twin: lineage.append_delta({Q: np.ones((64, 64), "f4")}),
        lambda lineage, twin: lineage.append_delta(twin),
        lambda lineage, twin: lineage.append([op.Copy("other", Q)]),
        lambda lineage, twin: lineage.append([op.Remove(Q)]),
        lambda lineage, twin: lineage.append([op.SetFile("config.json", b"{}")]),
    ],
    ids=["part", "whole", "copy", "remove", "config"],
)
def test_every_operation_means_the_weight_and_not_its_codes(tmp_path, kind, change):
    packed, twin = histories(tmp_path, kind)
    for lineage in (packed, twin):
        change(lineage, tmp_path / "m-twin")
    assert_same_values(packed.checkout(), twin.checkout())
    assert config_of(packed.checkout()) == config_of(twin.checkout())


def test_a_config_that_is_set_after_unpacking_cannot_call_the_floats_packed(tmp_path):
    packed, _ = histories(tmp_path, "fp8 blocks")
    config = packed.checkout().files["config.json"]
    packed.append([op.Add(Q, np.ones((64, 64), "f4")), op.SetFile("config.json", config)])
    packed.merge(tmp_path / "out")
    assert "quantization_config" not in config_of(wb.open(tmp_path / "out"))


@pytest.mark.parametrize("kind", ["bnb nested", "awq"])
def test_an_adapter_with_whole_tensors_exports_as_from_a_float_base(tmp_path, kind):
    keys = pair(MODULE, 64, 64)[0] | {"model.layers.0.mlp.up_proj.weight": np.ones((128, 64), "f4")}
    whole = adapter(tmp_path, keys, target_modules=["q_proj"], modules_to_save=["up_proj"])
    for name, lineage in zip("ab", histories(tmp_path, kind), strict=True):
        lineage.append_lora(whole)
        lineage.export_adapter(tmp_path / name)
        lineage.append_lora({Q: (np.ones((2, 64), "f4"), np.ones((64, 2), "f4"))})
        lineage.export_adapter(tmp_path / f"{name}.gguf")
    for end in ("/adapter_model.safetensors", ".gguf"):
        assert_same_values(f"{tmp_path}/a{end}", f"{tmp_path}/b{end}")


@pytest.mark.parametrize("kind", ["bnb nested", "awq"])
def test_a_merge_is_rounded_once_to_the_models_type(tmp_path, kind):
    folder, twin = packed_llama(tmp_path / "m", kind, {"dtype": "bfloat16"})
    path = adapter(tmp_path, pair(MODULE, 64, 64)[0], target_modules=["q_proj"])
    for source in (folder, twin):
        wb.convert(source, source.with_suffix(".hk"))
        wb.Lineage(source.with_suffix(".hk")).append_lora(path)
    wb.Lineage(folder.with_suffix(".hk")).merge(tmp_path / "out")
    merged, exact = wb.open(tmp_path / "out"), wb.open(twin.with_suffix(".hk"), at="head")
    assert {merged[name].encoding for name in merged if "_proj" in name} == {"bf16"}
    np.testing.assert_array_equal(merged[Q].numpy(), exact[Q].dequantize().astype(BF16))


def test_a_generation_stays_packed_while_no_packed_value_is_needed(tmp_path):
    packed, _ = histories(tmp_path, "fp8 blocks")
    new = make("fp8 blocks", (64, 64), seed=99)
    packed.append_delta({f"{MODULE}.{end}": member for end, member in new.members.items()})
    packed.append([op.Add("model.norm.weight", np.ones(64, "f4"))], on="head")
    assert packed.checkout().keys() == packed.checkout("base").keys()
    np.testing.assert_array_equal(wb.open(packed.path, at="head", unpack=True)[Q], new.values)


def test_a_packed_model_compares_with_its_values(tmp_path):
    folder, twin = packed_llama(tmp_path / "m", "gptq 4")
    assert {difference.status for difference in wb.diff(folder, twin).values()} == {"equal"}
    for name in ("m.gguf", "m.hk"):
        wb.convert(wb.open(folder, unpack=True), tmp_path / name)
        assert wb.verify(tmp_path / name, folder).ok
    wb.convert(wb.open(folder, unpack=True), tmp_path / "unpacked.hk")
    assert wb.verify(tmp_path / "unpacked.hk", folder).ok


def test_the_command_line_unpacks_on_request(tmp_path, capsys):
    path = save(tmp_path / "m", make("awq", (8, 64)))
    assert main(["inspect", str(path), "--unpack"]) == 0
    shown = capsys.readouterr().out
    assert "layer.weight" in shown and "qweight" not in shown


def test_stacked_weights_keep_a_factor_each_and_joined_rows_do_not(tmp_path):
    parts = [make("modelopt nvfp4", (4, 64), seed) for seed in range(3)]
    weights = [
        wb.open(save(tmp_path / f"{i}", part), unpack=True)["layer.weight"]
        for i, part in enumerate(parts)
    ]
    joined, values = wb.concat(weights), np.stack([part.values for part in parts])
    wb.save(tmp_path / "m.gguf", {"a.weight": joined.reshape((3, 4, 64)), "b.weight": joined})
    written = wb.open(tmp_path / "m.gguf")
    assert {t.name: t.encoding for t in written.values()} == {
        "a.weight": "nvfp4",
        "a.scale": "f32",
        "b.weight": "f32",
    }
    np.testing.assert_allclose(written.unpack()["a.weight"], values, rtol=3e-7)
    np.testing.assert_array_equal(written["b.weight"], values.reshape(12, 64))


def test_renaming_unpacks_first(tmp_path):
    packed = make("fp8 blocks", (8, 64))
    renamed = wb.open(save(tmp_path / "m", packed)).rename({"layer.weight": "w"})
    assert list(renamed) == ["w"]
    np.testing.assert_array_equal(renamed["w"], packed.values)
