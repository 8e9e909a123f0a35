"""Where each kind of adapter becomes operations, and a generation becomes an adapter again."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from .. import _core
from ..operations import Change, LowRank
from ..tensor import as_tensor
from . import peft_keys, peft_source
from .adapter import Adapter
from .exporting import export as export
from .peft_pairs import Peft
from .reading import read

if TYPE_CHECKING:
    from ..model import Model


def _low_rank(name: str, pair: Any, alpha: float | None, transpose: bool) -> LowRank:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        is_peft = isinstance(name, str) and (
            name.startswith(peft_keys.PREFIX) or peft_keys.parse(name).role != "whole"
        )
        raise TypeError(
            f"tensor {name!r}: expected a pair (A, B), not {type(pair).__name__}"
            + (": a PEFT state dict needs config=" if is_peft else "")
        )
    a, b = (as_tensor(factor, name) for factor in pair)
    scale = _core.lora_scale(a) if alpha is None else _core.lora_scale(a, alpha)
    return LowRank(name, a, b, scale, transpose)


def _read_peft(adapter: Any, config: Any) -> peft_source.PeftAdapter:
    if isinstance(adapter, Mapping):
        return peft_source.from_state_dict(adapter, config)
    if not hasattr(adapter, "named_modules"):
        raise TypeError(
            "an adapter is a mapping from tensor names to pairs (A, B), a path, an Adapter, a live "
            f"PeftModel or a state dict with config=, not {type(adapter).__name__}"
        )
    if config is not None:
        raise ValueError("a live model has its own config: leave config out")
    return peft_source.from_live(adapter)


def to_change(
    adapter: Any,
    parent: Callable[[], Model],
    alpha: float | None,
    config: Any,
    transpose: bool | None,
) -> Change:
    """The operations of an adapter. `parent` checks out the generation that it goes on."""
    if isinstance(adapter, Mapping) and config is None:
        pairs = adapter.items()
        return Change([_low_rank(name, pair, alpha, bool(transpose)) for name, pair in pairs])
    if alpha is not None:
        raise ValueError("alpha is for pairs (A, B): this adapter has its own, so leave it out")
    if isinstance(adapter, Adapter):
        if config is not None:
            raise ValueError("an Adapter has its own config: leave config out")
        return adapter._change_of(parent(), transpose)
    is_path = isinstance(adapter, str | os.PathLike)
    source = read(adapter, config) if is_path else Peft(_read_peft(adapter, config))
    return source.change(parent(), transpose)
