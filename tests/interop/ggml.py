"""ggml's own decoders and encoders, as an oracle for the tests and a peer for the benchmarks.

WEIGHTBOX_LLAMA_CPP names an installation of llama.cpp. Types go by weightbox's names.
"""

import ctypes
import functools
import os
import re
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np

RowFunction = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_int64)


class Traits(ctypes.Structure):
    """ggml_type_traits."""

    _fields_ = (
        ("name", c_char_p),
        ("block_elements", c_int64),
        ("interleave", c_int64),
        ("block_bytes", c_size_t),
        ("is_quantized", c_bool),
        ("to_float", RowFunction),
        ("from_float_ref", RowFunction),
    )


def available():
    return bool(os.environ.get("WEIGHTBOX_LLAMA_CPP"))


def _installed(path):
    return Path(os.environ["WEIGHTBOX_LLAMA_CPP"], path)


@functools.cache
def library():
    lib = ctypes.CDLL(str(_installed("lib/libggml-base.so")))
    lib.ggml_get_type_traits.argtypes = [c_int]
    lib.ggml_get_type_traits.restype = ctypes.POINTER(Traits)
    lib.ggml_quantize_requires_imatrix.argtypes = [c_int]
    lib.ggml_quantize_requires_imatrix.restype = c_bool
    lib.ggml_quantize_chunk.argtypes = [c_int, c_void_p, c_void_p, *[c_int64] * 3, c_void_p]
    lib.ggml_quantize_chunk.restype = c_size_t
    return lib


@functools.cache
def codes():
    """Each type's number, from the installed header, so that a new type is noticed."""
    header = _installed("include/ggml.h").read_text()
    found = re.findall(r"^\s*GGML_TYPE_(\w+)\s*= (\d+),", header, re.MULTILINE)
    return {name.lower(): int(code) for name, code in found if name != "COUNT"}


def traits(name):
    return library().ggml_get_type_traits(codes()[name]).contents


def decoder(name):
    """The function (blocks, out, element count) on addresses, or None if ggml has none."""
    if name == "q8_k":  # exported, but left out of the traits
        return RowFunction(("dequantize_row_q8_K", library()))
    return traits(name).to_float or None


def decoded_types():
    return [name for name in codes() if decoder(name)]


def to_float(name, data):
    """The flat float32 values of stored bytes."""
    data = np.frombuffer(np.ascontiguousarray(data) if hasattr(data, "shape") else data, np.uint8)
    kind = traits(name)
    assert data.size % kind.block_bytes == 0
    out = np.empty(data.size // kind.block_bytes * kind.block_elements, np.float32)
    decoder(name)(data.ctypes.data, out.ctypes.data, out.size)
    return out


def quantize(name, values, importance=None):
    """The flat uint8 bytes that ggml_quantize_chunk makes of an array, row by row.

    `importance` has a mean square for each column. A type that insists on them gets ones.
    """
    values = np.ascontiguousarray(values, np.float32)
    kind, code, columns = traits(name), codes()[name], values.shape[-1]
    assert columns % kind.block_elements == 0
    out = np.zeros(values.size // kind.block_elements * kind.block_bytes, np.uint8)
    if name in ("q8_1", "q8_k"):  # for activations, so ggml_quantize_chunk aborts on them
        encode = RowFunction((f"quantize_row_{name.replace('k', 'K')}_ref", library()))
        encode(values.ctypes.data, out.ctypes.data, values.size)
        return out
    if importance is None and library().ggml_quantize_requires_imatrix(code):
        importance = np.ones(columns)
    squares = None if importance is None else np.ascontiguousarray(importance, np.float32)
    address = None if squares is None else squares.ctypes.data
    written = library().ggml_quantize_chunk(
        code, values.ctypes.data, out.ctypes.data, 0, values.size // columns, columns, address
    )
    assert written == out.size
    return out
