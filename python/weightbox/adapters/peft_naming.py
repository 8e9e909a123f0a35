"""PEFT's keys and config for operations that did not come from PEFT."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from .._encodings import ENCODINGS
from ..errors import Error, UnsupportedError
from ..operations import Add, Copy, LowRank, Operation, Replace, ReplaceRows, Rescale
from ..roles import role as role_of
from ..tensor import tensor_of
from . import peft_experts, peft_stacks
from .heads import is_embedding
from .locations import Locations, is_of_one_expert
from .peft_config import ranks_and_scales
from .peft_keys import PREFIX, saved_key
from .targets import Base
from .values import is_stack, transpose
from .view import HEAD, has_gguf_names, model_of

if TYPE_CHECKING:
    from ..model import Model
    from ..tensor import Tensor

_ROUTER = re.compile(r"\.(?:mlp|block_sparse_moe)\.(?:gate|router)$")
_MOVES = {
    "language_model.model.": {
        "language_model.model.": "model.language_model.",
        "language_model.lm_head.": "lm_head.",
        "multi_modal_projector.": "model.multi_modal_projector.",
        "vision_tower.": "model.vision_tower.",
    },
    "visual.": {"model.": "model.language_model.", "visual.": "model.visual."},
}
_WHOLE = Replace | ReplaceRows | Add
_OTHER_EMBEDDING = re.compile(r"(?:.*\.)?(?:wpe|embed_positions|\w+_embeddings?)\.weight")


def _moved_names(base: Base) -> dict[str, str]:
    """For a model that sees: where transformers puts the parts of the layout that it saves."""
    sign = next((s for s in _MOVES if any(name.startswith(s) for name in base.model)), None)
    if sign is None or "vision_config" not in base.config or "auto_map" in base.config:
        return {}
    return {
        name: new + name.removeprefix(old)
        for name in base.model
        for old, new in _MOVES[sign].items()
        if name.startswith(old)
    }


def _live_names(base: Base) -> dict[str, str]:
    """Each matrix's name with its root, which a file may lack and a model with a head has."""
    if base.has_gguf_names or not base.has_head:
        return {}
    try:
        usual = Locations(Locations(base.model, "gguf").addresses, "hf").addresses
    except Error:  # it is of no known family
        return {}
    return {found: name for name in usual if (found := base.find(name)) and name.endswith(found)}


def _sides(step: LowRank) -> tuple[Tensor, Tensor]:
    """The stored tensor gains ``left @ right``."""
    right, left = (
        tensor_of(np.reshape(tensor_of(factor).numpy(), (len(factor), -1)))
        for factor in (step.a, step.b)
    )
    return (transpose(right), transpose(left)) if step.transposed else (left, right)


class _Folder:
    def __init__(self, origin: str, parent: Model, tuned: Model) -> None:
        self.origin, self.base, self._tuned = origin, Base(parent, ()), tuned
        self._rooted = _moved_names(self.base) or _live_names(self.base)
        self._has_stacks = any(map(peft_stacks.is_parameter, self.base.model.values()))
        self.parameters: list[str] = []
        self.tensors: dict[str, Any] = {}
        self.ranks: dict[str, int] = {}
        self.scales: dict[str, float] = {}
        self.rescaled: set[str] = set()
        self.saved: list[str] = []
        self.has_conv1d = False

    def refuse(self, problem: str) -> UnsupportedError:
        return UnsupportedError(f"{self.origin}{problem}: merge writes it as a model")

    @cached_property
    def tuned(self) -> Base:
        return Base(self._tuned, ())

    def _planned_name(self, stored: str) -> str:
        """Hugging Face's name for a stored tensor."""
        view = self.base.view
        name = view.name_of(stored) if view else stored
        if name is None:
            raise self.refuse(f": {stored!r} is not the weight of a module that PEFT could name")
        return name

    def _planned(self, step: LowRank | Rescale) -> Any:
        name, view = self._planned_name(step.target), self.base.view
        if not name.endswith(".weight"):
            raise self.refuse(
                f": {step.target!r} is not the weight of a module that PEFT could name"
            )
        return view.restore(type(step), name, {(type(step), step.target): [step]}) if view else step

    def _module(self, name: str) -> str:
        if self.base.facts.head and self.base.is_head(name):  # a file may have an older name
            return self.base.facts.head
        if name == "language_model.lm_head.weight" and self._rooted:  # tied, and so not stored
            return "lm_head"
        return self._rooted.get(name, name).rpartition(".")[0]

    def _add_module(self, module: str, keys: dict[Any, Any], step: LowRank) -> None:
        path = module
        if _ROUTER.search(module) and self._has_stacks:  # it has a weight, but is no layer
            module = module.replace(".block_sparse_moe.", ".mlp.")  # as Mixtral is loaded
            self.parameters.append(path := f"{module}.weight")
        self.tensors |= {saved_key(module, role): factor for role, factor in keys.items()}
        self.ranks[path], self.scales[path] = len(step.a), step.scale

    def _add_stacks(self, module: str, steps: dict[str, LowRank]) -> None:
        names = peft_experts.outermost_first(self.origin, module, set(steps), [*range(len(steps))])
        for depth, name in enumerate(names):
            path, wrapper = f"{module}.{name}", module + ".base_layer" * depth
            a, b = peft_experts.pack([[steps[name]]], upright=True)
            self.tensors |= {saved_key(wrapper, "lora_A"): a, saved_key(wrapper, "lora_B"): b}
            self.ranks[path], self.scales[path] = steps[name].a.shape[1], steps[name].scale
            self.parameters.append(path)

    def add_experts(self, steps: list[LowRank]) -> None:
        """Those that the base stacks, which PEFT adapts as parameters."""
        pairs, left_out = peft_stacks.by_parameter(self.base, steps)
        if left_out:
            raise self.refuse(f": {left_out[0]!r} is no parameter that PEFT could name")
        modules: dict[str, dict[str, LowRank]] = defaultdict(dict)
        for step in pairs:
            module, _, parameter = self._rooted.get(step.target, step.target).rpartition(".")
            modules[module][parameter] = step
        for module, own in modules.items():
            self._add_stacks(module, own)

    def _add_embedding(self, step: LowRank) -> None:
        left, right = _sides(step)
        keys = {"lora_embedding_A": transpose(left), "lora_embedding_B": transpose(right)}
        self._add_module(self._module(step.target), keys, step)
        # PEFT adapts the two uses of a tied matrix apart.
        tie = self.base.tie if self.base.has_head else None
        if tie and tie.embedding == step.target and tie.head not in self.base.model:
            self._add_module(self._module(tie.head), {"lora_A": right, "lora_B": left}, step)

    def add_pair(self, stored: LowRank) -> None:
        step = self._planned(stored)
        if is_embedding(step.target) or _OTHER_EMBEDDING.fullmatch(step.target):
            self._add_embedding(step)
            return
        (left, right), shape = _sides(step), self.base.model[step.target].shape
        is_conv1d = self.base.is_conv1d(step.target, step.transposed)
        is_conv1d = len(shape) == 2 and (step.transposed if is_conv1d is None else is_conv1d)
        self.has_conv1d |= is_conv1d
        a, b = (transpose(left), transpose(right)) if is_conv1d else (right, left)
        kernel = () if is_conv1d else shape[2:]
        keys = {
            "lora_A": a.numpy().reshape(len(a), -1, *kernel),
            "lora_B": b.numpy().reshape(*b.shape, *[1] * len(kernel)),
        }
        self._add_module(self._module(step.target), keys, step)

    def add_norms(self, stored: Rescale) -> None:
        step = self._planned(stored)
        module, shape = self._module(step.target), self.base.model[step.target].shape
        factor = self.tensors.get(saved_key(module, "lora_B"))
        is_conv1d = bool(self.base.is_conv1d(step.target, step.transposed))
        if factor is None or step.transposed != is_conv1d:
            raise self.refuse(f" rescales {stored.target!r} in another direction than PEFT would")
        norms = tensor_of(step.magnitude).numpy().reshape(-1)
        kernel = [1] * (len(shape) - 2)
        key = saved_key(module, "lora_magnitude_vector")
        self.tensors[key] = norms.reshape(1, -1, *kernel) if kernel else norms
        self.rescaled.add(module)

    def add_layer(self, target: str, steps: list[Operation]) -> None:
        match steps if target in self.base.stored else []:
            case [LowRank() as pair]:
                self.add_pair(pair)
            case [LowRank() as pair, Rescale() as norms]:
                self.add_pair(pair)
                self.add_norms(norms)
            case [Replace() as start, LowRank(), *_] if not self.base.view:
                self.add_layer(target, steps[1:])
                self.tensors[f"{PREFIX}{self._module(target)}.base_layer.weight"] = start.values
            case _:
                raise self.refuse(
                    f" does more to {target!r} than add one pair of factors, and did not come "
                    "from PEFT"
                )

    def _put(self, name: str, inner: str = "") -> None:
        tensor = self.tuned.values([name])[name]
        is_plain = ENCODINGS[tensor.encoding].block_elements == 1
        key = f"{PREFIX}{self._module(name)}{inner}.{name.rpartition('.')[2]}"
        self.tensors[key] = tensor if is_plain else tensor.dequantize()

    def add_whole(self, stored: str) -> None:
        """PEFT loads any tensor into the model, but saves it again only from modules_to_save."""
        name = self._planned_name(stored)
        module, inside = self._module(name), name.rpartition(".")[0] + "."
        own = [other for other in self.tuned.model if other.startswith(inside)]
        is_leaf = all(other.removeprefix(inside) in ("weight", "bias") for other in own)
        wrappers = [path for path in self.parameters if path.rpartition(".")[0] == module]
        if wrappers or module in self.ranks:
            self._put(name, ".base_layer" * (len(wrappers) or 1))
        elif not is_leaf or (is_embedding(name) and self.base.tie):
            self._put(name)
        elif module not in self.saved:
            self.saved.append(module)
            for other in own:
                self._put(other)

    def _mixture(self) -> dict[str, tuple[int, ...]]:
        """The shapes of all the experts that are stored apart if one has a pair; so for routers."""
        names = [name for name, tensor in self.base.model.items() if tensor.ndim == 2]
        experts = list(filter(is_of_one_expert, names))
        routers = [name for name in names if experts and role_of(name).name == "ffn_gate_inp"]
        groups = (
            {self._module(n): self.base.model[n].shape for n in group}
            for group in (experts, routers)
        )
        return {
            m: shape for group in groups if group.keys() & self.ranks for m, shape in group.items()
        }

    def _even_out(self, shapes: dict[str, tuple[int, ...]]) -> int:
        """Gives each of these modules a pair of one rank and a scale of 1, by adding zeros."""
        rank = max(self.ranks.get(module, 0) for module in shapes)
        for module, (rows, columns) in shapes.items():
            a, b = np.zeros((rank, columns), np.float32), np.zeros((rows, rank), np.float32)
            a_key, b_key = saved_key(module, "lora_A"), saved_key(module, "lora_B")
            if own := self.ranks.get(module):
                a[:own], b[:, :own] = self.tensors[a_key], self.tensors[b_key]
                b *= self.scales[module]
            self.tensors |= {a_key: a, b_key: b}
            self.ranks[module], self.scales[module] = rank, 1.0
        return rank

    def _targets(self) -> dict[str, Any]:
        """transformers fuses experts on loading. PEFT follows it only for modules that are named
        by their last word, are all there, and have the config's own rank and alpha."""
        mixture = self._mixture()
        rank = self._even_out(mixture) if mixture else None
        modules = [path for path in self.ranks if path not in self.parameters]
        names = (m.rpartition(".")[2] if m in mixture else m for m in modules)
        return {"target_modules": list(dict.fromkeys(names))} | ranks_and_scales(
            self.ranks, self.scales, rank
        )

    def config(self) -> dict[str, Any]:
        if not self.ranks:
            raise UnsupportedError(f"{self.origin} has no low-rank pair, so it makes no adapter")
        if self.rescaled and (plain := self.ranks.keys() - self.rescaled):
            raise self.refuse(f" has DoRA, but not for {min(plain)!r}, which PEFT cannot say")
        fields = self._targets() | {"fan_in_fan_out": self.has_conv1d}
        extras = {
            "use_dora": bool(self.rescaled),
            "modules_to_save": self.saved,
            "target_parameters": self.parameters,
            # The layout of the experts' factors goes by it.
            "peft_version": self.parameters and ".".join(map(str, peft_experts.UPRIGHT_SINCE)),
        }
        fields |= {field: value for field, value in extras.items() if value}
        return {"peft_type": "LORA"} | fields


def _with_head(parent: Model, operations: list[Operation]) -> Model:
    """The parent, with its tied head under a name of its own if the operations untie it."""
    copies = {
        step.target: parent[step.source]
        for step in operations
        if isinstance(step, Copy) and step.source in parent and step.target not in parent
    }
    if HEAD not in parent and has_gguf_names(parent):  # a view names only what is stored
        steps = (step for step in operations if step.target == HEAD)
        copies |= {step.target: step.values for step in steps if isinstance(step, Replace)}
    return model_of(dict(parent) | copies, parent) if copies else parent


def _by_target(operations: list[Operation], base: Base) -> dict[str, list[Operation]]:
    """A head that is copied from the embedding gets what that has gained by then."""
    steps: dict[str, list[Operation]] = defaultdict(list)
    for step in operations:
        if isinstance(step, Copy) and step.source == base.embedding and base.is_head(step.target):
            steps[step.target] += [replace(own, target=step.target) for own in steps[step.source]]
        else:
            steps[step.target].append(step)
    return steps


def from_operations(
    origin: str, operations: list[Operation], parent: Model, tuned: Model
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The config's fields, and the tensors by key."""
    parent = _with_head(parent, operations)
    folder, wholes = _Folder(origin, parent, tuned), []
    experts: list[LowRank] = []
    for target, steps in _by_target(operations, Base(parent, parent)).items():
        pairs = [step for step in steps if isinstance(step, LowRank) and is_stack(step)]
        if steps and "." in target and all(isinstance(step, _WHOLE) for step in steps):
            wholes.append(target)
        elif len(pairs) == len(steps) > 0:
            experts += pairs
        elif steps:
            folder.add_layer(target, steps)
    if experts:
        folder.add_experts(experts)
    for target in wholes:
        folder.add_whole(target)
    return folder.config(), folder.tensors
