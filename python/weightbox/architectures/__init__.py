"""Hugging Face's conventions and llama.cpp's: names, row orders, hyperparameters, tokenizers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import to_gguf, to_hf
from .layout import Location, has_gguf_names, locate, runtime_places
from .lining_up import line_up
from .renamed import Renamed
from .table import ARCHITECTURES

if TYPE_CHECKING:
    from ..model import Model

__all__ = [
    "ARCHITECTURES",
    "Location",
    "Renamed",
    "has_gguf_names",
    "line_up",
    "locate",
    "rename",
    "runtime_places",
]


def rename(model: Model, names: str | None, format: str, pre_tokenizer: str | None) -> Renamed:
    """A lazy model with those names; by default, the ones that the format's runtime needs."""
    if names not in (None, "keep", "gguf", "hf"):
        raise ValueError(f'names must be "keep", "gguf" or "hf", not {names!r}')
    if not isinstance(pre_tokenizer, str | None):
        raise TypeError(f"pre_tokenizer must be a name, such as 'qwen2', not {pre_tokenizer!r}")
    wanted = names or {"gguf": "gguf", "folder": "hf"}.get(format, "keep")
    if (
        has_gguf_names(model) == (wanted == "hf")
        and wanted != "keep"
        and (wanted == "hf" or "config.json" in model.files)
    ):
        model = model.unpack()
    if wanted == "gguf":
        return to_gguf.convert(model, format, names is not None, pre_tokenizer)
    if wanted == "hf":
        return to_hf.convert(model, names is not None, pre_tokenizer)
    if pre_tokenizer:
        raise ValueError('pre_tokenizer applies only with names="gguf" or names="hf"')
    return Renamed(model)
