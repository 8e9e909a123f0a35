"""Layers for which ``W + B A`` is not what PEFT computes, so that no merge can be right."""

from __future__ import annotations

from typing import Any

from .facts import Facts
from .values import is_packed


def _does_more(layer: Any) -> bool:
    """Whether a live nn.Linear or nn.Embedding has a subclass that goes on to change its output."""
    import torch

    kind = next((k for k in (torch.nn.Linear, torch.nn.Embedding) if isinstance(layer, k)), None)
    if kind is None or type(layer).forward is kind.forward:
        return False
    weight = layer.weight
    if is_packed(weight) or weight.is_meta or not weight.numel():
        return False
    if kind is torch.nn.Embedding:
        probe = torch.arange(min(len(weight), 8), device=weight.device)[None]
    else:
        probe = torch.linspace(-1, 1, weight.shape[1]).to(weight)[None, None]
    with torch.no_grad():
        # PEFT scales an embedding's update as the layer scales its rows.
        plain = kind.forward(layer, probe).float() * getattr(layer, "embed_scale", 1)
        try:
            found = layer(probe)
        except (TypeError, RuntimeError, IndexError):  # it takes another kind of input
            return False
    if not torch.is_tensor(found) or found.shape != plain.shape:
        return False
    return bool((found.float() - plain).norm() > 0.02 * plain.norm())


def why_unmergeable(module: str, facts: Facts, live: Any) -> str | None:
    """Why an update of this module, if it is not zero, cannot be added to its weight.

    `live` is the layer under PEFT's, or None.
    """
    name = module.rpartition(".")[2]
    if name in facts.not_linear or (live is not None and _does_more(live)):
        return (
            "it normalizes or scales its output, and PEFT adds the update after that: leave it out "
            "of target_modules, or train it whole with modules_to_save"
        )
    if name in facts.bypassed and not (live is not None and is_packed(live.weight)):
        return (
            "the model reads its weight without calling it, unless quantized, so PEFT ignores the "
            "update: leave it out of target_modules, or pass the live model if it is quantized"
        )
    return None
