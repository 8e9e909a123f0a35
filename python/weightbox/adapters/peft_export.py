"""Writing a generation as a folder that PEFT loads."""

from __future__ import annotations

import json
import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..architectures import Location, rename
from ..architectures.layout import architecture_of
from ..architectures.table import BY_MODEL_TYPE
from ..errors import FormatError, UnsupportedError
from ..operations import Add, Change, Entry, LowRank, Operation, Replace, ReplaceRows, Rescale
from ..tensor import Tensor, quantize
from ..writing import save
from . import peft_experts
from .heads import is_embedding
from .peft_config import CONFIG_FILE
from .peft_keys import saved_key
from .targets import Base
from .values import tensor_of, transpose

if TYPE_CHECKING:
    from .._text import PathLike
    from ..model import Model

_OPERANDS = {
    "a": (LowRank, "a"),
    "b": (LowRank, "b"),
    "magnitude": (Rescale, "magnitude"),
    "add": (Add, "values"),
    "rows": (ReplaceRows, "values"),
    "replace": (Replace, "values"),
}
_OTHER_EMBEDDING = re.compile(r"(?:.*\.)?(?:wpe|embed_positions|\w+_embeddings)\.weight")

_Folder = tuple[dict[str, Any], dict[str, Any]]
"""The config's fields, and the tensors by key."""


def _in_hf_order(tensor: Tensor, place: Location | None) -> Tensor:
    """Undoes the order of the outputs, for an operand that has one row for each."""
    if place is None or place.rows is None:
        return tensor
    return tensor_of(tensor.numpy()[np.argsort(place.rows)])


def _rebuild(recipe: dict[str, Any], steps: dict[tuple[type, str], Any], base: Base) -> Any:
    """One of PEFT's tensors, from what `peft_import` noted of it."""
    source = recipe["from"]
    if "experts" in recipe:
        experts = [[steps[LowRank, part] for part in parts] for parts in recipe["experts"]]
        return peft_experts.pack(experts, recipe["upright"])["ab".index(source)]
    if source == "parent":
        tensor = base.model[recipe["target"]]
    else:
        kind, operand = _OPERANDS[source]
        tensor = getattr(steps[kind, recipe["target"]], operand)
    place = base.find(recipe["as"]) if "as" in recipe else None
    if source not in ("parent", "replace"):
        return transpose(tensor) if recipe.get("transposed") else _in_hf_order(tensor, place)
    tensor = tensor_of(place.to_hf(tensor)) if place else tensor
    return tensor if tensor.encoding == recipe["encoding"] else quantize(tensor, recipe["encoding"])


def _as_imported(origin: str, notes: Any, operations: list[Operation], base: Base) -> _Folder:
    steps = {(type(step), step.target): step for step in operations}
    try:
        tensors = {key: _rebuild(recipe, steps, base) for key, recipe in notes["keys"].items()}
        return dict(notes["config"]), tensors
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise FormatError(
            f"{origin}: its notes on PEFT's keys do not fit its operations ({error!r}): "
            "merge writes it as a model"
        ) from None


def _hf_name(origin: str, base: Base, stored: str) -> str:
    """The name of a stored matrix in the model that transformers loads."""
    name: str | None = stored
    if base.has_gguf_names:
        name = architecture_of(base.model).hf_name(stored)
    elif base.has_head and (known := BY_MODEL_TYPE.get(str(base.config.get("model_type")))):
        name = known.hf_name(known.gguf_name(stored) or "") or stored  # which restores the root
    if name is None or not name.endswith(".weight"):
        raise UnsupportedError(
            f"{origin}: {stored!r} is not the weight of a module that PEFT could name: "
            "merge writes the generation as a model"
        )
    return name


def _pair(base: Base, name: str, step: LowRank) -> tuple[dict[str, Any], bool]:
    """The keys of one low-rank update, and whether its module is a Conv1D."""
    module, shape = name.removesuffix(".weight"), base.model[step.target].shape
    place = base.find(name) or Location(name)
    # The stored tensor gains left @ right.
    right, left = (
        tensor_of(factor.numpy().reshape(len(factor), -1)) for factor in (step.a, step.b)
    )
    if step.transposed:
        left, right = transpose(right), transpose(left)
    left = _in_hf_order(left, place)
    if is_embedding(name) or _OTHER_EMBEDDING.fullmatch(name):
        return {
            saved_key(module, "lora_embedding_A"): transpose(left),
            saved_key(module, "lora_embedding_B"): transpose(right),
        }, False
    is_conv1d = base.is_conv1d(step.target, step.transposed)
    is_conv1d = len(shape) == 2 and (step.transposed if is_conv1d is None else is_conv1d)
    a, b = (transpose(left), transpose(right)) if is_conv1d else (right, left)
    kernel = () if is_conv1d else shape[2:]
    return {
        saved_key(module, "lora_A"): a.numpy().reshape(len(a), -1, *kernel),
        saved_key(module, "lora_B"): b.numpy().reshape(*b.shape, *[1] * len(kernel)),
    }, is_conv1d or place.transposed


def _with_exceptions(values: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The commonest value, and patterns for the modules that have another."""
    usual = Counter(values.values()).most_common(1)[0][0]
    return usual, {f"^{re.escape(name)}": values[name] for name in values if values[name] != usual}


def _from_pairs(origin: str, operations: list[Operation], base: Base) -> _Folder:
    tensors: dict[str, Any] = {}
    ranks, alphas, has_conv1d = {}, {}, False
    for step in operations:
        name = _hf_name(origin, base, step.target) if isinstance(step, LowRank) else ""
        module = name.removesuffix(".weight")
        if not isinstance(step, LowRank) or module in ranks or step.target not in base.model:
            raise UnsupportedError(
                f"{origin} does more to {step.target!r} than add one pair of factors, and did "
                "not come from PEFT: merge writes it as a model"
            )
        keys, is_conv1d = _pair(base, name, step)
        tensors |= keys
        has_conv1d |= is_conv1d
        alpha = step.scale * len(step.a)
        ranks[module], alphas[module] = len(step.a), int(alpha) if alpha.is_integer() else alpha
    if not ranks:
        raise UnsupportedError(f"{origin} changes nothing, so it makes no adapter")
    config = {"peft_type": "LORA", "target_modules": list(ranks), "fan_in_fan_out": has_conv1d}
    config["r"], config["rank_pattern"] = _with_exceptions(ranks)
    config["lora_alpha"], config["alpha_pattern"] = _with_exceptions(alphas)
    return config, tensors


def _tokenizer_files(entries: list[Entry], tuned: Model) -> dict[str, bytes]:
    """If the generation changed any part of its tokenizer, all of it, as the Trainer saves it."""
    if all(entry.target == "config.json" for entry in entries):
        return {}
    model = rename(tuned, None, "folder", None).model
    return {name: data for name, data in model.files.items() if name != "config.json"}


def write(
    origin: str, change: Change, parent: Model, tuned: Model, dst: PathLike, options: dict[str, Any]
) -> None:
    """Writes PEFT's folder: the adapter as it came, or else one made from low-rank pairs."""
    if (suffix := Path(dst).suffix.lower()) in (".hk", ".p64", ".safetensors"):
        raise ValueError(f"{dst}: PEFT loads an adapter from a folder: leave {suffix} out")
    entries = [step for step in change.operations if isinstance(step, Entry)]
    operations = [step for step in change.operations if not isinstance(step, Entry)]
    details, base = change.details, Base(parent)
    if isinstance(details, dict) and "peft" in details:
        config, tensors = _as_imported(origin, details["peft"], operations, base)
    else:
        config, tensors = _from_pairs(origin, operations, base)
    files = _tokenizer_files(entries, tuned)
    files[CONFIG_FILE] = (json.dumps({"peft_type": "LORA"} | config, indent=2) + "\n").encode()
    save(dst, tensors, files=files, **{"format": "folder", **options})
