"""A model as torch and transformers take it. No file is written, and none of its code is run."""

from __future__ import annotations

import copy
import json
from typing import TYPE_CHECKING, Any

from . import _core
from ._configs import parse_object
from ._encodings import ENCODINGS
from ._optional import need
from ._running import quiet
from .adapters.heads import is_shared
from .adapters.targets import Base, config_of
from .adapters.view import has_gguf_names
from .errors import FormatError, UnsupportedError, warn_loss
from .model import Model

if TYPE_CHECKING:
    import torch


def _as_folder(model: Model) -> Model:
    """With the names and files that a conversion to a Hugging Face folder would give it."""
    return Model(_core.model_for_writing(model._handle, b"folder/", {"names": b"hf"}, quiet()))


def config(model: Model) -> dict[str, Any]:
    """Only GGUF's keys can make or edit it. Renaming would fetch a remote model's tokenizer too."""
    has_keys = has_gguf_names(model) or any("." in key for key in model.metadata)
    return config_of(_as_folder(model) if has_keys else model)


def _ties(model: Model) -> dict[str, str]:
    """The names that a network has and its checkpoint leaves out, with the stored one of each."""
    base = Base(model, model)
    embedding, ties = base.embedding, {}
    if embedding and is_shared(embedding):
        root = embedding.removesuffix("shared.weight")
        for stack in (f"{root}encoder.", f"{root}decoder."):
            if f"{stack}embed_tokens.weight" not in model and len(model.select(f"{stack}*")):
                ties[f"{stack}embed_tokens.weight"] = embedding
    if base.has_head and base.tie:
        ties[base.tie.head] = base.tie.embedding
        module = base.tie.head.removesuffix("weight")
        bias = module.removesuffix("decoder.") + "bias"
        if bias in model and f"{module}bias" not in model:
            ties[f"{module}bias"] = bias
    return ties


def _torch_dtype(dtype: Any) -> torch.dtype:
    torch = need("torch", "state_dict()")
    found = getattr(torch, dtype, None) if isinstance(dtype, str) else dtype
    if not isinstance(found, torch.dtype) or not found.is_floating_point:
        raise ValueError(f"dtype must be one of torch's float types or its name, not {dtype!r}")
    return found


def state_dict(model: Model, dtype: Any) -> dict[str, torch.Tensor]:
    wanted = None if dtype is None else _torch_dtype(dtype)
    named = _as_folder(model.unpack())
    ties, tensors = _ties(named), {}
    for name in named:
        if name not in ties:
            values = named[name].torch()
            tensors[name] = values.to(wanted) if wanted and values.is_floating_point() else values
    return tensors | {name: tensors[stored] for name, stored in ties.items()}


def _special_float(fields: dict[str, Any]) -> Any:
    """transformers writes infinity as {"__float__": "Infinity"}."""
    return float(fields["__float__"]) if fields.keys() == {"__float__"} else fields


def _settings(named: Model, path: str, options: dict[str, Any]) -> Any:
    """The config as an object, and the options that are not fields of it."""
    import transformers

    fields = json.loads(json.dumps(config_of(named)), object_hook=_special_float)
    kind = fields.get("model_type")
    if not isinstance(kind, str):
        raise FormatError(
            f"{path}: it has no config.json that names a model_type: pass config=, or load "
            "state_dict() into a network of your own"
        )
    if kind == "mistral" and "layer_types" in fields:  # as AutoConfig reads it
        kind = fields["model_type"] = "ministral"
    if kind not in transformers.CONFIG_MAPPING:
        raise UnsupportedError(
            f"{path}: transformers {transformers.__version__} has no model_type {kind!r}, and a "
            "model's own code is never run: pass config= and model_class="
        )
    return transformers.CONFIG_MAPPING[kind].from_dict(fields, return_unused_kwargs=True, **options)


def _own_class(settings: Any) -> Any:
    """The class that the config names, or else the usual one for its type."""
    import transformers

    for name in settings.architectures or ():
        found = getattr(transformers, str(name), None)
        is_network = isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)
        if is_network and getattr(found, "config_class", None) is type(settings):
            return found
    is_causal = type(settings) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    return transformers.AutoModelForCausalLM if is_causal else transformers.AutoModel


def _concrete(network_class: Any, settings: Any) -> tuple[Any, Any]:
    """What an Auto class stands for, since it takes no weights without a path."""
    import torch
    import transformers

    if issubclass(network_class, transformers.PreTrainedModel):
        return network_class, settings
    with torch.device("meta"):
        skeleton = network_class.from_config(copy.deepcopy(settings))
    is_whole = type(skeleton.config) is type(settings)
    return type(skeleton), settings if is_whole else settings.get_text_config()


def _generation_config(named: Model, path: str) -> Any:
    import transformers

    name = "generation_config.json"
    if name not in named.files:
        return None
    fields = parse_object(named.files[name], f"{path}: {name}")
    return transformers.GenerationConfig.from_dict(fields)


def _weights(model: Model, named: Model, dtype: torch.dtype | None) -> dict[str, torch.Tensor]:
    """What must be decoded is narrowed at once, so the model is never whole in float32.

    The rest is left to transformers, which keeps some modules wide.
    """
    stored_floats = {name for name, tensor in model.items() if tensor.encoding == "f32"}
    is_renamed, tensors = has_gguf_names(model), {}
    for name, tensor in named.items():
        is_unpacked = tensor.encoding == "f32" and not is_renamed and name not in stored_floats
        is_decoded = is_unpacked or ENCODINGS[tensor.encoding].dtype is None
        tensors[name] = tensor.torch().to(dtype) if dtype and is_decoded else tensor.torch()
    return tensors


def to_transformers(model: Model, model_class: Any, options: dict[str, Any]) -> Any:
    need("torch", "to_transformers()")
    need("transformers", "to_transformers()")
    named = _as_folder(model.unpack())
    path = model.path or "the model"
    dtype = options.pop("dtype", None) or options.pop("torch_dtype", None) or "auto"
    wants_info = options.pop("output_loading_info", False)
    settings = options.pop("config", None)
    if settings is None:
        settings, options = _settings(named, path, options)
    network_class, settings = _concrete(model_class or _own_class(settings), settings)
    options.setdefault("generation_config", _generation_config(named, path))
    narrow = settings.dtype if dtype == "auto" else dtype
    weights = _weights(model, named, narrow and _torch_dtype(narrow))
    network, info = network_class.from_pretrained(
        None, config=settings, state_dict=weights, dtype=dtype, output_loading_info=True, **options
    )
    if missing := sorted(info["missing_keys"]):
        warn_loss(
            f"{path}: it lacks {len(missing)} of {network_class.__name__}'s tensors, such as "
            f"{missing[0]!r}, which are left untrained"
        )
    return (network, info) if wants_info else network
