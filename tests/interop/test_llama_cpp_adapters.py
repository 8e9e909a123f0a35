"""Adapters that llama.cpp runs with --lora give PEFT's logits."""

import pytest
import torch
from peft import LoraConfig, get_peft_model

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

pytestmark = [needs_llama_cpp, pytest.mark.filterwarnings("ignore:.*fan_in_fan_out")]

TEXT = MIXED_TEXT[:60]
PROJECTIONS = ["q_proj", "k_proj", "v_proj", "down_proj"]
CASES = {
    "llama": {
        "target_modules": [*PROJECTIONS, "embed_tokens", "lm_head"],
        "use_rslora": True,
        "rank_pattern": {"k_proj": 2},
        "alpha_pattern": {"v_proj": 3},
    },
    "qwen2": {"target_modules": PROJECTIONS},
    "gpt2": {"target_modules": ["c_attn", "c_proj"]},
}


def adapted(folder, model_type, **config):
    model = get_peft_model(tiny_model(folder / "hf", model_type), LoraConfig(r=4, **config)).eval()
    for name, parameter in model.named_parameters():
        if "lora_" in name:
            parameter.data = torch.randn_like(parameter) * 0.1
    model.save_pretrained(folder / "peft", save_embedding_layers=False)
    wb.convert(folder / "hf", folder / "base.gguf")
    return model


@pytest.mark.parametrize("model_type", CASES)
def test_every_kind_of_base_exports_merges_and_imports(model_type, tmp_path):
    model = adapted(tmp_path, model_type, **CASES[model_type])
    base, lora, merged = (tmp_path / f"{name}.gguf" for name in ("base", "lora", "merged"))
    tokens, plain = logits(base, TEXT)
    expected = torch_logits(model, tokens)
    assert relative_error(plain, expected) > 0.1

    for index, (source, names) in enumerate([(base, None), ("hf", None), ("hf", "gguf")]):
        wb.convert(tmp_path / source, tmp_path / f"{index}.hk", names=names)
        lineage = wb.Lineage(tmp_path / f"{index}.hk")
        lineage.append_lora(tmp_path / "peft")
        lineage.export_adapter(lora)
        assert relative_error(logits(base, TEXT, "--lora", lora)[1], expected) < 2e-3
        lineage.append_lora(lora)
        lineage.merge(merged)
        assert relative_error(logits(merged, TEXT)[1], expected) < 2e-3


def test_an_alpha_in_the_file_scales_as_in_llama_export_lora(tmp_path):
    adapted(tmp_path, "llama", target_modules=PROJECTIONS, rank_pattern={"k_proj": 2})
    base, lora, theirs = (tmp_path / f"{name}.gguf" for name in ("base", "lora", "theirs"))
    wb.convert(base, tmp_path / "m.hk")
    lineage = wb.Lineage(tmp_path / "m.hk")
    lineage.append_lora(tmp_path / "peft")
    lineage.export_adapter(lora)
    wb.set_metadata(lora, {"adapter.lora.alpha": 6.0})
    lineage.append_lora(lora)
    run("llama-export-lora", "-m", base, "--lora", lora, "-o", theirs, "-t", 1)
    assert max(row.max_error for row in wb.diff(lineage.checkout(), theirs).values()) < 1e-3  # f16
    assert max(row.max_error for row in wb.diff(lineage.checkout(1), theirs).values()) > 0.1
