"""The core's table of encodings, and their NumPy dtypes."""

from collections.abc import Callable, Mapping
from functools import cache
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from . import _core
from .errors import UnsupportedError


class Encoding(NamedTuple):
    """One way to store a tensor. The block sizes are 0 where the shape does not fix the size."""

    name: str
    dtype: str | None
    block_elements: int
    block_bytes: int
    decodes: bool
    encodes: bool


ENCODINGS: Mapping[str, Encoding] = MappingProxyType(
    {row[0]: Encoding(*row) for row in _core.encodings()}
)
BY_DTYPE = {encoding.dtype: name for name, encoding in ENCODINGS.items() if encoding.dtype}


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if not name.startswith(("bfloat", "float8")):
        return np.dtype(name)
    import ml_dtypes

    if not hasattr(ml_dtypes, name):
        raise UnsupportedError(f"this version of ml_dtypes has no {name}: upgrade it")
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def _float_target(dtype: Any) -> tuple[str, np.dtype[Any]]:
    """The encoding and the dtype for a `dtype` argument, however it is spelled."""
    text = dtype.lower() if isinstance(dtype, str) else None
    name = text if text in ENCODINGS else BY_DTYPE.get(text or "")
    if name is None and (resolved := np.dtype(dtype)).isnative:
        name = BY_DTYPE.get(resolved.name)
    if name not in ("f32", "f16", "bf16"):
        raise ValueError(f"dtype must be float32, float16 or bfloat16, not {dtype!r}")
    return name, numpy_dtype(str(ENCODINGS[name].dtype))


# Resolving a dtype's name takes as long as decoding 50,000 values.
float_target: Callable[[Any], tuple[str, np.dtype[Any]]] = cache(_float_target)
