"""The exceptions and the warnings."""

import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple


class Error(Exception):
    """The base of weightbox's own exceptions."""


class FormatError(Error):
    """A file is cut, damaged or not what its format requires."""


class ChecksumError(FormatError):
    """Stored bytes do not match their checksum."""


class DataError(Error, ValueError):
    """A sound file holds values that the call cannot take, such as NaN."""


class UnsupportedError(Error):
    """The input is valid, but it cannot be decoded, or the target cannot hold it."""


class LineageError(Error):
    """A file's history does not allow the operation."""


class LossWarning(UserWarning):
    """Something in the source is missing from the output."""


class LineageWarning(UserWarning):
    """A history has a flaw that the call worked around, such as a torn tail."""


class MissingNameError(KeyError):
    """A KeyError whose text is a sentence, which KeyError itself would put in quotes."""

    def __str__(self) -> str:
        return str(self.args[0])


class Hint(NamedTuple):
    """An option that a message advises; or, with `is_call`, a function to use instead."""

    option: str
    value: bool | int | str | None = None
    tensor: str = ""
    """The one tensor that the value is for."""
    is_call: bool = False

    def __str__(self) -> str:
        if self.is_call:
            return self.option
        value = f'"{self.value}"' if isinstance(self.value, str) else self.value
        if self.tensor:
            return f"{self.option}={{'{self.tensor}': {value}}}"
        return f"{self.option}={'' if value is None else value}"


class Advice(str):
    """A message that ends with a hint, which the command line spells in its own way."""

    lead: str
    hint: Hint


def advise(lead: str, hint: Hint) -> Advice:
    """A message for an exception or a warning: `lead`, a space and the hint."""
    advice = Advice(f"{lead} {hint}")
    advice.lead, advice.hint = lead, hint
    return advice


def advice_from_core(lead: str, option: str, value: str | None, tensor: str) -> Advice:
    """The extension module calls this."""
    flags: dict[str | None, bool] = {"true": True, "false": False}
    typed = int(value) if value and value.isdigit() else flags.get(value, value)
    return advise(lead.removesuffix(" "), Hint(option, typed, tensor))


_BY_STATUS: dict[int, Callable[[str], BaseException]] = {
    1: FormatError,
    2: ChecksumError,
    3: UnsupportedError,
    4: LineageError,
    6: MemoryError,
    7: ValueError,
    8: MissingNameError,
    10: DataError,
}


def from_core(status: int, os_errno: int, message: str) -> BaseException:
    """The exception for a wb_status. The extension module calls this."""
    if status in _BY_STATUS:
        return _BY_STATUS[status](message)
    return OSError(os_errno, message)


def warn(message: str, category: type[Warning]) -> None:
    """Warns on behalf of the nearest caller outside this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "weightbox":
        frame, level = frame.f_back, level + 1
    warnings.warn(category(message), stacklevel=level)


def warn_loss(message: str) -> None:
    warn(message, LossWarning)
