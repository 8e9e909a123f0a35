"""New weights whose names are a training script's, and not those of the model that they go on."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ..errors import DataError, Hint, UnsupportedError, advise, warn_loss
from ..operations import Delta, Operation
from . import peft_keys
from .heads import trained_head
from .plan import Plan
from .settings import Settings
from .targets import Base

if TYPE_CHECKING:
    from ..model import Model

_FIRST_FACTORS = ("lora_A", "lora_embedding_A")


def refuse_adapter(weights: Model, parent: Model) -> None:
    """An adapter's factors, stored as weights, would change nothing that a runtime reads."""
    for name in weights:
        if name not in parent and (
            peft_keys.parse(name).role in _FIRST_FACTORS or name.endswith(".lora_a")
        ):
            problem = (
                f"{weights.path or 'the weights'}: {name!r} is an adapter's factor: say with "
                "whole=True or whole=False that it is meant as a weight, or use"
            )
            raise DataError(advise(problem, Hint("append_lora", is_call=True)))


def _is_respelled(base: Base, name: str) -> bool:
    """Whether a name is one of the base's, in a known spelling."""
    bare = peft_keys.unwrapped(name)
    try:
        place = base.find(bare)
    except UnsupportedError:  # GGUF names of an architecture whose other names are unknown
        return False
    if place is None:  # a GGUF has no tensor for a tied head
        return base.has_gguf_names and bare == "lm_head.weight" and base.tie is not None
    if not bare.endswith(place.name):
        return base.has_gguf_names or bool(base.config)
    # Under any other prefix, such as "ema.", it is a tensor of its own.
    prefix = bare.removesuffix(place.name)
    return prefix in ("", "transformer.", "model.") or prefix == f"{base.config.get('model_type')}."


def _follow_vocabulary(weights: Model, base: Base) -> list[Operation]:
    name = base.embedding
    if not name or name not in weights:
        return []
    rows = weights[name].shape[:1]
    if not rows or rows == base.model[name].shape[:1]:
        return []
    for head in filter(base.is_head, base.model):
        if (left := weights.get(head, base.model[head]).shape[:1]) not in ((), rows):
            warn_loss(
                f"{base.model.path}: the embedding now has {rows[0]} rows, but {head!r} is left "
                f"with {left[0]}: a runtime needs them to agree"
            )
    settings = Settings(base)
    settings.resize_vocabulary(math.prod(base.model[name].shape[:1]), rows[0])
    return settings.operations()


def to_deltas(weights: Model, parent: Model) -> list[Operation]:
    """The operations that give some tensors new values, under the parent's names."""
    base = Base(parent, trained_head(map(peft_keys.unwrapped, weights), None))
    if not any(_is_respelled(base, name) for name in weights if name not in parent):
        return [*(Delta(*item) for item in weights.items()), *_follow_vocabulary(weights, base)]
    plan = Plan(base, weights.path or "the weights", Delta)
    apart: list[Operation] = []
    for name, tensor in weights.items():
        bare = name if name in parent else peft_keys.unwrapped(name)
        if base.find(bare) and not _is_respelled(base, bare):
            apart.append(Delta(bare, tensor))
        else:
            for stored, part in base.as_stored(bare, tensor):
                plan.set_values(stored, part, is_private=True)
    return plan.finish(plan.tie(has_head=False), None) + apart
