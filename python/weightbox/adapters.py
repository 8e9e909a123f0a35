"""Where each kind of adapter becomes operations, and a generation becomes an adapter again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from . import _core
from .errors import UnsupportedError
from .operations import Change, LowRank
from .tensor import as_tensor

if TYPE_CHECKING:
    from ._text import PathLike
    from .lineage import Lineage
    from .model import Model
    from .record import Record


def _low_rank(name: str, pair: Any, alpha: float | None, transpose: bool) -> LowRank:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"tensor {name!r}: expected a pair (A, B), not {type(pair).__name__}")
    a, b = (as_tensor(factor, name) for factor in pair)
    scale = _core.lora_scale(a) if alpha is None else _core.lora_scale(a, alpha)
    return LowRank(name, a, b, scale, transpose)


def to_change(
    adapter: Any, parent: Callable[[], Model], alpha: float | None, config: Any, transpose: bool
) -> Change:
    """The operations of an adapter. `parent` checks out the generation that it goes on."""
    if isinstance(adapter, Mapping) and config is None:
        return Change([_low_rank(name, pair, alpha, transpose) for name, pair in adapter.items()])
    raise TypeError(f"an adapter is a mapping from tensor names to pairs (A, B), not {adapter!r}")


def export(lineage: Lineage, record: Record, dst: PathLike, **options: Any) -> None:
    """Writes a generation as an adapter."""
    raise UnsupportedError(f"{lineage.path}: generation {record.generation} has no adapter form")
