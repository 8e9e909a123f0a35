"""llama.cpp's mixes, its f32 tensors and the keys that label a quantized file."""

import numpy as np
import pytest

import weightbox as wb
from language_models import gpt2, llama
from models import weights


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    return llama(tmp_path_factory.mktemp("deep") / "hf", width=256, inner=256, layers=16)


def encodings(report):
    return {row.name.removesuffix(".weight"): row.encoding for row in report.tensors}


def bits(chosen, role):
    return "".join(chosen[f"blk.{layer}.{role}"][1] for layer in range(16))


@pytest.mark.parametrize(
    ("mix", "file_type", "value", "down", "output"),
    [
        ("q3_k_m", 12, "5544444444444444", "5444444444444444", "q4_k"),
        ("q4_k_s", 14, "5555444444444444", "5544444444444444", "q4_k"),
        ("Q4_K_M", 15, "6644644644644666", "6644644644644666", "q4_k"),
        ("q5_k_m", 17, "6655655655655666", "6655655655655666", "q5_k"),
    ],
)
def test_each_tensor_gets_llama_cpps_type(deep, tmp_path, mix, file_type, value, down, output):
    report = wb.convert(deep, tmp_path / "m.gguf", mix)
    chosen, metadata = encodings(report), wb.open(tmp_path / "m.gguf").metadata
    assert (bits(chosen, "attn_v"), bits(chosen, "ffn_down")) == (value, down)
    assert (chosen["output"], chosen["blk.3.attn_output"]) == ("q6_k", output)
    assert chosen["token_embd"] == chosen["blk.0.ffn_up"] == mix[:4].lower()
    assert {encoding for name, encoding in chosen.items() if "norm" in name} == {"f32"}
    assert (metadata["general.file_type"], metadata["general.quantization_version"]) == (
        file_type,
        2,
    )
    assert not report.fallbacks


def test_rows_of_896_get_stated_fallbacks_before_anything_is_written(tmp_path):
    folder = llama(tmp_path / "hf", width=896, inner=48, layers=1, tied=True)
    plan = wb.convert(folder, tmp_path / "m.gguf", "q4_k_m", dry_run=True)
    assert not (tmp_path / "m.gguf").exists()
    chosen = encodings(plan)
    roles = ("token_embd", "blk.0.attn_q", "blk.0.attn_v", "blk.0.ffn_down")
    assert [chosen[role] for role in roles] == ["q8_0", "q5_0", "q8_0", "f16"]
    assert len(plan.fallbacks) == 3
    assert plan.fallbacks[0].endswith(
        "is q5_0 instead of q4_k: its rows of 896 are not whole blocks of 256 "
        "(likewise 4 more tensors)"
    )
    written = wb.convert(folder, tmp_path / "m.gguf", "q4_k_m")
    assert (encodings(written), written.nbytes) == (chosen, plan.nbytes)

    plain = wb.convert(folder, tmp_path / "m.gguf", "q4_k")
    assert {row.encoding for row in plain.tensors} == {"bf16", "f32"}
    assert all("stays bf16" in line for line in plain.fallbacks)
    assert wb.open(tmp_path / "m.gguf").metadata["general.file_type"] == 32  # still bf16


@pytest.mark.parametrize(("encoding", "file_type"), [("f32", 0), ("f16", 1), ("q8_0", 7)])
def test_a_plain_encoding_leaves_what_llama_cpp_needs_in_f32(tmp_path, encoding, file_type):
    chosen = encodings(wb.convert(gpt2(tmp_path / "hf"), tmp_path / "m.gguf", encoding))
    assert chosen["token_embd"] == chosen["blk.0.attn_qkv"] == encoding
    assert chosen["position_embd"] == chosen["blk.0.attn_qkv.bias"] == "f32"
    assert wb.open(tmp_path / "m.gguf").metadata["general.file_type"] == file_type


def test_a_glob_does_not_take_the_norms_out_of_f32(tmp_path):
    report = wb.convert(llama(tmp_path / "hf"), tmp_path / "m.gguf", {"blk.*": "q8_0"})
    assert encodings(report)["blk.0.attn_norm"] == "f32"
    (line,) = report.fallbacks
    assert line.endswith("cannot run a vector in q8_0 (likewise 3 more tensors)")
    assert wb.open(tmp_path / "m.gguf").metadata["general.file_type"] == 7


def test_globs_make_exceptions_to_a_mix(deep, tmp_path):
    rules = {None: "q4_k_m", "lm_head.*": "q8_0", "token_embd.*": None}
    chosen = encodings(wb.convert(deep, tmp_path / "m.gguf", rules))
    roles = ("output", "token_embd", "blk.0.attn_q", "blk.0.attn_v")
    assert [chosen[role] for role in roles] == ["q8_0", "bf16", "q4_k", "q6_k"]
    assert wb.open(tmp_path / "m.gguf").metadata["general.file_type"] == 15


def test_a_rule_that_does_not_fit_falls_back_as_the_mix_would(tmp_path):
    folder = llama(tmp_path / "hf", width=64, layers=1)
    rules = {None: "q4_k_m", "*ffn_up*": "q5_k", "*ffn_gate*": "iq4_xs"}
    chosen = encodings(wb.convert(folder, tmp_path / "m.gguf", rules))
    assert (chosen["blk.0.ffn_up"], chosen["blk.0.ffn_gate"]) == ("q5_1", "iq4_nl")


def test_mix_takes_the_names_that_are_encodings_too(deep, tmp_path):
    def plan(path, **options):
        return encodings(wb.convert(deep, tmp_path / path, dry_run=True, **options))

    assert plan("m.gguf", mix="Q4_0")["output"] == "q6_k"
    assert plan("m.gguf", encoding="q4_0")["output"] == "q4_0"
    assert plan("m.hk", mix="q4_k") == plan("m.gguf", encoding="q4_k_m")
    assert plan("m.gguf", mix="q4_0", encoding={"lm_head.*": "q8_0"})["output"] == "q8_0"
    with pytest.raises(ValueError, match=r"no mix 'q4_k_xl'.*q4_k_m"):
        plan("m.gguf", mix="q4_k_xl")
    with pytest.raises(ValueError, match="give one of them"):
        plan("m.gguf", mix="q4_0", encoding="f16")


def test_other_models_get_no_label(tmp_path):
    wb.save(tmp_path / "m.gguf", {"table": weights(2, 32)}, encoding="q8_0")
    assert not wb.open(tmp_path / "m.gguf").metadata


def test_a_mix_is_refused_where_it_means_nothing(deep, tmp_path):
    with pytest.raises(wb.UnsupportedError, match='names="gguf"'):
        wb.convert(deep, tmp_path / "m.hk", "q4_k_m", names="keep")
    with pytest.raises(wb.UnsupportedError, match="has no code"):
        wb.convert(deep, tmp_path / "out", "q4_k_m")
    with pytest.raises(ValueError, match="is a mix"):
        wb.convert(deep, tmp_path / "m.gguf", {"*": "q4_k_m"})


def test_a_light_update_of_a_4_bit_base_becomes_float_or_reports_what_survived(tmp_path):
    folder = llama(tmp_path / "hf", width=256, inner=256, layers=1)
    wb.convert(folder, tmp_path / "m.hk", "q4_k_m", names="gguf")
    base, lineage, name = (
        wb.open(tmp_path / "m.hk"),
        wb.Lineage(tmp_path / "m.hk"),
        "blk.0.attn_q.weight",
    )
    lineage.append_lora({name: (weights(4, 256) / 100, weights(256, 4, seed=1) / 100)})

    lineage.merge(tmp_path / "float.gguf")
    merged = wb.open(tmp_path / "float.gguf")
    assert (base[name].encoding, merged[name].encoding) == ("q4_k", "f16")
    assert np.array_equal(merged["blk.0.ffn_up.weight"].raw, base["blk.0.ffn_up.weight"].raw)

    with pytest.warns(wb.LossWarning, match="rounding erases"):
        report = lineage.merge(tmp_path / "small.gguf", encoding="q4_k_m")
    (row,) = (row for row in report.tensors if row.survived is not None)
    assert (row.name, row.encoding) == (name, "q4_k")
    assert row.survived < 0.9
