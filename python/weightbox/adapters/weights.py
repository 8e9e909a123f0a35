"""New weights whose names are a training script's, and not those of the model that they go on."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from .. import _core
from .._text import to_bytes
from ..errors import DataError, Hint, UnsupportedError, advise, warn_loss
from ..operations import Delta, Operation
from . import peft_keys
from .heads import trained_head
from .plan import Plan
from .reading import is_factor
from .settings import Settings
from .targets import Base
from .view import HF_HEAD

if TYPE_CHECKING:
    from ..model import Model


def refuse_adapter(weights: Model, parent: Model) -> None:
    """An adapter's factors, stored as weights, would change nothing that a runtime reads."""
    for name in weights:
        if name not in parent and is_factor(name):
            if (
                weights.path
                and "config.json" in weights.files
                and "adapter_config.json" not in weights.files
            ):
                raise DataError(
                    f"{weights.path}: it was saved with an unmerged LoRA in it ({name!r}): call "
                    "PEFT's merge_and_unload() before saving, or give its tensors and the "
                    "adapter's config to append_lora"
                )
            problem = (
                f"{weights.path or 'the weights'}: {name!r} is an adapter's factor: say with "
                "whole=True or whole=False that it is meant as a weight, or use"
            )
            raise DataError(advise(problem, Hint("append_lora", is_call=True)))


def left_out(weights: Model, parent: Model) -> list[str]:
    """The parent's tensors that a whole model lacks, under any of their spellings."""
    kept = set(map(Base(parent, parent).find, weights))
    return [name for name in parent if name not in kept]


class _Spellings:
    """Tells a respelled name of the base's from that of a tensor of its own, such as "ema.w"."""

    def __init__(self, base: Base) -> None:
        self._base, self._matcher = base, _core.matcher_new(base.model._handle, True)

    def __contains__(self, name: str) -> bool:
        base, bare = self._base, peft_keys.unwrapped(name)
        found = _core.matcher_find(self._matcher, to_bytes(bare))
        if found is None:  # a GGUF has no tensor for a tied head
            return base.has_gguf_names and bare == HF_HEAD and base.tie is not None
        return bare.endswith(found) or base.has_gguf_names or bool(base.config)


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


def _base_for(names: list[str], parent: Model) -> Base:
    head = trained_head(map(peft_keys.unwrapped, names), None)
    try:
        return Base(parent, names, head)
    except UnsupportedError:  # GGUF names of an architecture whose other names are unknown
        return Base(parent, parent, head)


def to_deltas(weights: Model, parent: Model) -> list[Operation]:
    """The operations that give some tensors new values, under the parent's names."""
    others = [name for name in weights if name not in parent]
    base = _base_for(others or list(parent), parent)
    known = _Spellings(base)
    if not any(name in known for name in others):
        own = Base(parent, parent)
        return [*(Delta(*item) for item in weights.items()), *_follow_vocabulary(weights, own)]
    plan = Plan(base, weights.path or "the weights", Delta)
    apart: list[Operation] = []
    for name, tensor in weights.items():
        bare = name if name in parent else peft_keys.unwrapped(name)
        if (base.view and base.has_gguf_names and bare in parent) or (
            base.find(bare) and bare not in known
        ):
            apart.append(Delta(bare, tensor))
        else:
            for stored, part in base.as_stored(bare, tensor):
                plan.set_values(stored, part, is_private=True)
    return base.translate(plan.finish(plan.tie(has_head=False), None)) + apart
