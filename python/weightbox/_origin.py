"""Where a model came from: what pickles hold, so that workers map the file themselves."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from . import _core
from ._hub_address import is_on_hub
from ._running import quiet
from ._text import to_bytes
from .errors import Error
from .hub import Place, locate
from .record import Record, ref_fields
from .tensor import Tensor

if TYPE_CHECKING:
    from ._text import PathLike


@dataclass(frozen=True)
class Arguments:
    """What opens the same model again."""

    path: str
    options: tuple[tuple[str, Any], ...]
    at: Any = None


class Origin:
    """An opened model, shared by the Model and by each of its Tensors."""

    place: Place | None = None
    adapters: tuple[str, ...] = ()
    """Those that were applied on opening, in words."""

    def __init__(self, handle: _core.ModelHandle, arguments: Arguments) -> None:
        self.handle = handle
        self.arguments = arguments

    @cached_property
    def identity(self) -> str:
        return _core.model_identity(self.handle, quiet())

    def tensor(self, name: str) -> Tensor:
        return Tensor(_core.model_get(self.handle, to_bytes(name), True), self)

    def unpacked(self, handle: _core.ModelHandle) -> Origin:
        """Of this model once it is unpacked, as `handle` is."""
        options = dict(self.arguments.options) | {"unpack": True}
        return Origin(handle, replace(self.arguments, options=tuple(options.items())))

    def describe(self) -> str:
        path, at = self.arguments.path, self.arguments.at
        if isinstance(at, Record):
            return f"{path} at generation {at.generation}" + (f" ({at.name})" if at.name else "")
        return path if at is None else f"{path} at its base"

    def token(self) -> tuple[Any, ...]:
        """Equal, in any process, for models that hold the same values and check them alike."""
        at = self.arguments.at
        generation = at.id if isinstance(at, Record) else None
        return (self.arguments.path, self.arguments.options, self.identity, generation)

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.arguments
        if isinstance(arguments.at, Record):  # an adapter's details grow with the model
            arguments = replace(arguments, at=replace(arguments.at, metrics={}, _details=""))
        return (_reopen, (arguments, self._identity_of_values()))

    def _identity_of_values(self) -> str:
        """Its first half, unless the tensors are renamed or unpacked as the config says."""
        options = dict(self.arguments.options)
        is_derived = any(options[name] for name in options.keys() - {"verify", "mmap"})
        return self.identity if is_derived else self.identity[: len(self.identity) // 2]

    def require(self, identity: str) -> None:
        if not self.identity.startswith(identity):
            raise Error(
                f"{self.arguments.path}: the file has been replaced or edited since it was "
                "pickled: open it again"
            )


def open_origin(path: PathLike, at: Any, options: dict[str, Any], download: bool = True) -> Origin:
    """`options` are as the core takes them."""
    place = locate(path, download)
    given = options if place.tree is None else options | {"tree": place.tree}
    if at is None:
        handle = _core.model_open(place.path, given, quiet())
    else:
        handle, found = _core.lineage_checkout(place.path, ref_fields(at), given, quiet())
        # Names and numbers can come to mean another record, and head moves.
        at = Record._from_core(os.fsdecode(place.path), found[0]) if found else "base"
    opened = os.fsdecode(_core.model_info(handle)[1] or b"")
    origin = Origin(handle, Arguments(opened, tuple(options.items()), at))
    origin.place = place
    if place.reader is not None:
        place.reader.reads_ahead = True
    return origin


def _files_in(folder: str) -> Iterator[str]:
    for entry in os.scandir(folder):
        yield entry.path
        if entry.is_dir():
            with suppress(OSError):
                names = [f"{entry.name}/{name}" for name in os.listdir(entry.path)]
                inner = [name for name in names if _core.is_side_file(os.fsencode(name))]
                yield from (os.path.join(folder, name) for name in inner)


def _stamp(path: str) -> tuple[tuple[int, ...], ...]:
    """Changes whenever a file does that the model may be made of."""
    paths = [path]
    if os.path.isdir(path):
        paths = list(_files_in(path))
    elif re.search(r"-of-\d{5}|\.json$", os.path.basename(path)):
        paths = [entry.path for entry in os.scandir(os.path.dirname(path))]
    found = []
    for each in sorted(paths):
        with suppress(OSError):  # if the model needs it, opening will say so
            status = os.stat(each)
            found.append((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return tuple(found)


def _reopen(arguments: Arguments, identity: str) -> Origin:
    stamp = () if is_on_hub(arguments.path) else _stamp(arguments.path)
    return _open_once(arguments, identity, stamp)


# A worker gets its tensors one task at a time, and nothing else keeps the model between tasks.
@lru_cache(maxsize=4)
def _open_once(arguments: Arguments, identity: str, stamp: object) -> Origin:
    # A model that was downloaded has its path in the cache.
    origin = open_origin(arguments.path, arguments.at, dict(arguments.options), download=False)
    origin.require(identity)
    return origin
