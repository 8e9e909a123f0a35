"""Bytes that a command takes from a file or puts in one."""

from __future__ import annotations

import errno
import os
import sys

from .command import Arguments, Parser, UsageError
from .screen import Screen


def add_output(parser: Parser, what: str) -> None:
    help = f'write {what} to a new file, or with "-" to standard output'
    parser.add_argument("--output", metavar="PATH", help=help)


def read(path: str) -> bytes:
    if path == "-":
        return sys.stdin.buffer.read()
    with open(path, "rb") as file:
        return file.read()


def write_output(arguments: Arguments, data: bytes) -> None:
    """Never replaces a file, which could be the model itself."""
    path = arguments.output
    if path == "-":
        if arguments.json or sys.stdout.isatty():
            where = "mix with JSON" if arguments.json else "go to a terminal"
            raise UsageError(f"raw bytes would {where}: give --output a file name")
        Screen(sys.stdout).write(data)
        return
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    except FileExistsError:
        raise FileExistsError(errno.EEXIST, "it exists: remove it, or name another", path) from None
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
    except BaseException:
        os.unlink(path)
        raise
