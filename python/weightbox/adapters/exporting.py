"""Writing a change as an adapter, for the program that its destination's format means."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import llama_cpp, peft_export

if TYPE_CHECKING:
    from .._text import PathLike
    from ..model import Model
    from ..operations import Change


def is_for_llama_cpp(dst: PathLike, options: dict[str, Any]) -> bool:
    return (options.get("format") or Path(dst).suffix.lower().removeprefix(".")) == "gguf"


def export(
    origin: str, change: Change, parent: Model, tuned: Model, dst: PathLike, options: dict[str, Any]
) -> None:
    """Writes the change that makes `tuned` of `parent`, as an adapter for `parent`."""
    write = llama_cpp.write if is_for_llama_cpp(dst, options) else peft_export.write
    write(origin, change, parent, tuned, dst, options)
