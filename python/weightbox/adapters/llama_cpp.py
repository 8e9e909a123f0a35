"""llama.cpp's adapter files: GGUFs of low-rank pairs, for its --lora option."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import (
    DataError,
    Error,
    FormatError,
    MissingNameError,
    UnsupportedError,
    advise,
    warn_loss,
)
from ..model import Model
from ..operations import Change, Entry, LowRank, Operation
from ..writing import save
from .facts import llama_cpp_cannot_adapt
from .gathering import gathered, scaled_factors, sources
from .locations import Locations, Pair, Updates
from .peft_config import APPEND_DELTA
from .source import Listed
from .values import as_written, is_frozen_copy
from .view import EMBEDDING, HEAD

if TYPE_CHECKING:
    from .._text import PathLike

_ALPHA = "adapter.lora.alpha"
_UNHELD = {
    "Rescale": "DoRA's rescaling",
    "Add": "a full update, such as a bias",
    "Copy": "the untied copy",
    "Remove": "the removal",
    "ReplaceRows": "replaced rows",
}


def _is_one_row(name: str) -> bool:
    """Whether it is the gate of a shared expert, a matrix that GGUF stores as a vector."""
    return name.endswith(".ffn_gate_inp_shexp.weight")


class _Runtime:
    """A base as llama.cpp holds it."""

    def __init__(self, base: Model) -> None:
        self.locations = Locations(base, "gguf")
        self.tensors = self.locations.addresses
        self.architecture = self.tensors.metadata.get("general.architecture")
        if not isinstance(self.architecture, str):
            raise FormatError(f"{base.path}: 'general.architecture' must be a string")

    def why_not_run(self, name: str) -> str | None:
        """Why llama.cpp would ignore a pair for this tensor, or abort on it."""
        role = name.split(".")[-2:][0]
        if self.tensors[name].ndim not in (2, 3) and not _is_one_row(name):
            return "it is not a matrix"
        if role in llama_cpp_cannot_adapt(self.architecture):
            return f"llama.cpp's {self.architecture} cannot adapt {role}"
        if name == EMBEDDING and HEAD not in self.tensors:
            return "llama.cpp cannot adapt an embedding that also serves as the head"
        return None


# Importing


def _read_alpha(adapter: Model) -> float:
    metadata = adapter.metadata
    if metadata.get("general.type") != "adapter":
        problem = (
            f"{adapter.path} is not a llama.cpp adapter: a whole model goes into a history with"
        )
        raise UnsupportedError(advise(problem, APPEND_DELTA))
    if (kind := metadata.get("adapter.type")) != "lora":
        raise UnsupportedError(f"{adapter.path}: its adapter.type is {kind!r:.80}, not 'lora'")
    if any(key.startswith("adapter.alora.") for key in metadata):
        raise UnsupportedError(
            f"{adapter.path}: an aLoRA applies only after its invocation tokens, so it cannot be "
            "added to the weights"
        )
    alpha = metadata.get(_ALPHA, 0)
    if type(alpha) not in (int, float) or not 0 <= alpha < np.inf:
        raise FormatError(
            f"{adapter.path}: {_ALPHA!r} must be a number from 0 up, not {alpha!r:.80}"
        )
    return float(alpha)


def _read_pair(adapter: Model, name: str, alpha: float) -> LowRank:
    a, b = (adapter.get(f"{name}.lora_{side}") for side in "ab")
    if a is None or b is None or a.ndim != b.ndim or a.ndim not in (2, 3) or not a.size:
        raise FormatError(f"{adapter.path}: {name!r} needs both lora_a and lora_b, as matrices")
    # An embedding is looked up, so its lora_a has a row for each token.
    left, right = (a.numpy(), b.numpy().T) if name == EMBEDDING else (b.numpy(), a.numpy())
    if right.shape[:-1] != (*left.shape[:-2], left.shape[-1]):
        raise DataError(
            f"{adapter.path}: the factors of {name!r} have the shapes {list(a.shape)} and "
            f"{list(b.shape)}, which make no product"
        )
    return LowRank(name, right, left, alpha / left.shape[-1] if alpha else 1.0)


def read(adapter: Model) -> LlamaCpp:
    alpha = _read_alpha(adapter)
    for name in adapter:
        if not name.endswith((".lora_a", ".lora_b")):
            raise UnsupportedError(
                f"{adapter.path}: tensor {name!r} is no low-rank factor, and llama.cpp does not "
                "apply it: append the PEFT folder that the file was made from"
            )
    names = dict.fromkeys(name.rpartition(".")[0] for name in adapter)
    pairs: list[Operation] = [_read_pair(adapter, name, alpha) for name in names]
    return LlamaCpp(adapter.path, "llama.cpp", pairs, adapter.metadata.get("general.architecture"))


@dataclass(frozen=True)
class LlamaCpp(Listed):
    architecture: object

    def _fitted(self, step: LowRank, runtime: _Runtime) -> Pair:
        stored = runtime.tensors[step.target].shape
        shape = (1, *stored) if len(stored) == 1 else stored
        left, right = step.b, step.a
        if (*left.shape[:-1], right.shape[-1]) != shape:
            raise DataError(
                f"{self.origin}: the factors of {step.target!r} have the shapes "
                f"{list(right.shape)} and {list(left.shape)}, but "
                f"{runtime.locations.first(step.target)!r} gives it {list(shape)}: it was trained "
                "on another model"
            )
        if len(stored) == 1:
            left, right = right.T, left.T
        return (left, right) if len(shape) == 3 else (left[None], right[None])

    def change(self, parent: Model, transpose: bool | None) -> Change:
        """For a base with either kind of name."""
        if transpose:
            raise ValueError("a llama.cpp adapter needs neither config nor transpose")
        runtime = _Runtime(parent)
        if self.architecture != runtime.architecture:
            raise UnsupportedError(
                f"{self.origin} is an adapter for {self.architecture!r:.80}, and the base is "
                f"{runtime.architecture!r}"
            )
        updates = Updates(runtime.locations)
        for step in self.pairs():
            name = step.target
            if name not in runtime.tensors:
                raise MissingNameError(
                    f"{self.origin}: {name!r} matches no tensor of {parent.path}"
                )
            if why := runtime.why_not_run(name):
                raise UnsupportedError(f"{self.origin}: it has a pair for {name!r}, but {why}")
            updates.add(name, self._fitted(step, runtime), step.scale, transposed=False)
        return Change(list(updates.operations()))


# Exporting


def _trains_whole_modules(change: Change) -> bool:
    """Whether more than the layers under its pairs may have been trained, for all that is known."""
    notes = change.details.get("peft") if isinstance(change.details, dict) else None
    config = notes.get("config") if isinstance(notes, dict) else None
    return not isinstance(config, dict) or bool(config.get("modules_to_save"))


def _updates(origin: str, change: Change, base: Model) -> dict[str, list[Pair]]:
    updates: dict[str, list[Pair]] = {}
    adapted = {step.target for step in change.operations if isinstance(step, LowRank)}
    may_be_frozen = adapted if _trains_whole_modules(change) else base
    for step in change.operations:
        if isinstance(step, LowRank) and step.target in base:
            updates.setdefault(step.target, []).append(scaled_factors(step, base))
        elif not isinstance(step, Entry) and not (
            step.target in may_be_frozen and is_frozen_copy(step, base)
        ):
            what = _UNHELD.get(type(step).__name__, "a replacement")
            raise UnsupportedError(
                f"{origin}: a llama.cpp adapter holds only low-rank pairs, not {what} of "
                f"{step.target!r}: merge the generation into a GGUF instead"
            )
    if not updates:
        raise UnsupportedError(f"{origin} updates no tensor, so it makes no adapter")
    return updates


def _pairs(origin: str, updates: dict[str, list[Pair]], runtime: _Runtime) -> dict[str, Any]:
    tensors: dict[str, Any] = {}
    whys: dict[str, str | None] = {}
    for name, tensor in runtime.tensors.items():
        if updated := updates.keys() & sources(runtime.locations, name):
            whys |= {source: whys.get(source) or runtime.why_not_run(name) for source in updated}
            left, right = gathered(runtime.locations, name, updates)
            if tensor.ndim == 1:
                left, right = right.T, left.T
            pair = (left, right.T) if name == EMBEDDING else (right, left)
            tensors[f"{name}.lora_a"], tensors[f"{name}.lora_b"] = pair
    for target in updates:
        if why := whys.get(target, "it has no GGUF name"):
            raise UnsupportedError(
                f"{origin}: a llama.cpp adapter cannot hold the update of {target!r}, as {why}: "
                "merge the generation into a GGUF instead"
            )
    return tensors


def _settings(model: Model) -> dict[str, Any]:
    """What llama.cpp takes from a model's own GGUF, whichever adapter it runs."""
    converted = as_written(model, "gguf")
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
    origin: str, change: Change, base: Model, tuned: Model, dst: PathLike, options: dict[str, Any]
) -> None:
    """Writes a change of `base` as an adapter for the GGUF of that base.

    The file has one alpha for all of its pairs, so each scale goes into B and the alpha is zero.
    """
    runtime = _Runtime(base)
    metadata = {
        "general.architecture": runtime.architecture,
        "general.type": "adapter",
        "adapter.type": "lora",
        _ALPHA: np.float32(0),
    }
    save(dst, _pairs(origin, _updates(origin, change, base), runtime), metadata, **options)
    entries = [step for step in change.operations if isinstance(step, Entry)]
    if changed := entries and _changed_settings(entries, base, tuned):
        warn_loss(
            f"{origin} also changes {', '.join(changed)}, which llama.cpp takes from the base and "
            "not from an adapter: merge the generation into a GGUF to keep that"
        )
