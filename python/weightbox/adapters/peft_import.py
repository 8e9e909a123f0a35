"""Turning a PEFT adapter into operations on a base. Every key is used, or is an error.

The record's details keep PEFT's config and, for each key, the operand that it became, so that
`peft_export` can write the adapter again.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..errors import DataError, Hint, UnsupportedError, advise, warn_loss
from ..model import Model
from ..operations import Add, Change, LowRank, ReplaceRows, Rescale
from ..tensor import Tensor, tensor_of
from . import peft_experts, peft_keys
from .heads import LOGITS_BIAS, trained_head
from .layers import why_unmergeable
from .peft_config import APPEND_DELTA, MERGE_IN_PEFT, unsupported
from .peft_keys import Key, Role
from .peft_source import PeftAdapter
from .plan import Edit, Plan
from .targets import Base, Tie
from .tokenizer import new_generation_config

_HEADLESS_TASKS = ("SEQ_CLS", "TOKEN_CLS", "QUESTION_ANS", "FEATURE_EXTRACTION")


class _Entry(NamedTuple):
    key: Key
    tensor: Tensor


_Layer: TypeAlias = dict[Role, _Entry]


def unknown_key(origin: str, name: str) -> UnsupportedError:
    return unsupported(f"{origin}: {name!r} is not a key of PEFT's plain LoRA", MERGE_IN_PEFT)


def wrong_rank(
    origin: str, path: str, a: tuple[int, ...], b: tuple[int, ...], rank: int
) -> DataError:
    return DataError(
        f"{origin}: the factors of {path!r} have the shapes {list(a)} and {list(b)}, but the "
        f"config gives it the rank {rank}: check that they are from the same run"
    )


class _Import:
    def __init__(self, adapter: PeftAdapter, model: Model, transpose: bool | None) -> None:
        self.adapter, self.origin, self.config = adapter, adapter.origin, adapter.config
        self.keys = peft_keys.parse_all(adapter.tensors)
        names = [f"{key.path.removesuffix('.weight')}.weight" for key in self.keys.values()]
        self.base = Base(model, names, trained_head(names, adapter.network))
        self.transpose = transpose
        self.plan = Plan(self.base, adapter.origin)
        self.wholes: list[_Entry] = []
        self.tokens: list[_Entry] = []
        self.layers: dict[str, dict[int, _Layer]] = defaultdict(lambda: defaultdict(dict))
        self.recipes: dict[str, dict[str, Any]] = {}
        self.warnings: dict[str, str] = {}

    def refuse(self, problem: str) -> DataError:
        return DataError(f"{self.origin}: {problem}")

    # Sorting the keys

    def _add_factor(self, name: str, entry: _Entry) -> None:
        key, tensor = entry
        if "float" not in tensor.dtype.name:
            raise self.refuse(f"{name!r} must hold floats, not {tensor.encoding}")
        if key.role == "trainable_tokens_delta":
            self.tokens.append(entry)
        elif self.layers[key.path][key.depth].setdefault(key.role, entry) is not entry:
            raise self.refuse(f"{name!r} repeats another key: keep one of them")

    def _add_whole(self, entry: _Entry) -> None:
        for name, part in self.base.as_stored(entry.key.path, entry.tensor):
            saved = entry.key.saved if name == entry.key.path else peft_keys.PREFIX + name
            self.wholes.append(_Entry(entry.key._replace(path=name, saved=saved), part))

    def sort_keys(self) -> None:
        keys = self.keys
        if len(names := sorted({key.adapter for key in keys.values() if key.adapter})) > 1:
            raise self.refuse(
                f"it holds several adapters ({', '.join(names)}): pass the live model, or "
                "get_peft_model_state_dict(model, adapter_name=...)"
            )
        for name, key in keys.items():
            if key.role == "unknown":
                raise unknown_key(self.origin, name)
            if key.role != "idle":
                entry = _Entry(key, tensor_of(self.adapter.tensors[name], name))
                if key.role == "whole":
                    self._add_whole(entry)
                else:
                    self._add_factor(name, entry)
        if not keys:
            raise self.refuse(
                "it is empty: under FSDP or DeepSpeed, gather the parameters before saving"
            )
        if not self.layers and not self.tokens:
            problem = f"{self.origin}: it has no LoRA factors: whole tensors go in with"
            raise DataError(advise(problem, APPEND_DELTA))

    def follows_vocabulary(self, name: str) -> bool:
        """Whatever a head's module holds, such as a scale, goes with the tokens too."""
        return self.base.follows_vocabulary(name) or self.base.is_head(
            f"{name.rpartition('.')[0]}.weight"
        )

    def add_resized(self) -> None:
        """A live model's frozen embedding and head, if tokens were added after loading it."""
        saved = {self.base.find(entry.key.path) for entry in self.wholes}
        for name, value in self.adapter.network.named_parameters(remove_duplicate=False):
            key = peft_keys.parse(name)
            is_frozen = key.role == "whole" and key.adapter is None
            if is_frozen and self.follows_vocabulary(key.path):
                found = self.base.find(key.path)
                if found and found in saved:  # BERT's head has a second name for its bias
                    continue
                stored = self.base.model.get(found or self.base.embedding or "")
                if stored and stored.shape[:1] != tuple(value.shape[:1]):
                    self.wholes.append(_Entry(key, tensor_of(value, name)))

    # Whole tensors and rows

    def replace_whole(self, key: Key, tensor: Tensor) -> Edit:
        is_private = key.adapter is not None or self.config.saves(key.path)
        name = key.path if is_private else self.base.unaliased(key.path)
        is_mlx = self.base.stored.metadata.get("format") == "mlx"
        if is_mlx and self.base.facts.mlx_adds_one and "norm" in name:
            raise UnsupportedError(
                f"{self.origin}: it replaces {name!r}, but {self.base.model.path} is mlx-lm's, "
                "whose norms have 1 added: use the model that it was trained on"
            )
        edit = self.plan.set_values(name, tensor, is_private)
        old, new = (edit.before or edit.start).shape, edit.start.shape
        may_grow = is_private or self.follows_vocabulary(key.path)
        fits = may_grow and len(old) == len(new) and old[1:] == new[1:]
        if old != new and not fits and name != LOGITS_BIAS:
            raise self.refuse(
                f"{key.path!r} has the shape {list(new)}, but {list(old)} in "
                f"{self.base.model.path}: it was trained on another model"
            )
        return edit

    def find_tie(self) -> Tie | None:
        network, task = self.adapter.network, self.config.get("task_type")
        if hasattr(network, "get_output_embeddings"):
            return self.plan.tie(network.get_output_embeddings() is not None)
        return self.plan.tie(task not in _HEADLESS_TASKS and (bool(task) or self.base.has_head))

    def share_values(self, tie: Tie) -> None:
        """Values saved from the tied matrix itself, and not from a copy, are both sides'."""
        sides = self.plan.sides(tie)
        for ours, theirs in (sides, sides[::-1]):
            is_shared = not ours.is_private or self.config.get("ensure_weight_tying")
            if ours.values and not theirs.values and is_shared:
                theirs.values = ours.values

    def replace_rows(self, entry: _Entry) -> None:
        module, edit = entry.key.path, self.plan.edit(f"{entry.key.path}.weight")
        rows, shape = self.config.token_rows(module), edit.start.shape
        if rows is None and self.base.is_head(edit.name):  # a state dict repeats the tied side
            rows = self.config.token_rows(self.tokens[0].key.path)
        if rows is None or entry.tensor.shape != (len(rows), *shape[1:]):
            raise self.refuse(
                f"the trainable tokens of {module!r} have the shape {list(entry.tensor.shape)}, "
                f"but trainable_token_indices lists {len(rows or ())} for a tensor of {list(shape)}"
            )
        if max(rows, default=0) >= shape[0]:
            raise self.refuse(
                f"token {max(rows)} is trained, but {module!r} has {shape[0]} rows: if tokens "
                "were added, save the adapter with save_embedding_layers=True"
            )
        edit.steps.append(ReplaceRows(edit.name, entry.tensor, np.array(rows, np.int64)))
        self.remember(entry, "rows", edit)

    def share_rows(self, tie: Tie) -> None:
        embedding, head = self.plan.sides(tie)
        if not head.steps and not head.is_private:
            head.steps = [replace(step, target=tie.head) for step in embedding.steps]

    # Factors

    def remember(self, entry: _Entry, operand: str, edit: Edit) -> Tensor:
        """Notes which operand a key becomes, and gives its tensor."""
        self.recipes[entry.key.saved] = {"from": operand, "target": edit.name}
        return entry.tensor

    def factors(self, module: str, layer: _Layer) -> tuple[_Entry, _Entry]:
        roles: list[Role] = ["lora_A", "lora_B"]
        if layer.keys() & {"lora_embedding_A", "lora_embedding_B"}:
            roles = ["lora_embedding_A", "lora_embedding_B"]
        elif self.config.get("lora_bias"):
            roles.append("lora_bias")
        if self.config.get("use_dora"):
            roles.append("lora_magnitude_vector")
        for role in sorted(layer.keys() ^ set(roles)):
            problem = "is missing" if role in roles else "is there, but the config leaves it out"
            raise self.refuse(
                f"{peft_keys.saved_key(module, role)!r} {problem}: "
                "check that the tensors and the config are whole, and from the same run"
            )
        a, b = layer[roles[0]], layer[roles[1]]
        if min(a.tensor.ndim, b.tensor.ndim) < 2 or not a.tensor.size * b.tensor.size:
            raise self.refuse(
                f"the factors of {module!r} have the shapes {list(a.tensor.shape)} and "
                f"{list(b.tensor.shape)}: under FSDP or DeepSpeed, gather them before saving"
            )
        return a, b

    def scale(self, path: str, a: Tensor, b: Tensor, count: int = 1) -> float:
        """The scale of a pair, once its rank is seen to be the config's."""
        rank = self.config.rank(path)
        if len(a) != rank * count or math.prod(b.shape[1:]) != rank * count:
            raise wrong_rank(self.origin, path, a.shape, b.shape, rank)
        if self.adapter.folder and len(set(self.config.alphas(path))) > 1:
            self.warnings["patterns"] = (
                f"several keys of alpha_pattern match {path!r}, and PEFT sorts them on saving, so "
                "training may have used another: the live model knows which"
            )
        return self.config.scale(path)

    def is_transposed(self, module: str, edit: Edit, features: tuple[int, int]) -> bool:
        """Whether the target of a layer with these outputs and inputs is stored [in, out]."""
        if edit.start.ndim != 2:
            return False
        if (known := self.adapter.is_conv1d(module)) is not None:
            return known
        if features[0] != features[1]:
            return edit.start.shape == features[::-1]
        known = self.base.is_conv1d(edit.name, self.config.get("fan_in_fan_out", False))
        known = self.transpose if known is None else known
        if known is None:
            problem = (
                f"{self.origin}: {edit.name!r} is square, and nothing in "
                f"{self.base.model.path} says whether it is stored [out, in] or [in, out]: pass "
                "the live model if it is not quantized, or turn the option off for nn.Linear and "
                "on for Conv1D, as in"
            )
            raise UnsupportedError(advise(problem, Hint("transpose", True)))
        return known

    def check_fit(self, name: str, shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
        if shape != wanted:
            grew = self.base.follows_vocabulary(name) and shape[1:] == wanted[1:]
            raise self.refuse(
                f"it is for a {name!r} of shape {list(wanted)}, but that of "
                f"{self.base.model.path} is {list(shape)}: "
                + (
                    "if tokens were added, save the adapter with save_embedding_layers=True"
                    if grew
                    else "it was trained on another model"
                )
            )

    def check_mergeable(self, module: str, a: Tensor, b: Tensor) -> None:
        why = why_unmergeable(module, self.base.facts, self.adapter.live_layer(module))
        if why and a.numpy().any() and b.numpy().any():
            raise UnsupportedError(
                f"{self.origin}: the LoRA of {module!r} cannot be merged, as {why}"
            )

    def add_layer(self, module: str, layer: _Layer, parameter: str | None = None) -> None:
        a, b = self.factors(module, layer)
        name = f"{module}.{parameter or 'weight'}"
        if not parameter and self.base.find(f"{module}.in_proj_weight"):
            raise unsupported(
                f"{self.origin}: {module!r} is an nn.MultiheadAttention, whose update differs "
                "between PEFT's versions",
                MERGE_IN_PEFT,
            )
        edit, outputs, inputs = self.plan.edit(name), len(b.tensor), a.tensor.shape[1:]
        scale = self.scale(name if parameter else module, a.tensor, b.tensor)
        if not parameter:
            self.check_mergeable(module, a.tensor, b.tensor)
        transposed = a.key.role == "lora_embedding_A" or (
            not parameter and self.is_transposed(module, edit, (outputs, inputs[0]))
        )
        self.check_fit(
            name, edit.start.shape, (*inputs, outputs) if transposed else (outputs, *inputs)
        )
        if any(isinstance(step, LowRank) for step in edit.steps):
            raise self.refuse(f"{module!r} and another module both mean {edit.name!r}")
        pair = self.remember(a, "a", edit), self.remember(b, "b", edit)
        edit.steps.append(LowRank(edit.name, *pair, scale, transposed))
        if magnitude := layer.get("lora_magnitude_vector"):
            self.check_fit(magnitude.key.saved, (outputs,), (magnitude.tensor.size,))
            norms = self.remember(magnitude, "magnitude", edit)
            edit.steps.append(Rescale(edit.name, norms, transposed))
        self.add_bias(module, layer, scale)

    def add_bias(self, module: str, layer: _Layer, scale: float) -> None:
        name = f"{module}.bias"
        if entry := layer.get("lora_bias"):
            if self.base.find(name) is None:
                raise UnsupportedError(
                    f"{self.origin}: lora_bias trained a bias for {module!r}, which has none in "
                    f"{self.base.model.path} to add it to: train without lora_bias"
                )
            edit = self.plan.edit(name)
            self.check_fit(name, edit.start.shape, entry.tensor.shape)
            edit.steps.append(Add(edit.name, self.remember(entry, "add", edit), scale))
        is_trained = self.config.get("bias", "none") != "none" and self.base.find(name)
        if is_trained and self.plan.edit(name).values is None:
            self.warnings["bias"] = (
                f"bias={self.config.get('bias')!r} trains {name!r}, but PEFT did not save it: "
                "the base's biases stand in, unless you pass the live model"
            )

    def add_experts(self, module: str, pairs: dict[str, tuple[int, _Entry, _Entry]]) -> None:
        stacks, by_shape = {}, {}
        for name, (_, a, b) in pairs.items():
            stack = peft_experts.find_stack(
                self.base, name, len(a.tensor) // self.config.rank(name)
            )
            if stack is None:
                raise self.base.missing(self.origin, name)
            stacks[name] = stack
            by_shape[name] = peft_experts.upright_by_shape(stack, a.tensor.shape, b.tensor.shape)
        for name, (depth, a, b) in pairs.items():
            stack, live = stacks[name], self.adapter.layers.get((module, depth))
            # The parameters of one module share a layout, so one that is not square tells.
            clues = [by_shape[name], *by_shape.values()]
            clues += [getattr(live, "_did_swap_in_out_features", False)] if live else []
            upright = next((clue for clue in clues if clue is not None), None)
            if upright is None:
                upright = peft_experts.upright_by_version(self.adapter, name, stack)
            self.add_stack(name, stack, (a, b), upright)

    def add_stack(
        self, name: str, stack: peft_experts.Stack, pair: tuple[_Entry, _Entry], upright: bool
    ) -> None:
        a, b = (entry.tensor for entry in pair)
        product = (len(b), *a.shape[1:])
        self.check_fit(name, stack.shape, (stack.shape[0], *product[:: 1 if upright else -1]))
        scale = self.scale(name, a, b, stack.shape[0])
        for step in peft_experts.unpack(self.base, stack, a.numpy(), b.numpy(), upright, scale):
            self.plan.edit(step.target).steps.append(step)
        experts = [[stack.whole]] if stack.whole else stack.parts
        for entry, operand in zip(pair, "ab", strict=True):
            self.recipes[entry.key.saved] = {
                "from": operand,
                "experts": experts,
                "upright": upright,
            }

    def add_module(self, module: str, layers: dict[int, _Layer]) -> None:
        depths = sorted(layers)
        parameters = peft_experts.parameters_of(self.adapter, self.base, module, depths)
        pairs = {}
        for index, depth in enumerate(depths):
            parameter = parameters[index] if parameters else None
            found = self.base.find(name := f"{module}.{parameter}") if parameter else None
            if parameter is None or (found and self.base.model[found].ndim == 2):
                self.add_layer(module, layers[depth], parameter)
            elif layers[depth].keys() != {"lora_A", "lora_B"}:
                raise self.refuse(f"{name!r} takes lora_A and lora_B, and no other key")
            else:
                pairs[name] = (depth, *self.factors(module, layers[depth]))
        self.add_experts(module, pairs)

    # The whole

    def remember_whole(self, entry: _Entry, edit: Edit) -> None:
        """A whole state dict repeats the base, of which PEFT's own files hold only some parts."""
        name, (source, stored) = entry.key.path, edit.kept_in
        has_bias = name.endswith(".bias") and self.config.get("bias", "none") != "none"
        if source == "replace" or edit.is_private or has_bias or self.follows_vocabulary(name):
            self.recipes[entry.key.saved] = {
                "from": source,
                "target": stored,
                "encoding": entry.tensor.encoding,
            }

    def redirect_head(self, tie: Tie) -> None:
        """The head's operands are not stored: they are the embedding's, or their transposes."""
        twins = {"a": "b", "b": "a"}
        for recipe in self.recipes.values():
            if recipe.get("target") == tie.head:
                recipe["target"] = tie.embedding
                if recipe["from"] in twins:
                    recipe |= {"from": twins[recipe["from"]], "transposed": True}

    def change(self) -> Change:
        self.sort_keys()
        if self.adapter.network is not None:
            self.add_resized()
        replaced = [(entry, self.replace_whole(*entry)) for entry in self.wholes]
        if tie := self.find_tie():
            self.share_values(tie)
        for entry in self.tokens:
            self.replace_rows(entry)
        if tie := self.find_tie():
            self.share_rows(tie)
        for module, layers in self.layers.items():
            self.add_module(module, layers)
        operations = self.plan.finish(self.find_tie(), self.adapter.network)
        for entry, edit in replaced:
            self.remember_whole(entry, edit)
        if self.plan.stayed_tied:
            self.redirect_head(self.plan.stayed_tied)
        for warning in self.warnings.values():
            warn_loss(f"{self.origin}: {warning}")
        operations = self.base.translate(operations)
        notes: dict[str, Any] = {"config": self.config.fields, "keys": self.recipes}
        if self.base.view and self.base.view.numbers:
            notes["operations"] = self.base.view.numbers
        generation = new_generation_config(self.adapter.network, self.base.stored)
        return Change(operations, {"peft": notes}, self.adapter.folder, generation)


def to_change(adapter: PeftAdapter, model: Model, transpose: bool | None = None) -> Change:
    """`transpose` settles the square layers that neither the source nor the base can."""
    return _Import(adapter, model, transpose).change()
