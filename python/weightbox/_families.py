"""The families of models that the core converts between Hugging Face's and llama.cpp's names."""

import json
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from . import _core

ARCHITECTURES: Mapping[str, Mapping[str, Any]] = MappingProxyType(
    {
        description["name"]: description
        for description in map(json.loads, _core.family_descriptions())
        if "model_types" in description
    }
)
"""Each built-in family's description, by name."""
