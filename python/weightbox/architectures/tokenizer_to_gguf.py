"""From a folder's tokenizer files to GGUF's tokenizer keys."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import FormatError, UnsupportedError
from . import pre_tokenizers, sentencepiece_model
from .fields import Fields
from .pre_tokenizers import steps
from .vocabulary import PREFIX, SPACE, SPECIAL_TOKENS, TEMPLATE_KEY, Kind, filler

if TYPE_CHECKING:
    from ..model import Model

FILES = (
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
)

_PRE_BY_CLASS = {"GPT2Tokenizer": "gpt-2", "gpt2": "gpt-2", "Qwen2Tokenizer": "qwen2"}
_NEVER_MERGED = -1e9


def _text(model: Model, name: str) -> str:
    data: bytes = model.files[name]
    try:
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeError as error:
        raise FormatError(f"{model.path}: {name} is not UTF-8 text: {error}") from None
    return text.replace("\r\n", "\n")


def _merges(items: Sequence[Any], vocabulary: Fields, where: str) -> list[str]:
    """As "left right", which newer files write as a pair."""
    try:
        merges = [item if type(item) is str else " ".join(item) for item in items]
    except TypeError:
        raise FormatError(f"{where}: each merge must be a pair of strings") from None
    for merge in merges:
        if merge.count(" ") != 1:
            raise FormatError(f"{where}: the merge {merge!r:.80} is not two tokens and one space")
        if merge.replace(" ", "") not in vocabulary.values:
            raise FormatError(f"{where}: the merge {merge!r:.80} makes no token of the vocabulary")
    return merges


class _Reader:
    """Gathers the tokens by id, whichever files they are in."""

    def __init__(self, model: Model, config: Fields, losses: list[str]) -> None:
        self.model, self.config, self.losses = model, config, losses
        self.whole = Fields.of_file(model, "tokenizer.json")
        self.options = Fields.of_file(model, "tokenizer_config.json")
        self.tokens: dict[int, str] = {}
        self.kinds: dict[int, int] = {}
        self.scores: dict[int, float] = {}
        self.keys: dict[str, Any] = {}

    def read_vocabulary(self, pre_tokenizer: str | None) -> bool:
        """False if there is none."""
        files = self.model.files
        stages = steps(self.whole.part("pre_tokenizer"), "pretokenizers")
        if any(step.get("type", str) == "ByteLevel" for step in stages):
            self._read_byte_level(pre_tokenizer)
        elif "tokenizer.model" in files:
            self._read_sentencepiece()
        elif "tokenizer.json" in files:
            self._read_converted_sentencepiece()
        elif "vocab.json" in files and "merges.txt" in files:
            self._read_vocab_and_merges(pre_tokenizer)
        return bool(self.tokens)

    def _take(self, vocabulary: Fields) -> None:
        for token, index in vocabulary.values.items():
            if type(index) is not int or index < 0:
                raise vocabulary.wrong(token, "an integer from 0 up")
        self.tokens = {index: token for token, index in vocabulary.values.items()}
        if not self.tokens or len(self.tokens) != len(vocabulary.values):
            raise FormatError(f"{vocabulary.where}: the vocabulary is empty, or repeats an id")

    def _refuse(self, what: str) -> UnsupportedError:
        return UnsupportedError(
            f"{self.model.path}: {what}, and only byte-level and SentencePiece BPE tokenizers are "
            "converted: take the tokenizer files out of the folder to convert the weights alone"
        )

    def _read_bpe(self) -> list[str]:
        bpe = self.whole.part("model")
        if (kind := bpe.get("type", str, "BPE" if "merges" in bpe else "unnamed")) != "BPE":
            raise self._refuse(f"the model in tokenizer.json is {kind!r}")
        if bpe.values.get("continuing_subword_prefix") or bpe.values.get("end_of_word_suffix"):
            raise self._refuse("tokenizer.json marks the insides or ends of words")
        self._take(bpe.part("vocab"))
        return _merges(bpe.get("merges", list), bpe.part("vocab"), bpe.where)

    def _note_normalizing(self) -> None:
        self.losses.append(
            "the tokenizer rewrites text before splitting it, and llama.cpp does not: text that it "
            "would change gets other tokens"
        )

    def _read_byte_level(self, pre_tokenizer: str | None) -> None:
        merges = self._read_bpe()
        name = pre_tokenizer or pre_tokenizers.recognise(self.whole)
        self.keys = {"model": "gpt2", "pre": name, "merges": merges}
        # Nearly all text is in NFC already.
        stages = steps(self.whole.part("normalizer"), "normalizers")
        if any(step.get("type", str) != "NFC" for step in stages):
            self._note_normalizing()

    def _read_vocab_and_merges(self, pre_tokenizer: str | None) -> None:
        vocabulary = Fields.of_file(self.model, "vocab.json")
        self._take(vocabulary)
        lines = re.sub(r"\A#version.*", "", _text(self.model, "merges.txt")).split("\n")
        merges = _merges(list(filter(None, lines)), vocabulary, f"{self.model.path}: merges.txt")
        kind = self.options.get("tokenizer_class", str, self.config.get("model_type", str))
        name = pre_tokenizer or _PRE_BY_CLASS.get(kind.removesuffix("Fast"))
        if not name or (not pre_tokenizer and self.options.get("add_prefix_space", bool, False)):
            raise UnsupportedError(
                f"{self.model.path}: without tokenizer.json, how {kind!r} splits text is unknown: "
                "give llama.cpp's name for it with pre_tokenizer="
            )
        self.keys = {"model": "gpt2", "pre": name, "merges": merges}

    def _read_sentencepiece(self) -> None:
        where = f"{self.model.path}: tokenizer.model"
        found = sentencepiece_model.parse(self.model.files["tokenizer.model"], where)
        if not found.is_bpe or Kind.BYTE not in found.types:
            raise self._refuse("tokenizer.model is not BPE with byte fallback")
        self.tokens, self.kinds = dict(enumerate(found.tokens)), dict(enumerate(found.types))
        self.scores = dict(enumerate(found.scores))
        adds_space = self.options.get("add_prefix_space", bool, found.adds_space)
        self.keys = {"model": "llama", "pre": "default", "add_space_prefix": adds_space}
        if found.normalizes:
            self._note_normalizing()

    def _read_converted_sentencepiece(self) -> None:
        """llama.cpp merges the pair whose token scores best, so ranks serve as scores."""
        merges = self._read_bpe()
        stages = [
            *steps(self.whole.part("normalizer"), "normalizers"),
            *steps(self.whole.part("pre_tokenizer"), "pretokenizers"),
        ]
        marks = [s for s in stages if SPACE in map(s.values.get, ("content", "replacement"))]
        prepends = [s for s in stages if s.values.get("prepend") == SPACE]
        if not marks or not self.whole.part("model").get("byte_fallback", bool, False):
            raise self._refuse("tokenizer.json is BPE of another kind")
        if len(marks) + len(prepends) < len(stages):
            self._note_normalizing()
        adds_space = bool(prepends) or any(
            "replacement" in mark
            and mark.get("add_prefix_space", bool, True)
            and mark.get("prepend_scheme", str, "always") != "never"
            for mark in marks
        )
        ranks = {merge.replace(" ", ""): rank for rank, merge in reversed(list(enumerate(merges)))}
        for index, token in self.tokens.items():
            self.scores[index] = -ranks[token] if token in ranks else _NEVER_MERGED
            if re.fullmatch("<0x[0-9A-F]{2}>", token):
                self.kinds[index] = Kind.BYTE
            elif token == self.whole.part("model").values.get("unk_token"):
                self.kinds[index] = Kind.UNKNOWN
        self.keys = {"model": "llama", "pre": "default", "add_space_prefix": adds_space}

    def _added_tokens(self) -> Iterator[tuple[int, str, bool]]:
        """Each one's id, text and whether it is special, the most trusted source last."""
        oldest = Fields.of_file(self.model, "added_tokens.json")
        for token in oldest.values:
            yield oldest.count(token, least=0), token, False
        for entry in self.whole.parts("added_tokens"):
            special = entry.get("special", bool, False)
            yield entry.count("id", least=0), entry.get("content", str), special
        decoder = self.options.part("added_tokens_decoder")
        for key in decoder.values:
            if not re.fullmatch("[0-9]{1,9}", key):
                raise decoder.wrong(key, "listed under a token's id")
            entry = decoder.part(key)
            yield int(key), entry.get("content", str), entry.get("special", bool, False)

    def add_tokens(self) -> None:
        for index, token, special in self._added_tokens():
            self.tokens[index] = token
            if self.kinds.get(index) not in (Kind.UNKNOWN, Kind.CONTROL, Kind.BYTE):
                self.kinds[index] = Kind.CONTROL if special else Kind.USER_DEFINED
                if not special and self.scores:  # llama.cpp seeks these in the raw text
                    self.tokens[index] = token.replace(SPACE, " ")

    def fit(self, rows: int | None) -> None:
        """llama.cpp wants exactly one token for each row of the embedding."""
        size = len(self.tokens) if rows is None else rows
        beyond = [index for index in self.tokens if index >= size]
        if any(self.kinds.get(i) not in (Kind.CONTROL, Kind.USER_DEFINED) for i in beyond):
            raise FormatError(
                f"{self.model.path}: the tokenizer has ids up to {max(beyond)}, but the embedding "
                f"has {size} rows: it is another model's tokenizer"
            )
        if beyond:
            self.losses.append(
                f"{len(beyond)} added tokens, such as {self.tokens[beyond[0]]!r:.80}, have no row "
                "in the embedding and are left out"
            )
        tokens, kinds = self.tokens, np.full(size, Kind.UNUSED, np.int32)
        kinds[[index for index in tokens if index < size]] = Kind.NORMAL
        for index in self.kinds.keys() - set(beyond):
            kinds[index] = self.kinds[index]
        self.keys["tokens"] = [tokens[i] if i in tokens else filler(i) for i in range(size)]
        self.keys["token_type"] = kinds
        if self.scores:
            scores = [self.scores.get(index, _NEVER_MERGED) for index in range(size)]
            self.keys["scores"] = np.array(scores, np.float32)

    def _configured_ids(self, config: Fields, role: str) -> list[int]:
        key = f"{role}_token_id"
        value = config.values.get(key)
        ids = [] if value is None else value if isinstance(value, list) else [value]
        if not all(type(index) is int for index in ids):
            raise config.wrong(key, "an integer or a list of them")
        return [index for index in ids if 0 <= index < len(self.keys["tokens"])]

    def _named_ids(self, source: Fields, role: str) -> list[int]:
        key = f"{role}_token"
        if isinstance(source.values.get(key), dict):
            token = source.part(key).get("content", str)
        else:
            token = source.get(key, str, "")
        return [self.keys["tokens"].index(token)] if token in self.keys["tokens"] else []

    def find_special_tokens(self) -> None:
        named = self.options, Fields.of_file(self.model, "special_tokens_map.json")
        configs = self.config, Fields.of_file(self.model, "generation_config.json")
        for role, gguf in SPECIAL_TOKENS.items():
            ids = [index for source in named for index in self._named_ids(source, role)]
            if ids and self.keys["token_type"][ids[0]] == Kind.USER_DEFINED:
                self.keys["token_type"][ids[0]] = Kind.CONTROL
            ids += [index for source in configs for index in self._configured_ids(source, role)]
            # Generation stops at two more kinds of token.
            slots = (gguf, "eot", "eom") if role == "eos" else (gguf,)
            for slot, index in zip(slots, dict.fromkeys(ids), strict=False):
                self.keys[f"{slot}_token_id"] = np.uint32(index)

    def find_framing(self) -> None:
        """Whether each text gets a token before it, and one after it."""
        for step in steps(self.whole.part("post_processor"), "processors"):
            if step.get("type", str) == "TemplateProcessing" and (parts := step.parts("single")):
                self.keys["add_bos_token"] = "SpecialToken" in parts[0]
                self.keys["add_eos_token"] = "SpecialToken" in parts[-1]
                return
        usual = bool(self.scores) and not self.whole.values
        self.keys["add_bos_token"] = self.options.get("add_bos_token", bool, usual)
        self.keys["add_eos_token"] = self.options.get("add_eos_token", bool, False)

    def templates(self) -> dict[str, Any]:
        if "chat_template.jinja" in self.model.files:
            return {TEMPLATE_KEY: _text(self.model, "chat_template.jinja")}
        source = self.options
        if "chat_template" not in source:
            source = Fields.of_file(self.model, "chat_template.json")
        if not isinstance(source.values.get("chat_template"), list):
            text = source.get("chat_template", str, "")
            return {TEMPLATE_KEY: text} if text else {}
        named = {e.get("name", str): e.get("template", str) for e in source.parts("chat_template")}
        keys: dict[str, Any] = {TEMPLATE_KEY: named.pop("default")} if "default" in named else {}
        keys |= {f"{TEMPLATE_KEY}.{name}": text for name, text in named.items()}
        return keys | ({f"{TEMPLATE_KEY}s": list(named)} if named else {})


def convert(
    model: Model, config: Fields, rows: int | None, pre_tokenizer: str | None, losses: list[str]
) -> Mapping[str, Any] | None:
    """The metadata for an embedding of that many rows, or None if the model has no vocabulary."""
    reader = _Reader(model, config, losses)
    if not reader.read_vocabulary(pre_tokenizer):
        return None
    reader.add_tokens()
    reader.fit(rows)
    reader.find_special_tokens()
    reader.find_framing()
    return {PREFIX + key: value for key, value in reader.keys.items()} | reader.templates()
