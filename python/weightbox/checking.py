"""Checking a file, and comparing two models."""

from __future__ import annotations

import os
import pickle
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from . import _core
from ._running import watched
from ._spread import spread
from ._text import path_bytes
from .errors import UnsupportedError
from .hub import local_path
from .model import Model, opened
from .record import Record
from .results import Diff, TensorDiff, Verification
from .tensor import Tensor, as_tensor, delta
from .writing import as_model

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ._running import Progress
    from ._spread import Executor
    from ._text import PathLike


# The file goes first in the diff, since only the steps that lead to GGUF's names are exact.
_FROM_THE_SOURCE = {"added": "removed", "removed": "added"}


def line_up(
    a: Mapping[str, Any], b: Mapping[str, Any]
) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """The two sides under the first one's names. One that needs no change is given back."""
    if not (isinstance(a, Model) and isinstance(b, Model)) and a.keys() == b.keys():
        return a, b
    first, second = _core.model_line_up(as_model(a)._handle, as_model(b)._handle)
    return (a if first is None else Model(first)), (b if second is None else Model(second))


def verify(
    path: PathLike,
    source: PathLike | Model | Record | None = None,
    strict: bool = False,
    *,
    threads: int | None = None,
    progress: Progress = None,
) -> Verification:
    """Checks a model's structure, checksums, seal and history. Damage is reported, not raised.

    `source` also proves that every tensor has the bytes that it has in that model. `strict` also
    lists departures from the letter of the format's specification. Between a GGUF and its Hugging
    Face original, where norms are widened and rows move, it is the values that must be the same.
    So it is when `source` is a Model or a Record, such as the generation that was merged.
    """
    path = local_path(path)
    if isinstance(source, Model | Record):
        origin = source.path or "the source"
        found = verify(path, None, strict, threads=threads, progress=progress)
        rows = diff(path, source, threads=threads, progress=progress).values() if found else ()
        differing = [
            f"{os.fspath(path)}: tensor {row.name!r} is "
            f"{_FROM_THE_SOURCE.get(row.status, row.status)}, against {origin}"
            for row in rows
            if row.status != "equal"
        ]
        return Verification(found.problems + differing, found.notes)
    extra = () if source is None else (path_bytes(local_path(source)),)
    with watched("verify", threads, progress) as run:
        return Verification._from_core(_core.verify(path_bytes(path), strict, run, *extra))


def _is_tensor(side: Any) -> bool:
    return hasattr(side, "__array__") and not isinstance(side, Mapping)


def _tensors(model: object) -> Mapping[str, Any]:
    """Its tensors, unpacked. A Model is a twin, which outlives the closing of the caller's."""
    if isinstance(model, Model):
        model = Model(model._handle, model._origin)
        with suppress(UnsupportedError):  # an unknown scheme can still be compared as it is stored
            return model.unpack()
    if not isinstance(model, Mapping):
        raise TypeError(
            f"diff takes paths, Models, Records or mappings, not {type(model).__name__}"
        )
    return model


def label(side: Any, default: str) -> str:
    """Where a Model or a Tensor came from, in words."""
    origin = side._origin if isinstance(side, Model | Tensor) else None
    return default if origin is None else origin.describe()


class _Pair:
    """Two models under one set of names. A worker lines them up again, as that is lazy."""

    def __init__(self, a: Mapping[str, Any], b: Mapping[str, Any]) -> None:
        self._given = a, b
        self.first, self.second = line_up(a, b)

    def __reduce__(self) -> tuple[Any, ...]:
        return (_Pair, self._given)

    def part(self, name: str) -> _Pair:
        """The least that a worker needs to compare one tensor."""
        if self.first is not self._given[0] or self.second is not self._given[1]:
            return self
        return _Pair(*({name: side[name]} if name in side else {} for side in self._given))

    def nbytes(self, name: str) -> int:
        is_shared = name in self.first and name in self.second
        return getattr(self.first[name], "nbytes", 0) if is_shared else 0


def _compare(item: tuple[str, _Pair], run: _core.Run) -> TensorDiff:
    name, pair = item
    first, second = (
        as_tensor(side[name], name) if name in side else None for side in (pair.first, pair.second)
    )
    return TensorDiff(name, *_core.tensor_diff(first, second, run))


def _keep(given: Any, values: Mapping[str, Any]) -> Mapping[str, Any] | bytes:
    """A file that we opened is opened again when needed, so that many Diffs hold no descriptors."""
    return pickle.dumps(values) if isinstance(given, str | os.PathLike | Record) else values


def _delta(a: Mapping[str, Any] | bytes, b: Mapping[str, Any] | bytes, name: str) -> Tensor:
    first, second = line_up(
        *(pickle.loads(side) if isinstance(side, bytes) else side for side in (a, b))
    )
    if (name in first) != (name in second):
        which = "first" if name in first else "second"
        raise ValueError(f"tensor {name!r} has no delta: only the {which} side has it")
    return delta(first[name], second[name], name)


def diff(
    a: PathLike | Record | Mapping[str, Any] | ArrayLike,
    b: PathLike | Record | Mapping[str, Any] | ArrayLike,
    *,
    threads: int | None = None,
    progress: Progress = None,
    executor: Executor | None = None,
) -> Diff:
    """Compares two models tensor by tensor, or two tensors.

    A model is a path, a Model, a Record or a mapping of arrays. Packed weights are unpacked. A GGUF
    is lined up with its Hugging Face original, under the names that `a` has. `executor` shares out
    the tensors, as in `Model.stats`.
    """
    first, second = opened(a), opened(b)
    sides = (label(first, "a"), label(second, "b"))
    if _is_tensor(first) != _is_tensor(second):
        raise TypeError("diff takes two models or two tensors, not one of each")
    if _is_tensor(first):
        name = (first.name if isinstance(first, Tensor) else "") or "tensor"
        first, second = {name: first}, {name: second}
    first, second = _tensors(first), _tensors(second)
    pair = _Pair(first, second)
    names = list(dict.fromkeys([*pair.first, *pair.second]))
    items = [(name, pair if executor is None else pair.part(name)) for name in names]
    with watched("diff", threads, progress) as run:
        rows = spread(_compare, items, list(map(pair.nbytes, names)), run, executor)
    return Diff(rows, sides, partial(_delta, _keep(a, first), _keep(b, second)))
