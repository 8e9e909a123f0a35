"""Gemma 2, 3 and 4. ggml takes GELU from a table of halves, which sets the tolerances."""

from family_cases import Case

NORMS = ("model.*norm.weight",)
WINDOWED = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 16}
SLIDING, FULL = "sliding_attention", "full_attention"
SIGLIP = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
GEMMA3 = WINDOWED | {
    "num_hidden_layers": 4,
    "layer_types": [SLIDING, SLIDING, FULL, SLIDING],
    "rope_parameters": {
        FULL: {"rope_type": "linear", "factor": 8.0, "rope_theta": 5000.0},
        SLIDING: {"rope_type": "default", "rope_theta": 100.0},
    },
}
GEMMA4 = {
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 16,
    "num_hidden_layers": 2,
    "hidden_size_per_layer_input": 0,
}
PER_LAYER = {
    "num_hidden_layers": 4,
    "layer_types": [SLIDING, FULL] * 2,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 8,
    "vocab_size_per_layer_input": 264,
    "final_logit_softcapping": 3.0,
}
EXPERTS = {
    "enable_moe_block": True,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 32,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
}

CASES = {
    "gemma2": Case(
        "gemma2",
        "gemma2",
        WINDOWED
        | {
            "attn_logit_softcapping": 2.0,
            "final_logit_softcapping": 3.0,
            "attn_implementation": "eager",
        },
        tolerance=5e-4,
        inexact=NORMS,
    ),
    "gemma2-uncapped": Case(
        "gemma2",
        "gemma2",
        WINDOWED | {"attn_logit_softcapping": None, "final_logit_softcapping": None},
        tolerance=5e-4,
        inexact=NORMS,
    ),
    "gemma3": Case(
        "gemma3", "gemma3_text", GEMMA3 | {"tie_word_embeddings": False}, 5e-4, inexact=NORMS
    ),
    "gemma3-vision": Case(
        "gemma3",
        "gemma3",
        {"vision_config": SIGLIP | {"image_size": 8, "patch_size": 4}, "mm_tokens_per_image": 4},
        tolerance=5e-4,
        text=GEMMA3,
        inexact=NORMS,
        losses=("the vision tower",),
    ),
    "gemma4-per-layer": Case("gemma4", "gemma4_text", GEMMA4 | PER_LAYER, tolerance=6e-3),
    "gemma4-experts": Case("gemma4", "gemma4_text", GEMMA4 | EXPERTS, tolerance=1e-3),
    "gemma4-vision": Case(
        "gemma4",
        "gemma4",
        {
            "vision_config": SIGLIP
            | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 8}
        },
        tolerance=1e-3,
        text=GEMMA4,
        losses=("the vision tower",),
    ),
}
