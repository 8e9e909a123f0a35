"""Builds PyTorch checkpoints without torch, so that tests can also build wrong ones."""

import struct
import zlib
from dataclasses import dataclass

import numpy as np

STORAGE_CLASSES = {
    "float32": "FloatStorage",
    "float64": "DoubleStorage",
    "float16": "HalfStorage",
    "bfloat16": "BFloat16Storage",
    "int64": "LongStorage",
    "int32": "IntStorage",
    "int16": "ShortStorage",
    "int8": "CharStorage",
    "uint8": "ByteStorage",
    "bool": "BoolStorage",
    "complex64": "ComplexFloatStorage",
}


class Raw(bytes):
    """Opcodes that go into the pickle as they are."""


@dataclass
class View:
    """A tensor over a flat array. The offset and the strides count elements."""

    storage: np.ndarray
    offset: int
    shape: tuple
    strides: tuple


def name(dotted):
    module, _, member = dotted.rpartition(".")
    return Raw(f"c{module}\n{member}\n".encode())


def call(dotted, *arguments):
    return Call(dotted, arguments)


@dataclass
class Call:
    callee: str
    arguments: tuple


class Pickler:
    def __init__(self):
        self.storages = {}

    def tensor(self, view):
        key, _ = self.storages.setdefault(id(view.storage), (str(len(self.storages)), view.storage))
        dtype = view.storage.dtype.name
        if dtype in STORAGE_CLASSES:
            kind, count, more = f"torch.{STORAGE_CLASSES[dtype]}", view.storage.size, ()
        else:
            kind, count = "torch.storage.UntypedStorage", view.storage.nbytes
            more = (name(f"torch.{dtype}"),)
        storage = Raw(self.dump(("storage", name(kind), key, "cuda:0", count)) + b"Q")
        hooks = call("collections.OrderedDict")
        rebuild = f"torch._utils._rebuild_tensor_v{2 + len(more)}"
        return call(rebuild, storage, view.offset, view.shape, view.strides, False, hooks, *more)

    def dump(self, value):
        match value:
            case Raw():
                return value
            case None | bool():
                return {None: b"N", True: b"\x88", False: b"\x89"}[value]
            case int():
                size = value.bit_length() // 8 + 1
                return b"\x8a" + bytes([size]) + value.to_bytes(size, "little", signed=True)
            case float():
                return b"G" + struct.pack(">d", value)
            case str():
                return b"X" + struct.pack("<I", len(value.encode())) + value.encode()
            case bytes():
                return self.dump(call("_codecs.encode", value.decode("latin1"), "latin1"))
            case tuple():
                return b"(" + b"".join(map(self.dump, value)) + b"t"
            case list():
                return b"](" + b"".join(map(self.dump, value)) + b"e"
            case dict():
                return b"}(" + b"".join(self.dump(x) for pair in value.items() for x in pair) + b"u"
            case Call():
                return name(value.callee) + self.dump(value.arguments) + b"R"
            case View():
                return self.dump(self.tensor(value))
        whole = np.array(value, order="C")
        strides = tuple(stride // whole.itemsize for stride in whole.strides)
        return self.dump(View(whole.reshape(-1), 0, whole.shape, strides))


def entries(value):
    pickler = Pickler()
    pickle = b"\x80\2" + pickler.dump(value) + b"."
    storages = {f"data/{key}": array.tobytes() for key, array in pickler.storages.values()}
    return {"data.pkl": pickle, "byteorder": b"little", **storages, "version": b"3\n"}


def archive(files, zip64=False):
    """As torch lays it out: no sizes in the local headers, and the data on multiples of 64."""
    body, directory = bytearray(), bytearray()
    for path, data in files.items():
        path, at, crc = f"archive/{path}".encode(), len(body), zlib.crc32(data)
        padding = -(at + 30 + len(path) + 4) % 64
        extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
        body += struct.pack("<4s2xH18xHH", b"PK\3\4", 8, len(path), len(extra)) + path + extra
        body += data + struct.pack("<4s3I", b"PK\7\x08", crc, len(data), len(data))
        extra = struct.pack("<HH3Q", 1, 24, len(data), len(data), at) if zip64 else b""
        size, at = (2**32 - 1, 2**32 - 1) if zip64 else (len(data), at)
        fields = 8, crc, size, size, len(path), len(extra), at
        directory += struct.pack("<4s4xH6x3IHH10xI", b"PK\1\2", *fields) + path + extra
    count, size, at = len(files), len(directory), len(body)
    if zip64:
        directory += struct.pack("<4sQ12x4Q", b"PK\6\6", 44, count, count, size, at)
        directory += struct.pack("<4s4xQI", b"PK\6\7", at + size, 1)
        count, size, at = 2**16 - 1, 2**32 - 1, 2**32 - 1
    return bytes(body + directory + struct.pack("<4s4xHHII2x", b"PK\5\6", count, count, size, at))


def checkpoint(value, zip64=False):
    return archive(entries(value), zip64)
