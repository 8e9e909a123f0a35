"""Doing one thing for every tensor of a model, here or on an executor, under one progress bar."""

from __future__ import annotations

import functools
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

from ._running import quiet

if TYPE_CHECKING:
    from . import _core

Result = TypeVar("Result")
Work: TypeAlias = "Callable[[Any, _core.Run], Result]"
Reporter: TypeAlias = Callable[[int, int], object]

_BATCHES = 64  # enough to even out the workers' loads, and few enough to cost nothing


class Executor(Protocol):
    """Anything with the `submit` of concurrent.futures, such as a dask.distributed Client."""

    def submit(self, task: Callable[[], Any], /) -> Any: ...


def _run_pickled(data: bytes) -> Any:
    return pickle.loads(data)()


class _Task:
    """A call that is unpickled only when it runs.

    So a scheduler on the way never opens the model, and a replaced file is an error in a result
    rather than the death of a worker.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._function, self._arguments = function, arguments
        self.__name__ = "weightbox"  # for Dask's logs and dashboard

    def __call__(self) -> Any:
        return self._function(*self._arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._function is _run_pickled:
            return (_Task, (_run_pickled, *self._arguments))
        call = functools.partial(self._function, *self._arguments)
        return (_Task, (_run_pickled, pickle.dumps(call)))

    def __dask_tokenize__(self) -> str:
        return os.urandom(16).hex()  # or Dask would hash the arguments, to find repeated calls


def _run_batch(work: Work[Result], items: Sequence[Any], threads: int) -> list[Result]:
    return [work(item, quiet(threads)) for item in items]


def _batches(sizes: Sequence[int]) -> Iterator[slice]:
    """Runs of neighbours with about equal bytes."""
    enough, start, held = max(1, sum(sizes) // _BATCHES), 0, 0
    for end, size in enumerate(sizes, 1):
        held += size
        if held >= enough or end == len(sizes):
            yield slice(start, end)
            start, held = end, 0


class _Tally:
    """Turns the progress of each part, which may take several passes, into that of the whole."""

    def __init__(self, report: Reporter | None, total: int) -> None:
        self._report, self._total = report, total
        self._start = self._size = self._done = 0

    def begin(self, size: int) -> None:
        self._start, self._size = self._start + self._size, size

    def __call__(self, done: int, total: int) -> None:
        within = self._size * min(done, total) // max(total, 1)
        self._done = max(self._done, self._start + within)
        if self._report is not None:
            self._report(self._done, self._total)


def spread(
    work: Work[Result],
    items: Sequence[Any],
    sizes: Sequence[int],
    run: _core.Run,
    executor: Executor | None,
) -> list[Result]:
    """`work(item, run)` for each item, in order. `sizes` are their bytes."""
    threads, report = run
    tally, results = _Tally(report, sum(sizes)), []
    if executor is None:
        for item, size in zip(items, sizes, strict=True):
            tally.begin(size)
            results.append(work(item, (threads, None if report is None else tally)))
            tally(1, 1)
        return results
    if not hasattr(executor, "submit"):
        raise TypeError(f"an executor needs the submit() of concurrent.futures: not {executor!r}")
    submitted = []
    try:
        for batch in _batches(sizes):
            task = _Task(_run_batch, work, items[batch], threads or 1)
            submitted.append((executor.submit(task), sum(sizes[batch])))
        for future, size in submitted:
            tally.begin(size)
            results += future.result()
            tally(1, 1)
    except BaseException:
        for future, _ in submitted:
            future.cancel()
        raise
    return results
