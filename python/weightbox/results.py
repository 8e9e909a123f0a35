"""What conversions, checks and measurements give back."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ._shown import Shown
from .errors import MissingNameError

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from numpy.typing import NDArray
    from pandas import DataFrame

    from . import _core
    from .tensor import Tensor

_Row = TypeVar("_Row")


def notes_of(report: _core.Report, kind: str) -> list[str]:
    return [text for note_kind, text in report[1] if note_kind == kind]


def _known(number: float) -> float | None:
    return None if math.isnan(number) else number


def _all_equal(these: Iterable[Any], those: Iterable[Any]) -> bool:
    return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(these, those, strict=True))


@dataclass(frozen=True)
class TensorReport:
    """What a write did with one tensor."""

    name: str
    source_encoding: str
    encoding: str
    source_nbytes: int
    nbytes: int
    survived: float | None
    """The share of a merged update that is left after re-encoding."""
    expected_error: float | None = None
    """With `size`, an estimate of the KL divergence that its encoding adds."""


@dataclass(frozen=True)
class Report(Shown):
    """What a write did, or with `dry_run` would do."""

    paths: list[str]
    nbytes: int
    """The size of all the files."""
    tensors: list[TensorReport] = field(repr=False)
    fallbacks: list[str]
    """What was stored otherwise than asked."""
    losses: list[str]
    """What the source has and the output does not."""
    notes: list[str]
    dry_run: bool = False

    @classmethod
    def _from_core(cls, report: _core.Report, dry_run: bool = False) -> Report:
        rows = [TensorReport(*row[:5], _known(row[5]), _known(row[6])) for row in report[2]]
        texts = (notes_of(report, kind) for kind in ("fallback", "loss", "info"))
        return cls(
            notes_of(report, "output"),
            report[0],
            rows,
            next(texts),
            next(texts),
            next(texts),
            dry_run,
        )

    def to_pandas(self) -> DataFrame:
        """A row for each tensor: its layer, and the fields of TensorReport."""
        from .display import frames

        return frames.of_report(self)


@dataclass(frozen=True)
class Verification(Shown):
    """The result of `verify`: true if there are no problems."""

    problems: list[str]
    notes: list[str]

    @classmethod
    def _from_core(cls, report: _core.Report) -> Verification:
        return cls(
            notes_of(report, "problem"), [text for kind, text in report[1] if kind != "problem"]
        )

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True, eq=False)
class Stats(Shown):
    """A tensor's statistics. The range, moments and histogram are over its finite values."""

    count: int
    zero_count: int
    nan_count: int
    inf_count: int
    min: float
    max: float
    mean: float
    std: float
    histogram: NDArray[np.int64] = field(repr=False)
    """Counts in bins of equal width from `min` to `max`."""
    kurtosis: float = math.nan
    """The excess, as in SciPy: 0 for a normal distribution, and large for heavy tails."""

    @property
    def zeros(self) -> float:
        """The share of the values that are zero."""
        return self.zero_count / self.count if self.count else 0.0

    @property
    def edges(self) -> NDArray[np.float64]:
        """The edges of the histogram's bins."""
        return np.linspace(self.min, self.max, len(self.histogram) + 1, dtype=np.float64)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Stats):
            return NotImplemented
        return _all_equal(vars(self).values(), vars(other).values())


@dataclass(frozen=True, eq=False)
class Profile(Shown):
    """The result of `Tensor.profile`: three figures for each index along an axis."""

    name: str
    axis: int
    rms: NDArray[np.float64]
    peak: NDArray[np.float64]
    """The largest magnitude."""
    mean: NDArray[np.float64]

    def plot(self) -> Figure:
        """The three as lines, with the largest of each marked."""
        from .display import plots

        return plots.of_profile(self)

    def to_pandas(self) -> DataFrame:
        """A row for each index."""
        from .display import frames

        return frames.of_profile(self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Profile):
            return NotImplemented
        return (self.name, self.axis) == (other.name, other.axis) and _all_equal(
            (self.rms, self.peak, self.mean), (other.rms, other.peak, other.mean)
        )


@dataclass(frozen=True)
class Outlier:
    """One extreme value, which is ``model[name][index]``."""

    name: str
    index: tuple[int, ...]
    value: float
    sigmas: float
    """Its distance from its tensor's mean, in standard deviations. Infinite if it is not finite."""


class Outliers(Shown, list[Outlier]):
    """The result of `outliers`: a list, with the most extreme first."""

    def plot(self) -> Figure:
        """A bar for each, in its module's colour."""
        from .display import plots

        return plots.of_outliers(self)

    def to_pandas(self) -> DataFrame:
        """A row for each: its layer, and the fields of Outlier."""
        from .display import frames

        return frames.of_outliers(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """IPython would otherwise print it as it does any list."""
        printer.text(str(self))


class Spectrum(np.ndarray[Any, np.dtype[np.float64]]):
    """The result of `Tensor.spectrum`: an array of singular values, with a row for each expert.

    Slices of it, and whatever is computed from it, are plain arrays.
    """

    name = ""
    _energy: NDArray[np.float64] | None = None

    @classmethod
    def _of(cls, values: NDArray[np.float64], name: str, squared_norms: Any) -> Spectrum:
        held, whole = np.cumsum(np.square(values), -1), np.asarray(squared_norms)[..., None]
        spectrum = values.view(cls)
        spectrum.name = name
        spectrum._energy = np.divide(held, whole, out=np.ones_like(held), where=whole > held)
        return spectrum

    @property
    def energy(self) -> NDArray[np.float64]:
        """For each rank from 1, the share of the matrix's squared norm that it holds."""
        if self._energy is None:
            raise AttributeError("a copy or a view of a spectrum has no energy: use the original")
        return self._energy

    def plot(self) -> Figure:
        """The values, and the energy up to each rank."""
        from .display import plots

        return plots.of_spectrum(self)

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def __reduce__(self) -> tuple[Any, ...]:
        return (np.ndarray.view, (np.asarray(self), Spectrum), vars(self))

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def _repr_html_(self) -> str | None:
        from .display import html, pages

        return None if self._energy is None else html.render(pages.describe(self))


class _ByName(Shown, Mapping[str, _Row]):
    """A read-only table with a row for each tensor."""

    _rows: dict[str, _Row]

    def __getitem__(self, name: str) -> _Row:
        return self._rows[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} tensors>"

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)


class ModelStats(_ByName[Stats]):
    """The result of `Model.stats`: the Stats of each tensor that can be decoded."""

    def __init__(self, results: Mapping[str, Stats | str]) -> None:
        self._rows = {name: row for name, row in results.items() if isinstance(row, Stats)}
        self.skipped = {name: why for name, why in results.items() if isinstance(why, str)}
        """Why each of the other tensors has none, by name."""

    def __getitem__(self, name: str) -> Stats:
        if name in self.skipped:
            raise MissingNameError(self.skipped[name])
        return self._rows[name]

    def plot(self, *figures: str, lines: bool = False) -> Figure:
        """A map of layers by modules for each figure, or with `lines` a line for each module.

        The figures are "std" and "kurtosis", which are the defaults, "min", "max", "mean", "zeros".
        """
        from .display import plots

        return plots.of_stats(self, figures, lines)

    def to_pandas(self) -> DataFrame:
        """A row for each tensor: its layer, and the numbers of Stats."""
        from .display import frames

        return frames.of_stats(self)


@dataclass(frozen=True)
class TensorDiff:
    """How one tensor differs. The figures are NaN where the values cannot be compared."""

    name: str
    status: str
    """"equal", "changed", "reshaped", "removed" or "added"."""
    max_error: float
    rmse: float
    cosine: float
    relative_error: float = math.nan
    """The norm of the difference over the norm of the first side's tensor."""


class Diff(_ByName[TensorDiff]):
    """The result of `diff`: a TensorDiff for each name in either model."""

    sides = ("a", "b")
    """What was compared, in words."""
    _delta: Callable[[str], Tensor] | None = None

    def __init__(
        self,
        rows: list[TensorDiff],
        sides: tuple[str, str] = sides,
        _delta: Callable[[str], Tensor] | None = None,
    ) -> None:
        self._rows = {row.name: row for row in rows}
        self.sides = sides
        self._delta = _delta

    def worst_first(self) -> list[TensorDiff]:
        """The rows by falling relative error, after those that cannot be compared."""
        return sorted(
            self.values(),
            key=lambda row: (
                not math.isnan(row.relative_error),
                -(_known(row.relative_error) or 0),
            ),
        )

    def delta(self, name: str | None = None) -> Tensor:
        """The second side's tensor less the first's, lazily, in f32.

        The name may be left out if only one tensor was compared.
        """
        if name is None:
            if len(self) != 1:
                raise TypeError(f"delta needs the name of one of the {len(self)} tensors")
            (name,) = self
        if self._delta is None:
            raise ValueError("this Diff has only figures, as one does after pickling: diff again")
        return self._delta(name)

    def __getstate__(self) -> dict[str, Any]:
        """The figures alone, so that a stored result needs neither model."""
        return vars(self) | {"_delta": None}

    @property
    def equal(self) -> bool:
        """Whether both models have the same tensors with the same values."""
        return all(row.status == "equal" for row in self._rows.values())

    def plot(self, *figures: str, lines: bool = False) -> Figure:
        """A map of layers by modules for each figure, or with `lines` a line for each module.

        The figures are "relative_error", which is the default, "rmse" and "max_error".
        """
        from .display import plots

        return plots.of_diff(self, figures, lines)

    def to_pandas(self) -> DataFrame:
        """A row for each tensor: its layer, and the fields of TensorDiff."""
        from .display import frames

        return frames.of_diff(self)
