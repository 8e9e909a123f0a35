"""The library's messages in the command line's terms."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Collection

# The flag that a command must have, the Python that a message may name, and what to say instead.
_TRANSLATIONS = (
    ("--overwrite", r"overwrite=True", "--overwrite"),
    ("--discard-history", r"discard_history=True", "--discard-history"),
    ("--discard", r"discard=True", "--discard"),
    ("--no-compress", r"compress=False", "--no-compress"),
    ("--no-mmap", r"mmap=False", "--no-mmap"),
    ("--transpose", r"transpose=True", "--transpose"),
    ("--transpose", r"transpose=False", "--no-transpose"),
    ("--config", r"config=(?![\w'\"])", "--config or --alpha"),
    ("--encoding", r"encoding=\{'([^']*)': \"(\w+)\"\}", r"--encoding '\1=\2'"),
    ("--encoding", r"encoding=\"(\w+)\"", r"--encoding \1"),
    ("--pre-tokenizer", r"pre_tokenizer=?", "--pre-tokenizer"),
    ("--max-shard-size", r"max_shard_size=?", "--max-shard-size"),
    ("--page-size", r"page_size", "--page-size"),
    (None, r"(at|on|names|format)=\"(\w+)\"", r"--\1 \2"),
    (None, r"revision=(\d)", r"--revision \1"),
    (None, r"open [\w ]+ verify=False and save it again", "convert it with --no-verify"),
    ("--no-verify", r"verify=False", "--no-verify"),
    (None, r"open it with verify=False", "convert it with --no-verify"),
    (None, r"Record\.data\(\)", "show --output"),
    (None, r"append_delta", "--delta"),
    (None, r"(--names \w+) from Python or the command line", r"\1"),
    (None, r"the option ([a-z]+) does not apply", r"--\1 does not apply"),
    (None, r"the option (--[a-z-]+)", r"\1"),
)  # fmt: skip


def in_shell_terms(message: str, flags: Collection[str]) -> str:
    """The message with flags in place of Python's options."""
    for flag, python, shell in _TRANSLATIONS:
        if flag is None or flag in flags:
            # Whole words only, which spares quoted names and paths.
            message = re.sub(rf"(?<![^ (]){python}(?![\w/'])", shell, message)
    return message


def describe(error: Exception) -> str:
    """An exception's message, without the number that OSError puts in front."""
    if isinstance(error, OSError) and error.strerror:
        text = error.strerror.removesuffix(f": {os.strerror(errno.EEXIST)}")  # follows advice
        return f"{error.filename}: {text}" if error.filename else text
    return str(error) or ("out of memory" if isinstance(error, MemoryError) else repr(error))
