"""Checking a file, and comparing two models."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from . import _core, architectures
from ._running import watched
from ._text import path_bytes
from .model import open
from .results import Diff, TensorDiff, Verification
from .tensor import as_tensor

if TYPE_CHECKING:
    from ._running import Progress
    from ._text import PathLike


def verify(
    path: PathLike,
    source: PathLike | None = None,
    strict: bool = False,
    *,
    threads: int | None = None,
    progress: Progress = None,
) -> Verification:
    """Checks a model's structure, checksums, seal and history. Damage is reported, not raised.

    `source` also proves that every tensor has the bytes that it has in that model. `strict` also
    lists departures from the letter of the format's specification.
    """
    extra = () if source is None else (path_bytes(source),)
    with watched("verify", threads, progress) as run:
        return Verification._from_core(_core.verify(path_bytes(path), strict, run, *extra))


def _tensors(model: PathLike | Mapping[str, Any]) -> Mapping[str, Any]:
    return open(model) if isinstance(model, str | os.PathLike) else model


def diff(
    a: PathLike | Mapping[str, Any],
    b: PathLike | Mapping[str, Any],
    *,
    threads: int | None = None,
    progress: Progress = None,
) -> Diff:
    """Compares two models tensor by tensor. Each is a path, a Model or a mapping of arrays.

    A GGUF is lined up with its Hugging Face original, under the names that `a` has.
    """
    sides = architectures.line_up(_tensors(a), _tensors(b))
    rows = []
    with watched("diff", threads, progress) as run:
        for name in dict.fromkeys([*sides[0], *sides[1]]):
            first, second = (
                as_tensor(side[name], name) if name in side else None for side in sides
            )
            rows.append(TensorDiff(name, *_core.tensor_diff(first, second, run)))
    return Diff(rows)
