"""GGUF bytes made by hand, independently of the writer under test."""

import struct

U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64 = range(13)
_CODES = dict(
    zip((U8, I8, U16, I16, U32, I32, F32, BOOL, U64, I64, F64), "BbHhIif?Qqd", strict=True)
)


def string(text):
    data = text.encode() if isinstance(text, str) else text
    return struct.pack("<Q", len(data)) + data


def value(kind, content):
    """An array's content is (item type, items)."""
    if kind == STRING:
        return string(content)
    if kind == ARRAY:
        item_kind, items = content
        return struct.pack("<IQ", item_kind, len(items)) + b"".join(
            value(item_kind, item) for item in items
        )
    return struct.pack("<" + _CODES[kind], content)


def build(pairs=(), tensors=(), version=3, alignment=32):
    """pairs: (key, type, content). tensors: (name, NumPy shape, ggml type, bytes)."""
    head = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(pairs))
    for key, kind, content in pairs:
        head += string(key) + struct.pack("<I", kind) + value(kind, content)
    data = b""
    for name, shape, code, payload in tensors:
        head += string(name) + struct.pack(
            f"<I{len(shape)}QIQ", len(shape), *shape[::-1], code, len(data)
        )
        data += payload + bytes(-len(payload) % alignment)
    return head + bytes(-len(head) % alignment) + data
