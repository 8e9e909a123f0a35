"""Extracted adapters, as PEFT loads them."""

import peft
import pytest
import torch

import tiny_models
import weightbox as wb
from tiny_models import logits


def tune(model):
    """Changes every parameter: the matrices by rank 3, so that extracting can be exact."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += 0.05 * torch.randn_like(parameter)
            else:
                *stack, rows, columns = parameter.shape
                parameter += 0.02 * torch.randn(*stack, rows, 3) @ torch.randn(*stack, 3, columns)
    return model


def grow(model):
    model.resize_token_embeddings(43, mean_resizing=False)


def untie(model):
    model.config.tie_word_embeddings = False
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().clone())


def saved(folder, kind, change=None):
    model = tiny_models.build(kind)
    model.save_pretrained(folder / "base")
    if change:
        change(model)
    tune(model).save_pretrained(folder / "tuned")
    return model


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize(
    ("kind", "change"),
    [
        *(
            (kind, None)
            for kind in ("llama", "tied", "qwen2", "gpt2", "gpt_neox", "bert", "t5", "bart")
        ),
        *((kind, None) for kind in ("mixtral", "qwen3_moe")),
        ("llama", grow),
        ("tied", grow),
        ("tied", untie),
        ("gpt_oss", None),
    ],
)
def test_peft_runs_the_fine_tune(tmp_path, kind, change):
    tuned = saved(tmp_path, kind, change)
    adapter = wb.extract_lora(tmp_path / "base", tmp_path / "tuned", 4)
    adapter.save(tmp_path / "adapter")
    base = type(tuned).from_pretrained(tmp_path / "base")
    if change is grow:
        grow(base)
    loaded = peft.PeftModel.from_pretrained(base, tmp_path / "adapter")
    torch.testing.assert_close(logits(loaded), logits(tuned), atol=1e-4, rtol=0)
    for given in (adapter, tmp_path / "adapter"):
        merged = wb.open(tmp_path / "base", adapters=[given]).to_transformers()
        torch.testing.assert_close(logits(merged), logits(tuned), atol=1e-4, rtol=0)


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize("kind", ["mixtral", "qwen3_moe"])
def test_peft_takes_some_experts_of_unlike_ranks(tmp_path, kind):
    tuned = saved(tmp_path, kind)
    select = ["*layers.0.*experts.1.*", "*layers.1.*.gate.weight", "*q_proj*"]
    with pytest.warns(wb.LossWarning, match="leaves out"):
        adapter = wb.extract_lora(tmp_path / "base", tmp_path / "tuned", energy=0.8, select=select)
    assert len({target.rank for target in adapter.targets.values()}) > 1
    adapter.save(tmp_path / "adapter")
    base = type(tuned).from_pretrained(tmp_path / "base")
    loaded = peft.PeftModel.from_pretrained(base, tmp_path / "adapter")
    merged = wb.open(tmp_path / "base", adapters=[adapter]).to_transformers()
    torch.testing.assert_close(logits(loaded), logits(merged), atol=1e-4, rtol=0)
