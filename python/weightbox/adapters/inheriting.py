"""What an extracted adapter takes from the tuned model besides weights."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .. import _core
from ..errors import warn_loss
from ..model import Model
from ..operations import Change, Copy, Operation, Replace, SetFile, SetMetadata
from ..writing import save
from .applying import applied
from .settings import Settings
from .targets import Base, config_of
from .view import has_gguf_names

_CONFIG, _TIED = "config.json", "tie_word_embeddings"
# Keys of a config that do not change what the layers compute, or that an adapter's weights tell.
_HARMLESS = (
    *("_name_or_path", "_version", "dtype", "use_cache", "_token_id", "dropout", "_pdrop"),
    *("architectures", "id2label", "label2id", "vocab_size", _TIED),
)


def _config_steps(
    base: Base, tuned: Model, steps: list[Operation], keeps_tie: bool
) -> list[Operation]:
    """The tuned model's own config, or else the base's with what the steps have changed."""
    own = {} if has_gguf_names(tuned) else config_of(tuned)
    misstates_tie = keeps_tie and own.get(_TIED) != base.config.get(_TIED)
    if base.config and own and not misstates_tie:
        return [SetFile(_CONFIG, tuned.files[_CONFIG])] if own != base.config else []
    settings = Settings(base)
    for step in steps:
        if isinstance(step, Copy):
            settings.untie()
        elif isinstance(step, Replace) and step.target == base.embedding:
            settings.resize_vocabulary(len(base.model[step.target]), len(step.values))
    return settings.operations()


def _with_tokenizer(base: Model, tuned: Model, steps: list[Operation]) -> Model:
    """The core knows how one tokenizer goes over another, and takes the newer from a file."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tokenizer.hk")
        save(path, Model(_core.model_new(tuned._handle)))
        return applied(base, Change(steps, tokenizer=path), {})


def _edits(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    keys = dict.fromkeys([*after, *before])
    return ((key, after.get(key)) for key in keys if after.get(key) != before.get(key))


def _hyperparameters(model: Model) -> dict[str, Any]:
    prefix = f"{model.metadata.get('general.architecture')}."
    own = {key: model.metadata[key] for key in model.metadata if key.startswith(prefix)}
    return {
        key: value for key, value in (config_of(model) | own).items() if not key.endswith(_HARMLESS)
    }


def inherited(
    origin: str, base: Base, tuned: Model, steps: list[Operation], keeps_tie: bool
) -> list[Operation]:
    """The edits of files and metadata that go with `steps`, which hold any resized tensors.

    `keeps_tie` says that a change of the embedding or the head was left out, so that the tuned
    model's word on their tie does not hold.
    """
    before, after = _hyperparameters(base.model), _hyperparameters(tuned)
    if differing := [key for key in after if before.get(key, after[key]) != after[key]]:
        warn_loss(
            f"{origin}: the models differ in {', '.join(differing)}, which PEFT and llama.cpp take "
            "from the base and not from an adapter"
        )
    config_steps = _config_steps(base, tuned, steps, keeps_tie)
    result = _with_tokenizer(base.model, tuned, [*steps, *config_steps])
    return [
        *(SetFile(*edit) for edit in _edits(base.model.files, result.files)),
        *(SetMetadata(*edit) for edit in _edits(base.model.metadata, result.metadata)),
    ]
