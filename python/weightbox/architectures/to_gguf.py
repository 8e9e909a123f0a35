"""Giving a model the names, row order and metadata that llama.cpp, or HK's engine, reads."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._running import quiet
from ..errors import UnsupportedError
from ..tensor import as_tensor
from . import hyperparameters, pre_tokenizers, provenance, rope, tokenizer_to_gguf
from .fields import Fields
from .layout import ARCHITECTURE_KEY, ROPE_STYLE_KEY, has_gguf_names, runtime_places
from .provenance import Provenance
from .renamed import Renamed
from .table import ARCHITECTURES, BY_MODEL_TYPE, EMBEDDING, HEAD, Architecture
from .vocabulary import PREFIX

if TYPE_CHECKING:
    from ..model import Model

_FILE_TYPES = {"f32": 0, "f16": 1, "bf16": 32}
_HK_PATTERNS = "tokenizer.hk.pre_regex"


def _as_llama_cpp_needs(name: str, tensor: _core.Tensor) -> _core.Tensor:
    if tensor.encoding in ("f16", "bf16") and (tensor.ndim < 2 or name == "position_embd.weight"):
        return _core.tensor_encode(tensor, "f32", False, False, quiet())
    return tensor


def _unspent_files(model: Model, format: str) -> dict[str, bytes]:
    """HK has room for the originals too."""
    spent = () if format == "hk" else (*tokenizer_to_gguf.FILES, *provenance.FILE_KEYS)
    return {name: model.files[name] for name in model.files if name not in spent}


def _take_tensors(
    result: Renamed, architecture: Architecture, origin: Provenance, permute: bool
) -> dict[str, _core.Tensor]:
    model, tensors = result.model, {}
    places = runtime_places(model)[1]
    for name, tensor in model.items():
        place = places.get(name)
        if place and place.name not in tensors:
            arranged = place.from_hf(tensor) if permute or place.rows is None else tensor
            tensors[place.name] = _as_llama_cpp_needs(place.name, arranged)
            if tensors[place.name] is not arranged:
                origin.widened[place.name] = tensor.encoding
            result.sources[place.name] = name
        elif not architecture.is_buffer(name):
            tensors[name] = tensor
            result.strays[name] = (
                f"{model.path}: llama.cpp's {architecture.name} has no place for tensor {name!r}: "
                f'leave it out with encoding={{{name!r}: "skip"}}, or pass names="keep"'
            )
        elif not origin.remember(tensor):
            result.losses.append(f"the buffer {name!r} is left out: llama.cpp computes its own")
    origin.rootless = not any(name.startswith(architecture.root) for name in model)
    return tensors


def _note_gaps(result: Renamed, found: hyperparameters.Hyperparameters, config: Fields) -> None:
    names, architecture = result.sources, found.architecture
    layers = {int(name.split(".")[1]) for name in names if name.startswith("blk.")}
    stated = found.settings["block_count"]
    if len(layers) != stated or max(layers) >= stated:
        result.losses.append(
            f"config.json has {architecture.settings[0].hf} = {stated}, and the tensors are of "
            f"{len(layers)} layers: llama.cpp will not run the result"
        )
    elif not config.get("tie_word_embeddings", bool, architecture.tied) and HEAD not in names:
        result.losses.append(
            "the model has no lm_head.weight, though its config does not tie it: llama.cpp will "
            "use the embedding in its place"
        )


def _tokenizer(
    result: Renamed, config: Fields, rows: int | None, pre_tokenizer: str | None
) -> Mapping[str, Any]:
    keys = tokenizer_to_gguf.convert(result.model, config, rows, pre_tokenizer, result.losses)
    if keys is None:
        result.fallbacks.append(
            "the model has no tokenizer.json, tokenizer.model, or vocab.json with merges.txt: "
            "without a tokenizer, llama.cpp takes only token ids"
        )
    return keys or {f"{PREFIX}model": "none"}


def _from_folder(
    result: Renamed, architecture: Architecture, config: Fields, format: str, pre: str | None
) -> Renamed:
    model, origin = result.model, Provenance()
    found = hyperparameters.from_config(architecture, config)
    # HK's engine reads either order, and its own converter keeps the rows as they are.
    tensors = _take_tensors(result, architecture, origin, permute=format != "hk")
    if found.divisors is not None:
        tensors[rope.FREQUENCIES] = as_tensor(found.divisors)
    result.losses += found.losses
    _note_gaps(result, found, config)
    embedding = tensors.get(EMBEDDING)
    rows = embedding.shape[0] if embedding is not None and embedding.size else None
    if rows:
        found.settings["vocab_size"] = rows
    metadata: dict[str, Any] = {ARCHITECTURE_KEY: architecture.name} | found.metadata()
    if format != "p64":  # which would only list these as lost
        if embedding is not None and embedding.encoding in _FILE_TYPES:
            metadata["general.file_type"] = np.uint32(_FILE_TYPES[embedding.encoding])
        metadata |= origin.metadata()
        for name, key in provenance.FILE_KEYS.items():
            if name in model.files:
                metadata[key] = json.dumps(Fields.of_file(model, name).values)
    if format == "hk" and architecture.rotary:
        metadata[ROPE_STYLE_KEY] = "neox"
    metadata |= _tokenizer(result, config, rows, pre)
    spent = ("format", ROPE_STYLE_KEY)
    return result.rebuild(tensors, metadata, _unspent_files(model, format), spent.__contains__)


def _name_pre_tokenizer(model: Model, pre_tokenizer: str | None) -> dict[str, Any]:
    """HK's own converter stores the regexes, where llama.cpp wants a name."""
    metadata = Fields(model.metadata, model.path)
    if not pre_tokenizer and _HK_PATTERNS in metadata and f"{PREFIX}pre" not in metadata:
        splitting = pre_tokenizers.Splitting(
            tuple(metadata.array(_HK_PATTERNS, str)),
            metadata.get(f"{PREFIX}ignore_merges", bool, False),
        )
        pre_tokenizer = pre_tokenizers.name_for(splitting, model.path)
    return {f"{PREFIX}pre": pre_tokenizer} if pre_tokenizer else {}


def _from_gguf_names(result: Renamed, format: str, pre_tokenizer: str | None) -> Renamed:
    """Only a model that was imported into HK has anything left to do."""
    model = result.model
    known = str(model.metadata.get(ARCHITECTURE_KEY)) in ARCHITECTURES
    reorder = format != "hk" and known and ROPE_STYLE_KEY in model.metadata
    files = _unspent_files(model, format) if provenance.KEY in model.metadata else dict(model.files)
    metadata = _name_pre_tokenizer(model, pre_tokenizer)
    if not reorder and not metadata and len(files) == len(model.files):
        return result
    tensors: dict[str, _core.Tensor] = dict(model)
    if reorder:
        for name, place in runtime_places(model)[1].items():
            tensors[name] = _as_llama_cpp_needs(name, place.from_hf(model[name]))
    return result.rebuild(tensors, metadata, files, lambda key: reorder and key == ROPE_STYLE_KEY)


def convert(model: Model, format: str, asked: bool, pre_tokenizer: str | None) -> Renamed:
    """`asked` is whether the names were requested, and not just implied by the format."""
    result = Renamed(model)
    if has_gguf_names(model):
        return _from_gguf_names(result, format, pre_tokenizer)
    if "config.json" not in model.files:
        if asked:
            raise UnsupportedError(
                f"{model.path}: GGUF names follow from config.json, and the model has none: "
                "convert the folder that holds it"
            )
        if any(entry.gguf_name(name) for name in model for entry in ARCHITECTURES.values()):
            result.fallbacks.append(
                "the tensors keep their names, as there is no config.json: for a model that "
                "llama.cpp runs, convert the folder that holds it"
            )
        return result
    config = Fields.of_file(model, "config.json")
    architecture = hyperparameters.recognise(config)
    if architecture and any(map(architecture.gguf_name, model)):
        return _from_folder(result, architecture, config, format, pre_tokenizer)
    what = [config.values.get("model_type"), config.values.get("architectures")]
    result.losses.append(
        f"the tensors keep their names, and llama.cpp will not run the result: config.json has "
        f"model_type {what[0]!r:.80} and architectures {what[1]!r:.80}, and only the language "
        f"models of {', '.join(BY_MODEL_TYPE)} are converted"
    )
    return result
