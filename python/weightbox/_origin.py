"""Where a model came from: what pickles hold, so that workers map the file themselves."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from . import _core
from ._running import quiet
from ._text import path_bytes, to_bytes
from .errors import Error
from .record import Record, ref_fields
from .tensor import Tensor

if TYPE_CHECKING:
    from ._text import PathLike


@dataclass(frozen=True)
class Recipe:
    """The arguments that open the same model again."""

    path: str
    verify: bool | None
    mmap: bool
    at: Any = None


class Origin:
    """An opened model, shared by the Model and by each of its Tensors."""

    def __init__(self, handle: _core.ModelHandle, recipe: Recipe) -> None:
        self.handle = handle
        self.recipe = recipe

    @cached_property
    def identity(self) -> str:
        return _core.model_identity(self.handle, quiet())

    def tensor(self, name: str) -> Tensor:
        return Tensor(_core.model_get(self.handle, to_bytes(name), True), self)

    def __reduce__(self) -> tuple[Any, ...]:
        return (_reopen, (self.recipe, self.identity))


def open_origin(path: PathLike, at: Any, verify: bool | None, mmap: bool) -> Origin:
    if at is None:
        handle = _core.model_open(path_bytes(path), (verify, mmap), quiet())
    else:
        handle, found = _core.lineage_checkout(
            path_bytes(path), ref_fields(at), (verify, mmap), quiet()
        )
        # Names and numbers can come to mean another record, and head moves.
        at = Record._from_core(os.fsdecode(path), found[0]) if found else "base"
    return Origin(handle, Recipe(os.fsdecode(_core.model_info(handle)[1] or b""), verify, mmap, at))


def _reopen(recipe: Recipe, identity: str) -> Origin:
    origin = open_origin(recipe.path, recipe.at, recipe.verify, recipe.mmap)
    if origin.identity != identity:
        raise Error(
            f"{recipe.path}: the file has been replaced since it was pickled: open it again"
        )
    return origin
