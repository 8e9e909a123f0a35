"""Converted tokenizers give the same tokens in llama.cpp as the originals do."""

import json
import os
from pathlib import Path

import pytest
import sentencepiece
from tokenizers import Regex, pre_tokenizers, processors
from transformers import AutoTokenizer, LlamaTokenizer, Qwen2Tokenizer
from transformers.tokenization_utils_base import generate_merges

import weightbox as wb
from llama_tools import MIXED_TEXT, byte_tokenizer, needs_llama_cpp, tiny_model, tokenize

pytestmark = needs_llama_cpp

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def before_bytes(step, use_regex=False):
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)
    return pre_tokenizers.Sequence([step, last])


def split(pattern):
    return before_bytes(pre_tokenizers.Split(Regex(pattern), "isolated"))


def check_both_ways(folder, text, expected):
    """Gives the metadata. The weights are tiny, and only carry the tokenizer."""
    path, back = folder.parent / "m.gguf", folder.parent / "back"
    wb.convert(folder, path)
    assert tokenize(path, text) == expected
    wb.convert(path, back)
    tokenizer = AutoTokenizer.from_pretrained(back)
    assert tokenizer(text).input_ids == expected
    assert tokenizer.decode(expected).removeprefix("<s>").lstrip(" ") == text
    wb.convert(back, path.with_name("again.gguf"))
    assert tokenize(path.with_name("again.gguf"), text) == expected
    return wb.open(path).metadata


@pytest.mark.parametrize(
    ("name", "stage", "whole"),
    [
        ("gpt-2", None, False),
        ("smollm", before_bytes(pre_tokenizers.Digits(individual_digits=True), True), False),
        ("qwen2", Qwen2Tokenizer().backend_tokenizer.pre_tokenizer, False),
        ("llama-bpe", split(LLAMA3), True),
        ("dbrx", split(LLAMA3), False),
        ("tekken", split(TEKKEN), True),
    ],
)
def test_byte_level(name, stage, whole, tmp_path):
    tiny_model(tmp_path / "hf", vocab_size=640)
    tokenizer = byte_tokenizer(stage, 600, ignore_merges=whole)
    tokenizer.add_tokens(["<think>"])
    if whole:
        framing = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
        tokenizer.backend_tokenizer.post_processor = framing
    tokenizer.chat_template = "{{ messages[0].content }}"
    tokenizer.save_pretrained(tmp_path / "hf")
    text = f"{MIXED_TEXT}<think> a</s>b"
    metadata = check_both_ways(tmp_path / "hf", text, tokenizer(text).input_ids)
    assert metadata["tokenizer.ggml.pre"] == name
    assert AutoTokenizer.from_pretrained(tmp_path / "back").chat_template == tokenizer.chat_template


@pytest.mark.parametrize("file", ["tokenizer.model", "tokenizer.json"])
def test_sentencepiece(file, tmp_path):
    folder = tmp_path / "hf"
    tiny_model(folder, with_tokenizer=False, vocab_size=1024)
    with (folder / "tokenizer.model").open("wb") as writer:
        sentencepiece.SentencePieceTrainer.train(
            input=Path(__file__).parents[2] / "LICENSE",
            model_writer=writer,
            model_type="bpe",
            vocab_size=1000,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            allow_whitespace_only_pieces=True,
            minloglevel=2,
        )
    text = f"The Licensor grants permissions and limitations. {MIXED_TEXT}"
    original = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))
    options = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(options | {"add_bos_token": True}))
    if file == "tokenizer.json":
        vocab = {original.id_to_piece(index): index for index in range(len(original))}
        scores = {piece: original.get_score(index) for piece, index in vocab.items()}
        merges = generate_merges(vocab, scores)
        LlamaTokenizer(vocab, merges, add_bos_token=True).save_pretrained(folder)
        (folder / "tokenizer.model").unlink()
    check_both_ways(folder, text, original.encode(text, add_bos=True))


@pytest.mark.skipif("WEIGHTBOX_SAMPLES" not in os.environ, reason="WEIGHTBOX_SAMPLES is not set")
@pytest.mark.parametrize("name", ["llama-spm", "gpt-2"])
def test_llama_cpps_own_vocabularies_load_in_transformers(name, tmp_path):
    path = Path(os.environ["WEIGHTBOX_SAMPLES"], f"gguf/ggml-vocab-{name}.gguf")
    metadata = wb.open(path).metadata
    rows = len(metadata["tokenizer.ggml.tokens"])
    embedding = wb.Tensor.from_bytes(bytes(4 * rows), "f32", (rows, 1))
    wb.save(tmp_path / "m.gguf", {"token_embd.weight": embedding}, metadata)
    wb.convert(tmp_path / "m.gguf", tmp_path / "hf")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "hf")
    assert tokenizer(MIXED_TEXT).input_ids == tokenize(path, MIXED_TEXT)
