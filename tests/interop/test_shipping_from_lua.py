"""A real model goes from Hugging Face to llama.cpp and back, by Lua on a path without Python."""

import filecmp

import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

import weightbox as wb
from llama_tools import MIXED_TEXT, complete, needs_llama_cpp
from programs import lua

pytestmark = needs_llama_cpp


@pytest.fixture(scope="module")
def folder():
    files = ["*.json", "merges.txt", "model.safetensors"]
    return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)


@pytest.fixture
def without_python(tmp_path):
    (empty := tmp_path / "bin").mkdir()
    check = 'assert(not os.execute "command -v python || command -v python3")\n'
    return lambda script, *arguments: lua(check + script, *arguments, PATH=empty, PYTHONPATH=None)


def test_a_q4_k_m_has_pythons_bytes_and_runs(tmp_path, folder, without_python):
    path = tmp_path / "lua.gguf"
    without_python('assert(wb.convert(arg[1], arg[2], { mix = "q4_k_m" }))', folder, path)
    wb.convert(folder, tmp_path / "python.gguf", mix="q4_k_m")
    assert filecmp.cmp(path, tmp_path / "python.gguf", shallow=False)
    assert "Paris" in complete(path, "The capital of France is", 4)


def test_an_exact_gguf_is_proved_and_comes_back(tmp_path, folder, without_python):
    script = """
    local folder, gguf, back = table.unpack(arg)
    assert(wb.convert(folder, gguf, { names = "gguf" }))
    assert(wb.verify(gguf, { source = folder }))
    assert(wb.diff(folder, gguf).equal)
    assert(wb.convert(gguf, back, { names = "hf" }))

    local file <close> = assert(io.open(gguf, "r+b"))
    file:seek("end", -10000)
    assert(file:write "damage" and file:flush())
    assert(select(2, wb.verify(gguf, { source = folder })):find "is changed")
    """
    without_python(script, folder, tmp_path / "exact.gguf", tmp_path / "back")
    tokenizers = [AutoTokenizer.from_pretrained(path) for path in (folder, tmp_path / "back")]
    chat = [{"role": "user", "content": MIXED_TEXT}]
    wanted, found = (each.apply_chat_template(chat, return_tensors="pt") for each in tokenizers)
    assert torch.equal(found["input_ids"], wanted["input_ids"])
    with torch.no_grad():
        original, returned = (
            AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)(**wanted).logits
            for path in (folder, tmp_path / "back")
        )
    assert torch.equal(returned, original)
