"""What every kind of adapter offers once its keys are read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol, Self

from ..operations import Add, Change, Entry, LowRank, Operation, Rescale

if TYPE_CHECKING:
    from ..model import Model

REPLACED, RESCALED, ADDED = "replaced", "rescaled", "added to"


class Source(Protocol):
    """An adapter under its own names, which has not yet met a base."""

    @property
    def origin(self) -> str:
        """What messages call it."""

    @property
    def kind(self) -> str: ...

    def pairs(self) -> list[LowRank]:
        """One for each target. A factor is a matrix, or a stack of them for experts."""

    def others(self) -> dict[str, str]:
        """What else it does, by tensor."""

    def with_pairs(self, pairs: list[LowRank]) -> Source:
        """The same, with other factors for each of its `pairs`."""

    def change(self, parent: Model, transpose: bool | None) -> Change:
        """Its operations on an unpacked model. Every key is used, or is an error."""


@dataclass(frozen=True)
class Listed:
    """The part of a `Source` that is nothing but operations under its own names."""

    origin: str
    kind: str
    operations: list[Operation]

    def pairs(self) -> list[LowRank]:
        return [step for step in self.operations if isinstance(step, LowRank)]

    def others(self) -> dict[str, str]:
        words: dict[type, str] = {Rescale: RESCALED, Add: ADDED}
        steps = (step for step in self.operations if not isinstance(step, LowRank | Entry))
        return {step.target: words.get(type(step), REPLACED) for step in steps}

    def with_pairs(self, pairs: list[LowRank]) -> Self:
        new = iter(pairs)
        steps = [next(new) if isinstance(step, LowRank) else step for step in self.operations]
        return replace(self, operations=steps)
