"""An adapter as an object."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from .. import _linalg
from .._shown import Shown
from ..errors import DataError, Hint, advise
from ..model import Model
from ..operations import Change, LowRank, Operation
from ..writing import as_model
from . import exporting, peft_export
from .applying import applied
from .peft_pairs import Peft
from .placing import Computed
from .reading import read

if TYPE_CHECKING:
    from .._text import PathLike
    from .source import Source


@dataclass(frozen=True)
class Target:
    """What an adapter adds to one tensor: ``scale * B @ A``."""

    rank: int
    scale: float
    norm: float
    """The Frobenius norm of that update, with its scale."""
    kept: float | None = None
    """After resizing or extracting, the share of the first change's squared norm that it holds."""


class Adapter(Shown):
    """A LoRA of PEFT, llama.cpp, kohya, diffusers, ComfyUI or mlx-lm, from its file or folder.

    `base` is the model that it was trained on, as `diff` takes one. With it, every key is checked
    at once, and the adapter can be saved for another program than its own. `component`, such as
    "unet" or "text_encoder", takes only one network's keys from a file that adapts several.
    `config` and `transpose` are as in `Lineage.append_lora`.
    """

    def __init__(
        self,
        path: PathLike,
        base: Any = None,
        *,
        component: str | None = None,
        config: Any = None,
        transpose: bool | None = None,
    ) -> None:
        source = read(path, config, component)
        self._start(source, None if base is None else as_model(base).unpack(), transpose, {})
        if not source.pairs() and not source.others():
            raise DataError(f"{self.path}: it is empty")
        if self.base is not None:
            self._change_of(self.base)

    def _start(
        self, source: Source, base: Model | None, transpose: bool | None, kept: Mapping[str, float]
    ) -> None:
        self._source, self._transpose, self._kept = source, transpose, dict(kept)
        self.path = source.origin
        """The file of its tensors, or what it was computed from."""
        self.kind = source.kind
        """"peft", "llama.cpp", "kohya", "diffusers", "comfyui" or "mlx"; empty if computed."""
        self.base = base
        """The model that was given as its base, unpacked, or None."""

    @classmethod
    def _from_operations(
        cls,
        operations: list[Operation],
        base: Model,
        origin: str,
        kept: Mapping[str, float] = MappingProxyType({}),
    ) -> Self:
        """From operations on the unpacked `base`, with at most one pair for each tensor."""
        adapter = cls.__new__(cls)
        adapter._start(Computed(origin, "", list(operations)), base, None, kept)
        return adapter

    def _change_of(self, parent: Model, transpose: bool | None = None) -> Change:
        return self._source.change(parent, self._transpose if transpose is None else transpose)

    @cached_property
    def targets(self) -> dict[str, Target]:
        """Each low-rank update, by the adapter's own name for its tensor."""
        return {
            pair.target: Target(
                pair.a.shape[-2],
                pair.scale,
                abs(pair.scale) * _linalg.product_norm(pair.a, pair.b),
                self._kept.get(pair.target),
            )
            for pair in self._source.pairs()
        }

    @property
    def others(self) -> dict[str, str]:
        """What else it does, by tensor: "replaced", "rows replaced", "rescaled" or "added to"."""
        return self._source.others()

    def resize(self, rank: int) -> Self:
        """The nearest adapter with no update of a higher rank. Its scales and `others` stay."""
        rank, kept = _linalg.checked_rank(rank), dict(self._kept)

        def resized(pair: LowRank) -> LowRank:
            kept.setdefault(pair.target, 1.0)
            if pair.a.shape[-2] <= rank:
                return pair
            cut = _linalg.cut(pair.a, pair.b, rank)
            kept[pair.target] *= cut.energy
            return replace(pair, a=cut.a, b=cut.b)

        source = self._source.with_pairs(list(map(resized, self._source.pairs())))
        adapter = type(self).__new__(type(self))
        adapter._start(source, self.base, self._transpose, kept)
        return adapter

    def save(self, dst: PathLike, **options: Any) -> None:
        """Writes a folder for PEFT, or a .gguf file for llama.cpp. The options are `save`'s.

        Anything but PEFT's adapter for PEFT needs the base, which knows the names and layouts.
        """
        dst = os.fsdecode(dst)
        if isinstance(self._source, Peft) and not exporting.is_for_llama_cpp(dst, options):
            peft_export.write_again(self._source.adapter, dst, options)
            return
        if self.base is None:
            problem = f"{self.path}: to be saved as {dst}, it needs its model: give the adapter"
            raise ValueError(advise(problem, Hint("base")))
        change = self._change_of(self.base)
        tuned = applied(self.base, change, {})
        exporting.export(self.path, change, self.base, tuned, dst, options)

    def __repr__(self) -> str:
        count = len(self._source.pairs())
        return f"<Adapter {self.path!r}{' ' * bool(self.kind)}{self.kind}, {count} targets>"
