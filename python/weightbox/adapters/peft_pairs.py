"""A PEFT adapter as a `Source`: its pairs by themselves, with no base to look them up in."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import DataError
from ..operations import Change, LowRank
from ..tensor import tensor_of
from . import peft_experts, peft_import, peft_keys
from .peft_config import Config, ranks_and_scales
from .source import ADDED, REPLACED, RESCALED

if TYPE_CHECKING:
    from ..model import Model
    from .peft_source import PeftAdapter

_OTHERS = {
    "whole": ("", REPLACED),
    "trainable_tokens_delta": (".weight", "rows replaced"),
    "lora_magnitude_vector": (".weight", RESCALED),
    "lora_bias": (".bias", ADDED),
}
_SIDES = {"lora_A": 0, "lora_embedding_A": 0, "lora_B": 1, "lora_embedding_B": 1}


class _Layer(NamedTuple):
    path: str
    """What the config's patterns are matched with."""
    target: str
    keys: tuple[str, str]


@dataclass(frozen=True)
class Peft:
    adapter: PeftAdapter
    kind = "peft"

    @property
    def origin(self) -> str:
        return self.adapter.origin

    def change(self, parent: Model, transpose: bool | None) -> Change:
        return peft_import.to_change(self.adapter, parent, transpose)

    def others(self) -> dict[str, str]:
        keys = peft_keys.parse_all(self.adapter.tensors).values()
        return {
            key.path + _OTHERS[key.role][0]: _OTHERS[key.role][1]
            for key in keys
            if key.role in _OTHERS
        }

    def _parameters(self, module: str, pairs: dict[int, dict[int, str]]) -> list[str]:
        """Those that a module's pairs are for, outermost first; none for a plain layer."""
        config = self.adapter.config
        names = config.parameters(module)
        rows = {self.adapter.tensors[pair[0]].shape[:1] for pair in pairs.values()}
        # A bare name in target_parameters fits every module, those of target_modules too.
        is_plain = rows == {(config.rank(module),)} and not module.endswith("experts")
        if not names or (is_plain and len(pairs) == 1 and names != {"weight"}):
            return []
        return peft_experts.outermost_first(self.origin, module, names, sorted(pairs))

    def _layers(self) -> Iterator[_Layer]:
        modules: dict[str, dict[int, dict[int, str]]] = defaultdict(lambda: defaultdict(dict))
        for name, key in peft_keys.parse_all(self.adapter.tensors).items():
            if key.role == "unknown":
                raise peft_import.unknown_key(self.origin, name)
            side = _SIDES.get(key.role)
            if side is not None and modules[key.path][key.depth].setdefault(side, name) != name:
                raise DataError(f"{self.origin}: {name!r} repeats another key: keep one of them")
        for module, pairs in modules.items():
            if any(len(pair) != 2 for pair in pairs.values()):
                raise DataError(f"{self.origin}: {module!r} needs both lora_A and lora_B")
            paths = [f"{module}.{name}" for name in self._parameters(module, pairs)]
            for index, depth in enumerate(sorted(pairs)):
                names = (paths[index],) * 2 if paths else (module, f"{module}.weight")
                yield _Layer(*names, (pairs[depth][0], pairs[depth][1]))

    def _pair(self, layer: _Layer) -> LowRank:
        a, b = (tensor_of(self.adapter.tensors[key], key).numpy() for key in layer.keys)
        rank, scale = self.adapter.config.rank(layer.path), self.adapter.config.scale(layer.path)
        is_product = (
            min(a.ndim, b.ndim) > 1 and a.size * b.size and len(a) == math.prod(b.shape[1:])
        )
        if not is_product or (len(a) % rank if layer.path == layer.target else len(a) != rank):
            raise peft_import.wrong_rank(self.origin, layer.path, a.shape, b.shape, rank)
        a, b = a.reshape(len(a), -1), b.reshape(len(b), -1)
        if len(a) > rank:
            b, a = peft_experts.unstack(a, b, len(a) // rank)
        return LowRank(layer.target, a, b, scale)

    def pairs(self) -> list[LowRank]:
        return [self._pair(layer) for layer in self._layers()]

    def config_for(self, ranks: dict[str, int]) -> dict[str, Any]:
        """The config's fields for these ranks, by the key of each A, and scales of 1."""

        def fields(by_path: dict[str, int]) -> dict[str, Any]:
            sizes = ranks_and_scales(by_path, dict.fromkeys(by_path, 1.0))
            return self.adapter.config.fields | sizes | {"use_rslora": False}

        # A plain layer is told from a parameter by its rank, so the modules get theirs first.
        rough = fields({peft_keys.parse(key).path: rank for key, rank in ranks.items()})
        layers = Peft(replace(self.adapter, config=Config(rough, self.origin)))._layers()
        return fields({layer.path: ranks[layer.keys[0]] for layer in layers})

    def with_pairs(self, pairs: list[LowRank]) -> Peft:
        tensors: dict[str, Any] = dict(self.adapter.tensors)
        ranks, scales = {}, {}
        for layer, pair in zip(self._layers(), pairs, strict=True):
            a, b = peft_experts.pack([[pair]], True)
            old_a, old_b = (tensors[key].shape for key in layer.keys)
            tensors[layer.keys[0]] = a.reshape(-1, *old_a[1:])
            tensors[layer.keys[1]] = b.reshape(old_b[0], -1, *old_b[2:])
            ranks[layer.path], scales[layer.path] = pair.a.shape[-2], pair.scale
        config = self.adapter.config
        fields = config.fields | ranks_and_scales(ranks, scales) | {"use_rslora": False}
        return Peft(replace(self.adapter, tensors=tensors, config=Config(fields, config.origin)))
