"""Writing a generation as a folder that PEFT loads."""

from __future__ import annotations

import json
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import _core
from ..errors import FormatError
from ..operations import Add, Change, Copy, Entry, LowRank, Operation, Replace, ReplaceRows, Rescale
from ..tensor import Tensor, quantize, tensor_of
from ..writing import save
from . import peft_experts, peft_keys
from .peft_config import CONFIG_FILE, Config
from .peft_naming import from_operations
from .peft_pairs import Peft
from .peft_source import PeftAdapter
from .targets import Base
from .values import as_written, is_stack, transpose
from .view import View, model_of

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


def _rank(recipe: dict[str, Any], generation: _Generation) -> int:
    """Of the pair that a key holds a factor of."""
    name = recipe["experts"][0][0] if "experts" in recipe else recipe["target"]
    step = generation.step(LowRank, name)
    return int(step.a.shape[is_stack(step)])


def _as_imported(origin: str, details: Any, operations: list[Operation], parent: Model) -> _Folder:
    """A combination has the notes of its first source, but ranks of its own."""
    try:
        notes = details["peft"]
        generation = _Generation(operations, parent, notes)
        tensors = {key: _rebuild(recipe, generation) for key, recipe in notes["keys"].items()}
        if "combination" not in details:
            return dict(notes["config"]), tensors
        ranks = {
            key: _rank(recipe, generation)
            for key, recipe in notes["keys"].items()
            if peft_keys.parse(key).role in ("lora_A", "lora_embedding_A")
        }
        adapter = PeftAdapter(origin, Config(notes["config"], origin), tensors)
        return Peft(adapter).config_for(ranks), tensors
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise FormatError(
            f"{origin}: its notes on PEFT's keys do not fit its operations ({error!r}): "
            "merge writes it as a model"
        ) from None


def _tokenizer_files(entries: list[Entry], tuned: Model) -> dict[str, bytes]:
    """If the generation changed any part of its tokenizer, all of it, as the Trainer saves it."""
    if all(entry.target == "config.json" for entry in entries):
        return {}
    model = as_written(tuned, "folder")
    return {name: data for name, data in model.files.items() if name != "config.json"}


def _write(
    dst: PathLike, folder: _Folder, files: dict[str, bytes], options: dict[str, Any]
) -> None:
    if (suffix := Path(dst).suffix.lower()) in (".hk", ".p64", ".safetensors"):
        raise ValueError(f"{dst}: PEFT loads an adapter from a folder: leave {suffix} out")
    config, tensors = folder
    text = json.dumps({"peft_type": "LORA"} | config, indent=2) + "\n"
    save(
        dst, tensors, files=files | {CONFIG_FILE: text.encode()}, **{"format": "folder", **options}
    )


def write(
    origin: str, change: Change, parent: Model, tuned: Model, dst: PathLike, options: dict[str, Any]
) -> None:
    """Writes PEFT's folder: the adapter as it came, or else one made from its operations."""
    entries = [step for step in change.operations if isinstance(step, Entry)]
    operations: list[Operation]
    operations = [step for step in change.operations if not isinstance(step, Entry)]
    details = change.details
    if isinstance(details, dict) and "peft" in details:
        folder = _as_imported(origin, details, operations, parent)
    else:
        folder = from_operations(origin, operations, parent, tuned)
    _write(dst, folder, _tokenizer_files(entries, tuned), options)


def write_again(adapter: PeftAdapter, dst: PathLike, options: dict[str, Any]) -> None:
    """Writes what was read from PEFT's files, with the tokenizer that lay beside them."""
    keys = peft_keys.parse_all(adapter.tensors)
    tensors = {key.saved: adapter.tensors[name] for name, key in keys.items() if key.saved}
    files = {}
    if folder := adapter.folder:
        paths = {
            p.relative_to(folder).as_posix(): p for p in [*folder.glob("*"), *folder.glob("*/*")]
        }
        files = {
            name: path.read_bytes()
            for name, path in paths.items()
            if _core.is_side_file(os.fsencode(name)) and path.is_file()
        }
    _write(dst, (adapter.config.fields, tensors), files, options)
