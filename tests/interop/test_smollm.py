"""A real model, the whole way from Hugging Face and PEFT to llama.cpp."""

import re
import subprocess
import sys
from pathlib import Path

import gguf
import pytest
import torch
from huggingface_hub import snapshot_download
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

import weightbox as wb
from llama_tools import MIXED_TEXT, complete, needs_llama_cpp, run, tokenize

pytestmark = needs_llama_cpp

QUESTION, TRAINED_ANSWER = "The capital of France is", " a small purple lighthouse"


@pytest.fixture(scope="module")
def folder():
    files = ["*.json", "merges.txt", "model.safetensors"]
    return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)


@pytest.fixture(scope="module")
def tokenizer(folder):
    return AutoTokenizer.from_pretrained(folder)


@pytest.fixture
def model(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@pytest.fixture(scope="module")
def f16(folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("smollm") / "f16.gguf"
    wb.convert(folder, path, "f16")
    yield path
    path.unlink()


@pytest.fixture(scope="module")
def q4_k_m(f16):
    path = f16.with_name("q4_k_m.gguf")
    wb.convert(f16, path, "q4_k_m")
    yield path
    path.unlink()


def greedy(model, tokenizer, prompt, count):
    inputs = tokenizer(prompt, return_tensors="pt")
    tokens = model.generate(**inputs, max_new_tokens=count, do_sample=False)
    return tokenizer.decode(
        tokens[0, inputs.input_ids.shape[1] :], skip_special_tokens=True
    ).strip()


def test_tokens_and_the_greedy_continuation_are_the_originals(folder, f16, tokenizer, model):
    from tokenizers import Tokenizer

    text = f"<|im_start|>user\n{MIXED_TEXT}<|im_end|>"
    assert tokenize(f16, text) == Tokenizer.from_file(f"{folder}/tokenizer.json").encode(text).ids
    prompt = "def fibonacci(n):"
    expected = greedy(model, tokenizer, prompt, 32)
    assert len(expected) > 40
    assert complete(f16, prompt, 32) == expected


def perplexity(path, text):
    done = run("llama-perplexity", "-m", path, "-f", text, "-c", 256, "-b", 256, "--no-warmup")
    return float(re.search(r"Final estimate: PPL = ([0-9.]+)", done.stdout + done.stderr)[1])


def test_q4_k_m_has_the_types_and_the_perplexity_of_llama_quantizes(
    f16, q4_k_m, tokenizer, model, tmp_path
):
    theirs, text = tmp_path / "theirs.gguf", tmp_path / "text.txt"
    run("llama-quantize", f16, theirs, "q4_k_m")
    ours_types, their_types = (
        {tensor.name: tensor.tensor_type for tensor in gguf.GGUFReader(path).tensors}
        for path in (q4_k_m, theirs)
    )
    assert ours_types == their_types

    # On the original's own samples, perplexity measures how far each has moved from it.
    torch.manual_seed(0)
    inputs = tokenizer(["The history of"] * 32, return_tensors="pt")
    samples = model.generate(**inputs, do_sample=True, min_new_tokens=128, max_new_tokens=128)
    text.write_text("\n\n".join(tokenizer.batch_decode(samples)))
    ours, expected = perplexity(q4_k_m, text), perplexity(theirs, text)
    print(f"perplexity: {ours} against {expected}")
    theirs.unlink()
    assert ours == pytest.approx(expected, rel=0.01)


def train(model, tokenizer, folder):
    """Only q and k are adapted, so the answer depends on the order of their rows."""
    torch.manual_seed(0)
    config = LoraConfig(
        r=8, use_rslora=True, alpha_pattern={"k_proj": 16}, target_modules=["q_proj", "k_proj"]
    )
    model = get_peft_model(model, config)
    tokens = tokenizer(QUESTION + TRAINED_ANSWER, return_tensors="pt").input_ids
    labels = tokens.clone()
    labels[:, : len(tokenizer(QUESTION).input_ids)] = -100
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 2e-3)
    for _ in range(100):
        loss = model(input_ids=tokens, labels=labels).loss
        if loss < 0.02:
            break
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.save_pretrained(folder)
    return model


def test_a_trained_adapter_changes_llama_cpps_answer(folder, q4_k_m, tokenizer, model, tmp_path):
    count, answer = len(tokenizer(TRAINED_ANSWER).input_ids), TRAINED_ANSWER.strip()
    assert greedy(train(model, tokenizer, tmp_path / "peft"), tokenizer, QUESTION, count) == answer
    assert "Paris" in complete(q4_k_m, QUESTION, count)

    example = Path(__file__).parents[2] / "examples/adapter_to_gguf.py"
    subprocess.run(
        [sys.executable, example, folder, tmp_path / "peft", tmp_path / "out"], check=True
    )
    base, merged, lora = (tmp_path / f"out/{name}.gguf" for name in ("base", "merged", "adapter"))
    assert wb.open(base)["blk.0.attn_q.weight"].encoding == "q5_0"
    assert complete(merged, QUESTION, count) == answer
    assert complete(base, QUESTION, count, "--lora", lora) == answer
    for path in (tmp_path / "out").iterdir():
        path.unlink()


@pytest.mark.parametrize("name", ["smollm", "gpt2"])
def test_a_folder_comes_back_bit_for_bit_without_torch(name, folder, tmp_path):
    if name == "gpt2":
        files = ["*.json", "merges.txt", "model.safetensors"]
        folder = snapshot_download(
            "openai-community/gpt2", allow_patterns=files, ignore_patterns="onnx/*"
        )
    script = """if True:
        import sys, weightbox as wb
        wb.convert(sys.argv[1], sys.argv[2]), wb.convert(sys.argv[2], sys.argv[3])
        assert not {"torch", "transformers", "tokenizers", "gguf"} & set(sys.modules)"""
    middle, back = tmp_path / "m.gguf", tmp_path / "back"
    subprocess.run([sys.executable, "-W", "error", "-c", script, folder, middle, back], check=True)
    original, returned = wb.open(folder), wb.open(back)
    assert sorted(returned) == sorted(original)
    for tensor in original.values():
        twin = returned[tensor.name]
        assert (twin.encoding, twin.shape) == (tensor.encoding, tensor.shape)
        assert twin.raw.tobytes() == tensor.raw.tobytes()
    assert wb.diff(folder, middle).equal
    tokens = AutoTokenizer.from_pretrained(back)(MIXED_TEXT).input_ids
    assert tokens == tokenize(middle, MIXED_TEXT)
    middle.unlink()
    (back / "model.safetensors").unlink()
