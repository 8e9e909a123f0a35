"""export: a generation, or another program's adapter, as an adapter for PEFT or llama.cpp."""

from __future__ import annotations

from ..adapters.adapter import Adapter
from ..lineage import Lineage
from .append import holds_adapter
from .command import (
    Arguments,
    Command,
    Outcome,
    Parser,
    UsageError,
    add_at,
    add_component,
    positive,
)
from .history import find_record, generation_name


def _configure(parser: Parser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="an HK file, any shard of an HK set, or an adapter")
    add("dst", metavar="DST", help="a folder for PEFT, or a .gguf file for llama.cpp")
    add_at(parser, "head")
    add("--base", metavar="MODEL", help="for an adapter: the model that it was trained on")
    add("--rank", type=positive, metavar="R", help="for an adapter: cut it to this rank")
    add_component(parser)
    parser.flag("--overwrite", "write into a folder that is not empty")


def _export_adapter(arguments: Arguments) -> Outcome:
    if arguments.at != "head":
        raise UsageError(f"--at is for a history, but {arguments.file} is an adapter")
    adapter = Adapter(arguments.file, arguments.base, component=arguments.component)
    line, kept = f"exported {arguments.file} to {arguments.dst}", None
    if arguments.rank:
        adapter = adapter.resize(arguments.rank)
        kept = min((target.kept or 0 for target in adapter.targets.values()), default=1)
        line += f": each update keeps at least {kept:.1%} of its energy"
    adapter.save(arguments.dst, overwrite=arguments.overwrite)
    return Outcome({"path": arguments.dst, "kept": kept}, [line])


def _export(arguments: Arguments) -> Outcome:
    if holds_adapter(arguments.file):
        return _export_adapter(arguments)
    lineage = Lineage(arguments.file)
    for name in ("base", "rank", "component"):
        if getattr(arguments, name) is not None:
            raise UsageError(f"--{name} is for an adapter, but {arguments.file} is a history")
    record = find_record(lineage, arguments.at)
    lineage.export_adapter(arguments.dst, record, overwrite=arguments.overwrite)
    data = {"path": arguments.dst, "generation": record.generation}
    return Outcome(data, [f"exported {generation_name(record)} to {arguments.dst}"])


COMMANDS = (
    Command(
        "export",
        "FILE DST",
        "write a generation or an adapter for PEFT or llama.cpp",
        "Writes a LoRA generation as an adapter for its parent. FILE may also be an adapter of "
        "any program, which needs --base unless it goes from PEFT to PEFT.",
        (
            "model.hk adapter/",
            "model.hk adapter.gguf --at step-500",
            "my-adapter/ adapter.gguf --base my-model/ --rank 8",
        ),
        _configure,
        _export,
    ),
)
