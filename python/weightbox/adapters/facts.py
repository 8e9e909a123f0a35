"""What the core's table says of a model type, where its tensors do not tell."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NamedTuple


class Facts(NamedTuple):
    """docs/families.md describes each."""

    head: str | None = None
    also_tied: str | None = None
    conv1d: bool | None = None
    bypassed: tuple[str, ...] = ()
    not_linear: tuple[str, ...] = ()

    @classmethod
    def of(cls, model_type: object) -> Facts:
        found: dict[str, Any] = {}
        for row in json.loads(Path(__file__).with_name("model_types.json").read_bytes()):
            if model_type in row.pop("types"):
                found |= row
        return cls(**found)
