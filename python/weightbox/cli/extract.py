"""extract."""

from __future__ import annotations

from dataclasses import asdict

from .._extracting import extract_lora
from ..display.figures import counted
from ..display.page import percent
from ..model import open
from . import values
from .command import MODEL_HELP, Arguments, Command, Outcome, Parser, add_threads, positive, ref
from .screen import Table


def _configure(parser: Parser) -> None:
    add = parser.add_argument
    add("base", metavar="BASE", help=MODEL_HELP)
    add("tuned", metavar="TUNED", help="its fine-tune")
    add("dst", metavar="DST", help="a folder for PEFT, or a .gguf file for llama.cpp")
    help = "of each matrix (default: 16); with --energy, the limit (default: none)"
    add("--rank", type=positive, metavar="R", help=help)
    help = "give each matrix the least rank that holds this share of its change"
    add("--energy", type=float, metavar="SHARE", help=help)
    help = "only the changes of tensors whose names match; may be repeated"
    add("--select", action="append", metavar="GLOB", help=help)
    add("--from", dest="at_base", type=ref, metavar="REF", help="the generation of BASE")
    add("--to", dest="at_tuned", type=ref, metavar="REF", help="the generation of TUNED")
    parser.flag("--overwrite", "write into a folder that is not empty")
    add_threads(parser)


def _extract(arguments: Arguments) -> Outcome:
    adapter = extract_lora(
        open(arguments.base, arguments.at_base),
        open(arguments.tuned, arguments.at_tuned),
        arguments.rank,
        energy=arguments.energy,
        select=arguments.select,
        threads=arguments.threads,
    )
    adapter.save(arguments.dst, overwrite=arguments.overwrite)
    targets = {name: adapter.targets[name] for name in sorted(adapter.targets, key=values.by_name)}
    rows = (
        (name, str(each.rank), f"{each.norm:.3g}", percent(each.kept or 0))
        for name, each in targets.items()
    )
    pairs, whole = counted(len(targets), "pair"), counted(len(adapter.others), "tensor")
    summary = f"wrote {arguments.dst}: {pairs}, and {whole} kept whole"
    data = {
        "path": arguments.dst,
        "targets": [{"name": name} | asdict(each) for name, each in targets.items()],
        "others": list(adapter.others),
    }
    return Outcome(data, [Table(("name", ">rank", ">norm", ">kept"), rows), "", summary])


COMMANDS = (
    Command(
        "extract",
        "BASE TUNED DST",
        "turn a full fine-tune into a LoRA",
        "Finds the pair of factors that comes nearest to the change of each matrix, and shows what "
        "share of the change's squared norm it holds. Other changed tensors are kept whole, which "
        "only PEFT's format allows: for llama.cpp, select the layers' matrices.",
        (
            "base/ tuned/ adapter/ --rank 32",
            "base/ tuned/ adapter/ --energy 0.5 --rank 128",
            "base/ tuned/ adapter.gguf --select '*_proj.weight'",
        ),
        _configure,
        _extract,
    ),
)
