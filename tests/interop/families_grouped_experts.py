"""DeepSeek V3, and GLM-4.5, which routes as it does."""

from family_cases import Case

_EXPERTS = {
    "n_routed_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "n_group": 2,
    "topk_group": 1,
    "first_k_dense_replace": 1,
    "routed_scaling_factor": 2.5,
}
_LATENT = {
    "num_key_value_heads": 4,
    "kv_lora_rank": 32,
    "q_lora_rank": 32,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 8,
    "v_head_dim": 16,
}
_YARN = {
    "rope_type": "yarn",
    "factor": 8.0,
    "original_max_position_embeddings": 32,
    "rope_theta": 1e4,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
}

CASES = {
    "deepseek_v3": Case(
        "deepseek_v3", "deepseek_v3", _EXPERTS | _LATENT | {"rope_parameters": _YARN}
    ),
    "moonlight-fused": Case(
        "deepseek_v3", "deepseek_v3", _EXPERTS | _LATENT | {"q_lora_rank": None}, fused=True
    ),
    "glm4_moe": Case(
        "glm4_moe",
        "glm4_moe",
        _EXPERTS | {"head_dim": 16, "use_qk_norm": True, "attention_bias": True},
    ),
}
