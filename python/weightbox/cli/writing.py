"""convert, merge and seal."""

from __future__ import annotations

import argparse
import math
import os
from collections.abc import Iterator
from typing import Any

from .._options import WRITE, Option
from ..adapters.adapter import Adapter
from ..display.figures import counted
from ..display.result_pages import by_recoding, recoding, totals
from ..display.text import human_bytes
from ..model import Model
from ..results import Report, TensorReport
from ..writing import EncodingRule, convert, seal
from .command import (
    MODEL_HELP,
    Arguments,
    Command,
    Outcome,
    Parser,
    UsageError,
    add_at,
    add_component,
    add_history,
    add_open_options,
    add_threads,
    open_model,
    positive,
    wrong_values_as_usage,
)
from .messages import flag_of
from .screen import Block, Table
from .values import by_name

_PLACEHOLDERS = {"count": "N", "size": "SIZE", "text": "NAME", "path": "FILE"}
_ARROW = "->"
_FIGURES = ((">update kept", "survived", ".0%"), (">expected error", "expected_error", ".2e"))


def remarks_of(report: Report) -> dict[str, list[str]]:
    return {"fallbacks": report.fallbacks, "losses": report.losses, "notes": report.notes}


def _add_option(group: argparse._ActionsContainer, option: Option) -> None:
    flag = flag_of(option.name)
    help = f"{', '.join(option.formats.split())}: {option.help}" if option.formats else option.help
    if option.type == "flag":
        group.add_argument(flag, action="store_true", help=help)
    elif option.choices:
        group.add_argument(flag, choices=option.choices.split(), help=help)
    else:
        kind = positive if option.type == "count" else str
        group.add_argument(flag, type=kind, metavar=_PLACEHOLDERS[option.type], help=help)


def add_write_options(parser: Parser) -> None:
    add = parser.add_argument
    help = "a .hk, .p64, .gguf or .safetensors file, or without an extension a Hugging Face folder"
    add("dst", metavar="DST", help=help)
    help = (
        "E, such as f16, q8_0 or q4_k_m, for every matrix that it fits; or GLOB=E for the tensors "
        'that match, where E may also be "keep" or "skip". May be repeated: the first GLOB that '
        "matches decides, and a plain E is for the rest (default: keep the stored bytes)"
    )
    add("--encoding", action="append", default=[], metavar="[GLOB=]E", help=help)
    single = parser.add_argument_group("options of single formats")
    for option in WRITE.values():
        _add_option(single if option.formats else parser, option)
    add_threads(parser)
    add_open_options(parser)


def _add_source_options(parser: Parser, at: str | None) -> None:
    add_at(parser, at)
    help = "an adapter to apply on the way, at a strength of 1 unless told. May be repeated"
    parser.add_argument("--adapter", action="append", default=[], metavar="A[=STRENGTH]", help=help)
    add_component(parser)


def _configure_convert(parser: Parser) -> None:
    parser.add_argument("file", metavar="SRC", help=MODEL_HELP)
    _add_source_options(parser, None)
    add_write_options(parser)


def _configure_merge(parser: Parser) -> None:
    add_history(parser)
    _add_source_options(parser, "head")
    add_write_options(parser)


def _encoding_rule(words: list[str]) -> EncodingRule:
    rules: dict[Any, str | None] = {}
    for word in words:
        glob, is_rule, name = word.rpartition("=")
        if not name or (is_rule and not glob):
            raise UsageError(f"--encoding takes E or GLOB=E, not '{word}'")
        if (glob or None) in rules:
            raise UsageError(f"--encoding is given twice for {repr(glob) if glob else 'the model'}")
        rules[glob or None] = None if name.lower() == "keep" else name
    return rules if rules.keys() - {None} else rules.get(None)


def _adapter(word: str, component: str | None) -> tuple[Adapter, float]:
    """A path may have an equals sign of its own, as in "lr=1e-4"."""
    path, has_strength, number = word.rpartition("=")
    if not has_strength or os.path.exists(word):
        path, number = word, "1"
    try:
        strength = float(number)
    except ValueError:
        strength = math.nan
    if not path or not math.isfinite(strength):
        raise UsageError(f"--adapter takes a path that exists, or PATH=STRENGTH, not '{word}'")
    return Adapter(path, component=component), strength


def _tensor_table(rows: list[TensorReport]) -> Table:
    def cells(row: TensorReport) -> list[str]:
        values = ((getattr(row, field), style) for field, style in figures.values())
        shown = ("-" if value is None else format(value, style) for value, style in values)
        return [row.name, recoding(row, _ARROW), human_bytes(row.nbytes), *shown]

    figures = {
        heading: (field, style)
        for heading, field, style in _FIGURES
        if any(getattr(row, field) is not None for row in rows)
    }
    headings = ["name", "encoding", ">size", *figures]
    return Table(headings, map(cells, sorted(rows, key=lambda row: by_name(row.name))))


def _totals_table(rows: list[TensorReport], merged: bool) -> Table:
    cells = (
        (recoding(group[0], _ARROW), f"{len(group):,}", *totals(group, merged))
        for group in by_recoding(rows)
    )
    return Table(("encoding", ">tensors", ">before", ">after", *[">update kept"] * merged), cells)


def _report_blocks(report: Report, dst: str) -> Iterator[Block]:
    """A row for each tensor would push a write's losses off the screen."""
    rows = report.tensors
    if report.dry_run and rows:
        yield from (_tensor_table(rows), "")
    merged = any(row.survived is not None for row in rows)
    if merged or any(row.source_encoding != row.encoding for row in rows):
        yield from (_totals_table(rows, merged), "")
    verb = "would write" if report.dry_run else "wrote"
    files = f" in {len(report.paths)} files" if len(report.paths) > 1 else ""
    yield f"{verb} {dst}: {counted(len(rows), 'tensor')}, {human_bytes(report.nbytes)}{files}"


def write_model(arguments: Arguments, model: Model) -> Outcome:
    """Writes it as `add_write_options` allows."""
    given = vars(arguments)
    options: Any = {name: given[name] for name in [*WRITE, "threads"]}
    with wrong_values_as_usage():
        report = convert(model, arguments.dst, _encoding_rule(arguments.encoding), **options)
    data = {
        "dry_run": report.dry_run,
        "paths": report.paths,
        "nbytes": report.nbytes,
        "tensors": map(vars, report.tensors),
    }
    blocks = _report_blocks(report, arguments.dst)
    return Outcome(data, blocks, 0, remarks_of(report), remarks_are_output=report.dry_run)


def _write(arguments: Arguments) -> Outcome:
    if arguments.component and not arguments.adapter:
        raise UsageError("--component goes with --adapter")
    adapters = [_adapter(word, arguments.component) for word in arguments.adapter]
    return write_model(arguments, open_model(arguments, arguments.file, arguments.at, adapters))


def _seal(arguments: Arguments) -> Outcome:
    seal(arguments.file)
    return Outcome({"path": arguments.file, "sealed": True}, [f"sealed {arguments.file}"])


COMMANDS = (
    Command(
        "convert",
        "SRC DST",
        "write a model in another format or encoding",
        "Streams a model into another format or encoding. DST appears whole or not at all, and may "
        "be SRC. Whatever cannot be stored as asked is reported.",
        (
            "my-model/ model.hk",
            "my-model/ model.gguf --mix q4_k_m",
            "my-model/ tuned.gguf --adapter my-adapter/ --mix q8_0",
            "a.gguf b.gguf --encoding q4_k --encoding 'output.*=q8_0'",
            "model.gguf model.p64 --dry-run",
        ),
        _configure_convert,
        _write,
    ),
    Command(
        "seal",
        "FILE",
        "store an HK file's SHA-256 in its header",
        "Stores the SHA-256 of a whole HK file in its header, for verify to check. The next edit "
        "checks the seal and clears it.",
        ("model.hk",),
        add_history,
        _seal,
    ),
    Command(
        "merge",
        "FILE DST",
        "write a generation as a model of its own",
        "Writes a generation as a model of its own. Adapters add in f32 and round once. A changed "
        "quantized tensor becomes f16 unless --encoding asks otherwise. The share of the "
        "updates that survived is shown, and with --dry-run that of each. For an adapter that is "
        "in no history, use convert with --adapter.",
        ("model.hk tuned/", "model.hk tuned.gguf --at sft --encoding q8_0"),
        _configure_merge,
        _write,
    ),
)
