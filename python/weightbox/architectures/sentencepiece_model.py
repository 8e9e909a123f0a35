"""Reading tokenizer.model, which is a SentencePiece protocol buffer."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..errors import FormatError

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_BPE = 2


class SentencePiece(NamedTuple):
    """The parts of a model that bear on how text is split. `types` has GGUF's numbers."""

    tokens: list[str]
    scores: list[float]
    types: list[int]
    is_bpe: bool
    adds_space: bool
    normalizes: bool
    """Whether it rewrites characters or collapses spaces first."""


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for length in range(10):
        byte = data[at + length]
        value |= (byte & 0x7F) << 7 * length
        if byte < 0x80:
            return value, at + length + 1
    raise ValueError("a number is too long")


def _fields(data: bytes) -> Iterator[tuple[tuple[int, int], Any]]:
    """Each field's number and wire type, with its integer or its bytes."""
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        key = number, wire = divmod(tag, 8)
        if wire in (_VARINT, _SIZED):
            size, at = _varint(data, at)
        elif wire in (_FIXED32, _FIXED64):
            size = 4 if wire == _FIXED32 else 8
        else:
            raise ValueError(f"field {number} has wire type {wire}")
        if wire == _VARINT:
            yield key, size
            continue
        if at + size > len(data):
            raise IndexError
        yield key, data[at : at + size]
        at += size


def _parse(data: bytes) -> SentencePiece:
    fields = list(_fields(data))
    pieces = [dict(_fields(value)) for key, value in fields if key == (1, _SIZED)]
    trainer, normalizer = (dict(_fields(dict(fields).get((n, _SIZED), b""))) for n in (2, 3))
    types = [piece.get((3, _VARINT), 1) for piece in pieces]
    if not pieces or not trainer or not set(types) <= set(range(1, 7)):
        raise ValueError("it lacks pieces of known types, or their settings")
    return SentencePiece(
        [piece.get((1, _SIZED), b"").decode("utf-8", "surrogateescape") for piece in pieces],
        [struct.unpack("<f", piece.get((2, _FIXED32), bytes(4)))[0] for piece in pieces],
        types,
        is_bpe=trainer.get((3, _VARINT)) == _BPE,
        adds_space=bool(normalizer.get((3, _VARINT), True)),
        normalizes=bool(normalizer.get((2, _SIZED)) or normalizer.get((4, _VARINT), True)),
    )


def parse(data: bytes, where: str) -> SentencePiece:
    try:
        return _parse(data)
    except (IndexError, ValueError) as error:
        cause = "it is cut short" if isinstance(error, IndexError) else error
        raise FormatError(
            f"{where} is not a SentencePiece model ({cause}): download it again"
        ) from None
