"""llama.cpp's programs, and tiny models of transformers' to give them."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import gguf
import numpy as np
import pytest

import ggml

needs_llama_cpp = pytest.mark.skipif(not ggml.available(), reason="WEIGHTBOX_LLAMA_CPP is not set")

MIXED_TEXT = (
    "def área(radius_1):\n\treturn 3.14159 * radius_1**2  # naïve café, Ünïcödé\n\n\n"
    "It's 2048 years; WE'LL see what they've done...   three spaces,     five.\r\n"
    "模型的权重 日本語のテキスト 한국어 Привет, мир! 🦙🔥 👩‍🔬"
    " camelCaseName /usr/lib/x86_64 1234567  "
)


# These print through a thread that they do not wait for, so on a busy machine they can succeed
# with the end of their output missing. Whole output holds this text.
LAST_WORDS = {
    "llama-completion": "total time",
    "llama-embedding": "]]\n",
    "llama-perplexity": "Final estimate",
}


def run(program, *arguments, status=0):
    """What it printed, on both streams."""
    path = Path(os.environ["WEIGHTBOX_LLAMA_CPP"], "bin", program)
    for _ in range(5):
        done = subprocess.run(
            [path, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=900,
        )
        assert done.returncode == status, done.stderr[-3000:]
        if status or LAST_WORDS.get(program, "") in done.stdout + done.stderr:
            return done
    raise AssertionError(f"{program} never printed all its output: {done.stderr[-3000:]}")


def tokenize(model, text):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(text.encode())
        done = run("llama-tokenize", "-m", model, "-f", file.name, "--ids", "--no-escape")
    return json.loads(done.stdout.splitlines()[-1])


def logits(model, text, *options):
    """The tokens of a text, and the logits after each."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "results.gguf")
        exact = ("-ctk", "f32", "-ctv", "f32", "-fa", "off")
        quick = ("-c", 256, "-t", 1, "-fit", "off")
        run("llama-results", "-m", model, "-p", text, "-o", path, *exact, *quick, *options)
        found = {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(path).tensors}
    return found["tokens"].tolist(), found["logits"].reshape(len(found["tokens"]), -1)


def complete(model, prompt, count, *options):
    """The greedy continuation."""
    greedy = ("--temp", 0, "-n", count, "-c", 256, "-no-cnv", "--no-display-prompt")
    quick = ("-t", 1, "-fit", "off", "--no-warmup")
    done = run("llama-completion", "-m", model, "-p", prompt, *greedy, *quick, *options)
    return done.stdout.replace("[end of text]", "").strip()


def byte_tokenizer(pre_tokenizer=None, size=256, **options):
    """Byte-level BPE, trained on the mixed text so that its merges span every kind of boundary."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size + 4, initial_alphabet=alphabet, special_tokens=["<s>", "</s>"]
    )
    tokenizer.train_from_iterator([MIXED_TEXT[i : i + 6] for i in range(len(MIXED_TEXT))], trainer)
    tokenizer.pre_tokenizer = pre_tokenizer or pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")


def tiny_model(folder, model_type="llama", with_tokenizer=True, **settings):
    """Saves a random model whose every weight, norm and bias matters to its logits."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"vocab_size": 264, "max_position_embeddings": 256}
    if model_type != "gpt2":
        sizes |= {"intermediate_size": 96, "num_key_value_heads": 2}
    config = AutoConfig.for_model(model_type, bos_token_id=0, eos_token_id=1, **sizes | settings)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config).eval()
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.15
    model.save_pretrained(folder)
    if with_tokenizer:
        byte_tokenizer().save_pretrained(folder)
    return model


def torch_logits(model, tokens):
    import torch

    with torch.no_grad():
        return model(input_ids=torch.tensor([tokens])).logits[0].numpy()


def relative_error(found, expected):
    return np.abs(found - expected).max() / np.abs(expected).max()
