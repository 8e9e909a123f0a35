"""The types that llama.cpp needs, of tensors and of metadata."""

import numpy as np
import pytest

import weightbox as wb
from language_models import llama
from models import weights
from weightbox.cli import main


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def losses(source, *arguments, **options):
    return wb.convert(source, "out.gguf", *arguments, dry_run=True, **options).losses


@pytest.mark.parametrize("encoding", ["q8_1", "q8_k", "f64", {"*ffn_up*": "q8_1"}])
def test_a_type_that_llama_cpp_crashes_on_is_a_loss(encoding):
    (loss,) = losses(llama("hf", width=256, inner=256, layers=1), encoding)
    assert "will crash" in loss
    assert loss.endswith('mix="q8_0"')


@pytest.mark.parametrize("tied", [False, True])
def test_a_head_of_four_bits_is_a_loss_that_names_the_mix(tied):
    folder = llama("hf", width=256, inner=256, layers=1, tied=tied)
    for encoding, mix in {
        "q4_0": "q4_0",
        "q4_1": "q4_1",
        "q3_k": "q3_k_m",
        "mxfp4": "q4_k_m",
    }.items():
        (loss,) = losses(folder, encoding)
        assert ("token_embd" if tied else "'output.weight'") in loss
        assert loss.endswith(f'mix="{mix}"')
        assert not losses(folder, mix=mix)
    assert not losses(folder, "q5_0")
    assert not losses(folder, {None: "q4_0", "token_embd.*" if tied else "output.*": "q6_k"})


def test_a_head_that_is_only_copied_or_gives_no_logits_is_no_loss():
    with pytest.warns(wb.LossWarning, match="the head"):
        wb.convert(llama("hf", tied=True), "small.gguf", "q4_0")
    assert not losses("small.gguf")
    wb.convert("hf", "embedder.gguf")
    wb.set_metadata("embedder.gguf", {"llama.pooling_type": 1})
    assert not losses("embedder.gguf", "q4_0")


def test_quantizing_twice_is_a_loss_and_drops_the_old_calibrations_keys():
    wb.convert(llama("hf", width=256, inner=256, layers=1), "first.gguf", "q8_0")
    wb.set_metadata("first.gguf", {"quantize.imatrix.file": "old", "quantize.imatrix.dataset": "x"})
    with pytest.warns(wb.LossWarning, match="9 tensors were quantized already.*from q8_0 to q"):
        wb.convert("first.gguf", "second.gguf", "q4_k_m")
    assert not [key for key in wb.open("second.gguf").metadata if key.startswith("quantize.")]

    wb.convert("first.gguf", "copy.gguf", "q8_0")
    assert wb.open("copy.gguf").metadata["quantize.imatrix.file"] == "old"
    assert not losses("first.gguf", "f16")


KEYS = [
    ("llama.rope.scaling.factor", 4, "4.0", "f32", 4),
    ("llama.rope.scaling.original_context_length", 8192.0, "8192", "u32", 8192),
    ("llama.attention.causal", 0, "False", "bool", False),
    ("tokenizer.ggml.add_bos_token", 1, "true", "bool", True),
    ("tokenizer.ggml.eot_token_id", 3, " 3\n", "u32", 3),
    ("general.sampling.top_k", 40, "40", "i32", 40),
    ("general.sampling.temp", 1, "1e0", "f32", 1),
    ("general.version", 2, "2", "string", "2"),
    ("llama.rope.dimension_sections", [2, 2], "[2, 2]", "array[i32]", [2, 2]),
    ("llama.swiglu_clamp_exp", [7, 7], "[7, 7]", "array[f32]", [7, 7]),
]


def stored(key, path="m.gguf"):
    metadata = wb.open(path).metadata
    return metadata.type(key), metadata[key]


def model(**metadata):
    wb.save("m.gguf", {"w": weights(2)}, {"general.architecture": "llama"} | metadata)


@pytest.mark.parametrize(("key", "number", "text", "kind", "expected"), KEYS)
def test_a_well_known_key_gets_its_type(key, number, text, kind, expected):
    for value in (number, text):
        model(**{key: value})
        assert stored(key) == (kind, expected)
        model()
        wb.set_metadata("m.gguf", {key: value})
        assert stored(key) == (kind, expected)
    model()
    assert main(["meta", "m.gguf", key, text]) == 0
    assert stored(key) == (kind, expected)


def test_a_key_set_in_another_format_gets_its_type_in_a_gguf():
    key = "llama.rope.scaling.factor"
    wb.save("m.hk", {"w": weights(2)}, {"general.architecture": "llama", key: "2.5"})
    wb.convert("m.hk", "m.gguf")
    assert stored(key) == ("f32", 2.5)


def test_a_type_that_was_asked_for_stays_until_a_plain_number_replaces_it():
    key = "llama.rope.scaling.factor"
    for edit in (
        lambda: wb.set_metadata("m.gguf", {key: 4}),
        lambda: main(["meta", "m.gguf", key, "4"]),
    ):
        model(**{key: np.uint32(4), "qwen2.rope.scaling.factor": "4", "llama.mine": 4})
        assert stored(key) == ("u32", 4)
        edit()
        assert stored(key) == ("f32", 4)
    assert stored("qwen2.rope.scaling.factor") == ("string", "4")
    assert stored("llama.mine") == ("u32", 4)


@pytest.mark.parametrize("value", ["long", -1, 1.5, 2**32, ""])
def test_a_value_that_is_not_of_its_keys_type_is_refused(value):
    model()
    with pytest.raises(wb.UnsupportedError, match=r"context_length.*type u32"):
        wb.set_metadata("m.gguf", {"llama.context_length": value})
    assert "llama.context_length" not in wb.open("m.gguf").metadata

    with pytest.warns(wb.LossWarning, match="type u32"):
        model(**{"llama.context_length": value})
    wb.set_metadata("m.gguf", {"general.name": "still editable"})
