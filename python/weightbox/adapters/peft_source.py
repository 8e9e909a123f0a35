"""Reading a PEFT adapter from a folder, a live model or a state dict."""

from __future__ import annotations

import errno
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import DataError, Hint, UnsupportedError, advise
from ..model import open as open_model
from . import peft_keys
from .peft_config import APPEND_DELTA, CONFIG_FILE, Config
from .values import is_packed

WEIGHTS_FILE, PICKLE_FILE = "adapter_model.safetensors", "adapter_model.bin"


@dataclass
class PeftAdapter:
    """An adapter's tensors and settings, and whatever else its source could tell."""

    origin: str
    config: Config
    tensors: Mapping[str, Any]
    folder: Path | None = None
    """Where its tokenizer would be, if it came from PEFT's files."""
    network: Any = None
    """The live model, inside PEFT's wrapper."""
    layers: dict[tuple[str, int], Any] = field(default_factory=dict)
    """Its LoRA layers, by module and depth."""

    def live_layer(self, module: str) -> Any:
        """The layer under PEFT's, or None if the model is not live."""
        return self.layers[module, 0].get_base_layer() if (module, 0) in self.layers else None

    def is_conv1d(self, module: str) -> bool | None:
        """Whether a module's weight was loaded as [in, out]; None if no live layer can say."""
        layer = self.live_layer(module)
        weight = getattr(layer, "weight", None)
        if weight is None or is_packed(weight):  # quantizing puts a Linear in a Conv1D's place
            return None
        return type(layer).__name__ == "Conv1D"


def _adapter_folder(path: Path) -> Path:
    """The folder itself, or the one subfolder in which PEFT saved a named adapter."""
    if any((path / name).exists() for name in (CONFIG_FILE, WEIGHTS_FILE, PICKLE_FILE)):
        return path
    inner = sorted(found.parent for found in path.glob(f"*/{CONFIG_FILE}"))
    if len(inner) > 1:
        names = ", ".join(folder.name for folder in inner)
        raise DataError(f"{path}: it holds several adapters ({names}): pass the folder of one")
    if not inner:
        raise FileNotFoundError(
            errno.ENOENT,
            advise(
                f"{path}: it has no {CONFIG_FILE}, so it is not a PEFT adapter: "
                "a whole model goes into a history with",
                APPEND_DELTA,
            ),
        )
    return inner[0]


def _tokenizer_folder(given: Path, folder: Path) -> Path | None:
    """A named adapter has a subfolder of its own, and the Trainer saves the tokenizer above it."""
    if given.is_dir():
        return folder if (folder / "tokenizer_config.json").exists() else given
    is_pefts = given.name in (WEIGHTS_FILE, PICKLE_FILE) or (folder / CONFIG_FILE).exists()
    return folder if is_pefts else None


def from_path(path: Path, config: Any) -> PeftAdapter:
    """From a folder, or either of the two files in it."""
    path = path.parent if path.name == CONFIG_FILE and path.exists() else path
    weights = _adapter_folder(path) / WEIGHTS_FILE if path.is_dir() else path
    folder = weights.parent
    if path.is_dir() and not weights.exists() and (folder / PICKLE_FILE).exists():
        weights = folder / PICKLE_FILE
    # The config comes first, so that another method is refused by name whatever its files.
    has_config = config is not None or (folder / CONFIG_FILE).exists()
    settings = Config.of(folder if config is None else config) if has_config else None
    tensors = open_model(weights)
    if settings is None:
        raise FileNotFoundError(
            errno.ENOENT,
            advise(
                f"{folder}: it has no {CONFIG_FILE}, which holds the adapter's scale: pass",
                Hint("config"),
            ),
        )
    return PeftAdapter(str(weights), settings, tensors, _tokenizer_folder(path, folder))


def from_state_dict(tensors: Mapping[str, Any], config: Any) -> PeftAdapter:
    return PeftAdapter("the state dict", Config.of(config), tensors)


def unwrap(model: Any) -> Any:
    """The module inside torch.compile's, DDP's and DataParallel's wrappers."""
    children = dict(model.named_children())
    if children.keys() in ({"_orig_mod"}, {"module"}):
        return unwrap(*children.values())
    return model


def has_adapter(model: Any) -> bool:
    return bool(getattr(unwrap(model), "peft_config", None))


def require_whole(model: Any) -> None:
    """Refuses a model whose parameters are spread over processes, or not loaded."""
    for name, value in model.named_parameters():
        is_sharded = hasattr(value, "ds_id") or hasattr(value, "device_mesh")
        if is_sharded or "_fsdp_wrapped_module" in name:
            raise UnsupportedError(
                f"the live model: {name!r} is sharded (FSDP, ZeRO-3 or tensor parallelism), so no "
                "one process holds it: save a checkpoint folder, and append that"
            )


def active_config(wrapped: Any) -> tuple[str, Config]:
    """The name and the settings of a live model's one active adapter."""
    model = unwrap(wrapped)
    active = getattr(model, "active_adapters", model.peft_config)
    names = list(active() if callable(active) else active)
    if len(names) != 1:
        raise ValueError(
            f"the live model has {len(names)} active adapters ({', '.join(names)}): choose one "
            "with set_adapter, or combine them with add_weighted_adapter"
        )
    return names[0], Config.of(model.peft_config[names[0]])


def parameter_path(module: str, layer: Any) -> str:
    """What rank and alpha patterns are matched with: a module, or a parameter that is targeted."""
    return f"{module}.{layer.parameter_name}" if hasattr(layer, "parameter_name") else module


def from_live(wrapped: Any) -> PeftAdapter:
    """The active adapter of a live model, with any other parameter that is being trained."""
    model = unwrap(wrapped)
    if not has_adapter(model):
        raise TypeError(
            f"this {type(model).__name__} has no PEFT adapter: "
            "for a full fine-tune, call save_pretrained and give that folder to append_delta"
        )
    name, config = active_config(model)
    require_whole(model)
    from peft import get_peft_model_state_dict

    # Left to itself, PEFT would ask the Hub whether the vocabulary has grown.
    tensors = get_peft_model_state_dict(model, adapter_name=name, save_embedding_layers=False)
    for key, value in model.named_parameters():
        parsed = peft_keys.parse(key)
        if value.requires_grad and parsed.role == "whole" and parsed.adapter is None:
            tensors.setdefault(parsed.saved, value)
    layers, in_force = {}, {}
    for path, layer in model.named_modules():
        if isinstance(scales := getattr(layer, "scaling", None), dict) and name in scales:
            module = peft_keys.without_wrappers(peft_keys.unwrapped(f"{path}.")[:-1])
            layers[module, path.count(".base_layer")] = layer
            in_force[parameter_path(module, layer)] = scales[name]
    config = config.with_scales(in_force)
    network = model.get_base_model() if hasattr(model, "get_base_model") else model
    return PeftAdapter("the live model", config, tensors, None, unwrap(network), layers)
