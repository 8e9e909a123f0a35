"""Adapters and deltas on bases that are quantized, rotated, spelt otherwise or saved wrongly."""

import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import weightbox as wb
from language_models import gpt2, interleaved, llama
from models import weights
from peft_folders import HEAD, K, Q, adapter, assert_exports, history, pair, tensors
from weightbox.cli import main

OLDER = Path(__file__).parent.parent / "fixtures" / "peft-on-gguf-v1.hk"


def gguf_history(folder, encoding=None, **options):
    source = llama(folder / "hf", dtype=np.float32, **options)
    wb.convert(source, folder / "base.gguf", encoding)
    wb.convert(folder / "base.gguf", folder / "m.hk")
    return wb.open(source), wb.Lineage(folder / "m.hk")


@pytest.mark.parametrize("encoding", ["f16", "q8_0", "q5_0"])
def test_a_frozen_layer_beside_its_lora_is_not_exported(encoding, tmp_path):
    source, lineage = gguf_history(tmp_path, encoding)
    head, keys = source["lm_head.weight"].numpy(), pair(HEAD, 12, 32)[0]
    frozen = {"model.embed_tokens.weight": source["model.embed_tokens.weight"].numpy()}
    lineage.append_lora(adapter(tmp_path, keys | frozen | {f"{HEAD}.base_layer.weight": head}))
    lineage.export_adapter(tmp_path / "lora.gguf")
    assert set(wb.open(tmp_path / "lora.gguf")) == {"output.weight.lora_a", "output.weight.lora_b"}

    for more, config in (
        ({f"{HEAD}.base_layer.weight": head * 1.5}, {}),
        (frozen, {"modules_to_save": ["embed_tokens"]}),
    ):
        lineage.append_lora(adapter(tmp_path, keys | more, **config))
        with pytest.raises(wb.UnsupportedError, match="not a replacement"):
            lineage.export_adapter(tmp_path / "lora.gguf")


def test_a_saved_norm_stays_wide_enough_for_llama_cpp(tmp_path):
    _, lineage = gguf_history(tmp_path)
    norm = weights(32).astype(ml_dtypes.bfloat16)
    keys = pair(Q, 32, 32)[0] | {"model.norm.weight": norm}
    path = adapter(tmp_path, keys, modules_to_save=["norm"])
    lineage.append_lora(path)
    stored = lineage.checkout()["output_norm.weight"]
    assert stored.encoding == "f32" and np.array_equal(stored, norm)
    assert_exports(lineage, path)


def test_rotated_weights_take_no_adapter(tmp_path):
    _, lineage = gguf_history(tmp_path)
    wb.set_metadata(lineage.path, {"prism.hadamard.block_size": 32})
    for append in (
        lambda: lineage.append_lora(adapter(tmp_path, pair(Q, 32, 32)[0])),
        lambda: lineage.append_lora({"blk.0.attn_q.weight": (weights(2, 32), weights(32, 2))}),
        lambda: lineage.append_delta({f"{Q}.weight": weights(32, 32)}),
    ):
        with pytest.raises(wb.UnsupportedError, match=r"rotated.*prism\.hadamard\.block_size"):
            append()
    assert lineage.log() == []
    lineage.append_delta({"blk.0.attn_q.weight": weights(32, 32)})


@pytest.mark.parametrize("prefix", ["", "base_model.model."])
def test_a_model_saved_with_its_lora_unmerged(prefix, tmp_path):
    source, lineage = gguf_history(tmp_path)
    keys, product = pair(Q, 32, 32, kind="lora_{}.default.weight")
    state = {name.replace(Q, f"{Q}.base_layer"): tensor for name, tensor in source.items()} | keys
    saved = tmp_path / "saved"
    wb.save(saved, {prefix + name: state[name] for name in state}, files=source.files)
    for call in (
        lambda: wb.convert(saved, tmp_path / "out.gguf"),
        lambda: wb.convert(saved, tmp_path / "out.gguf", {"*lora*": "skip"}),
        lambda: lineage.append_delta(saved),
    ):
        with pytest.raises(wb.Error, match=r"unmerged LoRA.*merge_and_unload") as caught:
            call()
        assert "skip" not in str(caught.value)
    lineage.append_lora(wb.open(saved), config={"r": 2, "lora_alpha": 2})
    wanted = interleaved(source[f"{Q}.weight"].numpy() + product, 4)
    np.testing.assert_allclose(lineage.checkout()["blk.0.attn_q.weight"], wanted, atol=1e-5)


@pytest.mark.parametrize(("old", "new"), [("", "transformer."), ("transformer.", "")])
def test_a_whole_model_is_coded_against_the_same_weights_under_another_root(old, new, tmp_path):
    wb.convert(gpt2(tmp_path / "old", old, np.float32), tmp_path / "m.hk")
    tuned = wb.open(gpt2(tmp_path / "new", new, np.float32))
    assert not main(["append", str(tmp_path / "m.hk"), str(tmp_path / "new")])
    lineage = wb.Lineage(tmp_path / "m.hk")
    assert lineage.checkout().fingerprint == tuned.fingerprint
    assert lineage.head.nbytes < sum(tensor.nbytes for tensor in tuned.values()) / 4


def older_adapter(folder):
    vectors = ("base_layer.bias", "lora_B.bias", "lora_magnitude_vector")
    keys = pair(K, 16, 32)[0] | tensors({f"{K}.{name}": (16,) for name in vectors})
    return adapter(folder, keys, use_dora=True, lora_bias=True, bias="lora_only")


def write_older_history(folder):
    shapes = {"blk.0.attn_k.weight": (16, 32), "blk.0.attn_k.bias": (16,)}
    metadata = {"general.architecture": "llama", "llama.attention.head_count": 2}
    lineage = history(folder, tensors(shapes | {"token_embd.weight": (10, 32)}), metadata=metadata)
    lineage.append_lora(older_adapter(folder))
    return lineage


def test_a_record_whose_notes_have_the_stored_names_still_exports(tmp_path):
    """The fixture was made by `write_older_history` when notes had that form."""
    lineage = wb.Lineage(shutil.copy(OLDER, tmp_path))
    assert any("as" in recipe for recipe in lineage.head.details["peft"]["keys"].values())
    assert_exports(lineage, older_adapter(tmp_path))
    assert wb.diff(write_older_history(tmp_path).checkout(), lineage.checkout()).equal
