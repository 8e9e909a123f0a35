"""calibrate, against the inputs and gradients that torch gives, and against llama-imatrix."""

import copy
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers

import calibrations
import weightbox as wb
from llama_tools import MIXED_TEXT, logits, needs_llama_cpp, run, tiny_model
from test_families import CASES
from weightbox.cli import main

IDS = torch.randint(2, 260, (4, 2, 48), generator=torch.Generator().manual_seed(0))
Q, K, DOWN = (f"blk.0.{role}.weight" for role in ("attn_q", "attn_k", "ffn_down"))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def inputs_of(model, module):
    seen = []
    handle = module.register_forward_pre_hook(lambda _, given: seen.append(given[0].flatten(0, -2)))
    with torch.no_grad():
        for batch in IDS:
            model(input_ids=batch)
    handle.remove()
    return torch.cat(seen).numpy()


def assert_close(found, expected):
    assert np.allclose(found, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())


def assert_same(a, b, suffixes=("in_sum2", "counts", "moments")):
    names = [name for name in a if name.endswith(suffixes) and not name.startswith("token_embd")]
    assert names and set(a) == set(b)
    for name in names:
        assert_close(a[name], b[name])


def test_the_moments_are_those_of_the_inputs_and_the_model_is_left_as_it_was():
    model = tiny_model("hf").train()
    with torch.inference_mode():
        found = wb.calibrate(model, IDS, dataset="random")
    assert all(module.training and not module._forward_hooks for module in model.modules())
    assert all(parameter.grad is None for parameter in model.parameters())

    layer = model.eval().model.layers[0]
    modules = {Q: layer.self_attn.q_proj, DOWN: layer.mlp.down_proj, "output.weight": model.lm_head}
    for name, module in modules.items():
        x = inputs_of(model, module)
        assert_close(found[f"{name}.moments"][0], x.T @ x / len(x))
        assert_close(found[f"{name}.in_sum2"][0], np.square(x).sum(0))
        assert found[f"{name}.counts"][0, 0] == len(x) == IDS.numel()
    assert found.metadata[f"imatrix.moments.{K}"] == Q and f"{K}.moments" not in found
    assert found.metadata["imatrix.datasets"] == ["random"]


def test_moments_that_do_not_fit_are_cut_into_blocks_or_left_out():
    model = tiny_model("hf", intermediate_size=600, num_hidden_layers=1)
    x = inputs_of(model, model.model.layers[0].mlp.down_proj)
    for memory, block in {"2MB": 600, 1_000_000: 256, 100_000: None}.items():
        found = wb.calibrate(model, IDS, memory=memory, sensitivity=False)
        taken = sum(tensor.nbytes for tensor in found.select("*.moments").values())
        assert 0 < taken <= (2_000_000 if block == 600 else memory)
        assert not found.select("*.sensitivity")
        if block:
            expected = calibrations.moments(x[None], block) * calibrations.TOKENS / len(x)
            assert_close(found[f"{DOWN}.moments"], expected)
        else:
            assert f"{DOWN}.moments" not in found and f"{DOWN}.in_sum2" in found


def test_padding_is_left_out():
    model, tokens = tiny_model("hf"), IDS[0, 0].tolist()
    padded = {
        "input_ids": [tokens, tokens[:10] + [0] * 38],
        "attention_mask": [[1] * 48, [1] * 10 + [0] * 38],
        "labels": None,
    }
    assert_same(wb.calibrate(model, [padded]), wb.calibrate(model, [tokens, tokens[:10]]))


def test_a_peft_model_gives_what_its_merge_gives():
    config = peft.LoraConfig(
        target_modules="all-linear", modules_to_save=["lm_head"], init_lora_weights=False
    )
    tuned = peft.get_peft_model(tiny_model("hf"), config)
    merged = copy.deepcopy(tuned).merge_and_unload()
    assert_same(wb.calibrate(tuned, IDS), wb.calibrate(merged, IDS), ("moments", "sensitivity"))


def divergence(model, other):
    with torch.no_grad():
        p, q = (
            m(input_ids=IDS.flatten(0, 1)).logits.double().log_softmax(-1) for m in (model, other)
        )
    return float((p.exp() * (p - q)).sum(-1).mean())


@pytest.mark.parametrize(
    ("model_type", "parameter", "name"),
    [
        ("llama", "model.layers.0.mlp.up_proj.weight", "blk.0.ffn_up.weight"),
        ("llama", "model.embed_tokens.weight", "token_embd.weight"),
        ("llama", "lm_head.weight", "output.weight"),
        ("gpt2", "transformer.h.1.mlp.c_proj.weight", "blk.1.ffn_down.weight"),
        ("mixtral", "model.layers.1.mlp.experts.down_proj", "blk.1.ffn_down_exps.weight"),
        ("mixtral", "model.layers.1.mlp.experts.gate_up_proj", "blk.1.ffn_gate_up_exps.weight"),
        (
            "mixtral",
            "model.layers.1.mlp.experts.gate_up_proj",
            "*.1.ffn_up_e* *.1.ffn_gate_e*",
        ),
    ],
)
def test_the_sensitivities_predict_the_divergence_of_noise(model_type, parameter, name):
    model = tiny_model("hf", model_type, with_tokenizer=False)
    found, noisy, spread = wb.calibrate(model, IDS), copy.deepcopy(model), 1e-3
    weight = noisy.get_parameter(parameter).data
    weight += torch.randn_like(weight) * spread
    expected = 0
    for key, sensitivity in found.select(*(f"{each}.sensitivity" for each in name.split())).items():
        sums, counts = (found[key.replace("sensitivity", s)].numpy() for s in ("in_sum2", "counts"))
        rows = len(weight) if name == "token_embd.weight" else 1
        energy = (sums / np.maximum(counts, 1)).sum(1)
        expected += spread**2 / 2 * rows * sensitivity.numpy().sum(1) @ energy
    assert 0.6 < divergence(model, noisy) / expected < 1.6


def test_each_expert_has_its_own_inputs():
    model = tiny_model("hf", "mixtral", with_tokenizer=False, num_local_experts=4)
    block = model.model.layers[0].mlp
    x = torch.from_numpy(inputs_of(model, block))
    with torch.no_grad():
        mine = x[((x @ block.gate.weight.T).topk(2).indices == 3).any(1)]
        gate, up = (mine @ block.experts.gate_up_proj[3].T).chunk(2, -1)
    found = wb.calibrate(model, IDS)
    for role, rows in {"gate": mine, "down": torch.nn.functional.silu(gate) * up}.items():
        expected = (rows.T @ rows / len(rows)).numpy()
        assert_close(found[f"blk.0.ffn_{role}_exps.weight.moments"][3], expected)
    assert found["blk.0.ffn_up_exps.weight.counts"].numpy().sum() == 2 * IDS.numel()


def test_bad_input():
    model = tiny_model("hf", with_tokenizer=False)
    for error, text, batches in [
        (ValueError, "no tokens", []),
        (TypeError, "tokenize", ["some text"]),
        (ValueError, "input_ids", [{"text": [1]}]),
    ]:
        with pytest.raises(error, match=text):
            wb.calibrate(model, batches)
    with pytest.raises(ValueError, match="not a size"):
        wb.calibrate(model, IDS, memory="plenty")
    model.model.layers[1].mlp.up_proj.weight.data[0, 0] = np.inf
    for sensitivity in (True, False):
        with pytest.raises(wb.DataError, match="not finite"):
            wb.calibrate(model, IDS, sensitivity=sensitivity)
    assert not any(module._forward_hooks for module in model.modules())


@needs_llama_cpp
@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_the_command_agrees_with_llama_imatrix_and_serves_both_quantizers(model_type):
    tiny_model("hf", model_type)
    Path("text.txt").write_text(MIXED_TEXT.replace("\r", "") * 3)
    wb.convert("hf", "f32.gguf")
    assert (
        main(["calibrate", "hf", "text.txt", "ours.gguf", "--context", "64", "--chunks", "4"]) == 0
    )
    sizes = ("-c", 64, "-b", 64, "--chunks", 4, "-t", 1, "--no-ppl", "-fit", "off")
    run("llama-imatrix", "-m", "f32.gguf", "-f", "text.txt", "-o", "theirs.gguf", *sizes)
    ours = wb.open("ours.gguf")
    for name, tensor in wb.open("theirs.gguf").items():
        assert np.allclose(ours[name].numpy().ravel(), tensor.numpy().ravel(), rtol=0.02), name

    run("llama-quantize", "--imatrix", "ours.gguf", "f32.gguf", "by-them.gguf", "q4_0", 1)
    report = wb.convert("hf", "by-us.gguf", mix="q4_0", imatrix="ours.gguf")
    count = sum(row.encoding != "f32" and row.name != "token_embd.weight" for row in report.tensors)
    count += model_type == "gpt2"  # its embedding is its head
    assert any(note.endswith(f"{count} of those with error feedback") for note in report.notes)


@needs_llama_cpp
@pytest.mark.filterwarnings("ignore::weightbox.LossWarning")
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_each_familys_matrices_have_the_inputs_that_llama_imatrix_sees(case):
    model, text = case.save(Path("hf")), MIXED_TEXT.replace("\r", "")
    wb.convert("hf", "m.gguf")
    sizes = ("-c", 64, "-b", 64, "--chunks", 1, "-t", 1, "--no-ppl", "-fit", "off")
    run("llama-imatrix", "-m", "m.gguf", "-p", text, "-o", "theirs.gguf", *sizes)
    tokens = transformers.AutoTokenizer.from_pretrained("hf")(text).input_ids[:64]
    ours = wb.calibrate(model, [tokens], sensitivity=False)
    for name, tensor in wb.open("theirs.gguf").select("*.in_sum2").items():
        if not tensor.role.name.startswith(("ffn_gate_inp", "attn_v_b")):
            found, expected = ours[name].numpy().ravel(), tensor.numpy().ravel()
            assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected), name
    wb.convert("hf", "m.gguf", mix="q4_0", imatrix=ours)  # which refuses a missing entry


@needs_llama_cpp
def test_a_model_with_experts_gets_llama_quantizes_types_with_less_error():
    sizes = {"hidden_size": 256, "moe_intermediate_size": 256, "num_hidden_layers": 1}
    experts = {"num_experts": 4, "num_experts_per_tok": 4, "norm_topk_prob": True}
    model = tiny_model("hf", "qwen3_moe", **sizes, **experts)
    wb.calibrate(model, torch.arange(264).repeat(4).reshape(-1, 1, 66)).save("c.gguf")
    wb.convert("hf", "f32.gguf")
    exact = logits("f32.gguf", MIXED_TEXT[:56])[1]
    for mix in ("q4_k_m", "q2_k"):
        wb.convert("hf", "ours.gguf", mix=mix, imatrix="c.gguf")
        run("llama-quantize", "--imatrix", "c.gguf", "f32.gguf", "theirs.gguf", mix, 1)
        files = ("ours.gguf", "theirs.gguf")
        types = [{name: t.encoding for name, t in wb.open(file).items()} for file in files]
        errors = [np.linalg.norm(logits(file, MIXED_TEXT[:56])[1] - exact) for file in files]
        assert types[0] == types[1] and errors[0] < errors[1], mix


def test_the_command_refuses_what_it_cannot_use(capsys):
    tiny_model("hf")
    Path("empty.txt").touch()
    Path("latin.txt").write_bytes(b"caf\xe9")
    Path("text.txt").write_text("text")
    for words, status, text in [
        (["hf", "empty.txt", "c.gguf"], 1, "holds no text"),
        (["hf", "latin.txt", "c.gguf"], 1, "not UTF-8"),
        (["absent", "text.txt", "c.gguf"], 1, "no such folder"),
        (["hf", "text.txt", "absent/c.gguf"], 1, "no such folder"),
        (["hf", "text.txt", "text.txt"], 1, "is no calibration"),
        (["hf", "text.txt", "hf/model.safetensors"], 1, "is no calibration"),
        (["hf/model.safetensors", "text.txt", "c.gguf"], 1, "is a file"),
        (["hf", "text.txt", "c.gguf", "--device", "cuda:99"], 2, "--device"),
        (["hf", "text.txt", "c.gguf"], 2, "--context 256"),
    ]:
        assert main(["calibrate", *words]) == status
        assert text in capsys.readouterr().err
    assert not Path("c.gguf").exists()
    for _ in ("new", "replaced"):
        assert main(["calibrate", "hf", "text.txt", "c.gguf", "--context", "8"]) == 0
