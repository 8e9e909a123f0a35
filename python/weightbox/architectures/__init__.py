"""Where Hugging Face's tensors lie in a model with GGUF names."""

from types import SimpleNamespace

from .. import _core
from .._running import quiet
from ..model import Model
from .layout import Location, has_gguf_names, locate, runtime_places

__all__ = ["Location", "has_gguf_names", "locate", "rename", "runtime_places"]


def rename(model: Model, names: str | None, format: str, _: None) -> SimpleNamespace:
    options = {"names": (names or "auto").encode(), "format": format.encode()}
    return SimpleNamespace(
        model=Model(_core.model_for_writing(model._handle, b"", options, quiet()))
    )
