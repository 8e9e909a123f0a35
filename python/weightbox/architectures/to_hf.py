"""Giving a model with GGUF names the names, row order and files that transformers reads."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import Error, UnsupportedError
from . import hyperparameters, provenance, rope, tokenizer_to_hf
from .fields import Fields, json_file
from .layout import ARCHITECTURE_KEY, Layout, has_gguf_names
from .provenance import Provenance
from .renamed import Renamed
from .table import ARCHITECTURES, EMBEDDING, HEAD, Architecture
from .vocabulary import PREFIX

if TYPE_CHECKING:
    from .. import _core
    from ..model import Model

_LABELS = ("architecture", "file_type", "quantization_version", "alignment", "type")


def _obstacle(model: Model, architecture: Architecture) -> str | None:
    for setting in architecture.settings:
        if (key := f"{architecture.name}.{setting.gguf}") not in model.metadata:
            return f"the metadata lacks {key}"
    for name in model:
        if name != rope.FREQUENCIES and architecture.hf_name(name) is None:
            return f"transformers' {architecture.name} has no place for tensor {name!r}"
    return None


def _stored_file(model: Model, name: str) -> Fields:
    """One of the original folder's JSON files, if the model still has it in some form."""
    if name in model.files:
        return Fields.of_file(model, name)
    return Fields(model.metadata, model.path).document(provenance.FILE_KEYS[name])


def _agrees(architecture: Architecture, original: Fields, derived: Fields) -> bool:
    if hyperparameters.recognise(original) is not architecture:
        return False
    a, b = (hyperparameters.from_config(architecture, config) for config in (original, derived))
    divisors = [np.ones(0) if side.divisors is None else side.divisors for side in (a, b)]
    same_shape = divisors[0].shape == divisors[1].shape
    return a.metadata() == b.metadata() and same_shape and np.allclose(divisors[0], divisors[1])


def _config(architecture: Architecture, model: Model) -> dict[str, Any]:
    """The original config says more than the metadata, but is used only while the two agree."""
    derived = hyperparameters.to_config(architecture, model)
    original = _stored_file(model, "config.json")
    if not _agrees(architecture, original, Fields(derived, model.path)):
        return derived
    config = dict(original.values)
    if "vocab_size" in derived:
        config["vocab_size"] = derived["vocab_size"]
    tied = HEAD not in model or (
        original.get("tie_word_embeddings", bool, architecture.tied)
        and EMBEDDING in model
        and provenance.same_values(model[HEAD], model[EMBEDDING])
    )
    if tied != original.get("tie_word_embeddings", bool, architecture.tied):
        config["tie_word_embeddings"] = tied
    return config


def _tokenizer(result: Renamed, pre_tokenizer: str | None) -> dict[str, bytes]:
    model = result.model
    if any(name in model.files for name in ("tokenizer.json", "tokenizer.model", "vocab.json")):
        return {}
    if f"{PREFIX}tokens" not in model.metadata:
        result.fallbacks.append("the model has no tokenizer, so there are no tokenizer files")
        return {}
    try:
        return tokenizer_to_hf.convert(Fields(model.metadata, model.path), pre_tokenizer)
    except Error as error:
        result.losses.append(f"the tokenizer is left out: {error}")
        return {}


def _tensors(result: Renamed, architecture: Architecture) -> dict[str, _core.Tensor]:
    model, tensors = result.model, {}
    origin, layout = Provenance.of(model), Layout(architecture, model.metadata, model.path)
    # transformers looks for a head beside the root, so a model that has gained one needs its root.
    root = architecture.root if origin.rootless and HEAD not in model else ""
    for name, tensor in model.items():
        if target := architecture.hf_name(name):
            target = target.removeprefix(root)
            tensors[target] = layout.place(name, tensor.shape).to_hf(origin.narrow(name, tensor))
            result.sources[target] = name
    return tensors | origin.restore(architecture, model.path)


def _keep(result: Renamed, why: str, asked: bool) -> Renamed:
    model = result.model
    if asked:
        raise UnsupportedError(
            f'{model.path}: the tensors cannot take Hugging Face\'s names: {why}. Pass names="keep"'
        )
    name = model.metadata.get(ARCHITECTURE_KEY)
    whole = EMBEDDING in model and f"{name}.context_length" in model.metadata
    (result.losses if whole else result.fallbacks).append(
        f"the tensors keep their GGUF names, and transformers will not load them: {why}"
    )
    return result


def convert(model: Model, asked: bool, pre_tokenizer: str | None) -> Renamed:
    """`asked` is whether the names were requested, and not just implied by the format."""
    result = Renamed(model)
    # A folder that holds GGUF names is copied as it is.
    if not has_gguf_names(model) or (model.format == "safetensors" and not asked):
        return result
    name = model.metadata.get(ARCHITECTURE_KEY)
    architecture = ARCHITECTURES.get(str(name))
    if architecture is None:
        why = f"its architecture is {name!r:.80}, and none of {', '.join(ARCHITECTURES)}"
        return _keep(result, why, asked)
    if obstacle := _obstacle(model, architecture):
        return _keep(result, obstacle, asked)
    files = dict(model.files) | _tokenizer(result, pre_tokenizer)
    config = _config(architecture, model)
    for file, values in (
        ("config.json", config),
        ("generation_config.json", _stored_file(model, "generation_config.json").values),
    ):
        if values and values != Fields.of_file(model, file).values:
            files[file] = json_file(values)
    families = (f"{name}.", "tokenizer.", "hk.", provenance.PREFIX)
    labels = {f"general.{label}" for label in _LABELS}
    return result.rebuild(
        _tensors(result, architecture), {}, files, lambda k: k.startswith(families) or k in labels
    )
