"""The architectures that can move between Hugging Face's conventions and llama.cpp's."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

HF_HEAD, HEAD, EMBEDDING = "lm_head.weight", "output.weight", "token_embd.weight"


class Setting(NamedTuple):
    """A number that is `hf` in config.json and `<architecture>.<gguf>` in GGUF metadata."""

    hf: str
    gguf: str
    kind: type[int] | type[float] = int
    default: float | None = None
    """What transformers assumes if the key is missing. None makes the key required."""


@dataclass(frozen=True)
class Architecture:
    """One family of models. The mappings go from Hugging Face's module names to GGUF's."""

    name: str
    classes: Mapping[str, str]
    """The class for each `model_type`. A GGUF becomes the first."""
    root: str
    layers: str
    outer: Mapping[str, str]
    inner: Mapping[str, str]
    settings: tuple[Setting, ...]
    buffers: str
    """A regex for tensors that old checkpoints hold, and that both runtimes compute instead."""
    activation: tuple[str, ...]
    """The config's key, then the values that mean what llama.cpp computes."""
    fixed: Mapping[str, object] = field(default_factory=dict)
    """Config keys for which llama.cpp has only this behaviour."""
    transposed: frozenset[str] = frozenset()
    """Modules whose weight Hugging Face stores as [in, out]."""
    rotary: bool = True
    interleaved: bool = False
    """Whether llama.cpp wants the two halves of each q and k head interleaved."""
    tied: bool = False
    head_size: int | None = None
    """The default of `head_dim`, where that is not the width over the head count."""

    def gguf_name(self, name: str) -> str | None:
        """The GGUF name for a Hugging Face name, which may lack its root."""
        module, _, leaf = name.removeprefix(self.root).rpartition(".")
        layer = re.fullmatch(rf"{self.layers}\.([0-9]{{1,9}})\.(.+)", module)
        if leaf not in ("weight", "bias"):
            return None
        if layer and layer[2] in self.inner:
            return f"blk.{layer[1]}.{self.inner[layer[2]]}.{leaf}"
        if module in self.outer:
            return f"{self.outer[module]}.{leaf}"
        return HEAD if name == HF_HEAD else None

    def hf_name(self, name: str) -> str | None:
        """The Hugging Face name for a GGUF name."""
        parts = re.fullmatch(r"(?:blk\.([0-9]+)\.)?(\w+)\.(weight|bias)", name)
        if parts:
            layer, role, leaf = parts.groups()
            prefix = f"{self.root}{self.layers}.{layer}." if layer else self.root
            for module, known in (self.inner if layer else self.outer).items():
                if known == role:
                    return f"{prefix}{module}.{leaf}"
        return HF_HEAD if name == HEAD else None

    def is_buffer(self, name: str) -> bool:
        """Whether a Hugging Face name is that of a constant, not of a weight."""
        return re.fullmatch(self.buffers, name) is not None


def _llama_like(
    name: str,
    classes: Mapping[str, str],
    context: int,
    *,
    interleaved: bool = False,
    head_size: int | None = None,
    inner: Mapping[str, str] | None = None,
) -> Architecture:
    return Architecture(
        name,
        classes,
        root="model.",
        layers="layers",
        outer={"embed_tokens": "token_embd", "norm": "output_norm"},
        inner={
            "input_layernorm": "attn_norm",
            "self_attn.q_proj": "attn_q",
            "self_attn.k_proj": "attn_k",
            "self_attn.v_proj": "attn_v",
            "self_attn.o_proj": "attn_output",
            "post_attention_layernorm": "ffn_norm",
            "mlp.gate_proj": "ffn_gate",
            "mlp.up_proj": "ffn_up",
            "mlp.down_proj": "ffn_down",
            **(inner or {}),
        },
        settings=(
            Setting("num_hidden_layers", "block_count"),
            Setting("max_position_embeddings", "context_length", int, context),
            Setting("hidden_size", "embedding_length"),
            Setting("intermediate_size", "feed_forward_length"),
            Setting("num_attention_heads", "attention.head_count"),
            Setting("rms_norm_eps", "attention.layer_norm_rms_epsilon", float, 1e-6),
        ),
        buffers=r".*\brotary_emb\.inv_freq",
        activation=("hidden_act", "silu", "swish"),
        fixed={"partial_rotary_factor": 1},
        interleaved=interleaved,
        head_size=head_size,
    )


_ALL = (
    _llama_like(
        "llama",
        {"llama": "LlamaForCausalLM", "mistral": "MistralForCausalLM"},
        2048,
        interleaved=True,
    ),
    _llama_like("qwen2", {"qwen2": "Qwen2ForCausalLM"}, 32768),
    _llama_like(
        "qwen3",
        {"qwen3": "Qwen3ForCausalLM"},
        32768,
        head_size=128,
        inner={"self_attn.q_norm": "attn_q_norm", "self_attn.k_norm": "attn_k_norm"},
    ),
    Architecture(
        "gpt2",
        {"gpt2": "GPT2LMHeadModel"},
        root="transformer.",
        layers="h",
        outer={"wte": "token_embd", "wpe": "position_embd", "ln_f": "output_norm"},
        inner={
            "ln_1": "attn_norm",
            "attn.c_attn": "attn_qkv",
            "attn.c_proj": "attn_output",
            "ln_2": "ffn_norm",
            "mlp.c_fc": "ffn_up",
            "mlp.c_proj": "ffn_down",
        },
        settings=(
            Setting("n_layer", "block_count"),
            Setting("n_positions", "context_length", int, 1024),
            Setting("n_embd", "embedding_length"),
            Setting("n_inner", "feed_forward_length", int, 0),
            Setting("n_head", "attention.head_count"),
            Setting("layer_norm_epsilon", "attention.layer_norm_epsilon", float, 1e-5),
        ),
        buffers=r".*\.attn\.(masked_)?bias",
        activation=("activation_function", "gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
        fixed={"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False},
        transposed=frozenset({"attn_qkv", "attn_output", "ffn_up", "ffn_down"}),
        rotary=False,
        tied=True,
    ),
)

ARCHITECTURES: Mapping[str, Architecture] = {entry.name: entry for entry in _ALL}
BY_MODEL_TYPE: Mapping[str, Architecture] = {
    kind: entry for entry in _ALL for kind in entry.classes
}
