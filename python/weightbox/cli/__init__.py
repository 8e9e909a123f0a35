"""The `weightbox` command."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from .. import __version__, isa
from ..errors import Error
from . import append, calibrate, combine, export, extract, history, meta, reading, writing
from .command import Command, Outcome, Parser, UsageError
from .messages import describe, in_shell_terms
from .screen import Screen
from .strict_json import dumps

COMMANDS: dict[str, Command] = {
    command.name: command
    for module in (reading, meta, writing, calibrate, combine, extract, append, export, history)
    for command in module.COMMANDS
}

# What other tools call these jobs.
_OTHER_NAMES = {"quantize": "convert --mix", "info": "inspect", "history": "log"}

_FAILED, _WRONG_USAGE, _INTERRUPTED = 1, 2, 130
_REFUSALS = (
    Error,
    OSError,
    KeyError,
    ValueError,
    TypeError,
    OverflowError,
    MemoryError,
    RecursionError,
    ImportError,
)


def _overview() -> str:
    commands = "\n".join(f"  {name:9} {command.summary}" for name, command in COMMANDS.items())
    return f"""\
usage: weightbox COMMAND [options]

Opens, checks and converts model weights (HK, P64, GGUF, safetensors), and
edits the history of fine-tunes that an HK file carries.

commands:
{commands}

options:
  --json     print one JSON object, with any command
  --help     show this, or after a command its options and examples
  --version  show the version and the kernels in use

Exit status: 0 fine, 1 a failed check or refused input, 2 wrong usage.
"""


def _unknown(word: str) -> UsageError:
    from difflib import get_close_matches

    known = [*COMMANDS, "--help", "--version"]
    near = [_OTHER_NAMES[word]] if word in _OTHER_NAMES else get_close_matches(word, known, 1)
    kind = "option" if word.startswith("-") else "command"
    return UsageError(f"unknown {kind} '{word}'" + (f": did you mean {near[0]}?" if near else ""))


class _Call:
    """One run of the program: what was asked, and what there is to say about it."""

    def __init__(self, words: list[str]) -> None:
        # Found by hand, so that a line that does not parse gets its error as JSON too.
        end = words.index("--") if "--" in words else len(words)
        self.wants_json = "--json" in words[:end]
        self.words = [word for word in words[:end] if word != "--json"] + words[end:]
        self.parser: Parser | None = None
        self.warnings: dict[str, None] = {}

    def run(self) -> int:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("always", UserWarning)
                warnings.showwarning = self._keep_warning
                outcome = self._dispatch()
            self._print(outcome)
            return outcome.status
        except UsageError as error:
            return self._fail(error, _WRONG_USAGE)
        except _REFUSALS as error:
            return self._fail(error, _FAILED)

    def _dispatch(self) -> Outcome:
        if not self.words:
            raise UsageError(f"name a command: {', '.join(COMMANDS)}")
        first, *rest = self.words
        if first == "--version":
            data = {"version": __version__, "isa": isa()}
            return Outcome(data, [f"weightbox {__version__} ({isa()})"])
        if first in ("-h", "--help", "help"):
            return _help(self._command(rest[0]).parser().format_help() if rest else _overview())
        command = self._command(first)
        self.parser = command.parser()
        if {"-h", "--help"} & set(rest[: rest.index("--")] if "--" in rest else rest):
            return _help(self.parser.format_help())
        arguments = self.parser.parse(rest)
        arguments.json = self.wants_json
        return command.run(arguments)

    def _command(self, word: str) -> Command:
        if word not in COMMANDS:
            raise _unknown(word)
        return COMMANDS[word]

    def _keep_warning(self, message: Warning | str, *details: Any, **more: Any) -> None:
        self.warnings[describe(message) if isinstance(message, Warning) else message] = None

    def _reworded(self, text: str) -> str:
        return in_shell_terms(text, self.parser.flags() if self.parser else ())

    def _print(self, outcome: Outcome) -> None:
        """Prints each remark once: as part of the result if it is one, and else as a warning."""
        told = {text for texts in outcome.remarks.values() for text in texts}
        others = [text for text in self.warnings if text not in told]
        remarks = {
            kind: list(map(self._reworded, texts))
            for kind, texts in (outcome.remarks | {"warnings": others}).items()
        }
        self.warnings.clear()
        if self.wants_json:
            Screen(sys.stdout).write(dumps(outcome.data | remarks) + "\n")
            return
        for kind, texts in remarks.items():
            if kind == "warnings" or not outcome.remarks_are_output:
                Screen(sys.stderr).remark(kind, texts)
        screen = Screen(sys.stdout)
        screen.show(outcome.blocks)
        for kind in outcome.remarks if outcome.remarks_are_output else ():
            screen.remark(kind, remarks[kind])

    def _fail(self, error: Exception, status: int) -> int:
        message = self._reworded(describe(error))
        earlier = list(map(self._reworded, self.warnings))
        with suppress(OSError):  # the output itself may be what failed
            screen = Screen(sys.stderr)
            screen.remark("warnings", [] if self.wants_json else earlier)
            screen.remark("errors", [message])
            if status == _WRONG_USAGE:
                screen.show([f"See '{self.parser.prog if self.parser else 'weightbox'} --help'."])
            if self.wants_json:
                name = "KeyError" if isinstance(error, KeyError) else type(error).__name__
                data = {"error": {"type": name, "message": message}, "warnings": earlier}
                Screen(sys.stdout).write(dumps(data) + "\n")
        return status


def _help(text: str) -> Outcome:
    return Outcome({"help": text}, text.splitlines())


def main(argv: Sequence[str | os.PathLike[str]] | None = None) -> int:
    """Runs a command line, by default the process's own, and returns its exit status."""
    try:
        return _Call(sys.argv[1:] if argv is None else [os.fspath(word) for word in argv]).run()
    except KeyboardInterrupt:
        return _INTERRUPTED
