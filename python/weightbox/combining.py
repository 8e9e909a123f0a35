"""Arithmetic on whole models: averages, task vectors, SLERP, TIES and DARE."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeAlias

from . import _core
from ._running import watched
from .model import Model
from .writing import as_model

if TYPE_CHECKING:
    from ._text import PathLike
    from .record import Record

Source: TypeAlias = "PathLike | Record | Mapping[str, Any]"


def listed(items: Iterable[Any], what: str) -> list[Any]:
    """A lone name or model is iterable too, but is no list."""
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise TypeError(f"{what} must be a list, not {type(items).__name__}")
    return list(items)


def for_core(
    method: str,
    weights: Iterable[SupportsFloat] | None,
    density: float,
    t: float | None,
    normalize: bool | None,
    seed: int,
) -> _core.CombineOptions:
    if not isinstance(method, str):
        raise TypeError(f"the method is a name, not {method!r:.80}: give weights as weights=")
    if not 0 <= operator.index(seed) < 2**63:
        raise ValueError(f"seed must be from 0 to 2**63 - 1, not {seed}")
    numbers = None if weights is None else tuple(listed(weights, "weights"))
    flag = None if normalize is None else bool(normalize)
    return (method, numbers, density, t, flag, operator.index(seed))


def combine(
    models: Iterable[Source],
    method: str = "linear",
    weights: Iterable[SupportsFloat] | None = None,
    *,
    base: Source | None = None,
    density: float = 1.0,
    t: float | None = None,
    normalize: bool | None = None,
    seed: int = 0,
) -> Model:
    """A lazy model that combines paths, Models, Records or state dicts, in any encodings.

    The methods and defaults are mergekit's. "linear" is the weighted mean, and "slerp" goes the
    share `t` along the arc between two models. "task_arithmetic" adds the models' weighted changes
    to their `base`. "ties" keeps the largest `density` of each change, and adds those that agree in
    sign. "dare_linear" and "dare_ties" keep that share at random instead, as drawn from `seed`.
    `normalize` divides by the sum of the weights, and is the default for "linear" and "ties".

    The result has the first model's names, float types, config and tokenizer. It is computed in
    f32 when it is read, and `convert` rounds it once.
    """
    options = for_core(method, weights, density, t, normalize, seed)
    handles = tuple(as_model(model)._handle for model in listed(models, "models"))
    start = None if base is None else as_model(base)._handle
    with watched("combine", None, None) as run:
        return Model(_core.combine(handles, start, options, run))
