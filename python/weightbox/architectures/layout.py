"""Where a Hugging Face tensor lives in a model with GGUF names, and how it is arranged there."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from ..errors import FormatError, MissingNameError, UnsupportedError
from . import hyperparameters
from .fields import Fields
from .table import ARCHITECTURES, BY_MODEL_TYPE, EMBEDDING, HEAD, Architecture

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ..model import Model

ARCHITECTURE_KEY, ROPE_STYLE_KEY = "general.architecture", "hk.rope_style"


def _inverse(rows: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return np.argsort(rows).astype(np.uint64)


@dataclass(frozen=True, eq=False)
class Location:
    """One tensor's place in a model with GGUF names."""

    name: str
    transposed: bool = False
    """Whether it is the transpose of Hugging Face's, which makes GPT-2's Conv1D [out, in]."""
    rows: NDArray[np.uint64] | None = None
    """Its row ``i`` is Hugging Face's row ``rows[i]``. None if the order is the same."""
    tied: bool = False
    """Whether it is a head that the model does not store, and reads from token_embd.weight."""

    def from_hf(self, tensor: _core.Tensor) -> _core.Tensor:
        """A lazy view of a Hugging Face tensor, arranged as it is stored here."""
        tensor = _core.tensor_transpose(tensor) if self.transposed else tensor
        return tensor if self.rows is None else _core.tensor_take_rows(tensor, self.rows)

    def to_hf(self, tensor: _core.Tensor) -> _core.Tensor:
        """The inverse of `from_hf`."""
        if self.rows is not None:
            tensor = _core.tensor_take_rows(tensor, _inverse(self.rows))
        return _core.tensor_transpose(tensor) if self.transposed else tensor


def has_gguf_names(model: Model) -> bool:
    """Whether the tensors are named as llama.cpp names them."""
    return EMBEDDING in model or bool(_core.model_names(model._handle, b"blk.[0-9]*"))


def architecture_of(model: Model) -> Architecture:
    """The table's entry for a model with GGUF names, or a refusal."""
    name = model.metadata.get(ARCHITECTURE_KEY)
    if isinstance(name, str) and name in ARCHITECTURES:
        return ARCHITECTURES[name]
    raise UnsupportedError(
        f"{model.path}: {ARCHITECTURE_KEY} is {'missing' if name is None else repr(name)}, and "
        f"tensors are matched with Hugging Face's only for {', '.join(ARCHITECTURES)}: "
        "use the model's own tensor names"
    )


class Layout:
    """How the tensors are arranged under some GGUF metadata."""

    def __init__(self, architecture: Architecture, metadata: Mapping[str, Any], path: str) -> None:
        self.architecture, self._metadata, self._path = architecture, metadata, path
        style = metadata.get(ROPE_STYLE_KEY, "norm" if architecture.interleaved else "neox")
        if style not in ("norm", "neox"):
            raise FormatError(f"{path}: {ROPE_STYLE_KEY} is {style!r}, not 'norm' or 'neox'")
        self.interleaved = style == "norm"

    def _head_count(self, role: str) -> int:
        if role.endswith("_norm"):
            return 1
        key = f"{self.architecture.name}.attention.head_count"
        if role == "attn_k" and f"{key}_kv" in self._metadata:
            key += "_kv"
        count = self._metadata.get(key)
        if type(count) is not int or count < 1:
            raise FormatError(
                f"{self._path}: the order of the rows of q and k follows from {key}, "
                f"which is {'missing' if count is None else repr(count)}"
            )
        return count

    def place(self, name: str, shape: tuple[int, ...]) -> Location:
        """The arrangement of the tensor with this GGUF name and shape."""
        role = name.split(".")[2] if name.startswith("blk.") and name.count(".") == 3 else ""
        if not self.interleaved or role not in ("attn_q", "attn_k", "attn_q_norm", "attn_k_norm"):
            return Location(name, role in self.architecture.transposed and len(shape) == 2)
        heads = self._head_count(role)
        if not shape or 0 in shape or shape[0] % (2 * heads):
            raise FormatError(
                f"{self._path}: tensor {name!r} of shape {list(shape)} does not divide into "
                f"{heads} heads of even size"
            )
        halves = np.arange(shape[0], dtype=np.uint64).reshape(heads, 2, -1)
        return Location(name, rows=halves.swapaxes(1, 2).flatten())


def locate(model: Model, name: str) -> Location | None:
    """Where the Hugging Face tensor `name` lives in `model`; None if that has no GGUF names.

    Raises UnsupportedError for an architecture outside the table, and KeyError if the model has no
    such tensor.
    """
    if not has_gguf_names(model):
        return None
    architecture = architecture_of(model)
    target = architecture.gguf_name(name)
    if target == HEAD and HEAD not in model:
        return Location(HEAD, tied=True)
    if target is None or target not in model:
        raise MissingNameError(
            f"{model.path}: this {architecture.name} model has no tensor that stands for {name!r}"
        )
    return Layout(architecture, model.metadata, model.path).place(target, model[target].shape)


def _reorder(own: Location, wanted: Location) -> Location:
    """From one arrangement of a tensor to another. At most one of them moves its rows."""
    if (own.rows is None) == (wanted.rows is None):
        return Location(own.name)
    return wanted if own.rows is None else Location(own.name, rows=_inverse(own.rows))


def _places_of_gguf_names(model: Model) -> tuple[str, dict[str, Location]]:
    metadata = model.metadata
    if ROPE_STYLE_KEY not in metadata:
        name = Fields(metadata, model.path).get(ARCHITECTURE_KEY, str)
        return name, {tensor: Location(tensor) for tensor in model}
    architecture = architecture_of(model)
    own = Layout(architecture, metadata, model.path)
    wanted = copy.copy(own)
    wanted.interleaved = architecture.interleaved
    return architecture.name, {
        name: _reorder(own.place(name, tensor.shape), wanted.place(name, tensor.shape))
        for name, tensor in model.items()
    }


def runtime_places(model: Model) -> tuple[str, dict[str, Location]]:
    """llama.cpp's name for a model's architecture, and where it wants each of the tensors.

    Each Location is relative to the tensor as this model holds it, under either kind of name.
    """
    if has_gguf_names(model):
        return _places_of_gguf_names(model)
    config = Fields.of_file(model, "config.json")
    architecture = hyperparameters.recognise(config)
    if architecture is None:
        raise UnsupportedError(
            f"{model.path}: matching its tensors with llama.cpp's takes GGUF names, or the "
            f"config.json of a language model of {', '.join(BY_MODEL_TYPE)}"
        )
    found = hyperparameters.from_config(architecture, config)
    names = {name: target for name in model if (target := architecture.gguf_name(name))}
    shapes = {}
    for name, target in names.items():
        flipped = target.split(".")[-2] in architecture.transposed
        shapes[target] = model[name].shape[:: -1 if flipped else 1]
    hyperparameters.check_shapes(found, shapes, config)
    settings = {f"{architecture.name}.{key}": value for key, value in found.settings.items()}
    layout = Layout(architecture, settings, model.path)
    return architecture.name, {name: layout.place(to, shapes[to]) for name, to in names.items()}
