"""Llama and its nearest relatives."""

from family_cases import Case

_LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
    "rope_theta": 5e5,
}
_YARN = {
    "rope_type": "yarn",
    "factor": 8.0,
    "original_max_position_embeddings": 32,
    "rope_theta": 1e4,
}
_LONG = {
    "rope_type": "longrope",
    "short_factor": [1 + i / 10 for i in range(6)],
    "long_factor": [2 + i / 5 for i in range(6)],
    "rope_theta": 1e4,
    "partial_rotary_factor": 0.75,
}
_PIXTRAL = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "head_dim": 8,
    "image_size": 28,
    "patch_size": 14,
    "model_type": "pixtral",
}
_MINISTRAL = {
    "head_dim": 16,
    "rope_parameters": _YARN
    | {
        "llama_4_scaling_beta": 0.1,
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
    },
}
_MULTIPLIERS = {
    "embedding_multiplier": 12.0,
    "attention_multiplier": 0.05,
    "residual_multiplier": 0.22,
    "logits_scaling": 8.0,
}
_TOWER = ("vision tower",)

CASES = {
    "llama": Case("llama", "llama", {"rope_parameters": _LLAMA3, "attention_bias": True}),
    "qwen2": Case("qwen2", "qwen2", {"rope_parameters": _YARN}),
    "qwen3": Case("qwen3", "qwen3", {"head_dim": 32, "tie_word_embeddings": True}),
    "gpt2": Case("gpt2", "gpt2", tolerance=2e-3),
    "mistral-small": Case(
        "llama",
        "mistral3",
        {"vision_config": _PIXTRAL},
        text={"model_type": "mistral", "head_dim": 16, "sliding_window": None},
        losses=_TOWER,
    ),
    "ministral3": Case(
        "ministral3",
        "mistral3",
        {"vision_config": _PIXTRAL},
        text={"model_type": "ministral3"} | _MINISTRAL,
        losses=_TOWER,
    ),
    "granite": Case("granite", "granite", _MULTIPLIERS),
    "smollm3": Case("smollm3", "smollm3", {"num_hidden_layers": 4}),
    "olmo2": Case("olmo2", "olmo2"),
    "olmo3": Case(
        "olmo3",
        "olmo3",
        {"num_hidden_layers": 4, "sliding_window": 16, "rope_scaling": _YARN | {"rope_theta": 5e5}},
    ),
    "lfm2": Case(
        "lfm2", "lfm2", {"layer_types": ["conv", "full_attention"], "block_multiple_of": 32}
    ),
    "phi3": Case("phi3", "phi3"),
    "phi4-mini": Case(
        "phi3",
        "phi3",
        {
            "rope_parameters": _LONG,
            "original_max_position_embeddings": 256,
            "max_position_embeddings": 1024,
            "tie_word_embeddings": True,
        },
        losses=("long RoPE factors",),
    ),
    "glm4": Case("glm4", "glm4", {"head_dim": 16}),
}
