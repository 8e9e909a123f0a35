"""The LoRA that comes nearest to a full fine-tune."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from . import _linalg, _spectrum
from ._encodings import ENCODINGS
from ._running import watched
from ._spread import spread
from .adapters.adapter import Adapter
from .adapters.inheriting import inherited
from .adapters.reading import is_adapter
from .adapters.settings import CLASSIFIERS
from .adapters.targets import Base
from .adapters.values import same_values
from .adapters.view import EMBEDDING, HF_HEAD
from .checking import label, line_up
from .errors import DataError, warn_loss
from .model import Model, opened
from .operations import Copy, LowRank, Operation, Replace
from .roles import role
from .tensor import Tensor, delta
from .writing import as_model, assemble

if TYPE_CHECKING:
    from ._running import Progress
    from ._spread import Executor
    from ._text import PathLike
    from .record import Record

_DEFAULT_RANK = 16
_NAMES_SHOWN = 3
# Whatever their shapes. PEFT cannot wrap BART's positions, nor follow a shared embedding's aliases.
_KEPT_WHOLE = re.compile(r"(?:norm|bias|embed_positions|\bshared)(?:\.weight)?$")


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + (f" and {more:,} more" if more > 0 else "")


def _model(side: Any) -> Model:
    model = as_model(side)
    if is_adapter(model):
        raise DataError(f"{model.path} is an adapter, not a model: to lower its rank, resize it")
    return model


def _holds_weights(tensor: Tensor) -> bool:
    """Whether the core can add to it, which it does in f32."""
    dtype = ENCODINGS[tensor.encoding].dtype
    return dtype is None or ("float" in dtype and dtype != "float64")


def _is_quantized(tensor: Tensor) -> bool:
    return _holds_weights(tensor) and tensor.encoding not in ("f32", "f16", "bf16")


class _Sides:
    """Each tensor before and after the tuning, under the base's names."""

    def __init__(self, origin: str, base: Model, tuned: Model) -> None:
        self.origin, self.base = origin, Base(base, base)
        first, second = line_up(base, tuned)
        self.before = {name: tensor for name, tensor in first.items() if name in base}
        self.after = dict(second)
        self.untying: list[Operation] = []
        self._match_heads(Base(tuned, tuned))

    def _match_heads(self, tuned: Base) -> None:
        """Either side may leave out a head that is its embedding."""
        embedding = self.base.embedding
        if embedding not in self.before or embedding not in self.after:
            return
        stored, given = (
            next(filter(self.base.is_head, side), None) for side in (self.before, self.after)
        )
        if embedding == EMBEDDING and HF_HEAD in self.after:
            raise self._misfit(
                "the tuned model has a head of its own, which the base's GGUF cannot hold: take "
                "the Hugging Face model as the base"
            )
        if stored and not given and tuned.tie and tuned.has_head:
            self.after[stored] = self.after[embedding]
        elif given and not stored and same_values(self.after[given], self.after[embedding]):
            del self.after[given]
        elif given and not stored and self.base.tie:
            self.before[given] = self.before[embedding]
            self.untying.append(Copy(given, embedding))

    def may_be_tied(self, name: str) -> bool:
        """Whether it is the embedding or the head."""
        return name == self.base.embedding or self.base.is_head(name)

    def _may_be_resized(self, name: str) -> bool:
        """Whether it has a row for each token or label."""
        is_output = (
            self.base.follows_vocabulary(name) or f"{name.rpartition('.')[0]}.weight" in CLASSIFIERS
        )
        return is_output and self.before[name].shape[1:] == self.after[name].shape[1:]

    def _misfit(self, problem: str) -> DataError:
        return DataError(f"{self.origin}: the models do not line up, as {problem}")

    def new_and_resized(self) -> list[str]:
        """What only whole tensors can carry. Refuses what no fine-tune would have done."""
        if not self.before.keys() & self.after.keys():
            raise self._misfit("they have no tensor in common")
        for which, side, other in (
            ("base", self.before, self.after),
            ("tuned model", self.after, self.before),
        ):
            lone = [name for name in side if name not in other and role(name).layer is not None]
            if weights := [
                name for name in lone if name.endswith(".weight") or _spectrum.is_stack(side[name])
            ]:
                raise self._misfit(f"only the {which} has {_some(weights)}")
        resized = [
            name
            for name, old in self.before.items()
            if self.after.get(name, old).shape != old.shape
        ]
        for name in resized:
            if not self._may_be_resized(name):
                old, new = self.before[name].shape, self.after[name].shape
                raise self._misfit(f"{name!r} has the shapes {list(old)} and {list(new)}")
        return [*resized, *(name for name in self.after if name not in self.before)]

    def changed(self, whole: list[str]) -> list[str]:
        shared = (name for name in self.before if name in self.after and name not in whole)
        return [name for name in shared if not same_values(self.before[name], self.after[name])]

    def takes_a_pair(self, name: str) -> bool:
        """Whether it is a matrix that PEFT, or for experts llama.cpp, would adapt."""
        tensor, facts = self.before[name], self.base.facts
        module = name.removesuffix(".weight").rpartition(".")[2]
        if tensor.ndim < 2 or _KEPT_WHOLE.search(name) or not _holds_weights(tensor):
            return False
        if _spectrum.is_stack(tensor):
            return True
        is_depthwise = tensor.ndim > 2 and tensor.shape[1] == 1
        is_bare = bool(self.base.config) and not name.endswith(".weight")
        return not (is_depthwise or is_bare or module in (*facts.bypassed, *facts.not_linear))


def _selected(sides: _Sides, changed: list[str], globs: str | Iterable[str] | None) -> list[str]:
    if globs is None:
        return changed
    names = assemble(sides.before)
    chosen: set[str] = set()
    for glob in [globs] if isinstance(globs, str) else globs:
        if not (found := names.select(glob)):
            raise ValueError(f"no tensor's name matches {glob!r}: a glob must match the whole name")
        chosen.update(found)
    if left := [name for name in changed if name not in chosen]:
        warn_loss(f"{sides.origin}: it leaves out the changes of {_some(left)}, as selected")
    return [name for name in changed if name in chosen]


def _warn_of_the_rest(sides: _Sides, paired: list[str], is_packed: bool) -> None:
    if gone := [name for name in sides.before if name not in sides.after]:
        warn_loss(f"{sides.origin}: the tuned model lacks {_some(gone)}, which stay the base's")
    matrices = (side[name] for side in (sides.before, sides.after) for name in paired)
    if is_packed or any(map(_is_quantized, matrices)):
        warn_loss(
            f"{sides.origin}: the change includes the error of quantizing, which can hide a light "
            "fine-tune"
        )


def _checked_rank(rank: int | None, energy: float | None) -> int | None:
    if energy is not None and not 0 < energy <= 1:
        raise ValueError(f"energy is a share above 0 and at most 1, not {energy}")
    if rank is None:
        return _DEFAULT_RANK if energy is None else None
    return _linalg.checked_rank(rank)


def extract_lora(
    base: PathLike | Record | Mapping[str, Any],
    tuned: PathLike | Record | Mapping[str, Any],
    rank: int | None = None,
    *,
    energy: float | None = None,
    select: str | Iterable[str] | None = None,
    threads: int | None = None,
    progress: Progress = None,
    executor: Executor | None = None,
) -> Adapter:
    """The adapter of that rank, 16 by default, that takes `base` nearest to `tuned`.

    With `energy`, each matrix gets the least rank that holds that share of its change's squared
    norm, and `rank`, if given, is a limit. `targets[name].kept` is the share that it holds.

    Changed tensors that are no matrices, new ones and a resized vocabulary are kept whole, and
    `others` lists them. The tuned model's tokenizer and config come along. `select` takes only the
    changes of tensors that match its globs. The rest is as in `diff`.
    """
    work = partial(_spectrum.best_pair, _checked_rank(rank, energy), energy)
    given = opened(base), opened(tuned)
    origin = f"{label(given[1], 'the tuned model')} less {label(given[0], 'its base')}"
    stored = list(map(_model, given))
    base, tuned = (model.unpack() for model in stored)
    sides = _Sides(origin, base, tuned)
    whole = sides.new_and_resized()
    every_change = sides.changed(whole)
    changed = _selected(sides, every_change, select)
    paired = list(filter(sides.takes_a_pair, changed))
    if not paired:
        which = "matrix" if select is None else "selected matrix"
        raise DataError(f"{origin}: no {which} has changed, so there is no LoRA to extract")
    _warn_of_the_rest(sides, paired, is_packed=stored != [base, tuned])
    whole += [name for name in changed if not sides.takes_a_pair(name)]
    untying = sides.untying if any(map(sides.may_be_tied, [*whole, *paired])) else []
    operations = [*untying, *(Replace(name, sides.after[name]) for name in whole)]
    keeps_tie = any(map(sides.may_be_tied, set(every_change) - set(changed)))
    entries = inherited(origin, sides.base, tuned, operations, keeps_tie)

    changes = [delta(sides.before[name], sides.after[name], name) for name in paired]
    with watched("extract", threads, progress) as run:
        found = spread(work, changes, [change.nbytes for change in changes], run, executor)
    cuts = dict(zip(paired, found, strict=True))
    operations += [LowRank(name, cut.a, cut.b) for name, cut in cuts.items()]
    kept = {name: cut.energy for name, cut in cuts.items()}
    return Adapter._from_operations([*operations, *entries], base, origin, kept)
