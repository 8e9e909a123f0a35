"""What both directions of tokenizer conversion share."""

from enum import IntEnum

PREFIX = "tokenizer.ggml."
TEMPLATE_KEY = "tokenizer.chat_template"
SPACE = "\N{LOWER ONE EIGHTH BLOCK}"

# Hugging Face's name for each special token, and GGUF's, misspelling included.
SPECIAL_TOKENS = {
    "bos": "bos",
    "eos": "eos",
    "unk": "unknown",
    "sep": "seperator",
    "pad": "padding",
}


class Kind(IntEnum):
    """The values of tokenizer.ggml.token_type, which are also SentencePiece's."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


def filler(index: int) -> str:
    """The token for a row of the embedding that no text maps to."""
    return f"[PAD{index}]"
