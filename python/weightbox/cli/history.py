"""log, show, export, rollback, drop and repair."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from typing import Any

from ..display import combinations
from ..display.figures import counted, metric, when
from ..display.lineage_pages import tree
from ..display.text import human_bytes
from ..errors import LineageError
from ..lineage import Lineage
from ..operations import LowRank, Operation
from ..record import Record
from ..tensor import Tensor
from . import files, values
from .command import REF_HELP, Arguments, Command, Outcome, Parser, add_history, ref
from .screen import Block, Fields, Table

_HEAD_MARK = " <- head"
_BRANCHES = str.maketrans({"│": "│ ", "├": "├ ", "└": "└ ", " ": "  ", "…": "… "})
_ASCII_BRANCHES = str.maketrans({"│": "| ", "├": "+ ", "└": "` ", " ": "  ", "…": "~ "})
_RECORD_KEYS = (
    *("generation", "id", "parent", "kind", "name", "target", "timestamp", "metrics"),
    *("nbytes", "active", "head", "foreign", "run"),
)


def record_data(record: Record) -> dict[str, Any]:
    return {key: getattr(record, key) for key in _RECORD_KEYS}


def _head(records: list[Record]) -> Record | None:
    return next((record for record in records if record.head), None)


def head_number(records: list[Record]) -> int:
    return head.generation if (head := _head(records)) else 0


def generation_name(which: Record | int | None) -> str:
    if isinstance(which, Record):
        return f"generation {which.generation}" + (f" ({which.name})" if which.name else "")
    return f"generation {which}" if which else "the base"


def appended(record: Record) -> Outcome:
    on = "" if record.parent is None else f" on {generation_name(record.parent)}"
    line = f"appended {generation_name(record)}: {record.kind}{on}, {human_bytes(record.nbytes)}"
    return Outcome(record_data(record), [line])


def _metrics(record: Record) -> str:
    return " ".join(f"{name}={metric(value, 6)}" for name, value in record.metrics.items())


def _add_ref(parser: Parser) -> None:
    add_history(parser)
    parser.add_argument("ref", metavar="REF", type=ref, help=REF_HELP)


def find_record(lineage: Lineage, which: int | str) -> Record:
    record = lineage.find(which)
    if record is None:
        what = "head is the base, which" if which == "head" else "the base"
        raise LineageError(f"{lineage.path}: {what} is not a record: log lists those")
    return record


def _tree_rows(records: list[Record]) -> Iterator[tuple[str, str, str, str]]:
    is_unicode = (getattr(sys.stdout, "encoding", None) or "").lower().startswith("utf")
    branches = _BRANCHES if is_unicode else _ASCII_BRANCHES
    yield ("0 base" + ("" if _head(records) else _HEAD_MARK), "", "", "")
    for lines, record in tree(records):
        name = f"{record.run}/{record.name}" if record.run else record.name
        label = f"{record.generation} {name}".rstrip() + _HEAD_MARK * record.head
        kind = record.kind + " (opaque)" * record.foreign
        kind += f" ({sources})" if (sources := combinations.summary(record)) else ""
        yield (
            lines.translate(branches) + label,
            kind,
            human_bytes(record.nbytes),
            _metrics(record),
        )


def _log(arguments: Arguments) -> Outcome:
    lineage = Lineage(arguments.file)
    records = lineage.log()
    head = head_number(records)
    data = {"path": lineage.path, "head": head, "records": map(record_data, records)}
    return Outcome(data, [Table(("generation", "kind", ">size", "metrics"), _tree_rows(records))])


# ---- show ---------------------------------------------------------------------------------------


def _configure_show(parser: Parser) -> None:
    _add_ref(parser)
    files.add_output(parser, "the record's payload")


def _operation_name(operation: Operation) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", type(operation).__name__).lower()


def _operation_data(operation: Operation) -> dict[str, Any]:
    return {"operation": _operation_name(operation)} | {
        key: {"shape": value.shape, "encoding": value.encoding}
        if isinstance(value, Tensor)
        else value
        for key, value in vars(operation).items()
    }


def _operand(key: str, value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{key}={value.encoding}[{values.shape(value)}]"
    if key == "value":
        if value is None or isinstance(value, bytes):
            return "removed" if value is None else human_bytes(len(value))
        return values.preview(value, "json")
    if isinstance(value, bool):
        return key if value else ""
    return f"{key}={value:.6g}" if isinstance(value, float) else f"{key}={value}"


def _operation_row(operation: Operation) -> tuple[str, str, str]:
    operands = {key: value for key, value in vars(operation).items() if key != "target"}
    if isinstance(operation, LowRank) and operation.a.ndim == 2:  # the target implies the rest
        del operands["b"]
        operands = {"rank": operands.pop("a").shape[0]} | operands
    texts = filter(None, (_operand(*item) for item in operands.items()))
    return (operation.target, _operation_name(operation), " ".join(texts))


def _record_blocks(record: Record, operations: list[Operation]) -> Iterator[Block]:
    fields = {
        "generation": f"{record.generation}{' (head)' if record.head else ''}",
        "name": record.name,
        "run": record.run,
        "id": record.id,
        "kind": record.kind + (", opaque bytes" if record.foreign else ""),
        "on": "" if record.parent is None else generation_name(record.parent),
        "combined": "; ".join(combinations.lines(record)),
        "target": record.target,
        "time": when(record.timestamp, "%Y-%m-%d %H:%M:%S %z"),
        "size": human_bytes(record.nbytes),
        "metrics": _metrics(record),
    }
    yield Fields({label: text for label, text in fields.items() if text})
    if operations:
        yield ""
        yield Table(("target", "operation", "operands"), map(_operation_row, operations))


def _show(arguments: Arguments) -> Outcome:
    record = find_record(Lineage(arguments.file), arguments.ref)
    if arguments.output is not None:
        files.write_output(arguments, record.data())
        line = f"wrote {arguments.output}: {human_bytes(record.nbytes)}"
        return Outcome(record_data(record), [] if arguments.output == "-" else [line])
    operations = [] if record.foreign else record.operations()
    more = {"details": record.details, "operations": map(_operation_data, operations)}
    return Outcome(record_data(record) | more, _record_blocks(record, operations))


# ---- Edits --------------------------------------------------------------------------------------


def _configure_rollback(parser: Parser) -> None:
    _add_ref(parser)
    parser.flag("--discard", "also cut off every later record, for good")


def _rollback(arguments: Arguments) -> Outcome:
    lineage = Lineage(arguments.file)
    before = lineage.log()
    lineage.rollback(arguments.ref, arguments.discard)
    after = lineage.log()
    discarded = [record.generation for record in before[len(after) :]]
    was, head = _head(before), _head(after)
    lines = [f"head is {generation_name(head)}"]
    if was != head:
        lines[0] += f", was {generation_name(was)}"
    if discarded:
        lines.append(f"discarded {counted(len(discarded), 'record')}")
    heads = {"head": head_number(after), "previous_head": head_number(before)}
    return Outcome(heads | {"discarded": discarded}, lines)


def _configure_drop(parser: Parser) -> None:
    add_history(parser)
    parser.add_argument("refs", metavar="REF", type=ref, nargs="+", help="a number, name or id")


def _drop(arguments: Arguments) -> Outcome:
    lineage = Lineage(arguments.file)
    records = list(dict.fromkeys(find_record(lineage, which) for which in arguments.refs))
    lineage.drop(*records)
    lines = [f"dropped {generation_name(r)}: {human_bytes(r.nbytes)}" for r in records]
    return Outcome({"dropped": [record.generation for record in records]}, lines)


def _repair(arguments: Arguments) -> Outcome:
    report = Lineage(arguments.file).repair()
    changed = bool(report.paths or report.notes)
    lines = [f"{arguments.file}: {'repaired' if changed else 'its history needs no repair'}"]
    data = {"repaired": changed, "saved": report.paths}
    return Outcome(data, lines, 0, {"notes": report.notes}, remarks_are_output=True)


COMMANDS = (
    Command(
        "log",
        "FILE",
        "show a history as a tree",
        "Shows an HK file's history as a tree: each generation stands under the one that it "
        "applies on, with its metrics, and head is marked.",
        ("model.hk", "model.hk --json"),
        add_history,
        _log,
    ),
    Command(
        "show",
        "FILE REF",
        "show one record's operations, or extract its payload",
        "Shows one record and what it does to its parent. The payload of a generation that "
        "weightbox wrote is a safetensors file.",
        ("model.hk head", "model.hk 3 --output payload.safetensors"),
        _configure_show,
        _show,
    ),
    Command(
        "rollback",
        "FILE REF",
        "make another generation head",
        "Makes a generation head. Without --discard nothing is removed, so rolling forward again "
        "undoes it.",
        ("model.hk step-500", "model.hk base --discard"),
        _configure_rollback,
        _rollback,
    ),
    Command(
        "drop",
        "FILE REF [REF ...]",
        "remove records from a history",
        "Replaces the file with one that lacks these records. The others keep their numbers. Head, "
        "and any record that a survivor needs, is refused.",
        ("model.hk 1 2 step-300",),
        _configure_drop,
        _drop,
    ),
    Command(
        "repair",
        "FILE",
        "take damaged records out of a history",
        "Takes out a torn tail, damaged records and those that apply on them, and saves their "
        "bytes beside the file. It does not mend the base's tensors.",
        ("model.hk",),
        add_history,
        _repair,
    ),
)
