"""PEFT's key names, as files and live state dicts spell them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias, cast

PREFIX = "base_model.model."

Role: TypeAlias = Literal[
    "lora_A",
    "lora_B",
    "lora_embedding_A",
    "lora_embedding_B",
    "lora_magnitude_vector",
    "trainable_tokens_delta",
    "lora_bias",
    "whole",  # a tensor of the model itself
    "idle",  # the frozen twin of a module that is trained whole, which nothing reads
    "unknown",
]

_WRAPPERS = re.compile(r"\b(?:_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_LEAD = re.compile(r"(?:module\.)*(?:base_model\.model\.(?:module\.)*)?")
_NAME = r"(?:\.(?P<adapter>(?!weight$|bias$)[^.]+))?"
_PARTS = [
    re.compile(rf"(?P<path>.+?)\.{ending}")
    for ending in (
        rf"(?P<role>lora_[AB]){_NAME}\.weight",
        rf"lora_B{_NAME}\.(?P<role>bias)",
        rf"(?P<role>lora_embedding_[AB]){_NAME}",
        rf"(?P<role>lora_magnitude_vector){_NAME}(?:\.weight)?",
        rf"token_adapter\.(?P<role>trainable_tokens_delta){_NAME}",
    )
]
_COPY = re.compile(rf"\bmodules_to_save{_NAME}\.")
_INNER = re.compile(r"\.(?:base_layer|token_adapter)\b")


class Key(NamedTuple):
    """What a key means."""

    role: Role
    path: str
    """The module; for a "whole" tensor, that tensor's name."""
    depth: int = 0
    """How many of PEFT's wrappers lie around this one: each targeted parameter has its own."""
    adapter: str | None = None
    saved: str = ""
    """The key as an adapter file has it."""


def unwrapped(key: str) -> str:
    """A name without what torch.compile, DDP, FSDP and PeftModel put into it."""
    return _LEAD.sub("", _WRAPPERS.sub("", key), count=1)


def without_wrappers(path: str) -> str:
    """A module's path as the model had it before PEFT wrapped the module."""
    return _INNER.sub("", path)


def saved_key(module: str, role: Role) -> str:
    ending = {
        "lora_A": "lora_A.weight",
        "lora_B": "lora_B.weight",
        "lora_bias": "lora_B.bias",
        "trainable_tokens_delta": "token_adapter.trainable_tokens_delta",
    }
    return f"{PREFIX}{module}.{ending.get(role, role)}"


def parse(key: str) -> Key:
    name = unwrapped(key)
    if ".original_module." in name:
        return Key("idle", name)
    for pattern in _PARTS:
        if found := pattern.fullmatch(name):
            role = cast("Role", "lora_bias" if found["role"] == "bias" else found["role"])
            path = found["path"]
            depth = path.count(".base_layer")
            return Key(role, without_wrappers(path), depth, found["adapter"], saved_key(path, role))
    if re.search(r"(?:^|[._])lora[._]", name):
        return Key("unknown", name)
    copy = _COPY.search(name)
    name = _COPY.sub("", name)
    return Key("whole", without_wrappers(name), 0, copy and copy["adapter"], PREFIX + name)


def parse_all(keys: Iterable[str]) -> dict[str, Key]:
    """Each key's meaning. A file may repeat a saved module's tensors under `modules_to_save`."""
    parsed = {key: parse(key) for key in keys}
    plain = {meaning.path: meaning for key, meaning in parsed.items() if not _COPY.search(key)}
    for key in filter(_COPY.search, parsed):
        # What follows may be a part of the module, and not an adapter's name.
        unnamed = parse(key.replace("modules_to_save.", "")).path
        parsed[key] = plain.get(unnamed, parsed[key])
    return parsed
