"""The tokenizer and generation config of a live model, as the folder that the core takes."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._configs import parse_object
from ..hub import local_path
from .targets import config_of
from .view import has_gguf_names

if TYPE_CHECKING:
    from ..model import Model

_GENERATION_CONFIG = "generation_config.json"
_BOOKKEEPING = ("transformers_version", "_from_model_config")


def _settings(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in _BOOKKEEPING}


def new_generation_config(network: Any, parent: Model) -> bytes | None:
    """A live model's generation config, unless the parent has the same or is only tensors."""
    config = getattr(network, "generation_config", None)
    if config is None or not ("config.json" in parent.files or has_gguf_names(parent)):
        return None
    text = str(config.to_json_string()).encode()
    live = _settings(json.loads(text))
    if stored := parent.files.get(_GENERATION_CONFIG):
        is_same = live == _settings(parse_object(stored, f"{parent.path}: {_GENERATION_CONFIG}"))
    else:  # transformers then takes the settings from config.json
        is_same = live.items() <= config_of(parent).items()
    return None if is_same else text


@contextmanager
def as_folder(tokenizer: Any, generation_config: bytes | None = None) -> Iterator[Path | None]:
    """A folder that holds both, for as long as the block lasts. A path is taken as a model's is."""
    if isinstance(tokenizer, str | os.PathLike):
        yield Path(local_path(tokenizer)).expanduser()
    elif tokenizer is False or (tokenizer is None and generation_config is None):
        yield None
    elif tokenizer is None or hasattr(tokenizer, "save_pretrained"):
        with tempfile.TemporaryDirectory() as folder:
            if tokenizer is not None:
                tokenizer.save_pretrained(folder)
            if generation_config is not None:
                Path(folder, _GENERATION_CONFIG).write_bytes(generation_config)
            yield Path(folder)
    else:
        raise TypeError(
            "tokenizer must be a path, a tokenizer or processor of transformers, or False, not "
            f"{type(tokenizer).__name__}"
        )
