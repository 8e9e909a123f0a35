"""Names and paths, which are bytes in files and str here."""

import os
from typing import TypeAlias

PathLike: TypeAlias = "str | os.PathLike[str]"


def to_bytes(text: str) -> bytes:
    """The stored form of a name. Bytes that were not UTF-8 come back as they were read."""
    if not isinstance(text, str):
        raise TypeError(f"a name must be a str, not {type(text).__name__}")
    return text.encode("utf-8", "surrogateescape")


def path_bytes(path: PathLike) -> bytes:
    return os.fsencode(os.path.expanduser(path))
