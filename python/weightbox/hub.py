"""hf:// paths: fetching one model's files into the Hugging Face cache."""

from __future__ import annotations

import errno
import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from . import _core
from ._optional import need
from ._running import someone_is_watching
from ._text import to_bytes

if TYPE_CHECKING:
    from ._text import PathLike

__all__: list[str] = []

_SCHEME = r"hf://?"  # pathlib drops the second slash
_NAME = r"[\w.-]+/[\w.-]+"
_EXTENSION = r"\.[A-Za-z][A-Za-z0-9]*$"  # a model's name has dots too, as in "Qwen2.5-0.5B"
_URL = rf"{_SCHEME}({_NAME})(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(.*?))?/?"


class _Repository:
    """One revision of a model's repository, or what the cache has of it if the Hub is away."""

    def __init__(self, url: str, name: str, revision: str | None) -> None:
        self.hub = need("huggingface_hub", f"{url}: opening a model on the Hub")
        self._name, self._revision = name, revision
        self._offline_snapshot: str | None = None
        try:
            self.files = sorted(self.hub.list_repo_files(name, revision=revision))
        except Exception as error:  # what a failed connection raises varies with the HTTP library
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status in (401, 403, 404):
                raise FileNotFoundError(
                    f"{url}: the Hub has no such model or revision that you may read ({status}): "
                    "check the name, and for a private or gated model run `hf auth login`"
                ) from error
            self.files = self._cached_files(url, error)

    def _cached_files(self, url: str, cause: Exception) -> list[str]:
        try:
            root: str = self.hub.snapshot_download(
                self._name, revision=self._revision, local_files_only=True, allow_patterns=[]
            )
        except OSError:
            raise ConnectionError(
                f"{url}: it is not in the cache, and the Hub cannot be reached: {cause}"
            ) from cause
        self._offline_snapshot = root
        return sorted(
            os.path.relpath(os.path.join(folder, name), root)
            for folder, _, names in os.walk(root)
            for name in names
        )

    def download(self, names: list[str]) -> str:
        """The cache's folder for the revision, with these files in it, all from one commit."""
        if self._offline_snapshot is not None:
            return self._offline_snapshot
        patterns = [glob.escape(name) for name in names]
        root: str = self.hub.snapshot_download(
            self._name, revision=self._revision, allow_patterns=patterns
        )
        return root

    def needed_files(self, url: str, inside: str) -> list[str]:
        def fetch(index: int) -> bytes:
            name = self.files[index]
            return os.fsencode(os.path.join(self.download([name]), name))

        paths = tuple(map(to_bytes, self.files))
        needed = _core.needed_files(to_bytes(url), paths, to_bytes(inside), fetch)
        return list(compress(self.files, needed))


@contextmanager
def _no_bars_in_a_pipe(utils: Any) -> Iterator[None]:
    is_ours = not (
        someone_is_watching()
        or utils.are_progress_bars_disabled()
        or "HF_HUB_DISABLE_PROGRESS_BARS" in os.environ
    )
    if is_ours:
        utils.disable_progress_bars()
    try:
        yield
    finally:
        if is_ours:
            utils.enable_progress_bars()


def _refuse_bare_name(path: str) -> None:
    """Other libraries fetch "org/name". Here a mistyped path must never start a download."""
    if not re.fullmatch(_NAME, path) or os.path.lexists(os.path.dirname(path)):
        return
    if not re.search(_EXTENSION, path):
        advice = f"{path}: {os.strerror(errno.ENOENT)}: for a model on the Hub, say hf://{path}"
        raise FileNotFoundError(errno.ENOENT, advice)


def local_path(path: PathLike) -> PathLike:
    """The path itself, or for hf://org/name[@revision][/file] its place in the cache."""
    url = os.fsdecode(path)
    if not re.match(_SCHEME, url):
        _refuse_bare_name(url)
        return path
    match = re.fullmatch(_URL, url)
    if not match:
        raise ValueError(f"{url}: a model on the Hub is hf://org/name[@revision][/file]")
    repository = _Repository(url, match[1], match[2] and unquote(match[2]))
    inside = match[3] or ""
    with _no_bars_in_a_pipe(repository.hub.utils):
        root = repository.download(repository.needed_files(url, inside))
    return os.path.join(root, inside) if inside else root
