"""Converted tokenizers give the same tokens in llama.cpp as in transformers, in both directions."""

import io
import json
import os
from pathlib import Path

import pytest
import sentencepiece
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, models, pre_tokenizers, processors, trainers
from transformers import (
    AutoTokenizer,
    GemmaTokenizer,
    LlamaTokenizer,
    Qwen2Tokenizer,
    Qwen3_5Tokenizer,
)
from transformers.convert_slow_tokenizer import bytes_to_unicode
from transformers.integrations.mistral.tokenizer import MistralConverter
from transformers.tokenization_utils_base import generate_merges

import language_models
import weightbox as wb
from llama_tools import MIXED_TEXT, byte_tokenizer, needs_llama_cpp, tokenize
from tokenizer_files import TEKKEN, tekken

pytestmark = needs_llama_cpp

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
O200K = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DEEPSEEK_CODER = "[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
DEEPSEEK_V3 = (
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
)
TEXT = f"The Licensor grants permissions and limitations. {MIXED_TEXT} हिन्दी में"
DIGITS = pre_tokenizers.Digits(individual_digits=True)


def byte_level(use_regex=False):
    return pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)


def splits(*patterns):
    return [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]


def matches(pattern):
    return pre_tokenizers.Split(Regex(pattern), "removed", invert=True)


def carrier(tmp_path, rows, files=None):
    """A folder whose weights are tiny, and only carry the tokenizer."""
    nothing = {"tokenizer.json": None, "tokenizer_config.json": None}
    files = nothing | (files or {})
    return language_models.llama(tmp_path / "hf", files=files, vocabulary=rows, width=8, layers=1)


def llama_cpp_ids(path, text):
    """llama-tokenize frames a text only if it starts with a token, which T5's do not."""
    metadata = wb.open(path).metadata
    unframed = metadata["tokenizer.ggml.add_eos_token"] > metadata["tokenizer.ggml.add_bos_token"]
    return tokenize(path, text) + ([metadata["tokenizer.ggml.eos_token_id"]] if unframed else [])


def check_both_ways(folder, text, expected, **options):
    """Gives the metadata, and the tokenizer that came back."""
    path, back = folder.parent / "m.gguf", folder.parent / "back"
    wb.convert(folder, path, **options)
    assert llama_cpp_ids(path, text) == expected
    wb.convert(path, back, **options)
    tokenizer = AutoTokenizer.from_pretrained(back)
    assert tokenizer(text).input_ids == expected
    wb.convert(back, path.with_name("again.gguf"), **options)
    assert llama_cpp_ids(path.with_name("again.gguf"), text) == expected
    return wb.open(path).metadata, tokenizer


@pytest.mark.parametrize(
    ("name", "steps", "whole"),
    [
        ("gpt-2", [byte_level(True)], False),
        ("smollm", [DIGITS, byte_level(True)], False),
        ("qwen2", [Qwen2Tokenizer().backend_tokenizer.pre_tokenizer], False),
        ("qwen35", [Qwen3_5Tokenizer().backend_tokenizer.pre_tokenizer], False),
        ("llama-bpe", [*splits(LLAMA3), byte_level()], True),
        ("dbrx", [matches(LLAMA3), byte_level()], False),
        ("tekken", [*splits(TEKKEN), byte_level()], True),
        ("gpt-4o", [matches(O200K), byte_level()], False),
        ("deepseek-coder", [*splits(*DEEPSEEK_CODER), DIGITS, byte_level()], False),
        ("deepseek-v3", [*splits(*DEEPSEEK_V3), byte_level()], False),
    ],
)
def test_byte_level(name, steps, whole, tmp_path):
    tokenizer = byte_tokenizer(pre_tokenizers.Sequence(steps), 600, ignore_merges=whole)
    tokenizer.add_tokens(["<think>"])
    if whole:
        framing = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
        tokenizer.backend_tokenizer.post_processor = framing
    tokenizer.chat_template = "{{ messages[0].content }}"
    tokenizer.save_pretrained(folder := carrier(tmp_path, 640))
    text = f"{TEXT}<think> a</s>b"
    expected = tokenizer(text).input_ids
    metadata, back = check_both_ways(folder, text, expected)
    assert metadata["tokenizer.ggml.pre"] == name
    assert back.decode(expected).removeprefix("<s>") == text
    assert back.chat_template == tokenizer.chat_template


@pytest.mark.parametrize("name", ["falcon", "deepseek-llm"])
def test_splittings_that_llama_cpp_follows_on_a_vocabulary_trained_with_them(name, tmp_path):
    """Both cut between digits where llama.cpp does not, so no merge may span such a cut."""
    byte_tokenizer().save_pretrained(folder := carrier(tmp_path, 640))
    wb.convert(folder, tmp_path / "named.gguf")
    wb.set_metadata(tmp_path / "named.gguf", {"tokenizer.ggml.pre": name})
    wb.convert(tmp_path / "named.gguf", tmp_path / "named")
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = Tokenizer.from_file(f"{tmp_path}/named/tokenizer.json").pre_tokenizer
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=640, initial_alphabet=alphabet, special_tokens=["<s>", "</s>"]
    )
    tokenizer.train_from_iterator([TEXT], trainer)
    tokenizer.save(f"{folder}/tokenizer.json")
    metadata, _ = check_both_ways(folder, TEXT, tokenizer.encode(TEXT).ids)
    assert metadata["tokenizer.ggml.pre"] == name


def test_tekken(tmp_path):
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    vocab = byte_tokenizer(size=600).get_vocab()
    strings = [bytes(map(byte_of.get, token)) for token in sorted(vocab, key=vocab.get)[2:]]
    folder = carrier(tmp_path, 500, {"tekken.json": tekken(strings, size=500)})
    original = MistralConverter(f"{folder}/tekken.json").converted()
    text = f"{TEXT}</s>a"
    expected = [1, *original.encode(text, add_special_tokens=False).ids]
    check_both_ways(folder, text, expected)


def train_sentencepiece(**options):
    """Gives the model's bytes, and the model."""
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        input=Path(__file__).parents[2] / "LICENSE", model_writer=file, minloglevel=2, **options
    )
    return file.getvalue(), sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())


def train_bpe(**options):
    return train_sentencepiece(
        model_type="bpe",
        vocab_size=1000,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        **options,
    )


def vocab_and_merges(model):
    vocab = {model.id_to_piece(index): index for index in range(len(model))}
    scores = {piece: model.get_score(index) for piece, index in vocab.items()}
    return vocab, generate_merges(vocab, scores)


@pytest.mark.parametrize(
    "options", [{}, {"add_dummy_prefix": False, "user_defined_symbols": ["▁▁", "\n"]}]
)
def test_a_sentencepiece_model(options, tmp_path):
    data, original = train_bpe(**options)
    expected = original.encode(TEXT, add_bos=True)
    folder = carrier(tmp_path, 1024, {"tokenizer.model": data})
    _, back = check_both_ways(folder, TEXT, expected)
    assert back.decode(expected[1:]) == TEXT


def test_llamas_tokenizer_json_differs_only_as_its_loss_says(tmp_path):
    _, original = train_bpe()
    tokenizer = LlamaTokenizer(*vocab_and_merges(original), add_bos_token=True)
    tokenizer.save_pretrained(folder := carrier(tmp_path, 1024))
    with pytest.warns(wb.LossWarning, match="follows a special token"):
        check_both_ways(folder, TEXT, tokenizer(TEXT).input_ids)
    assert tokenize(tmp_path / "m.gguf", "a</s>b") != tokenizer("a</s>b").input_ids


def with_gemma4s_tokenizer(tmp_path):
    llama = json.loads((Path(__file__).parents[2] / "csrc/arch/families/llama.json").read_text())
    tokenizer = {"model": "gemma4", "visible": ["<|channel>"]}
    (tmp_path / "family.json").write_text(json.dumps(llama | {"tokenizer": tokenizer}))
    return tmp_path / "family.json"


@pytest.mark.parametrize(
    ("kind", "normalized"), [("llama", False), ("llama", True), ("gemma4", False)]
)
def test_gemmas_tokenizer_json(kind, normalized, tmp_path):
    names = {"bos_piece": "<bos>", "eos_piece": "<eos>", "pad_id": 3}
    _, original = train_bpe(add_dummy_prefix=False, control_symbols=["<mask>"], **names)
    tokenizer = GemmaTokenizer(*vocab_and_merges(original), add_bos_token=True)
    tokenizer.add_tokens([AddedToken("▁▁", normalized=normalized)])
    tokenizer.add_tokens(["<|channel>"], special_tokens=True)
    tokenizer.save_pretrained(folder := carrier(tmp_path, 1024))
    options = {"architecture": with_gemma4s_tokenizer(tmp_path)} if kind == "gemma4" else {}
    text = f"{TEXT}<|channel>a<eos> b"
    expected = tokenizer(text).input_ids
    metadata, back = check_both_ways(folder, text, expected, **options)
    assert metadata["tokenizer.ggml.model"] == kind
    assert back.decode(expected, skip_special_tokens=True) == f"{TEXT}a b"


def test_a_unigram_model(tmp_path):
    data, original = train_sentencepiece(vocab_size=400, eos_id=1, unk_id=2, pad_id=0, bos_id=-1)
    folder = carrier(tmp_path, 400, {"spiece.model": data})
    check_both_ways(folder, TEXT, original.encode(TEXT, add_eos=True))


@pytest.mark.parametrize(
    ("repository", "file", "rows"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json", 30522),
        ("sentence-transformers/all-MiniLM-L6-v2", "vocab.txt", 30522),
        ("google-t5/t5-small", "tokenizer.json", 32128),
        ("FacebookAI/xlm-roberta-base", "tokenizer.json", 250002),
        ("FacebookAI/roberta-base", "tokenizer.json", 50265),
    ],
)
def test_published_encoders(repository, file, rows, tmp_path):
    original = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    original.no_padding()
    original.no_truncation()
    text = TEXT.replace("한국어", "").replace(
        "हिन्दी में", ""
    )  # llama.cpp's WordPiece decomposes less
    folder = carrier(tmp_path, rows, {file: Path(hf_hub_download(repository, file)).read_bytes()})
    _, back = check_both_ways(folder, text, original.encode(text).ids)
    assert back("one", "two").input_ids == original.encode("one", "two").ids
    assert back.convert_ids_to_tokens(range(999)) == list(map(original.id_to_token, range(999)))


def sample_vocabularies():
    folder = os.environ.get("WEIGHTBOX_SAMPLES")
    return (
        [path.with_suffix("") for path in sorted(Path(folder).glob("gguf/*.out"))] if folder else []
    )


@pytest.mark.filterwarnings("ignore:safetensors metadata is text")
@pytest.mark.parametrize("path", sample_vocabularies(), ids=lambda path: path.stem)
def test_llama_cpps_own_vocabularies_give_its_ids_in_transformers(path, tmp_path):
    wb.convert(path, tmp_path / "hf")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "hf")
    texts = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    expected = [
        list(map(int, line.split())) for line in Path(f"{path}.out").read_text().splitlines()
    ]
    assert len(texts) > 10
    assert tokenizer(texts, add_special_tokens=False).input_ids == expected
