"""The edits that an adapter makes to each tensor, and the operations that they come to.

Tied embeddings are settled here. Their two sides are edited apart, and stay one tensor only if
both end the same.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import DataError, UnsupportedError, warn_loss
from ..operations import Copy, Delta, LowRank, Operation, Replace, ReplaceRows
from ..tensor import Tensor
from .heads import LOGITS_BIAS, is_alias_of_shared, is_embedding
from .settings import CLASSIFIERS, Settings
from .targets import Base, Tie
from .values import same_values, transpose

_IN_LAYER = re.compile(r".*\.(?:layers?|h|blocks?)\.\d+\.")
_NOT_BY_TOKEN = re.compile(r"\.\d+\.|norm|ln_f|wpe|pos", re.IGNORECASE)


@dataclass
class Edit:
    """What happens to one stored tensor: perhaps new values, and then some arithmetic."""

    name: str
    before: Tensor | None
    values: Tensor | None = None
    is_private: bool = False
    """Whether the new values are this side's alone, if the tensor is tied."""
    steps: list[Operation] = field(default_factory=list)
    kept_in: tuple[str, str] = ("parent", "")
    """Once finished: the record's "replace", or the "parent" tensor, that has `values`."""

    @property
    def start(self) -> Tensor:
        start = self.values or self.before
        assert start is not None
        return start


def _same_start(a: Edit, b: Edit) -> bool:
    return a.values is b.values or same_values(a.start, b.start)


def _mirrors(ours: Operation, theirs: Operation) -> bool:
    """Whether a step on the embedding and one on the head do the same to the shared matrix."""
    if isinstance(ours, ReplaceRows) and isinstance(theirs, ReplaceRows):
        return list(ours.rows) == list(theirs.rows) and same_values(ours.values, theirs.values)
    return (
        isinstance(ours, LowRank)
        and isinstance(theirs, LowRank)
        and (ours.scale, ours.transposed) == (theirs.scale, not theirs.transposed)
        and same_values(transpose(ours.a), theirs.b)
        and same_values(transpose(ours.b), theirs.a)
    )


class Plan:
    """Collects edits by Hugging Face name. New values come first, then the steps on them."""

    def __init__(self, base: Base, origin: str, store: type[Replace | Delta] = Replace) -> None:
        self.base, self._origin, self._store = base, origin, store
        self.edits: dict[str, Edit] = {}
        self.stayed_tied: Tie | None = None
        self._settings = Settings(base)

    def _stored(self, name: str, twin: str | None = None) -> Edit:
        if name not in self.edits:
            self.edits[name] = Edit(name, self.base.model.get(twin or name))
        return self.edits[name]

    def sides(self, tie: Tie) -> tuple[Edit, Edit]:
        return self._stored(tie.embedding), self._stored(tie.head, tie.embedding)

    def _hides_head(self, name: str) -> bool:
        is_untied = self.base.config.get("tie_word_embeddings") is False
        is_language_model = bool(self.base.config.get("architectures")) and self.base.has_head
        return (
            self._store is Replace and self.base.is_head(name) and is_untied and is_language_model
        )

    def edit(self, name: str, may_be_new: bool = False) -> Edit:
        """The edit of the tensor that a name means."""
        if found := self.base.find(name):
            return self._stored(found)
        if self.base.is_head(name) and self.base.tie and self.base.tie.head not in self.base.model:
            return self.sides(self.base.tie)[1]
        # A model that has a head, and does not tie it, stores it under a name that is not known.
        if name in self.edits or (may_be_new and not self._hides_head(name)):
            return self._stored(name)
        raise self.base.missing(self._origin, name)

    def set_values(self, name: str, values: Tensor, is_private: bool) -> Edit:
        """Replaces a tensor. Only a module that was trained whole may be new to the base."""
        edit = self.edit(name, may_be_new=is_private)
        if edit.values and not same_values(edit.values, values):
            raise DataError(
                f"{self._origin}: {name!r} and another key hold different values for "
                f"{edit.name!r}: keep one of them"
            )
        edit.values, edit.is_private = values, is_private
        return edit

    def tie(self, has_head: bool) -> Tie | None:
        """The base's tie, if it is at stake. `has_head` is whether the trained model had a head."""
        moves_embedding = has_head and any(map(is_embedding, self.edits))
        if moves_embedding or any(map(self.base.is_head, self.edits)):
            return self.base.tie
        return None

    def _is_repeat(self, values: Tensor, before: Tensor) -> bool:
        """Whether the parent has these values, if only in a narrower type."""
        # A delta is exact to the sign of a zero, and the core compares its bytes anyway.
        is_exact = self._store is Delta and values.encoding == before.encoding
        return not is_exact and same_values(values, before)

    def _replace(self, edit: Edit) -> list[Operation]:
        name = edit.name
        if edit.values is None or (edit.before and self._is_repeat(edit.values, edit.before)):
            edit.kept_in = ("parent", edit.before.name if edit.before else name)
            return []
        edit.kept_in = ("replace", name)
        return [self._store(name, edit.values)]

    def _check_head(self, network: Any) -> None:
        """Refuses to untie where the head would get a name that the live model does not read."""
        if not hasattr(network, "get_output_embeddings"):
            return
        head = network.get_output_embeddings()
        for path, module in network.named_modules():
            if module is head and not self.base.is_head(f"{path}.weight"):
                raise UnsupportedError(
                    f"{self._origin}: it unties the embedding from {path!r}, which is no head that "
                    "weightbox knows: leave the embedding out of the adapter"
                )

    def _guess_head(self, tie: Tie) -> None:
        problem = f"{self._origin}: it unties {tie.embedding!r} from the head, whose name"
        if model_type := self.base.config.get("model_type"):
            raise UnsupportedError(
                f"{problem} is not known for the model_type {model_type!r}: load the adapter in "
                "PEFT, and pass the live model"
            )
        warn_loss(f"{problem} nothing in {self.base.model.path} tells: it becomes {tie.head!r}")

    def _untie(self, tie: Tie) -> list[Operation]:
        if self.base.config.get("is_encoder_decoder"):
            raise UnsupportedError(
                f"{self._origin}: it unties {tie.embedding!r} from the head, which config.json "
                "cannot say for an encoder-decoder without changing more: leave both out of the "
                "adapter"
            )
        if third := self.base.facts.also_tied:
            raise UnsupportedError(
                f"{self._origin}: it unties {tie.embedding!r} from the head, which config.json "
                f"cannot say without untying {third!r} too: leave both out of the adapter"
            )
        if tie.head not in self.base.model and self.base.known_head is None:
            self._guess_head(tie)
        self._settings.untie()
        # BERT's head shares a bias as well, and stops doing so with the same setting.
        bias = tie.head.removesuffix("weight") + "bias"
        shared = self.base.find(bias)
        return [Copy(bias, shared)] if shared and shared != bias else []

    def _settle(self, tie: Tie) -> list[Operation]:
        embedding, head = self.sides(tie)
        copy, operations = Copy(tie.head, tie.embedding), self._replace(embedding)
        if not _same_start(embedding, head):
            operations = (self._replace(head) or [copy]) + operations
            return operations + embedding.steps + head.steps + self._untie(tie)
        head.kept_in = embedding.kept_in
        if len(embedding.steps) == len(head.steps) and all(
            map(_mirrors, embedding.steps, head.steps)
        ):
            self.stayed_tied = tie
            operations += embedding.steps
            return [*operations, copy] if operations and tie.head in self.base.model else operations
        return [*operations, copy, *embedding.steps, *head.steps, *self._untie(tie)]

    def _grow_companions(self, embedding: str, size: int) -> Iterator[Operation]:
        """What grows with an encoder-decoder's embedding, and PEFT does not save."""
        model = self.base.model
        for name in (name for name in model if name not in self.edits):
            if is_alias_of_shared(name) and same_values(model[name], model[embedding]):
                yield Copy(name, embedding)
            elif name == LOGITS_BIAS and model[name].ndim == 2:
                kept = model[name][:, :size]
                yield self._store(name, np.pad(kept, ((0, 0), (0, size - kept.shape[1]))))

    def _has_row_for_each_token(self, tensor: Tensor, embedding: Tensor) -> bool:
        if self.base.is_head(tensor.name):
            return tensor.ndim > 0
        is_as_long = tensor.shape[:1] == embedding.shape[:1] != embedding.shape[1:]
        return is_as_long and not _NOT_BY_TOKEN.search(tensor.name)

    def _check_growth(self, name: str, stored: Tensor, before: int, size: int) -> None:
        """All that has a row for each token must gain as many rows as the embedding."""
        rows = len(self.edits[name].start if name in self.edits else stored)
        if rows - len(stored) == size - before:
            return
        if rows == len(stored):
            raise DataError(
                f"{self._origin}: the embedding has {size} rows, but {name!r} is left with "
                f"{rows}: add its module to modules_to_save, or pass the live model"
            )
        raise DataError(
            f"{self._origin}: the embedding goes from {before} rows to {size}, but {name!r} from "
            f"{len(stored)} to {rows}, which no vocab_size describes: add as many to each"
        )

    def _follow_vocabulary(self) -> list[Operation]:
        name = self.base.embedding
        edit = self.edits.get(name or "")
        if edit is None or edit.before is None or edit.start.shape == edit.before.shape:
            return []
        before, size = edit.before.shape[0], edit.start.shape[0]
        companions = list(self._grow_companions(edit.name, size))
        grown = {operation.target for operation in companions}
        for other, tensor in self.base.model.items():
            if other not in grown and self._has_row_for_each_token(tensor, edit.before):
                self._check_growth(other, tensor, before, size)
        self._settings.resize_vocabulary(before, size)
        return companions

    def _note_new(self, name: str) -> None:
        if _IN_LAYER.match(name) and self.base.config:
            warn_loss(
                f"{self._origin}: {name!r} is added as a new tensor of a layer. If transformers "
                f"only renames it on loading, {self.base.model.path} keeps the old one too: "
                "convert what save_pretrained(save_original_format=False) writes"
            )

    def finish(self, tie: Tie | None, network: Any) -> list[Operation]:
        """The operations. `network` is the live model, if there is one."""
        operations: list[Operation] = []
        for name, edit in self.edits.items():
            if name not in (tie or ()):
                operations += self._replace(edit) + edit.steps
            if edit.before is None and self._store is Replace:
                self._note_new(name)
            if name in CLASSIFIERS and edit.values and edit.values.ndim == 2:
                self._settings.set_classifier(len(edit.values), network)
        operations += self._settle(tie) if tie else []
        if tie and not self.stayed_tied:
            self._check_head(network)
        operations += self._follow_vocabulary()
        return operations + self._settings.operations()
