"""Embedding models give their own embeddings through llama.cpp."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers as hf
from huggingface_hub import snapshot_download

import weightbox as wb
from llama_tools import needs_llama_cpp, relative_error, run, tiny_model

pytestmark = [needs_llama_cpp, pytest.mark.filterwarnings("ignore:the GGUF leaves out the pooler")]

TEXT = "The keeper lights the lamp at dusk; ships pass 12 miles off the naïve coast."
POOL = {
    "mean_tokens": lambda states: states.mean(0),
    "cls_token": lambda states: states[0],
    "lasttoken": lambda states: states[-1],
}


def llama_cpp_embedding(path):
    exact = "--embd-normalize", -1, "-ctk", "f32", "-ctv", "f32", "-fa", "off"
    quick = "-c", 128, "-t", 1, "-fit", "off", "--no-warmup"
    done = run(
        "llama-embedding", "-m", path, "-p", TEXT, "--embd-output-format", "array", *exact, *quick
    )
    (embedding,) = json.loads(done.stdout)
    return np.array(embedding)


def torch_embedding(folder, mode):
    model, found = hf.AutoModel.from_pretrained(folder, output_loading_info=True)
    assert all(key.startswith("pooler.") for key in found["missing_keys"])
    inputs = hf.AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt")
    with torch.no_grad():
        return POOL[mode](model(**inputs).last_hidden_state[0]).numpy()


def add_pooling(folder, mode):
    kind = "sentence_transformers.models."
    modules = [
        {"path": "", "type": f"{kind}Transformer"},
        {"path": "1_Pooling", "type": f"{kind}Pooling"},
    ]
    flags = {f"pooling_mode_{name}": name == mode for name in POOL}
    (folder / "1_Pooling").mkdir()
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling/config.json").write_text(json.dumps(flags))


def check_both_ways(folder, mode, tmp_path, tolerance):
    path, expected = tmp_path / "m.gguf", torch_embedding(folder, mode)
    wb.convert(folder, path)
    assert relative_error(llama_cpp_embedding(path), expected) < tolerance
    wb.convert(path, tmp_path / "back")
    rows = wb.diff(tmp_path / "back", folder)
    assert {rows[name].status for name in wb.open(tmp_path / "back")} == {"equal"}
    ours = [key for key in wb.open(path).metadata if key.startswith("hf.")]
    wb.set_metadata(path, dict.fromkeys(ours))
    wb.convert(path, tmp_path / "bare")
    assert json.loads((tmp_path / "bare/1_Pooling/config.json").read_text())[f"pooling_mode_{mode}"]
    assert relative_error(torch_embedding(tmp_path / "bare", mode), expected) < 1e-5


@pytest.fixture(scope="module")
def minilm():
    wanted = ["model.safetensors", "*.json", "vocab.txt"]
    return snapshot_download(
        "sentence-transformers/all-MiniLM-L6-v2",
        allow_patterns=wanted,
        ignore_patterns=["onnx/*", "openvino/*", "data_config.json"],
    )


def test_minilm(minilm, tmp_path):
    """ggml approximates GELU by tanh, from a table of halves."""
    check_both_ways(minilm, "mean_tokens", tmp_path, 2e-3)
    back, source = wb.open(tmp_path / "back").files, wb.open(minilm).files
    for name in "modules.json", "1_Pooling/config.json", "sentence_bert_config.json":
        assert back[name] == source[name]


def test_a_random_bert_saved_with_its_head(minilm, tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    torch.manual_seed(0)
    model = hf.BertForMaskedLM(hf.BertConfig(num_attention_heads=4, **sizes))
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.15
    model.save_pretrained(folder := tmp_path / "hf")
    shutil.copy(f"{minilm}/vocab.txt", folder)
    add_pooling(folder, "cls_token")
    with pytest.warns(wb.LossWarning, match="heads for pretraining"):
        check_both_ways(folder, "cls_token", tmp_path, 2e-3)


def test_the_oldest_names_of_the_norms_give_the_same_gguf_and_come_back(minilm, tmp_path):
    def oldest(name):
        name = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        return f"bert.{name}"

    source = wb.open(minilm)
    tensors = {oldest(name): source[name] for name in source if not name.startswith("pooler.")}
    wb.save(tmp_path / "old", tensors, files=source.files)
    old = wb.open(tmp_path / "old", names="gguf")
    assert wb.diff(old, wb.open(minilm, names="gguf")).equal
    wb.convert(old, tmp_path / "back", names="hf")
    assert wb.open(tmp_path / "back").keys() == tensors.keys()


def test_a_decoder_that_pools_its_last_token(tmp_path):
    tiny_model(folder := tmp_path / "hf", "qwen3", head_dim=16, tie_word_embeddings=True)
    add_pooling(folder, "lasttoken")
    check_both_ways(folder, "lasttoken", tmp_path, 2e-5)
