"""Combined models beside mergekit's, and combined adapters beside PEFT's and in llama.cpp."""

import numpy as np
import pytest
import torch
from mergekit.config import MergeConfiguration
from mergekit.merge import run_merge
from mergekit.options import MergeOptions
from peft import LoraConfig, PeftModel, get_peft_model

import llama_tools
import weightbox as wb
from test_peft import VARIANTS, adapted, assert_close, merged
from tiny_models import logits, perturb, start

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

WEIGHTS = [0.7, 0.5, -0.3]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """A base and three fine-tunes, all in bf16, where many changes are equal."""
    folder = tmp_path_factory.mktemp("models")
    model = llama_tools.tiny_model(folder / "base", tie_word_embeddings=True).bfloat16()
    model.save_pretrained(folder / "base")
    for seed, name in enumerate("abc"):
        tuned = type(model).from_pretrained(folder / "base")
        torch.manual_seed(seed)
        perturb(tuned).save_pretrained(folder / name)
    return [folder / name for name in ("base", "a", "b", "c")]


def floats(model):
    return {name: wb.quantize(tensor, "f32").numpy() for name, tensor in model.items()}


def both(out, models, method, weights=None, base=None, **options):
    """Our result and mergekit's."""
    each = [{"weight": weight} for weight in weights] if weights else [{}] * len(models)
    config = {
        "merge_method": method,
        "models": [{"model": str(m), "parameters": p} for m, p in zip(models, each, strict=True)],
        "base_model": base and str(base),
        "parameters": options,
        "dtype": "float32",
    }
    how = MergeOptions(quiet=True, random_seed=99, copy_tokenizer=False, write_model_card=False)
    run_merge(MergeConfiguration.model_validate(config), str(out), how)
    ours = floats(wb.combine(models, method, weights, base=base, **options))
    theirs = floats(wb.open(out))
    assert ours.keys() == theirs.keys() - {"lm_head.weight"}
    return ours, theirs


@pytest.mark.parametrize("options", [{}, {"normalize": True}, {"normalize": False}], ids=str)
@pytest.mark.parametrize(
    "method", ["linear", "task_arithmetic", "ties", "dare_linear", "dare_ties"]
)
def test_methods_that_keep_everything(method, options, folders, tmp_path):
    base = None if method == "linear" else folders[0]
    ours, theirs = both(tmp_path, folders[1:], method, [0.75, 0.5, -0.375], base, **options)
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], 0, 1e-6, err_msg=name)


def test_slerp(folders, tmp_path):
    ours, theirs = both(tmp_path, folders[2:3], "slerp", base=folders[1], t=0.3)
    straight = floats(wb.combine(folders[1:3], weights=[0.7, 0.3]))
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], 0, 2e-6, err_msg=name)
        assert np.abs(ours[name] - straight[name]).max() > 1e-4


@pytest.mark.parametrize("density", [0.1, 0.6])
def test_ties_but_for_values_at_the_threshold(density, folders, tmp_path):
    ours, theirs = both(tmp_path, folders[1:], "ties", WEIGHTS, folders[0], density=density)
    base, *tuned = (floats(wb.open(folder)) for folder in folders)
    compared = []
    for name in ours:
        sizes = [np.abs(model[name] - base[name]) for model in tuned]
        keep = max(1, int(density * base[name].size))
        is_clear = np.all([size != np.sort(size, axis=None)[-keep] for size in sizes], axis=0)
        np.testing.assert_allclose(ours[name][is_clear], theirs[name][is_clear], 0, 1e-6)
        compared += list(is_clear.flat)
    assert np.mean(compared) > 0.9


@pytest.mark.parametrize("method", ["dare_linear", "dare_ties"])
def test_dare_in_distribution(method, folders, tmp_path):
    results = both(tmp_path, folders[1:], method, WEIGHTS, folders[0], density=0.3)
    base = floats(wb.open(folders[0]))
    ours, theirs = (np.concatenate([(r[name] - base[name]).flat for name in base]) for r in results)
    assert (ours == 0).mean() == pytest.approx((theirs == 0).mean(), abs=0.01)
    shares = [0.01, 0.05, 0.15, 0.85, 0.95, 0.99]
    np.testing.assert_allclose(np.quantile(ours, shares), np.quantile(theirs, shares), 0.05)


# ---- Adapters -----------------------------------------------------------------------------------


def two_adapters(model, folder, lineage, first, second):
    """One PEFT model with both, which are also appended under the names "a" and "b"."""
    live = get_peft_model(model, LoraConfig(r=4, lora_alpha=6, **first), adapter_name="a")
    live.add_adapter("b", LoraConfig(r=2, lora_alpha=5, use_rslora=True, **second))
    for name, parameter in live.named_parameters():
        if "lora_" in name:
            parameter.data = 0.1 * torch.randn_like(parameter)
    live.save_pretrained(folder / "peft", save_embedding_layers=False)
    for name in "ab":
        lineage.append_lora(folder / "peft" / name, name=name)
    return live.eval()


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        ("llama", ["q_proj", "v_proj", "embed_tokens"], ["v_proj", "down_proj", "embed_tokens"]),
        ("gpt2", ["c_attn", "c_proj"], ["c_proj"]),
        ("tied", ["q_proj"], ["lm_head"]),
    ],
)
def test_a_sum_of_adapters_is_pefts_cat(kind, first, second, tmp_path):
    model, lineage = start(tmp_path, kind)
    network, before = type(model), logits(model)
    targets = ({"target_modules": modules} for modules in (first, second))
    live = two_adapters(model, tmp_path, lineage, *targets)
    live.add_weighted_adapter(["a", "b"], [0.8, -0.5], "cat", combination_type="cat")
    live.set_adapter("cat")
    assert (logits(live) - before).abs().max() > 0.01
    lineage.combine(["a", "b"], "task_arithmetic", [0.8, -0.5])
    assert_close(logits(merged(lineage, tmp_path / "merged", network)), logits(live))
    lineage.export_adapter(tmp_path / "ours")
    loaded = PeftModel.from_pretrained(
        network.from_pretrained(tmp_path / "base"), tmp_path / "ours"
    )
    assert_close(logits(loaded), logits(live))


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_mean_of_two_checkpoints_of_each_variant_loads_in_peft(variant, tmp_path):
    kind, fields, added = (*VARIANTS[variant], 0)[:3]
    model, lineage = start(tmp_path, kind)
    network, size = type(model), model.config.vocab_size + added

    def resized(model):
        if added:
            model.resize_token_embeddings(size, mean_resizing=False)
        return model

    live = adapted(resized(model), **fields)
    records = [lineage.append_lora(perturb(live)) for _ in range(2)]
    first, second = (merged(lineage, tmp_path / str(i), network, r) for i, r in enumerate(records))
    with torch.no_grad():
        for ours, other in zip(first.parameters(), second.parameters(), strict=True):
            ours.data = (ours + other) / 2
    assert lineage.combine(records).kind == "lora_adapter"
    assert_close(logits(merged(lineage, tmp_path / "mean", network)), logits(first))
    lineage.export_adapter(tmp_path / "ours")
    fresh = resized(network.from_pretrained(tmp_path / "base"))
    assert_close(logits(PeftModel.from_pretrained(fresh, tmp_path / "ours")), logits(first))


@llama_tools.needs_llama_cpp
@pytest.mark.parametrize("names", ["keep", "gguf"])
def test_a_sum_of_adapters_runs_in_llama_cpp(names, tmp_path):
    model = llama_tools.tiny_model(tmp_path / "hf")
    wb.convert(tmp_path / "hf", tmp_path / "base.gguf")
    wb.convert(tmp_path / "hf", tmp_path / "m.hk", names=names)
    lineage = wb.Lineage(tmp_path / "m.hk")
    targets = (
        {"target_modules": modules} for modules in (["q_proj", "k_proj"], ["q_proj", "up_proj"])
    )
    live = two_adapters(model, tmp_path, lineage, *targets)
    live.add_weighted_adapter(["a", "b"], [0.5, 0.5], "cat", combination_type="cat")
    live.set_adapter("cat")
    lineage.export_adapter(tmp_path / "lora.gguf", lineage.combine(["a", "b"]))
    text, base = llama_tools.MIXED_TEXT[:60], tmp_path / "base.gguf"
    tokens, found = llama_tools.logits(base, text, "--lora", tmp_path / "lora.gguf")
    assert llama_tools.relative_error(found, llama_tools.torch_logits(live, tokens)) < 2e-3
    with live.disable_adapter():
        assert llama_tools.relative_error(found, llama_tools.torch_logits(live, tokens)) > 0.05
