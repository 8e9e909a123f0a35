"""Messages for the shell, where options are flags."""

from __future__ import annotations

import shlex
from collections.abc import Collection

from ..errors import Advice, Hint

# What stands for the library's calls, and for options that the failing command may lack.
_COMMANDS = {
    "append_delta": "append --delta",
    "append_lora": "append, without --delta",
    "append_record": "--record",
    "Adapter.save": "export and its --base",
    "Record.data()": "show --output",
    "verify": "convert --no-verify",
}


def flag_of(option: str) -> str:
    return "--" + option.replace("_", "-")


def _spelled(hint: Hint, flags: Collection[str]) -> str:
    flag = flag_of(f"no-{hint.option}" if hint.value is False else hint.option)
    if flag == "--config":
        return "--config or --alpha"
    if hint.is_call or flag not in flags:
        return _COMMANDS.get(hint.option, str(hint) if hint.is_call else flag)
    if hint.value is None or isinstance(hint.value, bool):
        return flag
    value = f"{hint.tensor}={hint.value}" if hint.tensor else str(hint.value)
    return f"{flag} {shlex.quote(value)}"


def in_shell_terms(message: str, flags: Collection[str]) -> str:
    """The message with its hint as a flag, given those that the command has."""
    if isinstance(message, Advice):
        return f"{message.lead} {_spelled(message.hint, flags)}"
    return message


def describe(error: Exception) -> str:
    """An exception's message, with its hint, and without the number that OSError puts in front."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if error.args and isinstance(error.args[0], Advice):
        return error.args[0]
    return str(error) or ("out of memory" if isinstance(error, MemoryError) else repr(error))
