"""Telling which kind of adapter a path holds."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..hub import local_path
from ..model import Model, open
from . import diffusion, llama_cpp, mlx, peft_keys, peft_source
from .peft_config import CONFIG_FILE
from .peft_pairs import Peft
from .peft_source import PICKLE_FILE, WEIGHTS_FILE

if TYPE_CHECKING:
    from .._text import PathLike
    from .source import Source

_PEFT_FILES = (WEIGHTS_FILE, PICKLE_FILE)
_FILES = (*_PEFT_FILES, mlx.FILE, *diffusion.FILES)


def is_factor(name: str) -> bool:
    """Whether a tensor's name is one that only an adapter has."""
    is_pefts = peft_keys.parse(name).role in ("lora_A", "lora_embedding_A")
    return is_pefts or name.endswith(".lora_a") or diffusion.marks(name)


def is_adapter(model: Model) -> bool:
    """Whether what was opened as a model holds an adapter's factors."""
    return model.metadata.get("general.type") == "adapter" or any(map(is_factor, model))


def is_adapter_path(path: Path) -> bool:
    """Whether the names of its files show that it is or holds an adapter."""
    names = (CONFIG_FILE, *_FILES)
    return any((path / name).exists() for name in names) if path.is_dir() else path.name in names


def _weights_in(path: Path) -> Path:
    """The adapter's own file in a folder, or else the path itself."""
    folder = path.parent if path.name == CONFIG_FILE and path.exists() else path
    return next((folder / name for name in _FILES if (folder / name).exists()), folder)


def _read_foreign(file: Model, config: Any, component: str | None) -> Source | None:
    if file.format == "gguf":
        if config is not None:
            raise ValueError("a llama.cpp adapter needs neither config nor transpose")
        return llama_cpp.read(file)
    if mlx.holds(file) or Path(file.path).name == mlx.FILE:
        return mlx.read(file, config)
    if any(map(diffusion.marks, file)):
        if config is not None:
            raise ValueError(f"{file.path} has its own scales: leave config out")
        return diffusion.read(file, component)
    has_config = config is not None or Path(file.path).with_name(CONFIG_FILE).exists()
    return diffusion.read(file, component) if diffusion.holds(file) and not has_config else None


def read(given: PathLike, config: Any = None, component: str | None = None) -> Source:
    if not os.fspath(given):  # an unset variable, which Path takes for this folder
        raise ValueError("an adapter's path is empty")
    path = Path(os.fsdecode(local_path(given))).expanduser()
    weights, source = _weights_in(path), None
    if weights.is_file() and weights.name not in _PEFT_FILES:
        source = _read_foreign(open(weights), config, component)
    if component is not None and not isinstance(source, diffusion.Diffusion):
        raise ValueError(f"{path}: it adapts one network only: leave component out")
    return source or Peft(peft_source.from_path(path, config))
