"""Models on the Hub: fetched into the Hugging Face cache, or read where they are."""

from __future__ import annotations

import errno
import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

from . import _core
from ._hub_address import NAME, Address, is_on_hub, parse
from ._hub_ranges import LOGIN_ADVICE, Commit, refusal, status_of
from ._optional import need
from ._ranges import RangeReader
from ._running import someone_is_watching
from ._text import path_bytes, to_bytes

if TYPE_CHECKING:
    from ._text import PathLike

__all__: list[str] = []

_EXTENSION = r"\.[A-Za-z][A-Za-z0-9]*$"  # a model's name has dots too, as in "Qwen2.5-0.5B"


@dataclass(frozen=True)
class Place:
    """A path on the disk, or inside a tree that is read by ranges."""

    path: bytes
    tree: _core.TreeHandle | None = None
    reader: RangeReader | None = None


def _library(address: Address) -> Any:
    return need("huggingface_hub", f"{address.url}: opening a model on the Hub")


def _raise_if_refused(address: Address, error: Exception) -> None:
    """Any other failure to list a repository means that the Hub is away."""
    if (status := status_of(error)) in (401, 403, 404):
        raise FileNotFoundError(
            f"{address.url}: the Hub has no such model or revision that you may read ({status}): "
            f"check the name, and {LOGIN_ADVICE}"
        ) from error


class _Repository:
    """One revision of a repository, or with `outage` what the cache has of it."""

    def __init__(self, address: Address, outage: Exception | None = None) -> None:
        self.hub = _library(address)
        self._address, self._outage = address, outage
        self._which = {"revision": address.revision, "repo_type": address.kind}
        self._offline_snapshot: str | None = None
        if outage is None:
            try:
                self.files = sorted(self.hub.list_repo_files(address.name, **self._which))
                return
            except Exception as error:  # its class varies with the HTTP library
                _raise_if_refused(address, error)
                self._outage = error
        self.files = self._cached_files()

    def _not_cached(self) -> ConnectionError:
        return ConnectionError(
            f"{self._address.url}: it is not in the cache, and the Hub cannot be reached: "
            f"{self._outage}"
        )

    def _cached_files(self) -> list[str]:
        try:
            root: str = self.hub.snapshot_download(
                self._address.name, local_files_only=True, allow_patterns=[], **self._which
            )
        except OSError:
            raise self._not_cached() from self._outage
        self._offline_snapshot = root
        return sorted(
            os.path.relpath(os.path.join(folder, name), root)
            for folder, _, names in os.walk(root)
            for name in names
        )

    def _download(self, names: list[str]) -> str:
        """The cache's folder for the revision, with these files in it, all from one commit."""
        if self._offline_snapshot is not None:
            return self._offline_snapshot
        patterns = [glob.escape(name) for name in names]
        try:
            root: str = self.hub.snapshot_download(
                self._address.name, allow_patterns=patterns, **self._which
            )
        except Exception as error:  # a gated repository lists its files for anyone
            if (status := status_of(error)) in (401, 403):
                raise PermissionError(f"{self._address.url}: {refusal(status)}") from error
            raise
        return root

    def _needed_files(self) -> list[str]:
        def fetch(index: int) -> bytes:
            name = self.files[index]
            return os.fsencode(os.path.join(self._download([name]), name))

        url, inside = to_bytes(self._address.url), to_bytes(self._address.inside)
        try:
            needed = _core.needed_files(url, tuple(map(to_bytes, self.files)), inside, fetch)
        except FileNotFoundError:
            if self._outage is None:
                raise
            raise self._not_cached() from self._outage
        return list(compress(self.files, needed))

    def _is_cached(self, names: list[str]) -> bool:
        if self._offline_snapshot is not None:
            return True
        repository = self._address.name
        which = self._which | {"revision": self.hub.repo_info(repository, **self._which).sha}
        return all(self.hub.try_to_load_from_cache(repository, name, **which) for name in names)

    def local_path(self) -> str:
        # huggingface_hub leaves its bars in a notebook, even where it had nothing to fetch.
        with _bars(self.hub.utils, False):
            names = self._needed_files()
            is_worth_bars = someone_is_watching() and not self._is_cached(names)
        with _bars(self.hub.utils, is_worth_bars):
            root = self._download(names)
        return os.path.join(root, self._address.inside) if self._address.inside else root


@contextmanager
def _bars(utils: Any, wanted: bool) -> Iterator[None]:
    is_ours = not (
        wanted or utils.are_progress_bars_disabled() or "HF_HUB_DISABLE_PROGRESS_BARS" in os.environ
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
    if not re.fullmatch(NAME, path) or os.path.lexists(os.path.dirname(path)):
        return
    if not re.search(_EXTENSION, path):
        advice = f"{path}: {os.strerror(errno.ENOENT)}: for a model on the Hub, say hf://{path}"
        raise FileNotFoundError(errno.ENOENT, advice)


def local_path(path: PathLike) -> PathLike:
    """The path itself, or for a model on the Hub its place in the cache."""
    url = os.fsdecode(path)
    if not is_on_hub(url):
        _refuse_bare_name(url)
        return path
    return _Repository(parse(url)).local_path()


def locate(path: PathLike, download: bool) -> Place:
    """Without `download`, a model on the Hub stays there, for as long as the Hub answers."""
    if download or not is_on_hub(os.fsdecode(path)):
        return Place(path_bytes(local_path(path)))
    address = parse(os.fsdecode(path))
    hub = _library(address)
    try:
        commit = Commit(hub, address)
    except Exception as error:
        _raise_if_refused(address, error)
        return Place(path_bytes(_Repository(address, error).local_path()))
    reader = RangeReader(commit.sizes, commit.fetch)
    top, model_name = address.pinned_to(commit.id), address.name.partition("/")[2]
    paths = tuple(map(to_bytes, commit.paths))
    tree = _core.tree_new(to_bytes(top), to_bytes(model_name), paths, tuple(commit.sizes), reader)
    return Place(to_bytes(address.inside), tree, reader)
