"""What transformers calls a language model's token embedding and its output matrix, the head."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from typing import Any

from . import peft_keys

LOGITS_BIAS = "final_logits_bias"
"""BART's constant for each token, of shape [1, tokens]."""

_EMBEDDING = re.compile(
    r"(?:.*\.)?(?:embed_tokens|wte|word_embeddings?|embed_in|tok_embeddings|shared|tokens_embed"
    r"|token_embd|(?:backbone|model|rwkv|transformer)\.embeddings|transformer\.w)\.weight"
)
_HEAD = re.compile(
    r"(?:(?:.*\.)?(?:lm_head|embed_out|vocab_projector|(?:predictions|lm_head)\.decoder)|output)"
    r"\.weight"
)
# A tied head is not stored, but the rest of its module often is.
_HEAD_BESIDE = {
    "cls.predictions.bias": "cls.predictions.decoder",
    "predictions.bias": "predictions.decoder",
    "vocab_projector.bias": "vocab_projector",
    "lm_head.dense.weight": "lm_head.decoder",
    "generator_lm_head.bias": "generator_lm_head",
    "pred_layer.proj.bias": "pred_layer.proj",
    "lm_loss.bias": "lm_loss",
}


def is_embedding(name: str) -> bool:
    """Whether a tensor's name is that of a token embedding."""
    return _EMBEDDING.fullmatch(name) is not None


def is_shared(name: str) -> bool:
    """Whether it is the embedding that an encoder and a decoder both use."""
    return name.split(".")[-2:] == ["shared", "weight"]


def is_alias_of_shared(name: str) -> bool:
    return name.endswith(("encoder.embed_tokens.weight", "decoder.embed_tokens.weight"))


def is_usual_head(name: str) -> bool:
    """Whether a tensor's name means the head in any model."""
    return _HEAD.fullmatch(name) is not None


def head_beside(stored: Container[str]) -> str | None:
    """The head's module, if the rest of it is stored."""
    return next((head for sign, head in _HEAD_BESIDE.items() if sign in stored), None)


def trained_head(names: Iterable[str], network: Any) -> str | None:
    """The head's module as the training had it: the live model's, or else one of these names."""
    if hasattr(network, "get_output_embeddings"):
        head = network.get_output_embeddings()
        paths = (path for path, module in network.named_modules() if module is head)
        return next(
            (peft_keys.parse(f"{path}.weight").path.removesuffix(".weight") for path in paths), None
        )
    return next((name.removesuffix(".weight") for name in names if is_usual_head(name)), None)
