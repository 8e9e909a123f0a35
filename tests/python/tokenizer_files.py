"""The files of a tiny tokenizer of each kind, by name. None has more than twelve tokens."""

import base64
import json
import struct

from language_models import tokenizer

PIECES = [("<unk>", 2), ("<s>", 3), ("</s>", 3), ("<0x00>", 6), ("▁a", 1), ("▁", 1), ("a", 1)]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "##b", "#", "###", "[unused0]"]
CHARSMAP = struct.pack("<II", 4, 0) + b"x\0"
MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def encoded(files):
    return {
        name: value if isinstance(value, bytes) else json.dumps(value).encode()
        for name, value in files.items()
    }


def numbered(tokens):
    return {token: index for index, token in enumerate(tokens)}


def special(*tokens):
    return [{"id": index, "content": token, "special": True} for index, token in enumerate(tokens)]


def template(single, pair=""):
    def parts(text):
        return [
            {"Sequence" if word in "AB" else "SpecialToken": {"id": word, "type_id": 0}}
            for word in text.split()
        ]

    return {"type": "TemplateProcessing", "single": parts(single), "pair": parts(pair)}


def sentencepiece(algorithm=2, pieces=PIECES, normalizer=bytes([32, 0])):
    def sized(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    listed = (
        sized(1, sized(1, text.encode()) + b"\x15" + struct.pack("<f", -rank) + bytes([24, code]))
        for rank, (text, code) in enumerate(pieces)
    )
    return b"".join(listed) + sized(2, bytes([24, algorithm])) + sized(3, normalizer)


def character_bpe(**changes):
    """As Gemma's is."""
    vocab = numbered([*dict(PIECES), "▁▁", "<|tool>"])
    added = [
        {"id": 7, "content": "▁▁", "normalized": False},
        {"id": 8, "content": "<|tool>", "special": True},
    ]
    merges = [["▁", "▁"], ["▁", "a"]]
    return {
        "added_tokens": special("<unk>", "<s>", "</s>") + added,
        "normalizer": MARK_SPACES,
        "pre_tokenizer": {"type": "Split", "pattern": {"String": " "}},
        "post_processor": template("<s> A"),
        "model": {"vocab": vocab, "merges": merges, "byte_fallback": True, "unk_token": "<unk>"},
    } | changes


def wordpiece(**normalizer):
    return {
        "added_tokens": special(*WORDS[:5]),
        "normalizer": {"type": "BertNormalizer"} | normalizer,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "model": {"type": "WordPiece", "unk_token": "[UNK]", "vocab": numbered(WORDS)},
    }


def unigram(charsmap=CHARSMAP):
    steps = [{"type": "WhitespaceSplit"}, {"type": "Metaspace", "replacement": "▁"}]
    table = base64.b64encode(charsmap).decode()
    vocab = [["<unk>", 0.0], ["<s>", 0.0], ["</s>", 0.0], ["▁a", -1.5], ["a", -2.25]]
    return {
        "added_tokens": special("<unk>", "<s>", "</s>"),
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": table},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "post_processor": template("<s> A </s>", "<s> A </s> </s> B </s>"),
        "model": {"type": "Unigram", "unk_id": 0, "vocab": vocab},
    }


def tekken(strings=(b"a", b"b", b" ", b"\xad", b"ab", b" a", b" ab", b"unused"), size=11):
    return {
        "config": {"pattern": TEKKEN, "default_vocab_size": size, "default_num_special_tokens": 4},
        "vocab": [
            {"rank": rank, "token_bytes": base64.b64encode(data).decode()}
            for rank, data in enumerate(strings)
        ],
        "special_tokens": [
            {"rank": rank, "token_str": text} for rank, text in enumerate(["<unk>", "<s>", "</s>"])
        ],
    }


KINDS = {
    "byte-level": {
        "tokenizer.json": tokenizer(),
        "tokenizer_config.json": {"eos_token": "</s>", "model_max_length": 99},
        "special_tokens_map.json": {"bos_token": {"content": "<s>"}},
        "chat_template.jinja": b"plain",
        "additional_chat_templates/tool_use.jinja": b"with tools",
        "generation_config.json": {"eos_token_id": [1, 9], "do_sample": True, "temperature": 0.7},
    },
    "vocab and merges": {
        "tokenizer_config.json": {"tokenizer_class": "Qwen2TokenizerFast"},
        "vocab.json": tokenizer()["model"]["vocab"] | {"##": 9},
        "merges.txt": b"\xef\xbb\xbf#version: 0.2\r\na b\r\n# #\r\n",
    },
    "tekken": {"tekken.json": tekken()},
    "sentencepiece": {"tokenizer.model": sentencepiece(), "added_tokens.json": {"<pad>": 7}},
    "character bpe": {"tokenizer.json": character_bpe()},
    "wordpiece": {"tokenizer.json": wordpiece()},
    "vocab.txt": {"vocab.txt": "\n".join(WORDS).encode() + b"\n"},
    "unigram": {"tokenizer.json": unigram()},
    "spiece.model": {"spiece.model": sentencepiece(1, PIECES[:3] + PIECES[4:], b"")},
}
