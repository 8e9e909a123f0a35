"""The ways of splitting text before byte-level BPE that llama.cpp knows by name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..errors import UnsupportedError
from .fields import Fields

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_DIGIT = r"\p{N}"
_WORD = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_REST = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_LEAD, _UPPER, _LOWER = (
    r"[^\r\n\p{L}\p{N}]?",
    r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]",
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]",
)
_TEKKEN = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|{_DIGIT}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}


class Splitting(NamedTuple):
    """Regexes, each of which splits the pieces that the one before it left."""

    patterns: tuple[str, ...]
    ignore_merges: bool = False
    """Whether a piece that is a token is taken whole."""


KNOWN: Mapping[str, Splitting] = {
    "gpt-2": Splitting((_GPT2,)),
    "smollm": Splitting((_DIGIT, _GPT2)),
    "qwen2": Splitting((f"{_WORD}|{_DIGIT}|{_REST}",)),
    "llama-bpe": Splitting((f"{_WORD}|{_DIGIT}{{1,3}}|{_REST}",), True),
    "dbrx": Splitting((f"{_WORD}|{_DIGIT}{{1,3}}|{_REST}",)),
    "tekken": Splitting((_TEKKEN,), True),
}
_ALIASES = {
    "llama3": "llama-bpe",
    "llama-v3": "llama-bpe",
    "smaug-bpe": "dbrx",
    "deepseek-r1-qwen": "qwen2",
    "starcoder": "smollm",
    "refact": "smollm",
    "command-r": "smollm",
}


def steps(stage: Fields, key: str) -> Iterator[Fields]:
    """The steps of one of tokenizer.json's stages, which may be one step, a Sequence or null."""
    if stage.get("type", str, "") == "Sequence":
        for step in stage.parts(key):
            yield from steps(step, key)
    elif stage.values:
        yield stage


def _patterns(step: Fields) -> list[str]:
    """A step of any other kind gives its description, which matches nothing."""
    kind = step.get("type", str)
    if kind == "ByteLevel" and not step.get("add_prefix_space", bool, True):
        return [_GPT2] if step.get("use_regex", bool, True) else []
    if kind == "Digits" and step.get("individual_digits", bool, False):
        return [_DIGIT]
    if kind == "Split" and "Regex" in step.part("pattern"):
        pattern = step.part("pattern").get("Regex", str)
        how = step.get("behavior", str), step.get("invert", bool, False)
        # Keeping only the matches is the same where they cover the whole text.
        if how == ("Isolated", False) or (how == ("Removed", True) and pattern != _DIGIT):
            return [pattern]
    return [str(step.values)]


def name_for(splitting: Splitting, where: str) -> str:
    """llama.cpp's name for exactly this splitting."""
    for name, known in KNOWN.items():
        if known == splitting:
            return name
    raise UnsupportedError(
        f"{where}: the pre-tokenizer is none of {', '.join(KNOWN)}, and a wrong one would make the "
        f"model worse without an error: give llama.cpp's name for it with pre_tokenizer=. "
        f"It is {splitting!r:.600}"
    )


def recognise(tokenizer: Fields) -> str:
    """llama.cpp's name for the pre-tokenizer of a tokenizer.json."""
    stages = steps(tokenizer.part("pre_tokenizer"), "pretokenizers")
    patterns = tuple(pattern for step in stages for pattern in _patterns(step))
    whole = tokenizer.part("model").get("ignore_merges", bool, False)
    return name_for(Splitting(patterns, whole), tokenizer.where)


def find(name: str) -> Splitting | None:
    """The splitting that llama.cpp means by a name."""
    return KNOWN.get(_ALIASES.get(name, name))


def to_json(splitting: Splitting) -> dict[str, Any]:
    """The `pre_tokenizer` of a tokenizer.json."""
    splits = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in splitting.patterns
    ]
    return {"type": "Sequence", "pretokenizers": [*splits, _BYTE_LEVEL | {"use_regex": False}]}
