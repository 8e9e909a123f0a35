"""Writing a generation as a folder that PEFT loads."""

from __future__ import annotations

import json
import re
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import Error, FormatError, UnsupportedError
from ..operations import Add, Change, Copy, Entry, LowRank, Operation, Replace, ReplaceRows, Rescale
from ..tensor import Tensor, quantize
from ..writing import save
from . import peft_experts
from .view import View, model_of
from .heads import is_embedding
from .locations import Locations
from .peft_config import CONFIG_FILE
from .peft_keys import saved_key
from .targets import Base
from .values import as_written, tensor_of, transpose

if TYPE_CHECKING:
    from .._text import PathLike
    from ..model import Model

_OPERANDS = {
    "a": (LowRank, "a"),
    "b": (LowRank, "b"),
    "magnitude": (Rescale, "magnitude"),
    "add": (Add, "values"),
    "rows": (ReplaceRows, "values"),
}
_OTHER_EMBEDDING = re.compile(r"(?:.*\.)?(?:wpe|embed_positions|\w+_embeddings)\.weight")

_Folder = tuple[dict[str, Any], dict[str, Any]]
"""The config's fields, and the tensors by key."""


class _Generation:
    """The steps and tensors that `peft_import` planned, under the names that it planned them by."""

    def __init__(self, operations: list[Operation], parent: Model, notes: Any) -> None:
        self._steps: dict[tuple[type, str], list[Any]] = {}
        for step in operations:
            self._steps.setdefault((type(step), step.target), []).append(step)
        self._copies = {step.target for step in operations if isinstance(step, Copy)}
        new = {step.target: step.values for step in operations if isinstance(step, Replace)}
        self._models = {"parent": parent, "replace": model_of(dict(parent) | new, parent)}
        self._numbers = notes.get("operations", {})
        self._names = [recipe["target"] for recipe in notes["keys"].values() if "target" in recipe]
        self._views: dict[str, View] = {}

    def _view(self, source: str) -> View:
        if source not in self._views:
            self._views[source] = View(self._models[source], self._names, self._numbers)
        return self._views[source]

    def _is_stored(self, name: str) -> bool:
        return name in self._models["replace"] or name in self._copies

    @cached_property
    def base(self) -> Base:
        return Base(self._models["parent"], ())

    def step(self, kind: type, name: str) -> Any:
        if self._is_stored(name):
            return self._steps[kind, name][0]
        return self._view("parent").restore(kind, name, self._steps)

    def tensor(self, source: str, name: str) -> Tensor:
        """As the "parent" has it, or after the generation's "replace"."""
        if self._is_stored(name):
            return self._models[source][name]
        return self._view(source).values([name])[name]


def _rebuild(recipe: dict[str, Any], generation: _Generation) -> Any:
    """One of PEFT's tensors, from what `peft_import` noted of it."""
    source = recipe["from"]
    name: Any
    if "experts" in recipe:
        experts = [[generation.step(LowRank, n) for n in parts] for parts in recipe["experts"]]
        return peft_experts.pack(experts, recipe["upright"])["ab".index(source)]
    # Earlier releases noted the stored name, and under "as" the one that it was arranged for.
    name = generation.base.find(recipe["as"]) if "as" in recipe else recipe["target"]
    if source in ("parent", "replace"):
        tensor = generation.tensor(source, name)
        is_as_saved = tensor.encoding == recipe["encoding"]
        return tensor if is_as_saved else quantize(tensor, recipe["encoding"])
    kind, operand = _OPERANDS[source]
    tensor = tensor_of(getattr(generation.step(kind, name), operand))
    return transpose(tensor) if recipe.get("transposed") else tensor


def _as_imported(origin: str, notes: Any, operations: list[Operation], parent: Model) -> _Folder:
    try:
        generation = _Generation(operations, parent, notes)
        tensors = {key: _rebuild(recipe, generation) for key, recipe in notes["keys"].items()}
        return dict(notes["config"]), tensors
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise FormatError(
            f"{origin}: its notes on PEFT's keys do not fit its operations ({error!r}): "
            "merge writes it as a model"
        ) from None


def _live_names(base: Base) -> dict[str, str]:
    """Each matrix's name with its root, which a file may lack and a model with a head has."""
    if base.has_gguf_names or not base.has_head:
        return {}
    try:
        usual = Locations(Locations(base.model, "gguf").addresses, "hf").addresses
    except Error:  # it is of no known family
        return {}
    return {found: name for name in usual if (found := base.find(name)) and name.endswith(found)}


def _as_planned(origin: str, base: Base, step: LowRank) -> LowRank:
    """The same update, of a matrix under Hugging Face's name."""
    name = base.view.name_of(step.target) if base.view else step.target
    if name is None or not name.endswith(".weight"):
        raise UnsupportedError(
            f"{origin}: {step.target!r} is not the weight of a module that PEFT could name: "
            "merge writes the generation as a model"
        )
    return base.view.restore(LowRank, name, {(LowRank, step.target): [step]}) if base.view else step


def _pair(base: Base, name: str, step: LowRank) -> tuple[dict[str, Any], bool]:
    """The keys of one low-rank update, and whether its module is a Conv1D."""
    module, shape = name.removesuffix(".weight"), base.model[step.target].shape
    # The stored tensor gains left @ right.
    right, left = (
        tensor_of(np.reshape(tensor_of(factor).numpy(), (len(factor), -1)))
        for factor in (step.a, step.b)
    )
    if step.transposed:
        left, right = transpose(right), transpose(left)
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
    }, is_conv1d


def _with_exceptions(values: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The commonest value, and patterns for the modules that have another."""
    usual = Counter(values.values()).most_common(1)[0][0]
    return usual, {f"^{re.escape(name)}": values[name] for name in values if values[name] != usual}


def _from_pairs(origin: str, operations: list[Operation], base: Base) -> _Folder:
    tensors: dict[str, Any] = {}
    seen: set[str] = set()
    rooted = _live_names(base)
    ranks, alphas, has_conv1d = {}, {}, False
    for step in operations:
        if not isinstance(step, LowRank) or step.target in seen or step.target not in base.stored:
            raise UnsupportedError(
                f"{origin} does more to {step.target!r} than add one pair of factors, and did "
                "not come from PEFT: merge writes it as a model"
            )
        seen.add(step.target)
        update = _as_planned(origin, base, step)
        name = rooted.get(update.target, update.target)
        module = name.removesuffix(".weight")
        keys, is_conv1d = _pair(base, name, update)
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
    model = as_written(tuned, "folder")
    return {name: data for name, data in model.files.items() if name != "config.json"}


def write(
    origin: str, change: Change, parent: Model, tuned: Model, dst: PathLike, options: dict[str, Any]
) -> None:
    """Writes PEFT's folder: the adapter as it came, or else one made from low-rank pairs."""
    if (suffix := Path(dst).suffix.lower()) in (".hk", ".p64", ".safetensors"):
        raise ValueError(f"{dst}: PEFT loads an adapter from a folder: leave {suffix} out")
    entries = [step for step in change.operations if isinstance(step, Entry)]
    operations = [step for step in change.operations if not isinstance(step, Entry)]
    details = change.details
    if isinstance(details, dict) and "peft" in details:
        config, tensors = _as_imported(origin, details["peft"], operations, parent)
    else:
        config, tensors = _from_pairs(origin, operations, Base(parent, ()))
    files = _tokenizer_files(entries, tuned)
    files[CONFIG_FILE] = (json.dumps({"peft_type": "LORA"} | config, indent=2) + "\n").encode()
    save(dst, tensors, files=files, **{"format": "folder", **options})
