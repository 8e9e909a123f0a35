"""The settings of rotary position embeddings, in both directions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import UnsupportedError
from .fields import Fields

if TYPE_CHECKING:
    from numpy.typing import NDArray

FREQUENCIES = "rope_freqs.weight"

_BASE = 10000.0
_LLAMA3 = {
    "rope_type": "llama3",
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
# llama.cpp takes these from its command line, never from the model.
_YARN_FIXED = {"beta_fast": 32, "beta_slow": 1, "truncate": True}


def _llama3_divisors(scaling: Fields, base: float, head_size: int) -> NDArray[np.float32]:
    """Slow rotations are divided by the factor, fast ones are kept, and a ramp joins them."""
    low, high = scaling.real("low_freq_factor"), scaling.real("high_freq_factor")
    frequencies = base ** -(np.arange(0, head_size, 2) / head_size)
    turns = frequencies * scaling.count("original_max_position_embeddings") / (2 * math.pi)
    kept = np.clip((turns - low) / (high - low), 0, 1) if high > low else 1.0 * (turns >= low)
    return np.asarray(1 / (kept + (1 - kept) / scaling.real("factor")), np.float32)


def _yarn_gain(factor: float, weight: float = 1.0) -> float:
    return 1 + 0.1 * weight * math.log(max(factor, 1))


def _yarn(scaling: Fields, context: int) -> dict[str, Any]:
    for key, only in _YARN_FIXED.items():
        if key in scaling and scaling.values[key] != only:
            raise UnsupportedError(
                f"{scaling.where}: llama.cpp runs YaRN only with {key} = {only}: "
                'pass names="keep" to convert the tensors alone'
            )
    original = scaling.count("original_max_position_embeddings", context)
    factor = scaling.real("factor", context / original)
    usual = gain = _yarn_gain(factor)
    if scaling.values.get("mscale") and scaling.values.get("mscale_all_dim"):
        gain = _yarn_gain(factor, scaling.real("mscale"))
        gain /= _yarn_gain(factor, scaling.real("mscale_all_dim"))
    gain = scaling.real("attention_factor", gain)
    return {
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": factor,
        "rope.scaling.original_context_length": original,
        **({} if gain == usual else {"rope.scaling.attn_factor": gain / usual}),
    }


def _is_plain_division(scaling: Fields, head_size: int) -> bool:
    factors = scaling.values.get("short_factor")
    return (
        isinstance(factors, list)
        and len(factors) == head_size // 2
        and all(type(factor) in (int, float) and 0 < factor < 1e38 for factor in factors)
        and factors == scaling.values.get("long_factor")
        and scaling.values.get("attention_factor") == 1
    )


def from_config(
    config: Fields, architecture: str, head_size: int, context: int, losses: list[str]
) -> tuple[dict[str, Any], NDArray[np.float32] | None]:
    """GGUF's settings, and the divisor of each frequency if it takes a tensor to say them."""
    scaling = config.part(
        "rope_scaling" if config.values.get("rope_scaling") else "rope_parameters"
    )
    base = config.part("rope_parameters").real("rope_theta", config.real("rope_theta", _BASE))
    base = scaling.real("rope_theta", base)
    kind = scaling.get("rope_type", str, scaling.get("type", str, "default"))
    settings: dict[str, Any] = {"rope.freq_base": base, "rope.dimension_count": head_size}
    if scaling.real("partial_rotary_factor", 1) != 1:
        kind = "partial"
    if kind == "llama3" and architecture == "llama":
        return settings, _llama3_divisors(scaling, base, head_size)
    if kind == "longrope" and architecture == "llama" and _is_plain_division(scaling, head_size):
        return settings, np.array(scaling.values["short_factor"], np.float32)
    if kind == "linear":
        settings |= {"rope.scaling.type": "linear", "rope.scaling.factor": scaling.real("factor")}
    elif kind == "yarn":
        settings |= _yarn(scaling, context)
    elif kind == "dynamic":
        losses.append(
            f"llama.cpp has no dynamic RoPE scaling: it agrees with transformers only for the "
            f"first {context} tokens"
        )
    elif kind != "default":
        raise UnsupportedError(
            f"{config.where}: {kind!r} RoPE cannot be expressed for llama.cpp's {architecture}: "
            'pass names="keep" to convert the tensors alone'
        )
    return settings, None


def _from_divisors(divisors: NDArray[np.float32], base: float, context: int) -> dict[str, Any]:
    usual = _LLAMA3 | {"factor": float(divisors.max())}
    expected = _llama3_divisors(Fields(usual, FREQUENCIES), base, 2 * len(divisors))
    if np.allclose(divisors, expected, rtol=1e-5):
        return usual
    # LongRoPE with one list for both lengths divides by any list.
    return {
        "rope_type": "longrope",
        "short_factor": divisors.tolist(),
        "long_factor": divisors.tolist(),
        "factor": 1.0,
        "attention_factor": 1.0,
        "original_max_position_embeddings": context,
    }


def to_config(
    metadata: Fields, prefix: str, context: int, divisors: NDArray[np.float32] | None
) -> dict[str, Any]:
    """The keys that both transformers 4 and 5 read."""
    base = metadata.real(f"{prefix}rope.freq_base", _BASE)
    kind = metadata.get(f"{prefix}rope.scaling.type", str, "linear")
    key = next(
        (
            k
            for k in ("rope.scaling.factor", "rope.scale_linear")
            if metadata.values.get(prefix + k)
        ),
        None,
    )
    factor = metadata.real(prefix + key) if key and kind != "none" else 1.0
    gain = metadata.real(f"{prefix}rope.scaling.attn_factor", 1.0)
    scaling: dict[str, Any] | None = None
    if kind == "yarn" and divisors is None:
        original = metadata.count(f"{prefix}rope.scaling.original_context_length", context)
        scaling = {
            "rope_type": kind,
            "factor": factor,
            "original_max_position_embeddings": original,
        }
        scaling |= {} if gain == 1 else {"attention_factor": gain * _yarn_gain(factor)}
    elif kind not in ("linear", "none") or gain != 1 or (factor != 1 and divisors is not None):
        raise UnsupportedError(
            f"{metadata.where}: its {prefix}rope.scaling keys cannot be expressed for "
            'transformers: pass names="keep" to convert the tensors alone'
        )
    elif divisors is not None:
        scaling = _from_divisors(divisors, base, context)
    elif factor != 1:
        scaling = {"rope_type": "linear", "factor": factor}
    return {"rope_theta": base, "rope_scaling": scaling}
