"""The result of giving a model another runtime's names."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from .. import _core
from .._text import to_bytes
from ..errors import FormatError, UnsupportedError
from ..metadata import FILES, METADATA, store
from ..model import Model

if TYPE_CHECKING:
    from ..results import Report
    from ..writing import EncodingRule


def _matches(model: Model, pattern: str) -> list[str]:
    """As the core reads a rule: a name with brackets in it still matches itself."""
    return [pattern] if pattern in model else _core.model_names(model._handle, to_bytes(pattern))


@dataclass
class Renamed:
    """A lazy model, and what the report has to say of it."""

    model: Model
    sources: dict[str, str] = field(default_factory=dict)
    """Each tensor's name in the source, where that is another."""
    strays: dict[str, str] = field(default_factory=dict)
    """Tensors that have to be skipped, each with the refusal if it is not."""
    losses: list[str] = field(default_factory=list)
    fallbacks: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._source = self.model

    def rebuild(
        self,
        tensors: Mapping[str, _core.Tensor],
        metadata: Mapping[str, Any],
        files: Mapping[str, bytes],
        is_spent: Callable[[str], bool],
    ) -> Renamed:
        """Replaces the tensors and files, drops the spent metadata keys and adds `metadata`."""
        source = self.model
        handle = _core.model_new(source._handle)
        for key in filter(is_spent, source.metadata):
            _core.model_set(handle, METADATA, to_bytes(key))
        for name in source.files:
            _core.model_set(handle, FILES, to_bytes(name))
        try:
            store(handle, METADATA, metadata)
        except ValueError as error:  # JSON can spell half a character, and UTF-8 cannot
            raise FormatError(f"{source.path}: {error}") from None
        store(handle, FILES, files)
        for name, tensor in tensors.items():
            _core.model_add(handle, to_bytes(name), tensor)
        self.model = Model(handle)
        return self

    def _rules(self, rules: Mapping[Any, str | None]) -> dict[Any, str | None]:
        renames = {old: new for new, old in self.sources.items()}
        adapted: dict[Any, str | None] = {None: rules.get(None)}
        for pattern, encoding in rules.items():
            if pattern is None:
                continue
            old = [renames[name] for name in _matches(self._source, pattern) if name in renames]
            # A pattern that matches nothing at all stays, for the report to mention.
            for name in [*old, *_matches(self.model, pattern)] or [pattern]:
                adapted.setdefault(name, encoding)
        return adapted

    def adapt(self, encoding: EncodingRule) -> EncodingRule:
        """The same choices for the new names. Refuses a stray tensor that they do not skip."""
        if isinstance(encoding, Mapping) and self.sources:
            encoding = self._rules(encoding)
        for name, refusal in self.strays.items():
            choice = encoding(self.model[name]) if callable(encoding) else None
            if (encoding.get(name) if isinstance(encoding, Mapping) else choice) != "skip":
                raise UnsupportedError(refusal)
        return encoding

    def complete(self, report: Report) -> Report:
        """A write's report, as from the source."""
        rows = list(report.tensors)
        for index, row in enumerate(rows):
            if row.name in self.sources:
                old = self._source[self.sources[row.name]]
                rows[index] = replace(row, source_encoding=old.encoding, source_nbytes=old.nbytes)
        return replace(
            report,
            tensors=rows,
            losses=self.losses + report.losses,
            fallbacks=self.fallbacks + report.fallbacks,
        )
