"""Putting operations that have an adapter's own names onto a base's tensors."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ..errors import DataError, MissingNameError
from ..operations import Add, Change, Copy, Entry, LowRank, Operation, Replace, Rescale
from ..tensor import tensor_of
from .heads import is_embedding
from .source import Listed
from .targets import Base
from .view import has_gguf_names, model_of

if TYPE_CHECKING:
    from ..model import Model


def _misfit(origin: str, base: Base, name: str, wanted: tuple[int, ...]) -> DataError:
    return DataError(
        f"{origin}: it is for a {name!r} of shape {list(wanted)}, but that of {base.model.path} "
        f"is {list(base.model[name].shape)}: it was trained on another model"
    )


def _product_shape(step: LowRank) -> tuple[int, ...]:
    return (*step.b.shape[:-1], step.a.shape[-1])[:: -1 if step.transposed else 1]


def _check_fit(origin: str, base: Base, step: Operation) -> None:
    shape = found = base.model[step.target].shape
    if isinstance(step, LowRank):
        wanted = _product_shape(step)
        found = shape if len(wanted) == 3 else (*shape[:1], math.prod(shape[1:]))
    else:
        wanted = step.values.shape if isinstance(step, Add) else shape
    if found != wanted:
        raise _misfit(origin, base, step.target, wanted)


def _is_transposed(base: Base, step: LowRank, transpose: bool | None) -> bool:
    """Whether the layer of a pair that maps inputs to outputs is stored [in, out]."""
    shape, product = base.model[step.target].shape, _product_shape(step)
    if len(shape) != 2 or len(product) != 2:
        return False
    if shape[0] != shape[1]:
        return shape == product[::-1]
    known = is_embedding(step.target) or base.is_conv1d(step.target, False)
    return bool(transpose if known is None else known)


def oriented(base: Base, steps: list[Operation], transpose: bool | None) -> list[Operation]:
    """The steps of layers, which know only inputs and outputs, as the base stores those layers."""
    flipped = {
        step.target
        for step in steps
        if isinstance(step, LowRank) and _is_transposed(base, step, transpose)
    }
    result: list[Operation] = []
    for step in steps:
        # Outside PEFT, DoRA keeps the norm of each token's row.
        turns = isinstance(step, LowRank) or not is_embedding(step.target)
        if step.target in flipped and isinstance(step, LowRank | Rescale) and turns:
            result.append(replace(step, transposed=True))
        else:
            result.append(step)
    return result


def found_in(origin: str, base: Base, steps: list[Operation]) -> list[Operation]:
    """The steps under the names that the base has for their targets."""
    names = {step.target: base.find(step.target) for step in steps}
    for name in (name for name, found in names.items() if found is None):
        raise base.missing(origin, name)
    return [replace(step, target=names[step.target] or "") for step in steps]


def placed(origin: str, base: Base, steps: list[Operation]) -> Change:
    """The change of the stored tensors. A matrix that is embedding and head stays both."""
    seen: set[tuple[type, str]] = set()
    for step in steps:
        if (type(step), step.target) in seen:
            raise DataError(f"{origin}: two of its modules both mean {step.target!r}")
        seen.add((type(step), step.target))
        _check_fit(origin, base, step)
    targets = {step.target for step in steps}
    tie = base.tie if base.embedding in targets else None
    if tie and tie.head in base.model and tie.head not in targets:
        steps = [*steps, Copy(tie.head, tie.embedding)]
    return Change(base.translate(steps))


@dataclass(frozen=True)
class Computed(Listed):
    """Operations that were made for some base, and so have its names and orientations."""

    def change(self, parent: Model, transpose: bool | None) -> Change:
        steps: list[Operation] = [step for step in self.operations if not isinstance(step, Entry)]
        entries = [step for step in self.operations if isinstance(step, Entry)]
        made = {step.target for step in steps if isinstance(step, Copy) and step.source in parent}
        strangers = {
            step.target: step.values if isinstance(step, Replace) else tensor_of([0.0])
            for step in steps
            if step.target not in parent and step.target not in made
        }
        if all(isinstance(step, Replace) for step in steps if step.target in strangers):
            return Change(self.operations)
        if has_gguf_names(model_of(strangers)):
            raise MissingNameError(
                f"{self.origin}: {next(iter(strangers))!r} matches no tensor of {parent.path}: "
                "save the adapter, and use that file"
            )
        base = Base(parent, strangers)
        change = placed(self.origin, base, found_in(self.origin, base, steps))
        return Change([*change.operations, *entries])
