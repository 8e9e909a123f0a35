"""The pages of a model and of a tensor. They use the directory alone, never the weights."""

from __future__ import annotations

import json
import reprlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Literal

from .. import metadata
from .._encodings import ENCODINGS
from ..errors import FormatError
from ..record import Record
from . import figures, layers
from .page import Block, Cell, Fold, Notes, Page, Row, Shares, Table
from .text import human_bytes, human_count

if TYPE_CHECKING:
    from ..model import Model
    from ..tensor import Tensor

_COLUMNS = ("Tensor", ">Count", ">Shape", "Encoding", ">Bits/weight", ">Size")
_FEW_TENSORS = 24  # so few that each can have a row of its own
_TABLES = {
    metadata.METADATA: ("Metadata", "key"),
    metadata.HEADER: ("Header", "field"),
    metadata.FILES: ("Files", "file"),
}

_brief = reprlib.Repr()
_brief.maxlist = _brief.maxdict = 8
_brief.maxstring = _brief.maxother = 60


@dataclass(slots=True)
class _Line:
    """One row: a tensor, several that are alike, or the heading of a group."""

    name: str
    tensors: Sequence[Tensor]
    kind: Literal["", "group", "member"]

    def row(self, with_count: bool) -> Row:
        nbytes, size = _totals(self.tensors)
        encodings = list(dict.fromkeys(tensor.encoding for tensor in self.tensors))
        cells = (
            self.name,
            *[f"{len(self.tensors):,}" if len(self.tensors) > 1 else ""] * with_count,
            "" if self.kind == "group" else figures.shape(self.tensors[0].shape),
            encodings[0] if len(encodings) == 1 else "mixed",
            figures.bits(nbytes, size),
            human_bytes(nbytes),
        )
        return Row(cells, self.kind)


def _totals(tensors: Sequence[Tensor]) -> tuple[int, int]:
    return sum(tensor.nbytes for tensor in tensors), sum(tensor.size for tensor in tensors)


def _group(name: str, members: Sequence[tuple[str, Sequence[Tensor]]]) -> list[_Line]:
    if len(members) == 1 or not name:
        return [_Line(*member, "") for member in members]
    every = [tensor for _, tensors in members for tensor in tensors]
    return [_Line(name, every, "group"), *(_Line(*member, "member") for member in members)]


def _each_layer(tensors: Iterable[Tensor]) -> list[_Line]:
    lines = []
    for layer, members in groupby(tensors, lambda tensor: layers.layer_of(tensor.name)):
        lines += _group(layer, [(tensor.name, (tensor,)) for tensor in members])
    return lines


def _stack(prefix: str, tensors: Iterable[Tensor]) -> list[_Line]:
    """A stack of layers, with one row for the tensors that differ only in their numbers."""
    roles: dict[tuple[str, ...], dict[object, list[Tensor]]] = {}
    for tensor in tensors:
        forms = roles.setdefault(layers.pattern_of(tensor.name), {})
        forms.setdefault((tensor.shape, tensor.encoding), []).append(tensor)
    alike = [group for forms in roles.values() for group in forms.values()]
    depths = {layers.layer_of(tensor.name) for group in alike for tensor in group}
    members = [(layers.joint_name([tensor.name for tensor in group]), group) for group in alike]
    return _group(prefix + layers.ranges(int(name[len(prefix) :]) for name in depths), members)


def _layers_together(tensors: Iterable[Tensor]) -> list[_Line]:
    lines = []
    for prefix, members in groupby(tensors, lambda tensor: layers.stack_of(tensor.name)):
        if prefix is None:
            lines += [_Line(tensor.name, (tensor,), "") for tensor in members]
        else:
            lines += _stack(prefix, members)
    return lines


def _tensor_blocks(tensors: Sequence[Tensor]) -> list[Block]:
    def table(lines: list[_Line]) -> Table:
        with_count = any(len(line.tensors) > 1 for line in lines)
        columns = [name for name in _COLUMNS if with_count or name != ">Count"]
        return Table(
            columns, lines, lambda line: line.row(with_count), "see select() and to_pandas()"
        )

    if len(tensors) <= _FEW_TENSORS:
        return [table(_each_layer(tensors))]
    together = _layers_together(tensors)
    if len(together) >= len(tensors):
        return [table(together)]
    each = Fold("Each layer", figures.counted(len(tensors), "tensor"), table(_each_layer(tensors)))
    return [table(together), each]


def _values_table(values: metadata.Table, rest: str) -> Table:
    def row(key: str) -> Row:
        if values.type(key) == "bytes":  # its value may have to be fetched
            return Row((key, Cell("bytes", "muted"), human_bytes(values._size(key))))
        try:
            value = values[key]
        except FormatError as error:
            return Row((key, Cell(values.type(key), "muted"), Cell(str(error), "bad")))
        if values.type(key) == "f32":
            value = f"{value:.7g}"
        elif not isinstance(value, str):
            value = _brief.repr(list(value) if isinstance(value, list) else value)
        return Row((key, Cell(values.type(key), "muted"), value))

    return Table(("Name", "Type", "Value"), list(values), row, rest)


def _values_fold(values: metadata.Table) -> Fold:
    label, noun = _TABLES[values._table]
    table = _values_table(values, f"see .{label.lower()}")
    return Fold(label, figures.counted(len(values), noun), table)


def values_page(values: metadata.Table) -> Page:
    label, noun = _TABLES[values._table]
    table = _values_table(values, "dict() has them all")
    return Page(label, f"with {figures.counted(len(values), noun)}", blocks=[table])


def _history(model: Model) -> list[str]:
    """Someone who opens a fine-tune's file may not know that they are looking at its base."""
    if model.format != "hk" or not model.header.get("appendix_offset"):
        return []
    return ['this is the base: wb.open(path, at="head") has its changes, and wb.Lineage lists them']


def _no_match(model: Model) -> list[str]:
    if len(model) or model._origin is None or model._origin.handle is model._handle:
        return []
    return ['no tensor was selected: a glob must match the whole name, as "*q_proj*" does']


def architecture_of(model: Model) -> str | None:
    try:
        name = model.metadata.get("general.architecture")
        name = name or json.loads(model.files.get("config.json", "{}")).get("model_type")
    except (FormatError, ValueError, AttributeError, RecursionError):
        return None  # a summary has to show a model with a broken config too
    return name if isinstance(name, str) else None


def _size_facts(tensors: Sequence[Tensor]) -> list[tuple[str, str]]:
    nbytes, size = _totals(tensors)
    facts = [
        ("weights", human_count(size)),
        ("bits/weight", figures.bits(nbytes, size)),
        ("size", human_bytes(nbytes)),
    ]
    return [(label, value) for label, value in facts if value]


def model_page(model: Model) -> Page:
    title = figures.short_path(model.path)
    if model.closed:
        return Page("Model", title, [("format", model.format), ("state", "closed")])
    tensors = [model[name] for name in layers.in_order(model)]
    facts = [("format", model.format or "in memory")]
    arguments = getattr(model._origin, "arguments", None)  # a renamed model has none
    if arguments and isinstance(arguments.at, Record):
        facts.append(("generation", figures.generation(arguments.at)))
    if model._origin and model._origin.adapters:
        facts.append(("adapters", " + ".join(model._origin.adapters)))
    if architecture := architecture_of(model):
        facts.append(("architecture", architecture))
    facts += [("tensors", f"{len(tensors):,}"), *_size_facts(tensors)]
    by_encoding: Counter[str] = Counter()
    for tensor in tensors:
        by_encoding[tensor.encoding] += tensor.nbytes
    blocks = [
        Notes("History", _history(model) if arguments and arguments.at is None else [], "warning"),
        Notes("Empty", _no_match(model), "warning"),
        Notes("Packed", model._packing(), "warning"),
        Shares(list(by_encoding.items()) if len(by_encoding) > 1 else []),
        *_tensor_blocks(tensors),
        *map(_values_fold, (model.metadata, model.header, model.files)),
    ]
    return Page("Model", title, facts, blocks)


def _narrow_sums(tensor: Tensor) -> list[str]:
    dtype = ENCODINGS[tensor.encoding].dtype or ""
    if not dtype.startswith(("bfloat", "float8")):
        return []
    return [
        f"sums {dtype} in {dtype}, so its sum, mean and std come out wrong: use .stats(), or "
        ".dequantize() for float32"
    ]


def tensor_page(tensor: Tensor) -> Page:
    facts = [("shape", figures.shape(tensor.shape)), ("encoding", tensor.encoding)]
    if tensor.layout != "row_major":
        facts.append(("layout", tensor.layout))
    caution = Notes("NumPy", _narrow_sums(tensor), "warning")
    return Page("Tensor", tensor.name, facts + _size_facts([tensor]), [caution])
