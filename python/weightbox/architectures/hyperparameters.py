"""From config.json to GGUF's hyperparameters, and back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from .._encodings import ENCODINGS
from ..errors import FormatError, UnsupportedError
from . import rope
from .fields import Fields
from .table import BY_MODEL_TYPE, EMBEDDING, HEAD, Architecture

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ..model import Model

_HEADS, _KV_HEADS = "attention.head_count", "attention.head_count_kv"
_KEY_SIZE, _WIDTH = "attention.key_length", "embedding_length"


@dataclass
class Hyperparameters:
    """What a config says, in GGUF's terms. The keys of `settings` lack the architecture."""

    architecture: Architecture
    settings: dict[str, Any] = field(default_factory=dict)
    divisors: NDArray[np.float32] | None = None
    losses: list[str] = field(default_factory=list)

    def metadata(self) -> dict[str, Any]:
        """With the 32-bit types that llama.cpp insists on."""
        widths = {int: np.uint32, float: np.float32, str: str}
        name = self.architecture.name
        return {f"{name}.{key}": widths[type(value)](value) for key, value in self.settings.items()}


def recognise(config: Fields) -> Architecture | None:
    """The table's entry for a config, unless it is another family's or has another head."""
    classes = config.array("architectures", str) if "architectures" in config else []
    if not all(name.endswith(("ForCausalLM", "Model")) for name in classes):
        return None
    kind = config.get("model_type", str, "")
    for expected, entry in BY_MODEL_TYPE.items():
        if not kind and entry.classes[expected] in classes:
            raise config.wrong("model_type", repr(expected))
    return BY_MODEL_TYPE.get(kind)


def _refuse_variants(architecture: Architecture, config: Fields) -> None:
    key, *activations = architecture.activation
    differing = [key] if config.get(key, str, activations[0]) not in activations else []
    for key, only in architecture.fixed.items():
        if (config.get(key, bool, only) if isinstance(only, bool) else config.real(key, 1)) != only:
            differing.append(key)
    if differing:
        raise UnsupportedError(
            f"{config.where}: llama.cpp cannot run {architecture.name} with {differing[0]} = "
            f'{config.values[differing[0]]!r}: pass names="keep" to convert the tensors alone'
        )


def _sliding_window(config: Fields, context: int) -> int:
    if config.values["model_type"] == "mistral" or config.get("use_sliding_window", bool, False):
        return config.count(
            "sliding_window", context if "sliding_window" in config.values else 4096
        )
    return context


def from_config(architecture: Architecture, config: Fields) -> Hyperparameters:
    """Refuses a config that llama.cpp would run differently from transformers."""
    _refuse_variants(architecture, config)
    result = Hyperparameters(architecture)
    settings = result.settings
    for hf, gguf, kind, default in architecture.settings:
        settings[gguf] = (config.count if kind is int else config.real)(hf, default)  # type: ignore[arg-type]
    settings["feed_forward_length"] = settings["feed_forward_length"] or 4 * settings[_WIDTH]
    if not architecture.rotary:
        return result
    context, heads = settings["context_length"], settings[_HEADS]
    head_size = config.count("head_dim", architecture.head_size or settings[_WIDTH] // heads)
    if head_size > 1 << 16:
        raise config.wrong("head_dim", "at most 65536")
    settings[_KV_HEADS] = config.count("num_key_value_heads", heads)
    settings[_KEY_SIZE] = settings["attention.value_length"] = head_size
    rotation, result.divisors = rope.from_config(
        config, architecture.name, head_size, context, result.losses
    )
    settings |= rotation
    if (window := _sliding_window(config, context)) < context:
        result.losses.append(
            f"llama.cpp ignores this model's sliding_window: it agrees with transformers only for "
            f"the first {window} tokens"
        )
    return result


def check_shapes(
    found: Hyperparameters, shapes: Mapping[str, tuple[int, ...]], config: Fields
) -> None:
    """A config that belongs to other weights would give a model that loads and talks nonsense."""
    settings = found.settings
    hf = {setting.gguf: setting.hf for setting in found.architecture.settings}
    # By role: the axis, its length, and the keys that give it.
    expected = {
        "token_embd": (-1, settings[_WIDTH], hf[_WIDTH]),
        "position_embd": (0, settings["context_length"], hf["context_length"]),
        "ffn_up": (0, settings["feed_forward_length"], hf["feed_forward_length"]),
    }
    if size := settings.get(_KEY_SIZE):
        expected["attn_q"] = (0, size * settings[_HEADS], f"{hf[_HEADS]} and head_dim")
        expected["attn_k"] = (0, size * settings[_KV_HEADS], "num_key_value_heads and head_dim")
    for name, shape in shapes.items():
        axis, length, keys = expected.get(name.split(".")[-2], (0, 0, ""))
        if keys and (not shape or shape[axis] != length):
            raise FormatError(
                f"{config.where}: by {keys}, tensor {name!r} must have {length} "
                f"{'columns' if axis else 'rows'}, but its shape is {list(shape)}"
            )


def _shortest(value: float) -> float:
    """1e-05 for the f32 that is 9.99999974e-06."""
    return float(str(np.float32(value)))


def _divisors(model: Model, head_size: int) -> NDArray[np.float32] | None:
    if rope.FREQUENCIES not in model:
        return None
    divisors = model[rope.FREQUENCIES].dequantize()
    if divisors.shape != (head_size // 2,) or not divisors.size or not (divisors > 0).all():
        raise FormatError(
            f"{model.path}: {rope.FREQUENCIES} must hold {head_size // 2} positive numbers"
        )
    return divisors


def _attention_config(architecture: Architecture, model: Model, config: Fields) -> dict[str, Any]:
    metadata, prefix = Fields(model.metadata, model.path), f"{architecture.name}."
    heads = config.count("num_attention_heads")
    size = metadata.count(prefix + _KEY_SIZE, config.count("hidden_size") // heads)
    for key in ("attention.value_length", "rope.dimension_count"):
        if metadata.count(prefix + key, size) != size:
            raise UnsupportedError(
                f"{model.path}: transformers needs {prefix}{key} to equal the head size, {size}: "
                'pass names="keep" to convert the tensors alone'
            )
    context = config.count("max_position_embeddings")
    return {
        "num_key_value_heads": metadata.count(prefix + _KV_HEADS, heads),
        "head_dim": size,
        **rope.to_config(metadata, prefix, context, _divisors(model, size)),
        **({"attention_bias": True} if "blk.0.attn_output.bias" in model else {}),
        **({"mlp_bias": True} if "blk.0.ffn_up.bias" in model else {}),
    }


def to_config(architecture: Architecture, model: Model) -> dict[str, Any]:
    """A config for a model with GGUF names, from its metadata and its tensors."""
    metadata = Fields(model.metadata, model.path)
    kind, class_name = next(iter(architecture.classes.items()))
    config: dict[str, Any] = {"architectures": [class_name], "model_type": kind}
    for hf, gguf, number, _ in architecture.settings:
        key = f"{architecture.name}.{gguf}"
        config[hf] = metadata.count(key) if number is int else _shortest(metadata.real(key))
    config[architecture.activation[0]] = architecture.activation[1]
    if architecture.rotary:
        config |= _attention_config(architecture, model, Fields(config, model.path))
    for role in ("bos", "eos"):
        config[f"{role}_token_id"] = metadata.values.get(f"tokenizer.ggml.{role}_token_id")
    if EMBEDDING in model and model[EMBEDDING].ndim == 2:
        config["vocab_size"] = model[EMBEDDING].shape[0]
        if dtype := ENCODINGS[model[EMBEDDING].encoding].dtype:
            config["torch_dtype"] = dtype
    return config | {"tie_word_embeddings": HEAD not in model}
