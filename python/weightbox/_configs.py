"""The JSON files that go with a model or an adapter."""

import json
from typing import Any

from .errors import FormatError


def parse_object(data: bytes, origin: str) -> dict[str, Any]:
    """A JSON object in UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{origin}: it is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise FormatError(f"{origin}: it must hold a JSON object, not {type(fields).__name__}")
    return fields
