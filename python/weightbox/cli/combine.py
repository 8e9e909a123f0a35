"""combine."""

from __future__ import annotations

import argparse
from typing import Any

from .. import _core
from .._options import WRITE
from ..combining import combine
from ..lineage import Lineage
from .command import (
    MODEL_HELP,
    REF_HELP,
    Arguments,
    Command,
    Outcome,
    Parser,
    UsageError,
    open_model,
    positive,
    ref,
    wrong_values_as_usage,
)
from .history import appended
from .messages import flag_of
from .writing import add_write_options, write_model

_OF_MODELS = ("at", "encoding", "no_verify", "no_mmap", "unpack", *WRITE)
_OF_GENERATIONS = ("rank", "name")


def _configure(parser: Parser) -> None:
    add_write_options(parser)
    parser.add_argument("sources", nargs="*", metavar="SRC", help=MODEL_HELP)
    help = f"for each SRC, {REF_HELP} (default: base)"
    parser.add_argument("--at", nargs="+", type=ref, metavar="REF", help=help)

    add = parser.add_argument_group("how to combine").add_argument
    help = f"{', '.join(_core.combine_methods())} (default: linear)"
    add("--method", choices=_core.combine_methods(), default="linear", metavar="M", help=help)
    add("--weights", nargs="+", type=float, metavar="W", help="one for each source (default: 1)")
    help = "the model that they were tuned from; with --generations, a REF"
    add("--base", metavar="B", help=help)
    help = "ties and dare: the share of each change that is kept (default: 1)"
    add("--density", type=float, default=1.0, metavar="D", help=help)
    add("--t", type=float, metavar="T", help="slerp: how far to go, from 0 to 1")
    help = "divide by the sum of the weights (default: for linear and ties)"
    add("--normalize", action=argparse.BooleanOptionalAction, help=help)
    add("--seed", type=int, default=0, metavar="N", help="dare: the seed of its draws")

    add = parser.add_argument_group("within a history").add_argument
    help = "combine these generations of the HK file DST, and append the result to it"
    add("--generations", nargs="+", type=ref, metavar="REF", help=help)
    add("--rank", type=positive, metavar="R", help="cut combined adapters to a LoRA of this rank")
    add("--name", metavar="N", help="a name to find the new generation by")


def _refuse(arguments: Arguments, options: tuple[str, ...], problem: str) -> None:
    for option in options:
        if getattr(arguments, option):
            raise UsageError(f"{flag_of(option)} {problem}")


def _how(arguments: Arguments) -> dict[str, Any]:
    names = ("method", "weights", "density", "t", "normalize", "seed")
    return {name: getattr(arguments, name) for name in names}


def _of_generations(arguments: Arguments) -> Outcome:
    _refuse(arguments, _OF_MODELS, "is for writing a model: merge the new generation afterwards")
    if arguments.sources:
        raise UsageError("--generations takes one file, whose history it adds to")
    lineage = Lineage(arguments.dst)
    with wrong_values_as_usage():
        record = lineage.combine(
            arguments.generations,
            base=None if arguments.base is None else ref(arguments.base),
            rank=arguments.rank,
            name=arguments.name,
            threads=arguments.threads,
            **_how(arguments),
        )
    return appended(record)


def _of_models(arguments: Arguments) -> Outcome:
    _refuse(arguments, _OF_GENERATIONS, "needs --generations")
    # Any format has a base, but only HK a history to find it in.
    refs = [
        None if at in ("base", 0) else at for at in arguments.at or [0] * len(arguments.sources)
    ]
    if not arguments.sources:
        raise UsageError("give the models to combine after DST, or --generations")
    if len(refs) != len(arguments.sources):
        raise UsageError("--at takes a generation for each SRC")
    models = [open_model(arguments, *each) for each in zip(arguments.sources, refs, strict=True)]
    base = None if arguments.base is None else open_model(arguments, arguments.base, None)
    with wrong_values_as_usage():
        model = combine(models, base=base, **_how(arguments))
    return write_model(arguments, model)


def _combine(arguments: Arguments) -> Outcome:
    return _of_generations(arguments) if arguments.generations else _of_models(arguments)


COMMANDS = (
    Command(
        "combine",
        "DST SRC...",
        "average or merge fine-tunes of one model",
        "Combines models in any formats and encodings, by mergekit's methods, and writes that "
        "as convert would. It has the first one's config and tokenizer. With --generations it adds "
        "to a history instead, where a sum of LoRAs is one exact LoRA.",
        (
            "soup/ run-1/ run-2/ run-3/",
            "m.gguf a/ b/ --method ties --base base/ --density 0.2",
            "model.hk --generations step-400 step-500 --rank 16",
        ),
        _configure,
        _combine,
    ),
)
