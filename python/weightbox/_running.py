"""Threads and progress for calls into the core."""

from __future__ import annotations

import operator
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from . import _core

Progress: TypeAlias = "bool | Callable[[int, int], object] | None"

_QUIET_SECONDS = 0.5
_default_threads = 0


def _use_one_thread() -> None:
    """Forked workers, such as a DataLoader's, already fill the processors between them."""
    global _default_threads
    _default_threads = 1
    quiet.cache_clear()


os.register_at_fork(after_in_child=_use_one_thread)


@cache  # it is on the path of the shortest calls
def quiet(threads: int | None = None) -> _core.Run:
    """The `run` argument of a call that shows no progress."""
    if threads is None:
        return (_default_threads, None)
    if operator.index(threads) < 1:
        raise ValueError(f"threads must be at least 1, or None for the default, not {threads}")
    return (min(threads, 1 << 16), None)


def _in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def someone_is_watching() -> bool:
    return _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())


class _CellOutput:
    """A line in a notebook for tqdm to write to. On stderr, a bar would leave a red box behind."""

    encoding = "utf-8"

    def __init__(self) -> None:
        from IPython.display import display

        self._handle = display({"text/plain": ""}, raw=True, display_id=True)

    def write(self, text: str) -> None:
        line = text.strip()
        self._handle.update({"text/plain": line} | ({} if line else {"text/html": ""}), raw=True)

    def flush(self) -> None:
        pass


def _start_bar(label: str, unit: str, done: int, total: int) -> Any:
    from tqdm import tqdm

    where: dict[str, Any] = {"file": _CellOutput(), "ncols": 90} if _in_notebook() else {}
    return tqdm(
        desc=label, total=total, initial=done, unit=unit, unit_scale=True, leave=False, **where
    )


class _Bar:
    """A progress bar that appears only once the work has proved long."""

    def __init__(self, label: str, unit: str, delay: float) -> None:
        self._label, self._unit = label, unit
        self._due = time.monotonic() + delay
        self._bar: Any = None

    def __call__(self, done: int, total: int) -> None:
        if self._bar is None:
            if time.monotonic() < self._due:
                return
            self._bar = _start_bar(self._label, self._unit, done, total)
        if total != self._bar.total or done < self._bar.n:
            self._bar.reset(total)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


@contextmanager
def watched(
    label: str, threads: int | None = None, progress: Progress = None, unit: str = "B"
) -> Iterator[_core.Run]:
    """The `run` argument of a long call.

    `progress` is a function of (done, total), True or False for a bar or none, or None for a bar
    in a terminal or notebook.
    """
    count = quiet(threads)[0]
    if callable(progress):
        yield (count, progress)
    elif progress or (progress is None and someone_is_watching()):
        bar = _Bar(label, unit, 0 if progress else _QUIET_SECONDS)
        try:
            yield (count, bar)
        finally:
            bar.close()
    else:
        yield (count, None)
