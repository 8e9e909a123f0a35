"""Models with names of the caller's choosing, which pickle as the renaming of another."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from . import _core
from ._origin import Origin
from ._text import to_bytes

Renaming: TypeAlias = "Mapping[str, str | None] | Callable[[str], str | None]"
Pairs: TypeAlias = "tuple[tuple[bytes, bytes], ...]"


def pairs_of(renaming: Renaming, names: Iterable[str]) -> Pairs:
    """The old and new names that the core takes."""
    if isinstance(renaming, Mapping):
        changes = {old: old if new is None else new for old, new in renaming.items()}
    elif callable(renaming):
        changes = {old: new for old in names if (new := renaming(old)) is not None}
    else:
        raise TypeError(f"a renaming is a mapping or a function, not {renaming!r}")
    for old, new in changes.items():
        if not isinstance(old, str) or not isinstance(new, str):
            raise TypeError(f"cannot rename {old!r} to {new!r}: a name must be a str")
    return tuple((to_bytes(old), to_bytes(new)) for old, new in changes.items())


def subset(handle: _core.ModelHandle, names: Iterable[str]) -> _core.ModelHandle:
    """Those tensors, with the model's metadata and files."""
    part = _core.model_new(handle)
    for name in map(to_bytes, names):
        _core.model_add(part, name, _core.model_get(handle, name, True))
    return part


class Renamed(Origin):
    """The tensors `names` of another origin, unpacked and then renamed by `pairs`, if any."""

    def __init__(
        self, handle: _core.ModelHandle, parent: Origin, names: tuple[str, ...], pairs: Pairs
    ) -> None:
        self.handle, self.adapters = handle, parent.adapters
        self._made_from = (parent, names, pairs)

    def unpacked(self, handle: _core.ModelHandle) -> Origin:
        return Renamed(handle, self, tuple(_core.model_names(self.handle)), ())

    def describe(self) -> str:
        return self._made_from[0].describe()

    def token(self) -> tuple[Any, ...]:
        parent, names, pairs = self._made_from
        return (parent.token(), names, pairs)

    def __reduce__(self) -> tuple[Any, ...]:
        return (_rename_again, self._made_from)


def _rename_again(parent: Origin, names: tuple[str, ...], pairs: Pairs) -> Origin:
    return Renamed(_core.model_rename(subset(parent.handle, names), pairs), parent, names, pairs)
