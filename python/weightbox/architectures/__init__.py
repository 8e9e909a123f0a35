"""Hugging Face's conventions and llama.cpp's: names, row orders, hyperparameters, tokenizers."""

from .layout import Location, has_gguf_names, locate
from .table import ARCHITECTURES

__all__ = ["ARCHITECTURES", "Location", "has_gguf_names", "locate"]
