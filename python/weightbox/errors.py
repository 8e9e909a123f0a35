"""The exceptions and the warnings."""

import sys
import warnings
from collections.abc import Callable
from types import FrameType


class Error(Exception):
    """The base of weightbox's own exceptions."""


class FormatError(Error):
    """A file is cut, damaged or not what its format requires."""


class ChecksumError(FormatError):
    """Stored bytes do not match their checksum."""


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


_BY_STATUS: dict[int, Callable[[str], BaseException]] = {
    1: FormatError,
    2: ChecksumError,
    3: UnsupportedError,
    4: LineageError,
    6: MemoryError,
    7: ValueError,
    8: MissingNameError,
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
    warnings.warn(message, category, stacklevel=level)


def warn_loss(message: str) -> None:
    warn(message, LossWarning)
