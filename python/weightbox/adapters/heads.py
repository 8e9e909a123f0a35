"""What transformers calls a language model's token embedding and its output matrix, the head."""

from __future__ import annotations

import re
from collections.abc import Container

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
# Most of these names mean something else in other models.
_HEAD_OF_TYPE = {
    "bert-generation": "lm_head.decoder",
    "biogpt": "output_projection",
    "git": "output",
    "gpt_neox_japanese": "embed_out",
    "modernbert": "decoder",
    "modernbert-decoder": "decoder",
    "moonshine": "proj_out",
    "rwkv": "head",
    "trocr": "output_projection",
    "whisper": "proj_out",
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


def own_head(stored: Container[str], model_type: object) -> str | None:
    """The name of a model's head, where that is known not to be "lm_head.weight"."""
    beside = (head for sign, head in _HEAD_BESIDE.items() if sign in stored)
    head = _HEAD_OF_TYPE.get(str(model_type)) or next(beside, None)
    return head and f"{head}.weight"
