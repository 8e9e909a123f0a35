"""Importing and exporting llama.cpp's adapter files."""

import json

import numpy as np
import pytest

import weightbox as wb
from language_models import K, gpt2, interleaved, llama
from models import weights
from weightbox.operations import Add, LowRank, Rescale

GGUF_K = "blk.0.attn_k.weight"
A, B = weights(2, 32, seed=1), weights(16, 2, seed=2)
HEADER = {"general.architecture": "llama", "general.type": "adapter", "adapter.type": "lora"}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def base(kind="gguf", **options):
    """As from a GGUF, with Hugging Face's names, or with GGUF's names but the rows unmoved."""
    llama("hf", dtype=np.float32, **options)
    wb.convert("hf", "base.gguf")
    source = "base.gguf" if kind == "gguf" else "hf"
    wb.convert(source, "m.hk", names="gguf" if kind == "neox" else None)
    return wb.Lineage("m.hk")


def update_in_gguf(lineage, name):
    lineage.merge("merged.gguf")
    return wb.open("merged.gguf")[name].numpy() - wb.open("base.gguf")[name].numpy()


@pytest.mark.parametrize("kind", ["gguf", "hf", "neox"])
def test_bs_rows_follow_ks_from_peft_to_llama_cpp_and_back(kind):
    lineage = base(kind)
    stem = f"base_model.model.{K.removesuffix('.weight')}"
    config = json.dumps({"peft_type": "LORA", "r": 2, "lora_alpha": 6}).encode()
    factors = {f"{stem}.lora_A.weight": A, f"{stem}.lora_B.weight": B}
    wb.save("peft", factors, files={"adapter_config.json": config})
    lineage.append_lora("peft")
    expected = interleaved(3 * B, 2)
    assert np.allclose(update_in_gguf(lineage, GGUF_K), expected @ A, atol=1e-5)

    lineage.export_adapter("lora.gguf")
    lora = wb.open("lora.gguf")
    assert dict(lora.metadata) == HEADER | {"adapter.lora.alpha": 0}
    assert np.array_equal(lora[f"{GGUF_K}.lora_a"], A)
    assert np.array_equal(lora[f"{GGUF_K}.lora_b"], expected)

    lineage.append_lora("lora.gguf")
    assert np.allclose(update_in_gguf(lineage, GGUF_K), expected @ A, atol=1e-5)


@pytest.mark.parametrize(("alpha", "scale"), [({}, 1), ({"adapter.lora.alpha": 5.0}, 2.5)])
def test_the_scale_is_alpha_over_the_rank_or_else_one(alpha, scale):
    lineage, rows, columns = base(), weights(12, 2), weights(32, 2)
    factors = {"token_embd.weight.lora_a": rows, "token_embd.weight.lora_b": columns}
    wb.save("lora.gguf", factors, HEADER | alpha)
    lineage.append_lora("lora.gguf")
    found = update_in_gguf(lineage, "token_embd.weight")
    assert np.allclose(found, scale * rows @ columns.T, atol=1e-5)


def test_updates_of_one_tensor_become_one_pair():
    lineage = base()
    lineage.append([LowRank(GGUF_K, A, B, 2.0), LowRank(GGUF_K, B.T, A.T, -0.5, transposed=True)])
    lineage.export_adapter("lora.gguf")
    a, b = (tensor.numpy() for tensor in wb.open("lora.gguf").values())
    assert np.allclose(b @ a, 1.5 * B @ A, atol=1e-5)


@pytest.mark.parametrize(
    ("operation", "text"),
    [
        (Rescale(GGUF_K, weights(16)), "DoRA.*attn_k"),
        (Add("output_norm.weight", weights(32)), "full update.*output_norm"),
        (LowRank("token_embd.weight", A, weights(12, 2)), "token_embd.*serves as the head"),
    ],
)
def test_what_the_file_cannot_hold_is_refused_by_name(operation, text, tmp_path):
    lineage = base(tied=True)
    lineage.append([LowRank(GGUF_K, A, B), operation])
    with pytest.raises(wb.UnsupportedError, match=text):
        lineage.export_adapter("lora.gguf")
    assert not (tmp_path / "lora.gguf").exists()


def test_an_update_that_llama_cpp_would_ignore_is_refused():
    wb.convert(gpt2("hf"), "m.hk")
    lineage = wb.Lineage("m.hk")
    lineage.append_lora({"wpe.weight": (A, weights(64, 2))})
    with pytest.raises(wb.UnsupportedError, match=r"wpe.*position"):
        lineage.export_adapter("lora.gguf")


@pytest.mark.parametrize(
    ("metadata", "tensors", "error", "text"),
    [
        ({"general.type": "model"}, {}, wb.UnsupportedError, "append_delta"),
        ({"general.architecture": "qwen2"}, {}, wb.UnsupportedError, "for 'qwen2'"),
        ({"adapter.type": "control_vector"}, {}, wb.UnsupportedError, "control_vector"),
        ({"adapter.alora.invocation_tokens": [1]}, {}, wb.UnsupportedError, "aLoRA"),
        ({"adapter.lora.alpha": [8.0]}, {}, wb.FormatError, "alpha"),
        ({}, {"output_norm.weight": weights(32)}, wb.UnsupportedError, "output_norm"),
        ({}, {"blk.1.attn_k.weight.lora_a": A}, wb.FormatError, "both"),
        (
            {},
            {"blk.7.x.weight.lora_a": A, "blk.7.x.weight.lora_b": A.T},
            KeyError,
            "matches no tensor",
        ),
        ({}, {f"{GGUF_K}.lora_b": weights(20, 2)}, ValueError, "k_proj"),
    ],
)
def test_a_bad_file_is_refused_and_changes_nothing(metadata, tensors, error, text):
    lineage, pair = base("hf"), {f"{GGUF_K}.lora_a": A, f"{GGUF_K}.lora_b": B}
    wb.save("lora.gguf", pair | tensors, HEADER | metadata)
    with pytest.raises(error, match=text):
        lineage.append_lora("lora.gguf")
    assert not lineage.log()
