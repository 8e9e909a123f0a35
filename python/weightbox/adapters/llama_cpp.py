"""llama.cpp's adapter files: GGUFs of low-rank pairs, for its --lora option."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from ..architectures import Location, rename, runtime_places
from ..architectures.fields import Fields
from ..architectures.table import EMBEDDING, HEAD
from ..errors import Error, FormatError, MissingNameError, UnsupportedError, advise, warn_loss
from ..model import Model, open
from ..operations import Change, Entry, LowRank, Operation
from ..tensor import Tensor, as_tensor
from ..writing import save
from .peft_config import APPEND_DELTA

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .._text import PathLike

_ALPHA = "adapter.lora.alpha"
_UNHELD = {
    "Rescale": "DoRA's rescaling",
    "Add": "a full update, such as a bias",
    "Copy": "the untied copy",
    "Remove": "the removal",
    "ReplaceRows": "replaced rows",
}


def _why_not_run(name: str, tensor: Tensor, tied: bool) -> str | None:
    """Why llama.cpp would ignore a pair for this tensor, or abort on it."""
    if tensor.ndim != 2:
        return "it is not a matrix"
    if name == "position_embd.weight":
        return "llama.cpp does not adapt position embeddings"
    if name == EMBEDDING and tied:
        return "llama.cpp cannot adapt an embedding that also serves as the head"
    return None


def _read_alpha(adapter: Model, architecture: str) -> float:
    metadata = Fields(adapter.metadata, adapter.path)
    if metadata.values.get("general.type") != "adapter":
        raise UnsupportedError(
            advise(
                f"{adapter.path} is not a llama.cpp adapter: a whole model goes in with",
                APPEND_DELTA,
            )
        )
    if (kind := metadata.get("adapter.type", str)) != "lora":
        raise UnsupportedError(f"{adapter.path}: its adapter.type is {kind!r}, not 'lora'")
    if any(key.startswith("adapter.alora.") for key in metadata.values):
        raise UnsupportedError(
            f"{adapter.path}: an aLoRA applies only after its invocation tokens, so it cannot be "
            "added to the weights"
        )
    if (own := metadata.get("general.architecture", str)) != architecture:
        raise UnsupportedError(
            f"{adapter.path} is an adapter for {own!r}, and the base is {architecture!r}"
        )
    return metadata.real(_ALPHA) if metadata.values.get(_ALPHA) else 0.0


def _read_pair(adapter: Model, name: str) -> tuple[_core.Tensor, _core.Tensor]:
    """As A and B of an [out, in] matrix."""
    a, b = (adapter.get(f"{name}.lora_{side}") for side in "ab")
    if a is None or b is None or a.ndim != 2 or b.ndim != 2 or not a.size:
        raise FormatError(f"{adapter.path}: {name!r} needs both lora_a and lora_b, as matrices")
    # An embedding is looked up, so its lora_a has a row for each token.
    return (_core.tensor_transpose(b), a) if name == EMBEDDING else (a, b)


def to_change(path: PathLike, base: Model) -> Change:
    """The operations of an adapter file, for a base with either kind of name."""
    adapter = open(path)
    architecture, places = runtime_places(base)
    alpha = _read_alpha(adapter, architecture)
    targets = {place.name: target for target, place in places.items()}
    for name in adapter:
        if not name.endswith((".lora_a", ".lora_b")):
            raise UnsupportedError(
                f"{adapter.path}: tensor {name!r} is no low-rank factor, and llama.cpp does not "
                "apply it: append the PEFT folder that the file was made from"
            )
    operations: list[Operation] = []
    for name in dict.fromkeys(name.rpartition(".")[0] for name in adapter):
        if name not in targets:
            raise MissingNameError(f"{adapter.path}: {name!r} matches no tensor of {base.path}")
        target = targets[name]
        if why := _why_not_run(name, base[target], HEAD not in targets):
            raise UnsupportedError(f"{adapter.path}: it has a pair for {name!r}, but {why}")
        (a, b), place = _read_pair(adapter, name), places[target]
        if place.rows is not None and len(place.rows) == b.shape[0]:  # or the core refuses it
            b = place.to_hf(b)
        scale = alpha / a.shape[0] if alpha else 1.0
        operations.append(LowRank(target, a, b, scale, place.transposed))
    return Change(operations)


def _factors(update: LowRank, place: Location) -> tuple[NDArray[Any], NDArray[Any]]:
    """A and B of the tensor as llama.cpp holds it, with the scale in B."""
    a, b = (Tensor(as_tensor(factor)).dequantize() for factor in (update.a, update.b))
    a, b = a.reshape(len(a), -1), b.reshape(len(b), -1)
    if update.transposed != place.transposed:
        a, b = b.T, a.T
    b = (b * np.float64(update.scale)).astype(np.float32)
    return a, b if place.rows is None else b[place.rows]


def _settings(model: Model) -> dict[str, Any]:
    """What llama.cpp takes from a model's own GGUF, whichever adapter it runs."""
    converted = rename(model, "gguf", "gguf", None).model
    keys = {key: value for key, value in converted.metadata.items() if not key.startswith("hf.")}
    return keys | dict(converted.files)


def _changed_settings(entries: list[Entry], base: Model, tuned: Model) -> list[str]:
    """A tokenizer that was only saved again has other bytes, but means the same."""
    try:
        before, after = _settings(base), _settings(tuned)
    except Error:  # it cannot be converted, so any change of its files may matter
        return [entry.target for entry in entries]
    return [key for key in after | before if before.get(key) != after.get(key)]


def write(
    origin: str,
    operations: Sequence[Operation],
    base: Model,
    tuned: Model,
    dst: PathLike,
    options: dict[str, Any],
) -> None:
    """Writes operations on `base` as an adapter for the GGUF of that base.

    The file has one alpha for all of its pairs, so each scale goes into B and the alpha is zero.
    """
    architecture, places = runtime_places(base)
    tied = all(place.name != HEAD for place in places.values())
    pairs: dict[str, list[tuple[NDArray[Any], NDArray[Any]]]] = {}
    entries = [step for step in operations if isinstance(step, Entry)]
    for update in (step for step in operations if not isinstance(step, Entry)):
        if not isinstance(update, LowRank):
            what = _UNHELD.get(type(update).__name__, "a replacement")
            raise UnsupportedError(
                f"{origin}: a llama.cpp adapter holds only low-rank pairs, not {what} of "
                f"{update.target!r}: merge the generation into a GGUF instead"
            )
        place = places.get(update.target)
        why = _why_not_run(place.name, base[update.target], tied) if place else None
        if place is None or why:
            raise UnsupportedError(
                f"{origin}: a llama.cpp adapter cannot hold the update of {update.target!r}, as "
                f"{why or 'it has no GGUF name'}: merge the generation into a GGUF instead"
            )
        pairs.setdefault(place.name, []).append(_factors(update, place))
    if not pairs:
        raise UnsupportedError(f"{origin} changes no tensor, so it makes no adapter")
    tensors = {}
    for name, found in pairs.items():
        a, b = np.vstack([a for a, _ in found]), np.hstack([b for _, b in found])
        tensors[f"{name}.lora_a"], tensors[f"{name}.lora_b"] = (
            (b, a.T) if name == EMBEDDING else (a, b)
        )
    metadata = {
        "general.architecture": architecture,
        "general.type": "adapter",
        "adapter.type": "lora",
        _ALPHA: np.float32(0),
    }
    save(dst, tensors, metadata, **options)
    if changed := entries and _changed_settings(entries, base, tuned):
        warn_loss(
            f"{origin} also changes {', '.join(changed)}, which llama.cpp takes from the base and "
            "not from an adapter: merge the generation into a GGUF to keep that"
        )
