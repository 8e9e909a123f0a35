"""Tokenizers between a folder's files and GGUF's keys."""

import json
import struct

import pytest

import weightbox as wb
from language_models import BYTE_LEVEL, TOKENS, llama, tokenizer

PIECES = [("<unk>", 2), ("<s>", 3), ("</s>", 3), ("<0x00>", 6), ("▁a", 1), ("▁", 1), ("a", 1)]


@pytest.fixture
def keys_of(tmp_path):
    def convert(files=None, config=None, **options):
        wb.convert(llama(tmp_path / "hf", config, files), tmp_path / "m.gguf", **options)
        metadata = wb.open(tmp_path / "m.gguf").metadata
        return {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}

    return convert


def sentencepiece(kind=2):
    def sized(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    pieces = (
        sized(1, sized(1, text.encode()) + b"\x15" + struct.pack("<f", -rank) + bytes([24, code]))
        for rank, (text, code) in enumerate(PIECES)
    )
    return b"".join(pieces) + sized(2, bytes([24, kind])) + sized(3, bytes([32, 0]))


def test_byte_level_tokens_are_typed_and_fill_the_embedding(keys_of):
    keys = keys_of({"generation_config.json": {"eos_token_id": [1, 9]}}, {"bos_token_id": 0})
    assert keys["tokens"] == [*TOKENS, "<think>", "[PAD10]", "[PAD11]"]
    assert keys["token_type"] == [3, 3, 1, 1, 1, 1, 1, 1, 1, 4, 5, 5]
    assert keys["merges"] == ["a b", "ab c", "Ġ a"]
    assert (keys["model"], keys["pre"], keys["add_bos_token"]) == ("gpt2", "gpt-2", False)
    assert (keys["bos_token_id"], keys["eos_token_id"], keys["eot_token_id"]) == (0, 1, 9)
    assert keys["tokenizer.chat_template"] == "{{ x }}"


@pytest.mark.parametrize(
    "step",
    [
        {"type": "Split", "pattern": {"Regex": "[0-9]+"}, "behavior": "Isolated"},
        {"type": "Digits", "individual_digits": False},
        {"type": "Punctuation"},
    ],
)
@pytest.mark.parametrize("name", [None, "falcon"])
def test_an_unknown_pre_tokenizer_has_to_be_named(keys_of, step, name):
    stage = {"type": "Sequence", "pretokenizers": [step, BYTE_LEVEL]}
    files = {"tokenizer.json": tokenizer(pre_tokenizer=stage)}
    if name:
        assert keys_of(files, pre_tokenizer=name)["pre"] == name
        return
    with pytest.raises(wb.UnsupportedError, match="pre_tokenizer="):
        keys_of(files)


def test_vocab_and_merges_serve_without_tokenizer_json(keys_of):
    files = {
        "tokenizer.json": None,
        "tokenizer_config.json": {"tokenizer_class": "Qwen2TokenizerFast"},
        "vocab.json": tokenizer()["model"]["vocab"] | {"##": 9},
        "merges.txt": b"\xef\xbb\xbf#version: 0.2\r\na b\r\n# #\r\n",
    }
    keys = keys_of(files)
    assert (keys["pre"], keys["merges"]) == ("qwen2", ["a b", "# #"])


def test_a_sentencepiece_model_is_read(keys_of):
    files = {"tokenizer.json": None, "tokenizer.model": sentencepiece()}
    keys = keys_of(files | {"added_tokens.json": {"<pad>": 7}})
    assert list(zip(keys["tokens"], keys["token_type"], strict=True))[:8] == [*PIECES, ("<pad>", 4)]
    assert keys["scores"][:7] == [0, -1, -2, -3, -4, -5, -6]
    assert (keys["model"], keys["add_bos_token"], keys["add_space_prefix"]) == ("llama", True, True)


@pytest.mark.parametrize(
    ("files", "error", "text"),
    [
        ({"tokenizer.json": b"version https://git-lfs"}, wb.FormatError, "not valid JSON"),
        ({"tokenizer.json": tokenizer(model={"type": "Unigram"})}, wb.UnsupportedError, "Unigram"),
        ({"tokenizer.json": tokenizer(added_tokens=[{"id": -1}])}, wb.FormatError, r"\[0\]\.id"),
        (
            {"tokenizer.json": tokenizer(model={"vocab": {"a": 40}, "merges": []})},
            wb.FormatError,
            "another model's tokenizer",
        ),
        (
            {"tokenizer.json": tokenizer(model={"vocab": {"a": 2}, "merges": [[1, 2]]})},
            wb.FormatError,
            "pair of strings",
        ),
        (
            {"tokenizer.json": tokenizer(model={"vocab": {"a": 2}, "merges": ["a a"]})},
            wb.FormatError,
            "'a a' makes no token",
        ),
        ({"tokenizer.json": None, "tokenizer.model": sentencepiece(1)}, wb.UnsupportedError, "BPE"),
        ({"tokenizer.json": None, "tokenizer.model": sentencepiece()[:25]}, wb.FormatError, "cut"),
        ({"tokenizer.json": None, "tokenizer.model": b"IQ== 0\n"}, wb.FormatError, "SentencePiece"),
    ],
)
def test_a_bad_tokenizer_is_named(keys_of, files, error, text):
    with pytest.raises(error, match=text):
        keys_of(files)


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"normalizer": {"type": "Lowercase"}}, "rewrites text"),
        ({"added_tokens": [{"id": 12, "content": "<pad>"}]}, "'<pad>', have no row"),
    ],
)
def test_what_llama_cpp_cannot_follow_warns(keys_of, changes, text):
    with pytest.warns(wb.LossWarning, match=text):
        keys_of({"tokenizer.json": tokenizer(**changes)})


def test_weights_convert_without_a_tokenizer_and_the_report_says_so(tmp_path):
    folder = llama(tmp_path / "hf", files={"tokenizer.json": None, "tokenizer_config.json": None})
    assert "only token ids" in wb.convert(folder, tmp_path / "m.gguf").fallbacks[0]
    assert "no tokenizer" in wb.convert(tmp_path / "m.gguf", tmp_path / "back").fallbacks[0]


def test_the_keys_survive_a_trip_through_a_folder(keys_of, tmp_path):
    named = [{"name": "default", "template": "one"}, {"name": "tool_use", "template": "two"}]
    before = keys_of({"tokenizer_config.json": {"chat_template": named, "bos_token": "<s>"}})
    assert before["tokenizer.chat_template.tool_use"] == "two"
    wb.convert(tmp_path / "m.gguf", tmp_path / "back")
    assert (
        "[PAD11]"
        not in json.loads((tmp_path / "back/tokenizer.json").read_bytes())["model"]["vocab"]
    )
    wb.convert(tmp_path / "back", tmp_path / "again.gguf")
    assert dict(wb.open(tmp_path / "again.gguf").metadata) == dict(
        wb.open(tmp_path / "m.gguf").metadata
    )


def test_a_tokenizer_that_cannot_be_rebuilt_is_a_loss(keys_of, tmp_path):
    keys_of(pre_tokenizer="falcon")
    with pytest.warns(wb.LossWarning, match="tokenizer is left out.*'falcon'"):
        wb.convert(tmp_path / "m.gguf", tmp_path / "back")
    assert not (tmp_path / "back/tokenizer.json").exists()
