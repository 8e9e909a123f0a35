"""Checked access to JSON files and GGUF metadata, either of which may hold anything."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from .._configs import parse_object
from .._text import to_bytes
from ..errors import FormatError

if TYPE_CHECKING:
    from ..model import Model

T = TypeVar("T")

_LARGEST_COUNT, _LARGEST_FLOAT = 2**31 - 1, 3.4e38
_KINDS = {str: "a string", bool: "true or false", dict: "an object", list: "a list"}


class Fields:
    """A mapping whose getters name the file and the key when a value is missing or wrong.

    A null counts as missing, as it does in transformers.
    """

    def __init__(self, values: Mapping[str, Any], where: str, prefix: str = "") -> None:
        self.values, self.where, self._prefix = values, where, prefix

    @classmethod
    def parse(cls, data: bytes, where: str) -> Fields:
        """The fields of a JSON object."""
        return cls(parse_object(data, where), where)

    @classmethod
    def of_file(cls, model: Model, name: str) -> Fields:
        """One of a model's JSON files, which is empty if there is no such file."""
        return cls.parse(model.files.get(name, b"{}"), f"{model.path}: {name}")

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def wrong(self, key: str, wanted: str) -> FormatError:
        """The error for a value that is not what it has to be."""
        found = reprlib.repr(self.values[key]) if key in self else "missing"
        return FormatError(f"{self.where}: {self._prefix + key!r} must be {wanted}, and is {found}")

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """A string, bool, dict or list. It is required unless there is a default."""
        value = self.values[key] if key in self else default
        if not isinstance(value, kind):
            raise self.wrong(key, _KINDS[kind])
        return value

    def count(self, key: str, default: int | None = None, least: int = 1) -> int:
        """A whole number that fits GGUF's 32 bits."""
        if key not in self and default is not None:
            return default
        value = self.values.get(key)
        whole = type(value) is int or (type(value) is float and value.is_integer())
        if not whole or not least <= self.values[key] <= _LARGEST_COUNT:
            raise self.wrong(key, "a positive integer" if least else "an integer from 0 up")
        return int(self.values[key])

    def real(self, key: str, default: float | None = None) -> float:
        """A positive number that fits f32."""
        if key not in self and default is not None:
            return default
        value = self.values.get(key)
        if type(value) not in (int, float) or not 0 < self.values[key] < _LARGEST_FLOAT:
            raise self.wrong(key, "a positive number")
        return float(self.values[key])

    def array(self, key: str, kind: type[T]) -> Sequence[T]:
        """A list whose items all have one type."""
        value = self.values.get(key)
        listed = isinstance(value, Sequence) and not isinstance(value, str | bytes)
        if not listed or not set(map(type, self.values[key])) <= {kind}:
            raise self.wrong(key, f"a list of {kind.__name__}")
        items: Sequence[T] = self.values[key]
        return items

    def part(self, key: str) -> Fields:
        """An inner object, which is empty if it is missing."""
        return Fields(self.get(key, dict, {}), self.where, f"{self._prefix}{key}.")

    def document(self, key: str) -> Fields:
        """A JSON object that is stored as a string, and is empty if it is missing."""
        return self.parse(to_bytes(self.get(key, str, "{}")), f"{self.where}: {key}")

    def parts(self, key: str) -> list[Fields]:
        """A list of inner objects, which is empty if it is missing."""
        items = self.array(key, dict) if key in self else []
        return [
            Fields(item, self.where, f"{self._prefix}{key}[{index}].")
            for index, item in enumerate(items)
        ]


def json_file(values: object, indent: int | None = 2) -> bytes:
    return json.dumps(values, indent=indent, ensure_ascii=False).encode("utf-8", "replace") + b"\n"
