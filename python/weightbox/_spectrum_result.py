"""Singular values as an array that can show itself."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ._shown import Shown

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from numpy.typing import NDArray


class Spectrum(np.ndarray[Any, np.dtype[np.float64]]):
    """The result of `Tensor.spectrum`: an array of singular values, with a row for each expert.

    Slices of it, and whatever is computed from it, are plain arrays.
    """

    name = ""
    _squared_norms: NDArray[np.float64] | None = None

    @classmethod
    def _of(cls, values: NDArray[np.float64], name: str, squared_norms: Any) -> Spectrum:
        spectrum = values.view(cls)
        spectrum.name, spectrum._squared_norms = name, np.asarray(squared_norms)
        return spectrum

    @property
    def energy(self) -> NDArray[np.float64]:
        """For each rank from 1, the share of the matrix's squared norm that it holds."""
        if self._squared_norms is None:
            raise ValueError("this array is only made from a spectrum: take the spectrum again")
        held, whole = np.cumsum(np.square(self), -1), self._squared_norms[..., None]
        return np.minimum(np.divide(held, whole, out=np.ones_like(held), where=whole > 0), 1)

    def plot(self) -> Figure:
        """The values, and the energy up to each rank."""
        from .display import plots

        return plots.of_spectrum(self)

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def __reduce__(self) -> tuple[Any, ...]:
        if self._squared_norms is None:
            return (np.asarray, (np.asarray(self),))
        return (self._of, (np.asarray(self), self.name, self._squared_norms))

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def _repr_html_(self) -> str | None:
        return None if self._squared_norms is None else Shown._repr_html_(self)  # type: ignore[arg-type]
