"""HK files byte by byte, and NumPy references for its packed forms. Nothing here uses weightbox."""

import hashlib
import math
import struct
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

HEADER = struct.Struct("<4sHHIHH9QH38s")
FIELDS = [
    "magic",
    "version_major",
    "version_minor",
    "flags",
    "alignment",
    "split_index",
    "tensor_count",
    "metadata_kv_count",
    "metadata_offset",
    "metadata_size",
    "tensor_toc_offset",
    "tensor_toc_size",
    "tensor_data_offset",
    "appendix_offset",
    "checksum",
    "split_count",
    "reserved",
]
ENTRY_TAIL = struct.Struct("<6QHf")

STRING, INT64, FLOAT64, BOOL, JSON, BYTES = range(1, 7)
DQ4, DQ8, DQT, SPARSE_F16, SPARSE_2_4, NULL_REF, SHARED_REF = 16, 17, 20, 32, 34, 48, 49
SEALED = 1 << 9

NF4 = np.frombuffer(
    bytes.fromhex(
        "bf800000 bf3239b1 bf066b31 beca32a0 be91a24e be3d353d bdba786c 00000000 "
        "3da2faff 3e24cae3 3e7c04dd 3ead0339 3ee1a4b7 3f1007ab 3f3913b2 3f800000"
    ),
    ">f4",
).astype(np.float32)


@dataclass
class Entry:
    name: str
    storage: int
    shape: tuple
    data: bytes = b""
    scales: bytes = b""
    residual: bytes = b""
    layout: int = 0
    sparsity: int = 0
    block_size: int = 32
    ratio: float = 0.0
    tie: str | None = None  # takes the offsets and sizes of the entry with this name
    at: tuple | None = None  # (offset, size) to claim for the data, whatever is stored


def f32(name, values, **options):
    values = np.asarray(values, np.float32)
    return Entry(name, 0, values.shape, values.tobytes(), **options)


def pair(key, value):
    """A metadata entry. A tuple is (tag, bytes) as they are to be stored."""
    if isinstance(value, bool):
        value = BOOL, bytes([value])
    elif isinstance(value, int):
        value = INT64, struct.pack("<q", value)
    elif isinstance(value, float):
        value = FLOAT64, struct.pack("<d", value)
    elif isinstance(value, str):
        value = STRING, value.encode()
    elif isinstance(value, bytes):
        value = BYTES, value
    key = key.encode() if isinstance(key, str) else key
    return (
        struct.pack("<H", len(key)) + key + struct.pack("<BI", value[0], len(value[1])) + value[1]
    )


def string_blob(items):
    offsets = np.cumsum([0, *map(len, items)]).astype("<u4")
    return struct.pack("<II", 1, len(items)) + offsets.tobytes() + b"".join(items)


def number_blob(items, dtype):
    kind = {"f4": 2, "i4": 3}[dtype]
    return struct.pack("<II", kind, len(items)) + np.array(items, dtype).tobytes()


def padded(data, multiple):
    return data + bytes(-len(data) % multiple)


def entry_start(entry):
    name = entry.name.encode()
    codes = entry.storage, entry.layout, entry.sparsity, len(entry.shape)
    return struct.pack(
        f"<H{len(name)}s4B{len(entry.shape)}Q", len(name), name, *codes, *entry.shape
    )


def build(
    entries=(), metadata=(), align=128, v2=False, appendix=b"", metadata_last=False, **header
):
    """The bytes of a file. Other keywords replace header fields."""
    items = list(metadata.items() if isinstance(metadata, dict) else metadata)
    section = b"".join(pair(*item) for item in items)
    toc_offset = 128 if metadata_last else 128 + len(section)
    toc_size = sum(len(entry_start(entry)) + ENTRY_TAIL.size + 34 * v2 for entry in entries)
    data_offset = math.ceil((toc_offset + toc_size) / align) * align

    payloads, places = bytearray(), {}
    for entry in entries:
        places[entry.name] = place = []
        for stream in entry.data, entry.scales, entry.residual:
            payloads += bytes(-len(payloads) % align if stream else 0)
            place.append((data_offset + len(payloads) if stream else 0, len(stream)))
            payloads += stream
    toc = bytearray()
    for number, entry in enumerate(entries):
        data, scales, residual = places[entry.tie or entry.name]
        tail = *(entry.at or data), *residual, *scales, entry.block_size, entry.ratio
        toc += entry_start(entry) + ENTRY_TAIL.pack(*tail)
        if v2:
            toc += struct.pack("<H", number + 7) + hashlib.sha256(entry.data).digest()

    body = padded(bytes(128) + (b"" if metadata_last else section) + toc, align) + payloads
    metadata_offset = len(body) if metadata_last else 128
    body += section if metadata_last else b""
    body = padded(body, 8) if appendix else body
    flags = 1 | (0x20 if align % 128 else 0x10) | (0x100 if align >= 4096 else 0)
    flags |= (2 if appendix else 0) | (0x40 if header.get("split_count", 1) > 1 else 0)
    values = (
        *(b"HKNT", 1, 0, flags, align % 65536, 0, len(entries), len(items)),
        *(metadata_offset, len(section), toc_offset, toc_size, data_offset),
        *(len(body) if appendix else 0, 0, 1, b""),
    )
    fields = dict(zip(FIELDS, values, strict=True)) | header
    return HEADER.pack(*fields.values()) + body[128:] + appendix


def header_of(data):
    return dict(zip(FIELDS, HEADER.unpack_from(data), strict=True))


def with_header(data, **fields):
    return HEADER.pack(*(header_of(data) | fields).values()) + data[128:]


def sealed(data):
    blank = with_header(data, flags=header_of(data)["flags"] | SEALED, checksum=0, reserved=b"")
    digest = hashlib.sha256(blank).digest()
    return with_header(blank, checksum=int.from_bytes(digest[:8], "little"), reserved=digest)


def flipped(data, offset):
    return data[:offset] + bytes([data[offset] ^ 0x10]) + data[offset + 1 :]


def record(name, payload, generation=1):
    """An appendix record of a kind that changes no weights."""
    head = struct.pack("<BBHI", 4, 1, len(name), generation) + bytes(64)
    return padded(head + struct.pack("<Q", len(payload)) + name + payload, 8)


def parse(data):
    """A version 1 file as its header, {key: (tag, bytes)}, and {name: Entry} with `offsets`."""
    header = header_of(data)
    metadata, at = {}, header["metadata_offset"]
    for _ in range(header["metadata_kv_count"]):
        (key_size,) = struct.unpack_from("<H", data, at)
        key, tag, size = struct.unpack_from(f"<{key_size}sBI", data, at + 2)
        at += 7 + key_size + size
        metadata[key.decode(errors="surrogateescape")] = tag, data[at - size : at]
    assert at == header["metadata_offset"] + header["metadata_size"]

    entries, at = {}, header["tensor_toc_offset"]
    for _ in range(header["tensor_count"]):
        (size,) = struct.unpack_from("<H", data, at)
        name, storage, layout, sparsity, ndim = struct.unpack_from(f"<{size}s4B", data, at + 2)
        shape = struct.unpack_from(f"<{ndim}Q", data, at + 6 + size)
        *ranges, block_size, ratio = ENTRY_TAIL.unpack_from(data, at + 6 + size + 8 * ndim)
        at += 60 + size + 8 * ndim
        streams = [data[ranges[i] : ranges[i] + ranges[i + 1]] for i in (0, 4, 2)]
        entry = Entry(name.decode(), storage, shape, *streams, layout, sparsity, block_size, ratio)
        entry.offsets = ranges[0], ranges[4], ranges[2]
        entries[entry.name] = entry
    assert at == header["tensor_toc_offset"] + header["tensor_toc_size"]
    return SimpleNamespace(header=header, metadata=metadata, entries=entries)


def crc32c(data, crc=0):
    crc ^= 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def checksum_table(entries):
    table = b"".join(struct.pack("<I", crc32c(e.data + e.scales + e.residual)) for e in entries)
    described = b"".join(entry_start(e) + struct.pack("<H", e.block_size) for e in entries)
    return table + struct.pack("<I", crc32c(table + described))


# The packed forms.


def pack_codes(codes, bits):
    per_byte = 8 // bits
    codes = np.frombuffer(padded(np.asarray(codes).astype(np.uint8).tobytes(), per_byte), np.uint8)
    shifted = codes.reshape(-1, per_byte).astype(int) << (np.arange(per_byte) * bits)
    return shifted.sum(axis=1).astype(np.uint8).tobytes()


def scaled(levels, codes, scales, group):
    spread = np.repeat(np.asarray(scales, np.float32), group)[: len(codes)]
    return np.asarray(levels, np.float32)[codes] * spread


def pack_bitmask(values):
    values = values.ravel()
    kept = values.view(np.uint32) != 0
    return padded(np.packbits(kept, bitorder="little").tobytes(), 4) + values[kept].tobytes()


def pack_half_bitmask(values):
    values = values.ravel()
    return np.packbits(values != 0).tobytes() + values[values != 0].astype(np.float16).tobytes()


def pack_2_4(values):
    nibbles, kept = [], []
    for group in values.reshape(-1, 4):
        places = list(np.flatnonzero(group))
        places += [place for place in range(4) if place not in places][: 2 - len(places)]
        nibbles.append(places[0] | places[1] << 2)
        kept += [group[place] for place in places]
    return padded(pack_codes(nibbles, 4), 4) + np.array(kept, np.float32).tobytes()


def pack_bsr(matrix, height, width):
    rows, columns = matrix.shape[0] // height, matrix.shape[1] // width
    blocks = matrix.reshape(rows, height, columns, width).swapaxes(1, 2)
    used = blocks.any(axis=(2, 3))
    pointers = np.cumsum([0, *used.sum(axis=1)])
    indices = np.concatenate([pointers, np.nonzero(used)[1]]).astype("<u4")
    head = struct.pack("<HHII", height, width, rows + 1, used.sum())
    return head + indices.tobytes() + blocks[used].tobytes()


def pack_tiles(matrix, height, width):
    whole = np.pad(matrix, [(0, -matrix.shape[0] % height), (0, -matrix.shape[1] % width)])
    return whole.reshape(len(whole) // height, height, -1, width).swapaxes(1, 2).tobytes()


def pack_ternary(trits, scale):
    digits = np.frombuffer(padded((trits.ravel() + 1).astype(np.uint8).tobytes(), 5), np.uint8)
    packed = digits.reshape(-1, 5) @ 3 ** np.arange(5)
    return struct.pack("<f", scale) + packed.astype(np.uint8).tobytes()
