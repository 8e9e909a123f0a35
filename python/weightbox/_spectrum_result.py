"""Singular values as an array that can show itself."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from numpy.typing import NDArray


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
