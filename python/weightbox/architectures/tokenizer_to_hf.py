"""From GGUF's tokenizer keys to tokenizer.json and its config."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..errors import FormatError, UnsupportedError
from . import pre_tokenizers
from .fields import Fields, json_file
from .vocabulary import PREFIX, SPACE, SPECIAL_TOKENS, TEMPLATE_KEY, Kind, filler

_ADDED = (Kind.UNKNOWN, Kind.CONTROL, Kind.USER_DEFINED)
_LONGEST_PIECE = 256  # SentencePiece's are far shorter; splitting one takes quadratic time


def _byte_level(metadata: Fields, pre_tokenizer: str | None) -> dict[str, Any]:
    name = pre_tokenizer or metadata.get(f"{PREFIX}pre", str, "")
    splitting = pre_tokenizers.find(name)
    if splitting is None:
        raise UnsupportedError(
            f"the pre-tokenizer is {repr(name) if name else 'not named'}: if it is one of "
            f"{', '.join(pre_tokenizers.KNOWN)}, say which with pre_tokenizer="
        )
    return {
        "normalizer": {"type": "NFC"} if splitting == pre_tokenizers.KNOWN["qwen2"] else None,
        "pre_tokenizer": pre_tokenizers.to_json(splitting),
        "decoder": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True},
        "model": {
            "ignore_merges": splitting.ignore_merges,
            "merges": list(metadata.array(f"{PREFIX}merges", str)),
        },
    }


def _parallel(metadata: Fields, key: str, kind: type[Any], count: int) -> Sequence[Any]:
    items = metadata.array(PREFIX + key, kind)
    if len(items) != count:
        raise metadata.wrong(PREFIX + key, f"a list of {count} items, one for each token")
    return items


def _sentencepiece(metadata: Fields, tokens: Sequence[str], kinds: Sequence[int]) -> dict[str, Any]:
    """Any two pieces that make a third are a merge, ranked by the third's score."""
    scores = _parallel(metadata, "scores", float, len(tokens))
    pieces = {t: s for t, s, k in zip(tokens, scores, kinds, strict=True) if k == Kind.NORMAL}
    merges = [
        [piece[:cut], piece[cut:]]
        for piece in sorted(pieces, key=lambda piece: -pieces[piece])
        for cut in range(1, len(piece) if len(piece) <= _LONGEST_PIECE else 0)
        if piece[:cut] in pieces and piece[cut:] in pieces
    ]
    normalizers: list[object] = [{"type": "Replace", "pattern": {"String": " "}, "content": SPACE}]
    decoders: list[object] = [
        {"type": "Replace", "pattern": {"String": SPACE}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    if metadata.get(f"{PREFIX}add_space_prefix", bool, True):
        normalizers.insert(0, {"type": "Prepend", "prepend": SPACE})
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    unknown = tokens[kinds.index(Kind.UNKNOWN)] if Kind.UNKNOWN in kinds else None
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": None,
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {"unk_token": unknown, "fuse_unk": True, "byte_fallback": True, "merges": merges},
    }


def _special_ids(metadata: Fields, count: int) -> dict[str, int]:
    ids = {"unk": 0, "bos": 1, "eos": 2} if metadata.values[f"{PREFIX}model"] == "llama" else {}
    for role, gguf in SPECIAL_TOKENS.items():
        if (key := f"{PREFIX}{gguf}_token_id") in metadata:
            ids[role] = metadata.values[key]
    return {role: index for role, index in ids.items() if type(index) is int and 0 <= index < count}


def _framing(metadata: Fields, tokens: Sequence[str], ids: dict[str, int]) -> dict[str, Any]:
    usual = metadata.values[f"{PREFIX}model"] == "llama" or bool(
        (known := pre_tokenizers.find(metadata.get(f"{PREFIX}pre", str, "")))
        and known.ignore_merges
    )
    added = {
        role: tokens[ids[role]]
        for role, default in (("bos", usual), ("eos", False))
        if metadata.get(f"{PREFIX}add_{role}_token", bool, default) and role in ids
    }

    def frame(text: str, kind: int) -> list[object]:
        ends = {role: [{"SpecialToken": {"id": added[role], "type_id": kind}}] for role in added}
        middle = {"Sequence": {"id": text, "type_id": kind}}
        return [*ends.get("bos", []), middle, *ends.get("eos", [])]

    return {
        "type": "TemplateProcessing",
        "single": frame("A", 0),
        "pair": frame("A", 0) + frame("B", 1),
        "special_tokens": {
            token: {"id": token, "ids": [ids[role]], "tokens": [token]}
            for role, token in added.items()
        },
    }


def _templates(metadata: Fields) -> dict[str, Any]:
    named = {
        key[len(TEMPLATE_KEY) + 1 :] or "default": metadata.get(key, str)
        for key in metadata.values
        if key == TEMPLATE_KEY or key.startswith(f"{TEMPLATE_KEY}.")
    }
    if list(named) == ["default"]:
        return {"chat_template": named["default"]}
    listed = [{"name": name, "template": text} for name, text in named.items()]
    return {"chat_template": listed} if listed else {}


def _vocabulary(tokens: Sequence[str], kinds: Sequence[int]) -> dict[str, int]:
    size = len(tokens)
    while size and kinds[size - 1] == Kind.UNUSED and tokens[size - 1] == filler(size - 1):
        size -= 1
    vocabulary = {token: index for index, token in enumerate(tokens[:size])}
    if len(vocabulary) != size:
        raise UnsupportedError("two tokens have the same text")
    try:
        "".join(vocabulary).encode()
    except UnicodeError:
        raise UnsupportedError("a token is not UTF-8") from None
    return vocabulary


def convert(metadata: Fields, pre_tokenizer: str | None) -> dict[str, bytes]:
    """The files. Raises UnsupportedError, or FormatError, if the keys do not make a tokenizer."""
    tokens = list(metadata.array(f"{PREFIX}tokens", str))
    kinds = list(_parallel(metadata, "token_type", int, len(tokens)))
    family = metadata.get(f"{PREFIX}model", str)
    if family not in ("gpt2", "llama"):
        raise UnsupportedError(f"it is of the kind {family!r}, not byte-level or SentencePiece BPE")
    if not tokens:
        raise FormatError("it has no tokens")
    whole = (
        _byte_level(metadata, pre_tokenizer)
        if family == "gpt2"
        else _sentencepiece(metadata, tokens, kinds)
    )
    whole["model"] = {"type": "BPE", "vocab": _vocabulary(tokens, kinds)} | whole["model"]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": index, "content": tokens[index], **flags, "special": kind != Kind.USER_DEFINED}
        for index, kind in enumerate(kinds)
        if kind in _ADDED
    ]
    ids = _special_ids(metadata, len(tokens))
    framing = _framing(metadata, tokens, ids)
    options = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
        **{f"{role}_token": tokens[index] for role, index in ids.items()},
        **_templates(metadata),
    }
    whole = {"version": "1.0", "added_tokens": added, "post_processor": framing} | whole
    return {"tokenizer.json": json_file(whole, None), "tokenizer_config.json": json_file(options)}
