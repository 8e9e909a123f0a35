"""Qwen's models with experts or a vision tower, Mixtral and gpt-oss."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from safetensors.numpy import load_file, save_file

from family_cases import Case


@dataclass
class Published(Case):
    """Saved as the model's makers did, which is not quite as transformers does now."""

    tensors: Callable | None = None
    """Gives the published tensors for those that transformers saved."""
    config: Callable | None = None
    """The same for the config."""

    def save(self, folder):
        model = super().save(folder)
        weights, config = folder / "model.safetensors", folder / "config.json"
        if self.tensors:
            save_file(self.tensors(load_file(weights)), weights, {"format": "pt"})
        if self.config:
            config.write_text(json.dumps(self.config(json.loads(config.read_text()))))
        return model


def with_transposed_experts(tensors):
    return {name: t.mT.copy() if ".experts." in name else t for name, t in tensors.items()}


def with_prediction_layer(tensors):
    names = ("mtp.fc.weight", "mtp.layers.0.self_attn.o_proj.weight")
    return tensors | {name: np.ones((64, 128), np.float32) for name in names}


def with_older_rope(config):
    text = config.get("text_config", config)
    scaling = text.pop("rope_parameters")
    text["rope_theta"] = scaling.pop("rope_theta")
    text["rope_scaling"] = scaling if len(scaling) > 1 else None
    if "num_local_experts" in text and text["model_type"].startswith("qwen"):
        text["num_experts"] = text.pop("num_local_experts")
    return config


def flattened(config):
    text = with_older_rope(config).pop("text_config")
    sections = text["rope_scaling"]["mrope_section"]
    return text | config | {"rope_scaling": {"type": "mrope", "mrope_section": sections}}


def _rope(sections, **more):
    return {"rope_parameters": {"rope_theta": 5e6, "mrope_section": sections} | more}


# Gate and up together are as wide as the model, so their shape does not tell their layout.
_EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_SHARED = _EXPERTS | {"shared_expert_intermediate_size": 48}
_QWEN3 = _EXPERTS | {"head_dim": 32, "norm_topk_prob": True}
_TOWER = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "patch_size": 2}
_VISION = {"vision_config": _TOWER | {"out_hidden_size": 64}}
_DEEP_VISION = {"vision_config": _VISION["vision_config"] | {"deepstack_visual_indexes": [0]}}
# Build 9222 does not read qwen2vl's epsilon, and takes it to be zero.
_QWEN2_VL = {"rms_norm_eps": 1e-12} | _rope([2, 3, 3])
_QWEN3_VL = {"head_dim": 128} | _rope([24, 20, 20], mrope_interleaved=True)
_QWEN3_5 = {
    "head_dim": 64,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
} | _rope([3, 3, 2], mrope_interleaved=True, partial_rotary_factor=0.25)
_ROUNDED = ("*layernorm.weight", "*_norm.weight", "model.norm.weight", "*.A_log")
_NO_TOWER = ("vision tower",)
GPT_OSS = {
    "head_dim": 64,
    "max_position_embeddings": 131072,
    "num_experts_per_tok": 2,
    "num_local_experts": 4,
    "sliding_window": 16,
}

CASES = {
    "qwen2_moe": Case("qwen2_moe", "qwen2_moe", _SHARED),
    "qwen3_moe": Published("qwen3_moe", "qwen3_moe", _QWEN3, config=with_older_rope),
    "qwen3_moe-fused": Case("qwen3_moe", "qwen3_moe", _QWEN3, fused=True),
    "mixtral": Published("mixtral", "mixtral", {"num_local_experts": 4}, config=with_older_rope),
    "mixtral-fused": Case("mixtral", "mixtral", {"num_local_experts": 4}, fused=True),
    "qwen2_5_vl": Published(
        "qwen2_vl", "qwen2_5_vl", _VISION, text=_QWEN2_VL, losses=_NO_TOWER, config=flattened
    ),
    "qwen3_vl": Case("qwen3_vl", "qwen3_vl", _DEEP_VISION, text=_QWEN3_VL, losses=_NO_TOWER),
    "qwen3_vl_moe": Published(
        "qwen3_vl_moe",
        "qwen3_vl_moe",
        _DEEP_VISION,
        text=_QWEN3_VL | _EXPERTS,
        fused=True,
        losses=_NO_TOWER,
        tensors=with_transposed_experts,
        config=with_older_rope,
    ),
    "qwen3_vl_moe-resaved": Case(
        "qwen3_vl_moe",
        "qwen3_vl_moe",
        _DEEP_VISION,
        text=_QWEN3_VL | _EXPERTS,
        fused=True,
        losses=_NO_TOWER,
    ),
    "qwen3_5": Case("qwen3_5", "qwen3_5_text", _QWEN3_5, inexact=_ROUNDED),
    "qwen3_5_moe": Published(
        "qwen3_5_moe",
        "qwen3_5_moe",
        _VISION,
        text=_QWEN3_5 | _SHARED,
        fused=True,
        inexact=_ROUNDED,
        losses=("vision tower", "several tokens"),
        tensors=with_prediction_layer,
    ),
    # The published YaRN, which llama.cpp rounds. test_experts.py is exact without that.
    "gpt_oss": Published(
        "gpt_oss", "gpt_oss", GPT_OSS, tolerance=5e-3, losses=("truncate",), config=with_older_rope
    ),
}
