"""Which tensor of a base a Hugging Face name means, and how that tensor is laid out."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..architectures import Location, has_gguf_names, locate
from ..architectures.fields import Fields
from ..architectures.provenance import same_values
from ..errors import MissingNameError
from ..model import Model
from ..tensor import Tensor
from .facts import Facts
from .heads import head_beside, is_alias_of_shared, is_embedding, is_shared, is_usual_head
from .values import tensor_of

_VIT_PARTS = {
    "attention.q_proj": "attention.attention.query",
    "attention.k_proj": "attention.attention.key",
    "attention.v_proj": "attention.attention.value",
    "attention.o_proj": "attention.output.dense",
    "mlp.fc1": "intermediate.dense",
    "mlp.fc2": "output.dense",
    "layernorm_": "layernorm_",
}
# How the checkpoints of some models spell what transformers has since renamed.
_RESPELLINGS = (
    (r"^model\.language_model\.", "language_model.model."),
    (r"^model\.language_model\.", "model."),
    (r"\.mlp\.(?=gate\.|experts\.)", ".block_sparse_moe."),
    (r"^model\.visual\.", "visual."),
    (r"^lm_head\.", "embed_out."),
    *(
        (rf"\b(?:layers|encoder\.layer)\.(\d+)\.{now}", rf"encoder.layer.\1.{then}")
        for now, then in _VIT_PARTS.items()
    ),
    (r"LayerNorm\.weight$", "LayerNorm.gamma"),
    (r"LayerNorm\.bias$", "LayerNorm.beta"),
    (r"(?:(?<=predictions)|(?<=lm_head))\.decoder\.bias$", ".bias"),
)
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


class Tie(NamedTuple):
    """The stored names of an embedding and of the head that shares it, which may be absent."""

    embedding: str
    head: str


class Base:
    """The model that an adapter applies on, as PEFT's names see it."""

    def __init__(self, model: Model, trained_head: str | None = None) -> None:
        self.model, self._trained_head = model, trained_head
        self.has_gguf_names = has_gguf_names(model)

    @cached_property
    def config(self) -> dict[str, Any]:
        """Its config.json, or nothing."""
        return dict(Fields.of_file(self.model, "config.json").values)

    @cached_property
    def facts(self) -> Facts:
        return Facts.of(self.config.get("model_type"))

    @cached_property
    def _roots(self) -> set[str]:
        return {name.partition(".")[0] for name in self.model}

    def _spellings(self, name: str) -> Iterator[str]:
        """A file may be saved from the bare network and used under a head, or the reverse."""
        for spelling in (name, *(re.sub(old, new, name) for old, new in _RESPELLINGS)):
            yield spelling
            root, _, rest = spelling.partition(".")
            if root not in self._roots:
                yield rest
                inside = [f"{root}.{spelling}" for root in self._roots]
                if sum(candidate in self.model for candidate in inside) == 1:
                    yield from inside

    def find(self, name: str) -> Location | None:
        """Where a Hugging Face tensor is stored, if it is."""
        if name in self.model:
            return Location(name)
        if not self.has_gguf_names:
            return next((Location(s) for s in self._spellings(name) if s in self.model), None)
        try:
            found = locate(self.model, name)
        except MissingNameError:
            return None
        return found if found and not found.tied else None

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
                return [[place.name for place in expert if place] for expert in found]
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
        if self.has_gguf_names or _ALWAYS_LINEAR.fullmatch(layer):
            return False
        if layer not in _MAYBE_CONV1D:
            return False if self.facts.conv1d or (model_type and not flag) else None
        if self.facts.conv1d is not None:
            return self.facts.conv1d
        # The fused q, k and v beside it has more outputs than inputs.
        fused = self.model.get(f"{block}.c_attn.weight".lstrip("."))
        if fused is None or fused.ndim != 2 or fused.shape[0] == fused.shape[1]:
            return None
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
            return "output.weight"
        head = head_beside(self.model) or self.facts.head or self._trained_head
        if head == "lm_head" and "language_model" in self._roots:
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
            return Tie(self.embedding, self.known_head or "lm_head.weight")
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
