"""The changes to config.json and GGUF metadata that must follow a change of tensors."""

from __future__ import annotations

import copy
import json
from typing import Any

from ..operations import Operation, SetFile, SetMetadata
from .targets import Base

CLASSIFIERS = ("score.weight", "classifier.weight", "classifier.out_proj.weight")


class Settings:
    """Collects edits to a base's settings."""

    def __init__(self, base: Base) -> None:
        self._base, self._config = base, copy.deepcopy(base.config)
        self._operations: list[Operation] = []

    def _text_part(self) -> dict[str, Any]:
        """A multimodal model keeps its language model's settings apart."""
        inner = self._config.get("text_config")
        return inner if isinstance(inner, dict) else self._config

    def untie(self) -> None:
        self._config["tie_word_embeddings"] = self._text_part()["tie_word_embeddings"] = False

    def resize_vocabulary(self, before: int, rows: int) -> None:
        """For an embedding that had `before` rows. Some have a few more than vocab_size."""
        stated = self._text_part().get("vocab_size")
        size = rows - (before - stated if type(stated) is int and 0 < stated < before else 0)
        self._text_part()["vocab_size"] = size
        if "vocab_size" in self._config:
            self._config["vocab_size"] = size
        if self._config.get("share_encoder_decoder_embeddings"):  # Marian says it twice
            self._config["decoder_vocab_size"] = size
        metadata = self._base.model.metadata
        if (key := f"{metadata.get('general.architecture')}.vocab_size") in metadata:
            self._operations.append(SetMetadata(key, rows))

    def set_classifier(self, labels: int, network: Any) -> None:
        """Makes the config describe a classifier's outputs, with a live model's own names."""
        names = getattr(getattr(network, "config", None), "id2label", None)
        if isinstance(names, dict) and len(names) == labels:
            self._config["architectures"] = [type(network).__name__]
        elif len(self._config.get("id2label") or range(2)) == labels:
            return
        else:
            names = {index: f"LABEL_{index}" for index in range(labels)}
        self._config["id2label"] = {str(index): name for index, name in names.items()}
        self._config["label2id"] = {name: int(index) for index, name in names.items()}
        for older in self._config.keys() & {"num_labels", "_num_labels"}:
            self._config[older] = labels

    def operations(self) -> list[Operation]:
        if not self._base.config or self._config == self._base.config:
            return self._operations
        text = json.dumps(self._config, indent=2) + "\n"
        return [*self._operations, SetFile("config.json", text.encode())]
