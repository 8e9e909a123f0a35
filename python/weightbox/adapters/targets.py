"""Which tensor of a base a Hugging Face name means, and how that tensor is laid out."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._configs import parse_object
from .._text import to_bytes
from ..errors import MissingNameError
from ..model import Model
from ..operations import Operation
from ..tensor import Tensor, tensor_of
from .facts import Facts
from .heads import head_beside, is_alias_of_shared, is_embedding, is_shared, is_usual_head
from .locations import is_of_one_expert
from .values import same_values
from .view import HEAD, HF_HEAD, View, has_gguf_names

_EXPERT_PARTS: dict[str, list[tuple[str, ...]]] = {
    "gate_up_proj": [("gate_proj", "up_proj"), ("w1", "w3")],
    "up_proj": [("up_proj",)],
    "down_proj": [("down_proj",), ("w2",)],
}
# transformers' Conv1D, stored [in, out], occurs only under these names. Other models use the same
# names for nn.Linear.
_MAYBE_CONV1D = ("c_attn", "q_attn", "c_proj", "c_fc")
_ALWAYS_LINEAR = re.compile(
    r"(?:[qkvo]|out|gate|up|down)_(?:proj|lin)|query|key|value|dense|lm_head|score|classifier"
)


def config_of(model: Model) -> dict[str, Any]:
    return parse_object(model.files.get("config.json", b"{}"), f"{model.path}: config.json")


def _view_for(stored: Model, names: list[str]) -> View | None:
    if has_gguf_names(stored):
        return None if any(name in stored for name in names) else View(stored, names)
    needs_apart = any(map(is_of_one_expert, names)) and not any(map(is_of_one_expert, stored))
    return View(stored, names) if needs_apart else None


class Tie(NamedTuple):
    """The stored names of an embedding and of the head that shares it, which may be absent."""

    embedding: str
    head: str


class Base:
    """The model that an adapter applies on, as PEFT's names see it.

    `names` are those that the adapter uses. A model that has another convention is seen through a
    view, and `translate` turns what was planned on that into the real operations.
    """

    def __init__(
        self, stored: Model, names: Iterable[str], trained_head: str | None = None
    ) -> None:
        self.has_gguf_names = has_gguf_names(stored)
        self.view = _view_for(stored, list(names))
        self.stored = stored
        self.model = self.view.model if self.view else stored
        self._trained_head = trained_head
        self._matcher = _core.matcher_new(self.model._handle, False)

    def translate(self, operations: list[Operation]) -> list[Operation]:
        return self.view.translate(operations) if self.view else operations

    @cached_property
    def config(self) -> dict[str, Any]:
        """Its config.json, or nothing."""
        return config_of(self.model)

    @cached_property
    def facts(self) -> Facts:
        return Facts.of(self.config.get("model_type"))

    def find(self, name: str) -> str | None:
        """The model's own name for a tensor, if it has that tensor."""
        return name if name in self.model else _core.matcher_find(self._matcher, to_bytes(name))

    def values(self, names: Iterable[str]) -> Model:
        """A model that has the values of these tensors, under the names that `find` gives."""
        return self.view.values(filter(None, map(self.find, names))) if self.view else self.model

    def expert_parts(self, name: str, count: int) -> list[list[str]] | None:
        """For a 3-D parameter that transformers stacks on loading, each expert's stored matrices.

        The matrices of one expert lie one above the other in the parameter.
        """
        module, _, parameter = name.rpartition(".")
        for parts in _EXPERT_PARTS.get(parameter, ()):
            found = [
                [self.find(f"{module}.{expert}.{part}.weight") for part in parts]
                for expert in range(count)
            ]
            if found and all(map(all, found)):
                return [[name for name in expert if name] for expert in found]
        return None

    def as_stored(self, name: str, tensor: Tensor) -> Iterator[tuple[str, Tensor]]:
        """A tensor by itself; or the matrices of its experts, if those are stored apart."""
        is_stack = tensor.ndim == 3 and self.find(name) is None
        experts = self.expert_parts(name, len(tensor)) if is_stack else None
        if experts is None:
            yield name, tensor
        for expert, parts in enumerate(experts or ()):
            matrices = np.array_split(tensor[expert], len(parts))
            yield from zip(parts, map(tensor_of, matrices), strict=True)

    def missing(self, origin: str, name: str) -> MissingNameError:
        near = difflib.get_close_matches(name, self.model, 1)
        return MissingNameError(
            f"{origin}: {name!r} matches no tensor of {self.model.path}"
            f"{f' (the nearest is {near[0]!r})' if near else ''}: "
            "check that this is the model that it was trained on. If transformers renames its "
            "tensors on loading, convert what save_pretrained(save_original_format=False) writes"
        )

    def is_conv1d(self, name: str, flag: bool) -> bool | None:
        """Whether a stored layer is [in, out], going by the architecture; None if it cannot say.

        `flag` is PEFT's fan_in_fan_out. Every layer overwrites it, so it can only raise a doubt.
        """
        block, _, layer = name.removesuffix(".weight").rpartition(".")
        model_type = self.config.get("model_type")
        if self.view and name not in self.stored:
            return self.view.is_transposed(name)
        if self.has_gguf_names or _ALWAYS_LINEAR.fullmatch(layer):
            return False
        if layer not in _MAYBE_CONV1D:
            return False if self.facts.conv1d or (model_type and not flag) else None
        # The fused q, k and v beside it has more outputs than inputs. That goes before what is
        # known of the family, since mlx-lm saves GPT-2 transposed.
        fused = self.model.get(f"{block}.c_attn.weight".lstrip("."))
        if fused is None or fused.ndim != 2 or fused.shape[0] == fused.shape[1]:
            return self.facts.conv1d
        return bool(fused.shape[0] < fused.shape[1])

    @cached_property
    def embedding(self) -> str | None:
        """The stored name of the token embedding."""
        return max(filter(is_embedding, self.model), key=is_shared, default=None)

    def unaliased(self, name: str) -> str:
        """The shared embedding, if this is one of its other names and is not stored."""
        is_alias = is_alias_of_shared(name) and not self.find(name)
        return self.embedding if is_alias and self.embedding and is_shared(self.embedding) else name

    @cached_property
    def known_head(self) -> str | None:
        """The name under which the head is or would be stored, if anything tells."""
        if self.has_gguf_names:
            return HF_HEAD if self.view else HEAD
        head = head_beside(self.model) or self.facts.head or self._trained_head
        if head == "lm_head" and any(name.startswith("language_model.") for name in self.model):
            head = "language_model.lm_head"
        return head and f"{head}.weight"

    def is_head(self, name: str) -> bool:
        """Whether a tensor's name is that of the language model's output matrix."""
        return name == self.known_head or is_usual_head(name)

    def follows_vocabulary(self, name: str) -> bool:
        """Whether a tensor has one row for each token."""
        weight = name.removesuffix("bias") + "weight" if name.endswith(".bias") else name
        return is_embedding(weight) or self.is_head(weight) or name.endswith("predictions.bias")

    @cached_property
    def tie(self) -> Tie | None:
        """The tie between the embedding and a head, for any model that has the head."""
        head = next(filter(self.is_head, self.model), None)
        tied = self.config.get("tie_word_embeddings")
        if self.embedding is None or (tied is False and not self.has_gguf_names):
            return None
        if head is None:
            return Tie(self.embedding, self.known_head or HF_HEAD)
        # Some files hold the shared matrix under both names.
        may_be_twin = bool(self.config) and tied is not False
        is_twin = may_be_twin and same_values(self.model[head], self.model[self.embedding])
        return Tie(self.embedding, head) if is_twin else None

    @property
    def has_head(self) -> bool:
        """Whether the file says that it is a language model, and not a bare network."""
        classes = self.config.get("architectures")
        if isinstance(classes, list) and classes:
            return re.search("LM|Generation|PreTraining", str(classes)) is not None
        return self.has_gguf_names or bool(self.config)
