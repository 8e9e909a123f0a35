"""What a command is made of: its parser, the options that several share, and its outcome."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias

from ..adapters.diffusion import COMPONENTS
from ..errors import DataError
from ..model import Model, open
from .screen import Block

Arguments: TypeAlias = argparse.Namespace

REF_HELP = 'a generation\'s number, name or id, "base" or "head"'
MODEL_HELP = "a file, any shard of a set, an index or a Hugging Face folder"
_HELP_WIDTH = 79


class UsageError(Exception):
    """The command line is wrong, whatever the files hold."""


@contextmanager
def wrong_values_as_usage() -> Iterator[None]:
    """What is wrong with a file has another type than a plain ValueError."""
    try:
        yield
    except DataError:
        raise
    except ValueError as error:
        raise UsageError(*error.args) from None


@dataclass
class Outcome:
    """A command's result, as JSON and for people."""

    data: dict[str, Any]
    blocks: Iterable[Block]
    status: int = 0
    remarks: dict[str, list[str]] = field(default_factory=dict)
    """The library's sentences, by their key in the JSON: "losses", "problems" and so on."""
    remarks_are_output: bool = False
    """Whether they are what was asked for, and so go to standard output."""


class Parser(argparse.ArgumentParser):
    """One command's parser, which raises instead of exiting."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(message)

    def flags(self) -> list[str]:
        return [flag for action in self._actions for flag in action.option_strings]

    def flag(self, name: str, help: str) -> None:
        self.add_argument(name, action="store_true", help=help)

    def parse(self, words: list[str]) -> Arguments:
        """Options may stand anywhere before "--", and every word after it is an operand."""
        # Python's versions disagree on "--" and on numbers like -1e-5, so a NUL, which no real
        # argument holds, hides the dash from argparse until `_get_value` takes it off.
        end = words.index("--") if "--" in words else len(words)
        shielded = ["\0" + word if re.match(r"-[\d.]", word) else word for word in words[:end]]
        shielded += ["\0" + word for word in words[end + 1 :]]
        arguments, extra = self.parse_known_intermixed_args(shielded)
        if extra:
            word = extra[0].removeprefix("\0")
            kind = "unknown option" if extra[0].startswith("-") else "unexpected argument"
            raise UsageError(f"{kind} '{word}'")
        return arguments

    def _get_value(self, action: argparse.Action, arg_string: str) -> Any:
        return super()._get_value(action, arg_string.removeprefix("\0"))


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, width=_HELP_WIDTH)


@dataclass(frozen=True)
class Command:
    """A command with its help. `configure` adds its operands and options to a parser."""

    name: str
    operands: str
    summary: str
    description: str
    examples: tuple[str, ...]
    configure: Callable[[Parser], object]
    run: Callable[[Arguments], Outcome]

    def parser(self) -> Parser:
        from textwrap import fill

        parser = Parser(
            prog=f"weightbox {self.name}",
            usage=f"%(prog)s {self.operands} [options]",
            description=fill(self.description, _HELP_WIDTH, break_on_hyphens=False),
            epilog="examples:\n" + "\n".join(f"  weightbox {self.name} {x}" for x in self.examples),
            formatter_class=_Formatter,
            allow_abbrev=False,
        )
        self.configure(parser)
        parser.flag("--json", "print one JSON object")
        return parser


def ref(word: str) -> int | str:
    """Eight digits or more are the start of an id, or a name such as a date."""
    return int(word) if re.fullmatch(r"[0-9]{1,7}", word) else word


def positive(word: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", word) or int(word) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not '{word}'")
    return int(word)


def add_model(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help=MODEL_HELP)


def add_history(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="an HK file, or any shard of an HK set")


def add_at(parser: Parser, default: str | None = None) -> None:
    help = f"{REF_HELP} (default: {default or 'base'})"
    parser.add_argument("--at", type=ref, default=default, metavar="REF", help=help)


def add_threads(parser: Parser) -> None:
    parser.add_argument("--threads", type=positive, metavar="N", help="use at most N threads")


def add_component(parser: Parser) -> None:
    help = "of an adapter for several networks, take only this one's keys"
    parser.add_argument("--component", choices=tuple(COMPONENTS), help=help)


def add_download(parser: Parser, by_default: bool) -> None:
    if by_default:
        help = "read a model on the Hub by ranges, without a local copy"
        parser.add_argument("--no-download", dest="download", action="store_false", help=help)
    else:
        parser.flag("--download", "fetch all of a model on the Hub, not only its headers")


def add_open_options(parser: Parser, download: bool = True) -> None:
    add_download(parser, download)
    parser.flag("--no-verify", "open a file whose checksums fail, to salvage what is sound")
    parser.flag("--no-mmap", "read the file into memory instead of mapping it")
    parser.flag("--unpack", "take each packed weight, such as FP8 or GPTQ, as one tensor")


def open_model(arguments: Arguments, path: str, at: int | str | None, adapters: Any = ()) -> Model:
    """Opens a model as `add_open_options` allows."""
    return open(
        path,
        at,
        False if arguments.no_verify else None,
        not arguments.no_mmap,
        unpack=arguments.unpack,
        download=arguments.download,
        adapters=adapters,
    )
