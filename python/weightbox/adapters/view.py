"""A base seen under an adapter's names: Hugging Face's for GGUF's, or experts apart for fused ones.

Adapters are planned on the view, and their operations are then translated.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .. import _core
from .._text import to_bytes
from ..errors import UnsupportedError, warn_loss
from ..model import Model
from ..operations import Add, Copy, Delta, LowRank, Operation, Replace, ReplaceRows, Rescale
from ..tensor import as_tensor, tensor_of
from .locations import (
    Block,
    Locations,
    Updates,
    arranged,
    as_stack,
    factors,
    is_of_one_expert,
    low_rank,
    zeros,
)

if TYPE_CHECKING:
    from ..tensor import Tensor

EMBEDDING, HEAD, HF_HEAD = "token_embd.weight", "output.weight", "lm_head.weight"

Numbers: TypeAlias = dict[str, dict[str, int]]
_MOVED = LowRank | Rescale | Add | ReplaceRows | Replace | Delta


def has_gguf_names(model: Model) -> bool:
    return EMBEDDING in model or bool(_core.model_names(model._handle, b"blk.[0-9]*"))


def model_of(tensors: Mapping[str, Any], like: Model | None = None) -> Model:
    """These tensors, with the metadata and files of `like`."""
    handle = _core.model_new(like._handle if like is not None else None)
    for name, tensor in tensors.items():
        _core.model_add(handle, to_bytes(name), as_tensor(tensor, name))
    return Model(handle)


def _with_experts_apart(stored: Model, names: Iterable[str]) -> Model:
    """A model that has those names of single experts in place of its fused ones."""
    apart = dict.fromkeys(filter(is_of_one_expert, names), np.zeros(0, np.float32))
    # Mixtral's router has another name beside fused experts, and so would ask for that form.
    others = {
        name: tensor
        for name, tensor in stored.items()
        if (tensor.ndim != 3 or "experts" not in name) and not name.endswith(".mlp.gate.weight")
    }
    return model_of(apart | others, stored)


class View:
    """`names` are some of those that are wanted, which say what form its experts take."""

    def __init__(self, stored: Model, names: Iterable[str], numbers: Numbers | None = None) -> None:
        self.stored, self._is_gguf = stored, has_gguf_names(stored)
        like = None if self._is_gguf else _with_experts_apart(stored, names)
        self.locations = Locations(stored, "hf", like)
        addresses = self.locations.addresses
        values = arranged(stored, addresses)
        self.model = model_of({n: values.get(n, t) for n, t in addresses.items()}, stored)
        """A GGUF's experts are there apart, and also fused with only the right shapes."""
        self.numbers = numbers or {}
        """Which low-rank operation on a stored tensor holds an update, if not the first."""

    @cached_property
    def _by_first(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self.model:
            names[self.locations.first(name)].append(name)
        return names

    def name_of(self, stored: str) -> str | None:
        """The name of a tensor that is exactly this stored one."""
        names = self._by_first.get(stored, ())
        return next((n for n in names if self.model[n].size == self.stored[stored].size), None)

    def is_transposed(self, name: str) -> bool:
        """Whether a matrix is [in, out], where GGUF's are all [out, in]."""
        return name in self.model and all(
            block.flipped and self.stored[block.stored].ndim > 1  # one row becomes a vector
            for block in self.locations.blocks(name)
        )

    def values(self, names: Iterable[str]) -> Model:
        """A model in which at least these have their values, whichever form they are of."""
        return arranged(self.stored, model_of({name: self.model[name] for name in names}))

    # From Hugging Face's names

    def _unmoved(self, name: str) -> str | None:
        """The stored name of a tensor that lies there as it is, and so may grow or be new."""
        if not self._is_gguf:
            return name if name in self.stored or name not in self.model else None
        if name not in self.model:
            return HEAD if name == HF_HEAD else None
        stored = self.locations.first(name)
        return stored if stored in (EMBEDDING, HEAD) else None

    def _new_values(self, steps: list[Replace | Delta]) -> dict[str, Tensor]:
        part = model_of({step.target: step.values for step in steps})
        values = dict(Model(_core.model_arrange_part(part._handle, self.stored._handle)))
        for name in values.keys() & self.model.keys() - self.stored.keys():
            raise UnsupportedError(
                f"{self.stored.path}: {name!r} is only a part of {self.locations.first(name)!r} "
                "here: give the values of all of its experts"
            )
        for step in steps:
            is_lost = step.target not in self.model and self._unmoved(step.target) is None
            if is_lost and step.target not in values and step.target.endswith(".weight"):
                self._note_lost(step)
                break
        return values

    def _note_lost(self, step: Replace | Delta) -> None:
        problem = (
            f"{self.stored.path}: {step.target!r} is in a part of the model that GGUF leaves out"
        )
        if isinstance(step, Replace):
            raise UnsupportedError(f"{problem}: append the adapter to a base that has it")
        warn_loss(f"{problem}, and so are its new values")

    def _whole_matrices(self, step: Rescale) -> list[Block]:
        """DoRA needs every output's weights in one stored row, and no other rows there."""
        blocks = list(self.locations.blocks(step.target))
        height, width = as_stack(self.model[step.target].shape)[1:]
        for block in blocks:
            inputs = len(block.rows) == height if step.transposed else len(block.columns) == width
            if not inputs or self.stored[block.stored].size != len(block.rows) * len(block.columns):
                raise UnsupportedError(
                    f"{self.stored.path}: DoRA rescales {step.target!r}, which is only a part of "
                    f"{block.stored!r} here: append it to a base with Hugging Face's names"
                )
        return blocks

    def _rescales(self, step: Rescale) -> list[Operation]:
        operations: list[Operation] = []
        magnitude = tensor_of(step.magnitude).numpy().reshape(-1)
        for block in self._whole_matrices(step):
            own, stored = _outputs(block, step.transposed)
            moved = magnitude[own][np.argsort(stored)]
            operations.append(Rescale(block.stored, moved, step.transposed != block.flipped))
        return operations

    def _adds(self, step: Add) -> list[Operation]:
        values = tensor_of(step.values).numpy().reshape(-1)
        numbers, places = self.locations.read(step.target, np.arange(values.size))
        operations: list[Operation] = []
        for number in np.unique(numbers):
            target = self.stored[self.locations.names[number]]
            spread = np.zeros(target.size, values.dtype)
            spread[places[numbers == number]] = values[numbers == number]
            operations.append(Add(target.name, spread.reshape(target.shape), step.scale))
        return operations

    def _require_room_for_head(self) -> None:
        """In some families llama.cpp always uses the embedding, and loads no file with a head."""
        head = model_of({HF_HEAD: self.stored[EMBEDDING]})
        if HEAD not in Model(_core.model_arrange_part(head._handle, self.stored._handle)):
            raise UnsupportedError(
                f"{self.stored.path}: the change unties the head from the embedding, which a GGUF "
                "of this family cannot hold: apply it to the Hugging Face model, for transformers"
            )

    def _renamed(self, step: Operation, values: dict[str, Tensor]) -> Operation:
        """A step on a tensor that does not move, or on no tensor."""
        target = self._unmoved(step.target) or step.target
        if isinstance(step, Copy):
            return Copy(target, self._unmoved(step.source) or step.source)
        if isinstance(step, Replace | Delta):
            return type(step)(target, values.pop(target))
        return replace(step, target=target)

    def translate(self, steps: list[Operation]) -> list[Operation]:
        """The same change, to the stored tensors.

        Only the order of the steps on tied tensors matters beyond this: new values, updates, DoRA.
        """
        is_tied = self._is_gguf and EMBEDDING in self.stored and HEAD not in self.stored
        if is_tied and any(step.target == HF_HEAD for step in steps):
            self._require_room_for_head()
        stores = [step for step in steps if isinstance(step, Replace | Delta)]
        values, updates = self._new_values(stores), Updates(self.locations)
        in_order: list[Operation] = []
        last: list[Operation] = []
        for step in steps:
            if self._unmoved(step.target) or not isinstance(step, _MOVED):
                in_order.append(self._renamed(step, values))
            elif isinstance(step, LowRank):
                pair = factors(step, self.model[step.target].shape)
                numbers = updates.add(step.target, pair, step.scale, step.transposed)
                if any(numbers.values()):
                    self.numbers[step.target] = numbers
            elif isinstance(step, Rescale):
                last += self._rescales(step)
            elif isinstance(step, Add):
                last += self._adds(step)
            elif isinstance(step, ReplaceRows):
                last.append(self._moved_rows(step))
        first = [type(stores[0])(name, tensor) for name, tensor in values.items()]
        return [*first, *updates.operations(), *last, *in_order]

    def _moved_rows(self, step: ReplaceRows) -> Operation:
        block = self.locations.whole(step.target)
        if block is None or block.flipped:
            raise UnsupportedError(
                f"{self.stored.path}: the rows of {step.target!r} are not rows here: append the "
                "adapter to a base with Hugging Face's names"
            )
        values = tensor_of(step.values).numpy()[:, np.argsort(block.stored_columns)]
        return ReplaceRows(block.stored, values, block.stored_rows[step.rows])

    # Back to them

    def restore(self, kind: type, name: str, steps: Mapping[tuple[type, str], list[Any]]) -> Any:
        """The step of that kind on `name`, from the translated ones by kind and target."""
        if stored := self._unmoved(name):
            return replace(steps[kind, stored][0], target=name)
        if kind is LowRank:
            return self._restore_low_rank(name, steps)
        if kind is Rescale:
            return self._restore_rescale(name, steps)
        if kind is ReplaceRows:
            return replace(steps[kind, self.locations.first(name)][0], target=name)
        numbers, places = self.locations.read(name, np.arange(self.model[name].size))
        (step,) = steps[Add, self.locations.names[numbers[0]]]
        return Add(name, step.values.numpy().reshape(-1)[places], step.scale)

    def _restore_low_rank(self, name: str, steps: Mapping[tuple[type, str], list[Any]]) -> LowRank:
        pairs, own = {}, None
        for block in self.locations.blocks(name):
            step = steps[LowRank, block.stored][self.numbers.get(name, {}).get(block.stored, 0)]
            if block.stored not in pairs:
                pairs[block.stored] = factors(step, self.stored[block.stored].shape)
            own = own or zeros(self.model[name].shape, pairs[block.stored])
            block.get(pairs[block.stored], own, block.matrix)
        if own is None:
            raise KeyError(name)
        transposed = self.stored[block.stored].ndim != 3 and step.transposed != block.flipped
        return low_rank(self.model[name], own, step.scale, transposed)

    def _restore_rescale(self, name: str, steps: Mapping[tuple[type, str], list[Any]]) -> Rescale:
        positions, values = [], []
        for block in self.locations.blocks(name):
            (step,) = steps[Rescale, block.stored]
            transposed = step.transposed != block.flipped
            own, stored = _outputs(block, transposed)
            positions.append(own)
            values.append(tensor_of(step.magnitude).numpy().reshape(-1)[stored])
        order = np.argsort(np.concatenate(positions))
        return Rescale(name, np.concatenate(values)[order], transposed)


def _outputs(block: Block, transposed: bool) -> tuple[Any, Any]:
    """A block's output features, and where each is stored."""
    return (block.columns, block.stored_columns) if transposed else (block.rows, block.stored_rows)
