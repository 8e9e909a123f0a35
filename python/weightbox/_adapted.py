"""Opening a model with adapters. It pickles as its base and their operations."""

from __future__ import annotations

import hashlib
import math
import numbers
import os
import pickle
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from . import _core
from ._origin import Origin
from ._renaming import Renamed
from .adapters.adapter import Adapter
from .adapters.applying import after_others, apply, at_strength
from .adapters.reading import read
from .errors import DataError, warn_loss
from .model import Model

if TYPE_CHECKING:
    from .operations import Change


class Adapted(Origin):
    """Another origin after one adapter's change. `options` say how the result is shown."""

    def __init__(self, parent: Origin, change: Change, options: dict[str, Any], label: str) -> None:
        self.handle, self.losses = apply(parent.handle, change, options)
        self._made_from = (parent, replace(change, details=None), options)
        self.adapters = (*parent.adapters, label)

    def unpacked(self, handle: _core.ModelHandle) -> Origin:
        return Renamed(handle, self, tuple(_core.model_names(self.handle)), ())

    @cached_property
    def _digest(self) -> str:
        return hashlib.sha256(pickle.dumps(self._made_from[1:])).hexdigest()

    def describe(self) -> str:
        return f"{self._made_from[0].describe()} + {self.adapters[-1]}"

    def token(self) -> tuple[Any, ...]:
        return (self._made_from[0].token(), self._digest)

    def __reduce__(self) -> tuple[Any, ...]:
        return (Adapted, (*self._made_from, self.adapters[-1]))


def _is_one(given: object) -> bool:
    return isinstance(given, str | bytes | os.PathLike | Adapter)


def with_strengths(adapters: Any) -> Iterator[tuple[Any, float]]:
    """What `open` was given, in which one adapter need not be in a list."""
    adapters = () if adapters is None else adapters
    if isinstance(adapters, Mapping):
        adapters = list(adapters.items())
    is_pair = isinstance(adapters, tuple) and len(adapters) == 2
    if _is_one(adapters) or (is_pair and isinstance(adapters[1], numbers.Real)):
        adapters = [adapters]
    for item in adapters if isinstance(adapters, Iterable) else [adapters]:
        pair = tuple(item) if isinstance(item, tuple | list) else (item, 1.0)
        if len(pair) != 2 or not _is_one(pair[0]) or not isinstance(pair[1], numbers.Real):
            raise TypeError(
                f"an adapter is a path, an Adapter or (either, strength), not {item!r:.80}"
            )
        if not math.isfinite(pair[1]):
            raise ValueError(f"an adapter's strength must be finite, not {pair[1]}")
        yield pair[0], float(pair[1])


def _change(adapter: Any, parent: Model) -> tuple[str, Change]:
    if isinstance(adapter, Adapter):
        return adapter.path, adapter._change_of(parent)
    source = read(adapter)
    return source.origin, source.change(parent, None)


def with_adapters(
    origin: Origin, listed: list[tuple[Any, float]], options: dict[str, Any]
) -> Origin:
    """`origin` is unpacked. The options are those of opening, and apply after the last adapter."""
    base = Model(origin.handle)
    changed: set[str] = set()
    for number, (adapter, strength) in enumerate(listed, 1):
        name, change = _change(adapter, Model(origin.handle))
        if not change.operations:
            raise DataError(f"{name}: it is empty")
        change = at_strength(name, after_others(name, change, base, changed), strength, base)
        changed.update(step.target for step in change.operations)
        label = name if strength == 1 else f"{strength:g} x {name}"
        origin = Adapted(origin, change, options if number == len(listed) else {}, label)
        for loss in origin.losses:
            warn_loss(loss)
    return origin
