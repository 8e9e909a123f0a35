"""Pairing the tensors of a model with GGUF names with those of its Hugging Face original."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..model import Model
from ..tensor import as_tensor
from . import rope
from .layout import (
    ARCHITECTURE_KEY,
    ROPE_STYLE_KEY,
    Layout,
    has_gguf_names,
    runtime_places,
)
from .table import ARCHITECTURES, EMBEDDING, HEAD, Architecture

Side = Mapping[str, Any]


def _architecture(side: Side) -> Architecture | None:
    if isinstance(side, Model) and has_gguf_names(side):
        return ARCHITECTURES.get(str(side.metadata.get(ARCHITECTURE_KEY)))
    return None


def _pair(gguf: Model, architecture: Architecture, hf: Side, hf_names: bool) -> tuple[Side, Side]:
    """Both sides in the GGUF's arrangement, less the constants that only one of them stores."""
    layout = Layout(architecture, gguf.metadata, gguf.path)
    first = {name: gguf[name] for name in gguf if name != rope.FREQUENCIES}
    second = {}
    if HEAD not in gguf and EMBEDDING in gguf and HEAD in map(architecture.gguf_name, hf):
        first[HEAD] = gguf[EMBEDDING]
    renames = {}
    for name, value in hf.items():
        target = architecture.gguf_name(name)
        if target in first and target not in renames:
            tensor, shape = as_tensor(value, name), first[target].shape
            place = layout.place(target, shape)
            fits = tensor.shape[:: -1 if place.transposed else 1] == shape
            second[name if hf_names else target] = place.from_hf(tensor) if fits else tensor
            renames[target] = name if hf_names else target
        elif not architecture.is_buffer(name):
            second[name] = value
    return {renames.get(name, name): tensor for name, tensor in first.items()}, second


def _in_runtime_order(model: Model) -> Side:
    return {name: place.from_hf(model[name]) for name, place in runtime_places(model)[1].items()}


def line_up(a: Side, b: Side) -> tuple[Side, Side]:
    """The two sides under the first one's names, with their rows in one order."""
    first, second = _architecture(a), _architecture(b)
    if first and second and isinstance(a, Model) and isinstance(b, Model):
        same = a.metadata.get(ROPE_STYLE_KEY) == b.metadata.get(ROPE_STYLE_KEY)
        return (a, b) if same else (_in_runtime_order(a), _in_runtime_order(b))
    if first and isinstance(a, Model) and any(map(first.gguf_name, b)):
        return _pair(a, first, b, hf_names=False)
    if second and isinstance(b, Model) and any(map(second.gguf_name, a)):
        gguf, hf = _pair(b, second, a, hf_names=True)
        return hf, gguf
    return a, b
