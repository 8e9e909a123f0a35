"""A change applied to a model, lazily, with no history in between."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from .. import _core, _op_fields
from .._running import quiet
from .._text import path_bytes
from ..errors import DataError, warn_loss
from ..model import Model
from ..operations import Add, Change, LowRank, Operation, Replace, ReplaceRows, Rescale
from .values import is_frozen_copy


def apply(
    parent: _core.ModelHandle, change: Change, options: dict[str, Any]
) -> tuple[_core.ModelHandle, list[str]]:
    """The result and its losses. `options` are those of opening, as the core takes them."""
    fields = tuple(map(_op_fields.to_core, change.operations))
    tokenizer = path_bytes(change.tokenizer) if change.tokenizer else b""
    handle, report = _core.model_apply(parent, fields, tokenizer, options, quiet())
    return handle, [text for kind, text in report[1] if kind == "loss"]


def applied(parent: Model, change: Change, options: dict[str, Any]) -> Model:
    handle, losses = apply(parent._handle, change, options)
    for loss in losses:
        warn_loss(loss)
    return Model(handle)


def at_strength(origin: str, change: Change, strength: float, base: Model) -> Change:
    """What it adds is scaled. As in PEFT, what it replaces is not."""
    if strength == 1:
        return change
    for step in change.operations:
        if isinstance(step, Replace | ReplaceRows | Rescale) and not is_frozen_copy(step, base):
            warn_loss(
                f"{origin}: the strength {strength:g} scales what it adds, but its new "
                f"{'norms' if isinstance(step, Rescale) else 'values'} of {step.target!r} are "
                "taken in full"
            )
            break
    steps = [
        replace(step, scale=step.scale * strength) if isinstance(step, LowRank | Add) else step
        for step in change.operations
    ]
    return replace(change, operations=steps)


def after_others(origin: str, change: Change, base: Model, changed: set[str]) -> Change:
    """PEFT saves a frozen embedding beside its LoRA, which must not undo an earlier adapter."""
    steps: list[Operation] = []
    for step in change.operations:
        if not isinstance(step, Replace) or step.target not in changed:
            steps.append(step)
        elif not is_frozen_copy(step, base):
            raise DataError(
                f"{origin}: it replaces {step.target!r}, and so would undo what an earlier adapter "
                "does to it: put it first, or leave one of them out"
            )
    return replace(change, operations=steps)
