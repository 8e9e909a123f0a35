"""hf:// paths: fetching one model's files into the Hugging Face cache."""

from __future__ import annotations

import errno
import json
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from . import _core
from ._optional import need
from ._running import someone_is_watching
from ._text import to_bytes
from .errors import FormatError

if TYPE_CHECKING:
    from ._text import PathLike

__all__: list[str] = []

_SCHEME = r"hf://?"  # pathlib drops the second slash
_NAME = r"[\w.-]+/[\w.-]+"
_URL = rf"{_SCHEME}({_NAME})(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(.*?))?/?"
_SHARD_NUMBER = r"-\d{5}(-of-\d{5}(?:\.[^./]*)?)$"
_INDEX = ".index.json"

# What opening a folder looks for, which has to be known before there is a folder.
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "*.safetensors.index.json",
    "*.safetensors",
    "*.hk.index.json",
    "*.hk",
    "*.gguf",
    "*.p64",
)


def _set_of(name: str) -> str:
    """The same for every shard of one set."""
    return re.sub(_SHARD_NUMBER, r"-*\1", name)


class _Repository:
    """One revision of a model's repository, or what the cache has of it if the Hub is away."""

    def __init__(self, url: str, name: str, revision: str | None) -> None:
        self.hub = need("huggingface_hub", f"{url}: opening a model on the Hub")
        self._name, self._revision = name, revision
        self._snapshot: str | None = None
        self._online = True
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
        self._snapshot, self._online = root, False
        return sorted(
            os.path.relpath(os.path.join(folder, name), root)
            for folder, _, names in os.walk(root)
            for name in names
        )

    def fetch(self, name: str) -> str:
        if self._snapshot is not None and not self._online:
            return os.path.join(self._snapshot, name)
        path: str = self.hub.hf_hub_download(self._name, name, revision=self._revision)
        if self._snapshot is None:  # the rest come from the same commit, even if the branch moves
            self._snapshot = path[: -len(name) - 1]
            self._revision = os.path.basename(self._snapshot)
        return path

    def matching(self, folder: str, *patterns: str) -> list[str]:
        return [
            path
            for path, (parent, name) in ((path, posixpath.split(path)) for path in self.files)
            if parent == folder and name[0] != "." and any(fnmatchcase(name, p) for p in patterns)
        ]


def _shards_in_index(path: str) -> set[str]:
    try:
        with open(path, "rb") as file:
            return set(json.loads(file.read())["weight_map"].values())
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return set()  # opening it will say what is wrong


def _fetch_with_shards(repository: _Repository, name: str) -> str:
    path = repository.fetch(name)
    indexed = _shards_in_index(path) if name.endswith(_INDEX) else set()
    for other in repository.matching(posixpath.dirname(name), "*"):
        if other != name and (
            posixpath.basename(other) in indexed or _set_of(other) == _set_of(name)
        ):
            repository.fetch(other)
    return path


def _choose_weights(url: str, repository: _Repository, folder: str) -> str:
    for pattern in _WEIGHTS:
        models = {_set_of(name): name for name in reversed(repository.matching(folder, pattern))}
        if len(models) > 1:
            names = ", ".join(sorted(map(posixpath.basename, models.values())))
            raise FormatError(f"{url}: it holds several models: add one to the path: {names}")
        if models:
            return models.popitem()[1]
    if pickles := repository.matching(folder, "*.bin", "*.pt*"):
        raise FormatError(
            f"{url}: its weights are a pickle checkpoint ({pickles[0]}), which is never "
            "unpickled: load the model and save it as safetensors"
        )
    others = [name for name in repository.files if any(fnmatchcase(name, p) for p in _WEIGHTS)]
    hint = f": the repository has {', '.join(others[:20])}" if others else ""
    raise FileNotFoundError(f"{url}: no weights are there{hint}")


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
    if not any(fnmatchcase(path, pattern) for pattern in (*_WEIGHTS, "*.json")):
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
        if inside in repository.files:
            return _fetch_with_shards(repository, inside)
        name = _choose_weights(url, repository, inside)
        weights = _fetch_with_shards(repository, name)
        if not name.removesuffix(_INDEX).endswith(".safetensors"):
            return weights  # the other formats describe themselves
        for other in repository.matching(inside, "*"):
            if _core.is_side_file(to_bytes(posixpath.basename(other))):
                repository.fetch(other)
        return os.path.dirname(weights)
