"""Metadata values in both directions, and the read-only tables that hold them."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _core
from ._shown import Shown
from ._text import to_bytes
from .errors import FormatError

if TYPE_CHECKING:
    from ._core import Fields

METADATA, HEADER, FILES = range(3)

_TYPE_NAMES = _core.type_names()
_TYPE = {name: code for code, name in enumerate(_TYPE_NAMES)}
_LONGEST_EAGER_ARRAY = 1024


class TypedList(list[Any]):
    """A short metadata array: a list that remembers how its items were stored."""

    def __init__(self, items: Iterable[Any], item_type: str) -> None:
        super().__init__(items)
        self.item_type = item_type


class LazyArray(Sequence[Any]):
    """A long metadata array, such as a vocabulary. Its items are decoded on first access."""

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self.item_type = _TYPE_NAMES[fields[1]]

    @cached_property
    def _items(self) -> list[Any]:
        return _decode_items(self._fields)

    def __len__(self) -> int:
        return self._fields[2]

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, LazyArray | list | tuple):
            return NotImplemented
        return len(self) == len(other) and self._items == list(other)

    def __repr__(self) -> str:
        return f"<array of {len(self):,} {self.item_type}>"


def _decode_items(fields: Fields) -> list[Any]:
    items = _core.array_items(fields)
    return [decode(item) for item in items] if fields[1] == _TYPE["array"] else items


def decode(value: Any) -> Any:
    """Finishes a value from the core, which leaves arrays, JSON and bytes as tuples of fields."""
    if not isinstance(value, tuple):
        return value
    kind, item_type, count, _, data, _ = value
    if kind == _TYPE["bytes"]:
        return data
    if kind == _TYPE["json"]:
        try:
            return json.loads(data)
        except (ValueError, RecursionError) as error:
            raise FormatError(
                f"a metadata value is not the JSON that it claims to be: {error}"
            ) from None
    if count > _LONGEST_EAGER_ARRAY:
        return LazyArray(value)
    return TypedList(_decode_items(value), _TYPE_NAMES[item_type])


def _number_type(dtype: np.dtype[Any]) -> str | None:
    name = "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"
    return name if name in _TYPE else None


def _pack_numbers(values: Any, type_name: str) -> bytes:
    dtype = "?" if type_name == "bool" else f"<{type_name[0]}{int(type_name[1:]) // 8}"
    return np.asarray(values, dtype).tobytes()


def _scalar(value: Any, type_name: str, untyped: bool) -> Fields:
    bits = int.from_bytes(_pack_numbers(value, type_name), "little")
    return (_TYPE[type_name], 0, 0, bits, b"", untyped)


def _text(type_name: str, data: bytes) -> Fields:
    return (_TYPE[type_name], 0, 0, 0, data, False)


def _integer_type(low: int, high: int) -> str:
    if low >= -(2**63) and high < 2**63:
        return "i64"
    if low >= 0 and high < 2**64:
        return "u64"
    raise ValueError("an integer does not fit 64 bits")


def _common_type(items: Sequence[Any]) -> str | None:
    """The one type that holds all of a list's items exactly, if there is one."""
    kinds = set(map(type, items))

    def all_are(*bases: type) -> bool:
        return all(issubclass(kind, bases) for kind in kinds)

    if not kinds:
        return "i64"
    if all_are(np.number) and len(kinds) == 1:
        return _number_type(items[0].dtype)
    if all_are(str):
        return "string"
    if all_are(bool, np.bool_):
        return "bool"
    if all_are(list, tuple, LazyArray, np.ndarray):
        return "array"
    if bool in kinds or not all_are(int, float, np.integer, np.floating):
        return None
    if all_are(int, np.integer):
        return _integer_type(min(items), max(items))
    return "f64" if all(item == float(item) or item != item for item in items) else None


def _pack_items(items: Sequence[Any], item_type: str) -> bytes | None:
    if item_type == "string":
        return b"".join(struct.pack("<Q", len(data)) + data for data in map(to_bytes, items))
    if item_type != "array":
        return _pack_numbers(items, item_type)
    inner = [encode(item) for item in items]
    if any(fields[0] != _TYPE["array"] for fields in inner):
        return None
    return b"".join(struct.pack("<IQ", fields[1], fields[2]) + fields[4] for fields in inner)


def _remembered_type(items: Sequence[Any], common: str | None) -> str | None:
    """The type that a list was read with, unless it has been given items that do not fit."""
    if not isinstance(items, TypedList):
        return None
    stored = items.item_type
    if not items or stored == common or (stored, common) == ("f32", "f64"):
        return stored
    if common == "i64" and stored[0] in "iu":
        limits = np.iinfo(f"{stored[0]}{int(stored[1:]) // 8}")
        return stored if limits.min <= min(items) and max(items) <= limits.max else None
    return None


def _array(items: Sequence[Any]) -> Fields | None:
    common = _common_type(items)
    remembered = _remembered_type(items, common)
    item_type = remembered or common
    data = _pack_items(items, item_type) if item_type else None
    if item_type is None or data is None:
        return None
    untyped = not remembered and not (items and isinstance(items[0], np.number))
    return (_TYPE["array"], _TYPE[item_type], len(items), 0, data, untyped)


def _plain(value: object) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, LazyArray):
        return list(value)
    raise TypeError(f"{type(value).__name__} is not a string, number, bytes, list or dict")


def encode(value: Any) -> Fields:
    """The stored form of a Python value. NumPy's scalars and arrays keep their widths."""
    if isinstance(value, str):
        return _text("string", to_bytes(value))
    if isinstance(value, bytes | bytearray | memoryview):
        return _text("bytes", bytes(value))
    if isinstance(value, LazyArray):
        return value._fields
    if isinstance(value, np.ndarray | np.generic):
        type_name = _number_type(value.dtype)
        if type_name and value.ndim == 0:
            return _scalar(value, type_name, False)
        if type_name and value.ndim == 1:
            return (
                _TYPE["array"],
                _TYPE[type_name],
                value.size,
                0,
                _pack_numbers(value, type_name),
                False,
            )
        return encode(list(np.asarray(value)) if type_name else value.tolist())
    if isinstance(value, bool):
        return _scalar(value, "bool", False)
    if isinstance(value, int):
        return _scalar(value, _integer_type(value, value), True)
    if isinstance(value, float):
        return _scalar(value, "f64", True)
    fields = _array(value) if isinstance(value, list | tuple) else None
    return fields or _text("json", json.dumps(value, allow_nan=False, default=_plain).encode())


def encode_entry(values: Mapping[str, Any], key: str) -> Fields:
    """Like encode, but a model's own table gives the value with its stored type."""
    if isinstance(values, Table):
        return values._fields(key)
    try:
        return encode(values[key])
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(
            f"metadata {key!r}: {error}"
        ) from None


def store(model: _core.ModelHandle, table: int, values: Mapping[str, Any]) -> None:
    if not isinstance(values, Mapping):
        raise TypeError(f"metadata must be a mapping, not {type(values).__name__}")
    for key in values:
        _core.model_set(model, table, to_bytes(key), encode_entry(values, key))


class Table(Shown, Mapping[str, Any]):
    """A model's metadata, header or folder files: read-only, and in stored order."""

    def __init__(self, model: _core.ModelHandle, table: int) -> None:
        self._model = model
        self._table = table

    @cached_property
    def _keys(self) -> dict[str, None]:
        return dict.fromkeys(_core.model_keys(self._model, self._table))

    def _lookup(self, key: str, as_fields: bool) -> Any:
        value = (
            _core.model_lookup(self._model, self._table, to_bytes(key), as_fields)
            if isinstance(key, str)
            else None
        )
        if value is None:
            raise KeyError(key)
        return value

    def _fetch(self, key: str) -> None:
        """A model that was not downloaded reads a side file when it is first wanted."""
        if self._table == FILES and isinstance(key, str):
            _core.model_fetch_file(self._model, to_bytes(key))

    def _fields(self, key: str) -> Fields:
        self._fetch(key)
        fields: Fields = self._lookup(key, True)
        return fields

    def _size(self, key: str) -> int:
        """Of a value of type "bytes", without fetching it."""
        _, _, unfetched, _, data, _ = self._lookup(key, True)
        return int(unfetched) or len(data)

    def type(self, key: str) -> str:
        """How a value is stored, such as "u32", "json" or "array[string]"."""
        kind, item_type, *_ = self._lookup(key, True)
        return f"array[{_TYPE_NAMES[item_type]}]" if kind == _TYPE["array"] else _TYPE_NAMES[kind]

    def __getitem__(self, key: str) -> Any:
        self._fetch(key)
        return decode(self._lookup(key, False))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return (dict, (dict(self),))

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)
