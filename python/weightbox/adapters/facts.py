"""What the core's table says of a type of model, where its tensors do not tell."""

from __future__ import annotations

import json
from functools import cache
from typing import Any, NamedTuple

from .. import _core


@cache
def _table() -> dict[str, Any]:
    return dict(json.loads(_core.model_types()))


class Facts(NamedTuple):
    head: str | None = None
    """The head's module, which a tied model does not store."""
    also_tied: str | None = None
    """A third module that shares the embedding."""
    conv1d: bool | None = None
    """Whether c_attn and its like are stored [in, out]."""
    bypassed: tuple[str, ...] = ()
    """The modules whose weights the model reads without calling them."""
    not_linear: tuple[str, ...] = ()
    """Those that go on to change their output."""
    mlx_adds_one: bool = False
    """Whether mlx-lm saves its norms with 1 added."""

    @classmethod
    def of(cls, model_type: object) -> Facts:
        rows = [row for row in _table()["facts"] if model_type in row["types"]]
        return cls(**{key: row[key] for row in rows for key in row if key != "types"})


def llama_cpp_cannot_adapt(architecture: object) -> list[str]:
    """The roles of the matrices whose adapters llama.cpp ignores, or aborts on."""
    roles = _table()["llama_cpp_cannot_adapt"]
    return [*roles["*"], *roles.get(architecture, ())]
