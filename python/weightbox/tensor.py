"""One tensor: views of its bytes, decoding, and making one from an array."""

from __future__ import annotations

import hashlib
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from . import _core, _indexing, _spectrum, _views
from ._encodings import BY_DTYPE, ENCODINGS, float_target, numpy_dtype
from ._optional import need
from ._running import quiet
from ._shown import Shown
from ._text import to_bytes
from .errors import UnsupportedError
from .results import Outlier, Outliers, Profile, Spectrum, Stats
from .roles import Role, role

if TYPE_CHECKING:
    import torch
    from matplotlib.figure import Figure
    from numpy.typing import DTypeLike, NDArray

    from ._origin import Origin

_UINT8 = np.dtype(np.uint8)
_DATA, _SCALES, _RESIDUAL = range(3)
_ROWS_AT_ONCE = 1 << 20  # elements, when iterating


def _stream(tensor: _core.Tensor, stream: int, writable: bool = False) -> NDArray[np.uint8]:
    view = _core.tensor_view(tensor, stream, _UINT8, writable, quiet())
    return _stream(_core.tensor_load(tensor, quiet()), stream) if view is None else view


def _is_empty_slice(key: Any) -> bool:
    """Dask takes one to learn the dtype, which should not set off the checking of checksums."""
    first = key[0] if isinstance(key, tuple) and key else key
    return isinstance(first, slice) and first == slice(0, 0)


def measure(tensor: _core.Tensor, bins: int, run: _core.Run) -> Stats:
    if bins < 0:
        raise ValueError(f"bins cannot be negative, as {bins} is")
    histogram = np.zeros(bins, np.uint64)
    found = _core.tensor_stats(tensor, histogram, run)
    return Stats(*found[:8], histogram.astype(np.int64), found[8])


def find_outliers(tensor: _core.Tensor, k: int, run: _core.Run) -> Outliers:
    if operator.index(k) < 0:
        raise ValueError(f"k cannot be negative, as {k} is")
    found = _core.tensor_outliers(tensor, min(k, tensor.size), run)
    return Outliers(Outlier(tensor.name, tuple(index), *figures) for index, *figures in found)


class Tensor(_core.Tensor, Shown):
    """A read-only tensor in some encoding. Get one from a Model, `quantize` or `from_bytes`."""

    __slots__ = ("__weakref__", "_made_by", "_origin")

    def __init__(self, handle: _core.Tensor, origin: Origin | None = None, /) -> None:
        self._origin = origin
        self._made_by: tuple[Callable[..., Tensor], tuple[Any, ...]] | None = None

    @classmethod
    def from_bytes(cls, data: Any, encoding: str, shape: Iterable[int] | int) -> Tensor:
        """A tensor over stored bytes (any contiguous buffer), without copying them."""
        if isinstance(data, np.ndarray):
            if not data.flags.c_contiguous:
                raise ValueError("the data must be C-contiguous: see numpy.ascontiguousarray")
            data = data.reshape(-1).view(np.uint8)
        return cls(
            _core.tensor_wrap(
                data, encoding, tuple(shape) if isinstance(shape, Iterable) else (shape,)
            )
        )

    @property
    def role(self) -> Role:
        """What its name says of it: its module, layer and expert."""
        return role(self.name)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of `numpy()`: a dense type's own, and float32 for the rest."""
        return numpy_dtype(ENCODINGS[self.encoding].dtype or "float32")

    @property
    def raw(self) -> NDArray[np.uint8]:
        """The stored bytes, read-only and not copied."""
        return _stream(self, _DATA)

    @property
    def raw_scales(self) -> NDArray[np.uint8]:
        """The bytes of HK's scale stream; empty if there is none."""
        return _stream(self, _SCALES)

    @property
    def raw_residual(self) -> NDArray[np.uint8]:
        """The bytes of HK's residual stream; empty if there is none."""
        return _stream(self, _RESIDUAL)

    def _dense(self) -> _core.Tensor | None:
        """The tensor whose bytes are this one's values in C order, if its type is a dense one."""
        if ENCODINGS[self.encoding].dtype is None:
            return None
        return (
            self
            if self.layout == "row_major"
            else _core.tensor_encode(self, self.encoding, False, False, quiet())
        )

    def _typed(self, raw: NDArray[np.uint8]) -> NDArray[Any]:
        return raw.view(self.dtype).reshape(self.shape)

    def numpy(self) -> NDArray[Any]:
        """A read-only view of a dense tensor, with no copy. Any other is decoded to float32."""
        dense = self._dense()
        return self.dequantize() if dense is None else self._typed(_stream(dense, _DATA))

    def dequantize(
        self,
        dtype: DTypeLike = "float32",
        out: NDArray[Any] | None = None,
        threads: int | None = None,
    ) -> NDArray[Any]:
        """The values as float32, float16 or bfloat16, in a new array or in `out`.

        `out` must be C-contiguous, with the tensor's shape and that dtype. Values beyond the range
        of float16 become infinities, as in NumPy.
        """
        encoding, target = float_target(dtype)
        return _core.tensor_read(self, 0, None, encoding, target, out, quiet(threads))

    def torch(self) -> torch.Tensor:
        """A torch tensor that is safe to write to: mapped pages are copied only when written."""
        torch = need("torch", "Tensor.torch()")
        dense = self._dense()
        if dense is None:
            return torch.from_numpy(self.dequantize())
        dtype = getattr(torch, str(ENCODINGS[self.encoding].dtype))
        if self.size == 0:
            return torch.empty(self.shape, dtype=dtype)
        raw = _stream(_core.tensor_private_copy(dense, quiet()), _DATA, writable=True)
        return torch.from_numpy(raw).view(dtype).reshape(self.shape)

    def take(self, rows: Any) -> Tensor:
        """A lazy tensor of these entries of the first axis: integers, a slice or a mask."""
        numbers = _views.row_numbers(rows, self.shape)
        return _view(_core.tensor_take_rows(self, numbers), Tensor.take, self, numbers)

    @overload
    def transpose(self) -> Tensor: ...
    @overload
    def transpose(self, axes: Any, /, *more: int) -> NDArray[Any]: ...
    def transpose(self, *axes: Any) -> Tensor | NDArray[Any]:
        """A lazy transposition of a matrix. A dense one keeps its type, and any other becomes f32.

        With axes, which is how NumPy's own functions call it, it transposes `numpy()`.
        """
        if axes:
            return self.numpy().transpose(*axes)
        return _view(_core.tensor_transpose(self), Tensor.transpose, self)

    def reshape(self, shape: Iterable[int] | int, *more: int) -> Tensor:
        """A lazy tensor of that shape, in which one length may be -1.

        Blocks stay as they are if the new rows hold whole ones, and otherwise become f32.
        """
        lengths = _views.whole_shape((shape, *more) if more else shape, self.size)
        return _view(_core.tensor_reshape(self, lengths), Tensor.reshape, self, lengths)

    def stats(self, bins: int = 64, threads: int | None = None) -> Stats:
        """Range, moments, counts and a histogram, computed from the stored bytes."""
        return measure(self, bins, quiet(threads))

    def profile(self, axis: int, threads: int | None = None) -> Profile:
        """The rms, peak and mean for each index along an axis: of a matrix's rows if it is 0.

        NaN and infinities spread as in NumPy.
        """
        rms, peak, mean = _core.tensor_profile(self, axis, np.dtype(np.float64), quiet(threads))
        return Profile(self.name, axis % self.ndim, rms, peak, mean)

    def outliers(self, k: int = 20, threads: int | None = None) -> Outliers:
        """The k values that are furthest from the mean. Any NaN and infinities come first."""
        return find_outliers(self, k, quiet(threads))

    def spectrum(self, k: int | None = None, threads: int | None = None) -> Spectrum:
        """The k largest singular values, or all, largest first.

        A convolution counts as [shape[0], the rest], and a stack of experts gives a row for each.
        `threads` is for decoding: NumPy's linear algebra has its own.
        """
        return _spectrum.spectrum(self, k, quiet(threads))

    def plot(self, bins: int = 128) -> Figure:
        """A histogram and a picture of all the values, with the most extreme one labelled."""
        from .display import plots

        return plots.of_tensor(self, bins)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        is_view = ENCODINGS[self.encoding].dtype is not None
        if copy is False and not (is_view and (dtype is None or np.dtype(dtype) == self.dtype)):
            raise ValueError(f"a {self.encoding} tensor cannot give that array without a copy")
        values = self.numpy()
        return values.astype(values.dtype if dtype is None else dtype, copy=bool(copy) and is_view)

    def __getitem__(self, key: Any) -> Any:
        """NumPy indexing. Only the rows that it needs are decoded."""
        dense, dtype, run = self._dense(), self.dtype, quiet()
        if (
            dense is not None
            and not _is_empty_slice(key)
            and (raw := _core.tensor_view(dense, _DATA, _UINT8, False, run)) is not None
        ):
            return self._typed(raw)[key]

        def read(first: int, out: NDArray[Any]) -> None:
            if dense is None:
                _core.tensor_read(self, first, out.shape, "f32", dtype, out, run)
            else:
                _core.tensor_read_bytes(dense, first * dtype.itemsize, out.shape, dtype, out, run)

        return _indexing.take(read, self.shape, dtype, key)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a tensor of shape () has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        step = max(1, _ROWS_AT_ONCE * len(self) // max(self.size, 1))
        for start in range(0, len(self), step):
            yield from self[start : start + step]

    def __repr__(self) -> str:
        return f"<Tensor {self.name!r} {self.encoding} {list(self.shape)}>"

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        if self._origin is not None:
            return (self._origin.token(), self.name)
        if self._made_by is not None:
            function, arguments = self._made_by
            return (function.__name__, _token(arguments))
        streams = (self.raw, self.raw_scales, self.raw_residual)
        return (self.encoding, self.shape, *(hashlib.sha256(s.data).digest() for s in streams))

    def __reduce__(self) -> tuple[Any, ...]:
        if self._origin is not None:
            return (self._origin.tensor, (self.name,))
        if self._made_by is not None:
            return self._made_by
        if self.raw.size != self.nbytes:
            raise UnsupportedError(f"save a {self.encoding} tensor to a file before pickling it")
        return (Tensor.from_bytes, (self.raw.tobytes(), self.encoding, self.shape))


def _view(handle: _core.Tensor, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """It pickles as the call that made it."""
    tensor = Tensor(handle)
    tensor._made_by = (function, arguments)
    return tensor


def _token(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        return argument.__dask_tokenize__()
    if isinstance(argument, np.ndarray):
        return hashlib.sha256(argument.data).digest()
    return tuple(map(_token, argument)) if isinstance(argument, tuple) else argument


def _from_torch(value: torch.Tensor) -> _core.Tensor:
    import torch

    encoding = BY_DTYPE.get(str(value.dtype).removeprefix("torch."))
    if encoding is None or value.layout != torch.strided or value.is_meta:
        raise TypeError(
            f"a {value.dtype} tensor ({value.layout}, on {value.device}) cannot be stored"
        )
    flat = value.detach().cpu().resolve_conj().resolve_neg().contiguous().reshape(-1)
    # One element may have any stride and still count as contiguous.
    raw = flat.as_strided((flat.numel(),), (1,)).view(torch.uint8).numpy()
    return _core.tensor_wrap(raw, encoding, tuple(value.shape))


def _from_numpy(value: Any) -> _core.Tensor:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask: fill it first")
    array = np.asarray(value)
    encoding = BY_DTYPE.get(array.dtype.name)
    if encoding is None:
        raise TypeError(f"values of dtype {array.dtype} cannot be stored: cast them first")
    ordered = np.asarray(
        array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="), order="C"
    )
    return _core.tensor_wrap(ordered.reshape(-1).view(np.uint8), encoding, array.shape)


def as_tensor(value: Any, name: str = "") -> _core.Tensor:
    """A handle on a Tensor, a torch tensor or an array, copied only if it is not in C order."""
    if isinstance(value, _core.Tensor):
        return value
    torch = sys.modules.get("torch")
    try:
        return (
            _from_torch(value) if torch and isinstance(value, torch.Tensor) else _from_numpy(value)
        )
    except (TypeError, ValueError) as error:
        if name:
            error.args = (f"tensor {name!r}: {error}",)
        raise


def tensor_of(value: Any, name: str = "") -> Tensor:
    """`as_tensor`, with a Tensor's methods."""
    return value if isinstance(value, Tensor) else Tensor(as_tensor(value, name))


def concat(tensors: Iterable[Any], axis: int = 0) -> Tensor:
    """Joins Tensors, arrays or torch tensors along an axis, lazily, under the first one's name.

    Blocks of one encoding move undecoded, and floats of unlike encodings become f32. An array is
    not copied, so the result shows any later change to it.
    """
    parts = tuple(map(tensor_of, tensors))
    return _view(_core.tensor_concat(parts, axis), concat, parts, axis)


def delta(a: Any, b: Any, name: str) -> Tensor:
    """``b - a``, lazily, in f32."""
    a, b = tensor_of(a), tensor_of(b)
    return _view(_core.tensor_delta(a, b, to_bytes(name)), delta, a, b, name)


def quantize(
    array: Any,
    encoding: str,
    threads: int | None = None,
    *,
    residual: bool = False,
    prune: bool = False,
    importance: Any = None,
) -> Tensor:
    """Encodes an array, a torch tensor or a Tensor.

    `importance` describes the inputs x that the rows multiply: the mean of x**2, of shape [in], or
    better the mean of outer(x, x), of shape [in, in].

    `residual` makes dq4, dq8 and dqt also store what their codes miss. `prune` lets sparse_2_4 keep
    the two largest of each four values, where it would otherwise refuse.
    """
    run = quiet(threads)
    inputs = None if importance is None else as_tensor(importance, "importance")
    lazy = _core.tensor_encode(as_tensor(array), encoding, residual, prune, run, inputs)
    if isinstance(array, _core.Tensor) or lazy.encoding not in BY_DTYPE.values():
        return Tensor(_core.tensor_load(lazy, run))
    return Tensor(_core.tensor_private_copy(lazy, run))  # or it might share the caller's array
