"""A LoRA on every matrix of every family, against PEFT's live model: merged on a base with either
kind of name, exported for PEFT again, and run by llama.cpp."""

import warnings
from types import SimpleNamespace

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import weightbox as wb
from llama_tools import logits, needs_llama_cpp, relative_error, torch_logits
from test_families import CASES, TEXT

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

TOKENS = list(range(2, 50))
# The modules whose adapters llama.cpp ignores, or aborts on.
UNADAPTED = {
    "deepseek2": ("q_proj", "q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj"),
    "gemma4": ("per_layer_model_projection",),
    "glm4": ("o_proj", "down_proj"),
    "glm4moe": ("o_proj", "down_proj"),
}
BASES = ("hf", "base.gguf")


def text_modules(model):
    inside = {id(module) for module in model.get_decoder().modules()}
    return {name: module for name, module in model.named_modules() if id(module) in inside}


def targets(model):
    """The text model's linear layers, and its stacks of experts."""
    modules = text_modules(model)
    linear = [name for name, m in modules.items() if type(m).__name__ in ("Linear", "Conv1D")]
    stacks = [
        f"{name}.{own}"
        for name, module in modules.items()
        for own, parameter in module.named_parameters(recurse=False)
        if parameter.ndim == 3 and name.endswith("experts")
    ]
    return linear, stacks


def adapted(made, linear, stacks, folder, **more):
    config = LoraConfig(r=2, target_modules=linear, target_parameters=stacks or None, **more)
    live = get_peft_model(made.case.build(), config).eval()
    for parameter in live.parameters():
        if parameter.requires_grad:
            parameter.data += torch.randn_like(parameter) * 0.05
    live.save_pretrained(folder)
    return live


@pytest.fixture(scope="module", params=CASES)
def made(request, tmp_path_factory):
    case, folder = CASES[request.param], tmp_path_factory.mktemp(request.param)
    model = case.save(folder / "hf")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wb.LossWarning)
        wb.convert(folder / "hf", folder / "base.gguf")
    for base in BASES:
        wb.convert(folder / base, folder / f"{base}.hk")
    histories = [wb.Lineage(folder / f"{base}.hk") for base in BASES]
    return SimpleNamespace(case=case, folder=folder, model=model, histories=histories)


def as_gguf(lineage, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wb.LossWarning)
        lineage.merge(path)
    return wb.open(path)


def test_it_merges_and_exports_on_either_base(made, tmp_path):
    norm = next(name for name in text_modules(made.model) if name.endswith(("norm", "ln_1")))
    live = adapted(made, *targets(made.model), tmp_path / "peft", modules_to_save=[norm])
    wanted = torch_logits(live, TOKENS)
    assert relative_error(torch_logits(made.model, TOKENS), wanted) > 0.01
    saved = load_file(tmp_path / "peft" / "adapter_model.safetensors")
    for lineage in made.histories:
        lineage.append_lora(live, on="base")
        lineage.export_adapter(tmp_path / "again", overwrite=True)
        again = load_file(tmp_path / "again" / "adapter_model.safetensors")
        torch.testing.assert_close(again, saved, rtol=0, atol=2e-7)

    made.histories[1].merge(tmp_path / "merged")
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    assert relative_error(torch_logits(merged, TOKENS), wanted) < 1e-4
    first, second = (as_gguf(h, tmp_path / f"{i}.gguf") for i, h in enumerate(made.histories))
    assert all(row.max_error < 1e-6 for row in wb.diff(first, second).values())


def test_peft_loads_operations_that_did_not_come_from_it(made, tmp_path):
    linear, stacks = targets(made.model)
    linear = [name for name in linear if name.endswith(("o_proj", "out_proj", "c_proj", "gate"))]
    live = adapted(made, linear, stacks, tmp_path / "peft")
    made.histories[1].merge(tmp_path / "text", "base")  # a GGUF's model has no vision tower
    bases = made.case.build(), AutoModelForCausalLM.from_pretrained(tmp_path / "text")
    for lineage, base in zip(made.histories, bases, strict=True):
        lineage.append(lineage.append_lora(live, on="base").operations(), on="base")
        lineage.export_adapter(tmp_path / "again", overwrite=True)
        again = PeftModel.from_pretrained(base, tmp_path / "again")
        assert relative_error(torch_logits(again, TOKENS), torch_logits(live, TOKENS)) < 1e-4
        back = wb.open(lineage.path, adapters=tmp_path / "again")
        assert all(row.max_error < 1e-6 for row in wb.diff(back, lineage.checkout()).values())


def test_separate_experts_go_onto_fused_and_stacked_ones(made, tmp_path):
    """As adapters were keyed before transformers fused the experts."""
    apart = made.histories[0].checkout("base").select("*experts.[02].*weight")
    if not apart:
        pytest.skip("its experts are not stored apart")
    state, ranks = {}, {}
    for number, (name, tensor) in enumerate(apart.items()):
        module, (rows, columns) = name.removesuffix(".weight"), tensor.shape
        ranks[module] = rank = 1 + number % 2
        state[f"base_model.model.{module}.lora_A.weight"] = torch.randn(rank, columns)
        state[f"base_model.model.{module}.lora_B.weight"] = torch.randn(rows, rank) / 9
    made.model.save_pretrained(tmp_path / "fused", save_original_format=False)
    wb.convert(tmp_path / "fused", tmp_path / "fused.hk")
    results = []
    for lineage in (*made.histories, wb.Lineage(tmp_path / "fused.hk")):
        lineage.append_lora(state, config={"rank_pattern": ranks}, on="base")
        results.append(as_gguf(lineage, tmp_path / f"{len(results)}.gguf"))
        assert all(row.max_error < 1e-6 for row in wb.diff(results[-1], results[0]).values())
        lineage.export_adapter(tmp_path / "again", overwrite=True)
        again = load_file(tmp_path / "again" / "adapter_model.safetensors")
        torch.testing.assert_close(again, state, rtol=0, atol=0)

    one = {name: torch.randn(tensor.shape)}
    for number, lineage in enumerate(made.histories):
        lineage.append_delta(one, on="base")
        results[number] = as_gguf(lineage, tmp_path / f"delta-{number}.gguf")
    assert wb.diff(*results[:2]).equal and not wb.diff(results[0], made.folder / "base.gguf").equal


@needs_llama_cpp
def test_llama_cpp_runs_what_is_exported(made, tmp_path):
    linear, stacks = targets(made.model)
    architecture = made.histories[1].checkout().metadata["general.architecture"]
    refused = [name for name in linear if name.endswith(UNADAPTED.get(architecture, ()))]
    for module in {name.rpartition(".")[2]: name for name in refused}.values():
        made.histories[1].append_lora(adapted(made, [module], [], tmp_path / "peft"), on="base")
        with pytest.raises(wb.UnsupportedError, match=f"{architecture} cannot adapt"):
            made.histories[1].export_adapter(tmp_path / "refused.gguf")
    linear = [name for name in linear if name not in refused]
    live = adapted(made, linear, stacks, tmp_path / "peft")
    for number, lineage in enumerate(made.histories):
        lineage.append_lora(live, on="base")
        lineage.export_adapter(tmp_path / f"{number}.gguf")
    lora = tmp_path / "0.gguf"
    tokens, found = logits(made.folder / "base.gguf", TEXT, "--lora", lora)
    assert relative_error(found, torch_logits(live, tokens)) < max(2 * made.case.tolerance, 1e-4)

    wanted = as_gguf(made.histories[0], tmp_path / "wanted.gguf")
    for lineage, source in zip(made.histories, (tmp_path / "1.gguf", lora), strict=True):
        lineage.append_lora(source, on="base")
        rows = wb.diff(as_gguf(lineage, tmp_path / "imported.gguf"), wanted)
        assert all(row.max_error < 1e-6 for row in rows.values())
