"""What a name says of its tensor."""

from typing import NamedTuple

from . import _core
from ._text import to_bytes


class Role(NamedTuple):
    """A tensor's place in a model, under GGUF's names or those of transformers."""

    name: str | None
    """GGUF's word for the module, such as "attn_q"; None if it is unknown."""
    layer: int | None
    expert: int | None
    parameter: str
    """What follows a known module in the name, such as "weight" or "bias"."""
    prefix: str
    """The name up to the end of its layer's number, or "" if it has none."""


def role(name: str) -> Role:
    """The role of a tensor of this name."""
    module, layer, expert, parameter, prefix = _core.role(to_bytes(name))
    return Role(
        module or None,
        layer if layer >= 0 else None,
        expert if expert >= 0 else None,
        parameter,
        prefix,
    )
