"""Between the core's many small reads and a slow source's few large ones: joining, reading ahead
and caching, in bounded memory. It knows nothing of HTTP."""

from __future__ import annotations

import _thread
import errno
import os
import threading
from bisect import bisect_left, bisect_right, insort
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TypeAlias
from weakref import WeakSet

from . import _core

# Gives exactly the bytes from a start to an end of the file with that index, or raises.
Fetch: TypeAlias = Callable[[int, int, int], bytes | bytearray]

_BLOCK = 16 << 10  # requests start and end on its multiples
_HEAD = 64 << 10  # the first request of a file, which covers most headers
_NEAR = 64 << 10  # reads with no more than this between them count as one run
_LEAST_AHEAD, _MOST_AHEAD = 256 << 10, 32 << 20
_LARGEST_REQUEST = 8 << 20
_CAPACITY = 96 << 20
_CONNECTIONS = 8
_PATIENCE = 0.1  # seconds after which a thread that waits looks for a reason to stop

_by_start = attrgetter("start")


@dataclass(eq=False, slots=True)
class _Span:
    """One request. It is pending until it has its data or its error."""

    index: int
    start: int
    end: int
    data: memoryview | None = None
    error: Exception | None = None
    pending: _thread.LockType = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self.pending.acquire()


@dataclass(slots=True)
class _File:
    size: int
    spans: list[_Span] = field(default_factory=list)  # in order, and never overlapping
    last_end: int = 0
    # What may be fetched unasked. A byte that is read earns two and one that is fetched costs one,
    # so a stream builds it up and scattered rows never do.
    credit: int = 0
    announced: tuple[int, int] = (0, 0)
    # Where reading ahead ends: after each tensor that the next in the file is not known to follow.
    stops: list[int] = field(default_factory=list)

    def announce(self, start: int, end: int) -> None:
        if (start, end) == self.announced:
            return
        previous, self.announced = self.announced[1], (start, end)
        if previous and 0 <= start - previous <= _NEAR:
            self._set_stop(previous, False)  # and the order is likely to go on past `end`
        else:
            self._set_stop(previous, True)
            self._set_stop(end, True)

    def _set_stop(self, offset: int, is_stop: bool) -> None:
        same = slice(bisect_left(self.stops, offset), bisect_right(self.stops, offset))
        self.stops[same] = [offset] * is_stop

    def stop_after(self, offset: int) -> int:
        after = bisect_right(self.stops, offset)
        return self.stops[after] if after < len(self.stops) else self.size

    def span_at(self, offset: int) -> _Span | None:
        after = bisect_right(self.spans, offset, key=_by_start)
        return self.spans[after - 1] if after and offset < self.spans[after - 1].end else None

    def gap_end(self, offset: int) -> int:
        after = bisect_right(self.spans, offset, key=_by_start)
        return self.spans[after].start if after < len(self.spans) else self.size


def _whole_blocks(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _interruption() -> OSError:
    return InterruptedError(errno.EINTR, "the reading was interrupted")


class _Cache:
    """Threads that end when they are idle make the requests, so a reader only waits, and Ctrl-C
    reaches it.

    Ctrl-C can land between the taking of a lock and the block that would release it. So no wait
    here is endless, and none outlasts `abandon`. The conditions and threads of `threading` cannot
    promise that.
    """

    def __init__(self, sizes: Sequence[int], fetch: Fetch) -> None:
        self._fetch = fetch
        self._files = [_File(size) for size in sizes]
        self._lock = threading.RLock()
        self._queue: deque[_Span] = deque()
        self._by_use: OrderedDict[_Span, None] = OrderedDict()  # those that have their data
        self._held = self._threads = 0
        self._failure: Exception | None = None

    def read(self, index: int, start: int, end: int, ahead: bool) -> list[memoryview]:
        with self._locked():
            if ahead:
                self._earn(self._files[index], start, end)
            spans = self._cover(index, start, end)
            if ahead:
                self._read_ahead(index, start, spans[-1])
        pieces = [(span.start, self._wait_for(span)) for span in spans]
        return [data[max(start - first, 0) : end - first] for first, data in pieces]

    def expect(self, index: int, offset: int, size: int) -> None:
        with self._locked():
            file = self._files[index]
            if size:
                file.announce(offset, offset + size)
            elif file.size and not file.spans and _HEAD * len(self._queue) < _MOST_AHEAD:
                self._request(index, 0, _HEAD, is_urgent=False)

    def abandon(self, cause: BaseException) -> None:
        self._failure = self._failure or (cause if isinstance(cause, OSError) else _interruption())

    @contextmanager
    def _locked(self) -> Iterator[None]:
        while not self._lock.acquire(timeout=_PATIENCE):
            if self._failure:
                raise self._failure
        try:
            yield
        finally:
            self._lock.release()

    # ---- What to request ----

    @staticmethod
    def _earn(file: _File, start: int, end: int) -> None:
        skipped = start - file.last_end
        used = end - start + (skipped if 0 < skipped <= _NEAR else 0)
        file.credit = min(file.credit + 2 * used, _MOST_AHEAD)
        file.last_end = end

    def _cover(self, index: int, start: int, end: int) -> list[_Span]:
        spans = []
        at, last = start - start % _BLOCK, max(_whole_blocks(end), _HEAD)
        while at < end:
            span = self._files[index].span_at(at) or self._request(index, at, last, is_urgent=True)
            if span in self._by_use:
                self._by_use.move_to_end(span)
            spans.append(span)
            at = span.end
        return spans

    def _read_ahead(self, index: int, start: int, last: _Span) -> None:
        file = self._files[index]
        continues = any(file.span_at(start - back) for back in range(_BLOCK, 2 * _NEAR, _BLOCK))
        if file.credit < _LEAST_AHEAD or not continues:
            return
        stop = file.stop_after(start)
        reach, frontier = min(start + file.credit, stop), last.end
        while frontier < reach and (span := file.span_at(frontier)):
            frontier = span.end
        if frontier < reach:
            end = _whole_blocks(min(frontier + file.credit, stop))
            self._request(index, frontier, end, is_urgent=False)

    def _request(self, index: int, start: int, end: int, is_urgent: bool) -> _Span:
        file = self._files[index]
        span = _Span(index, start, min(end, start + _LARGEST_REQUEST, file.gap_end(start)))
        insort(file.spans, span, key=_by_start)
        file.credit = max(file.credit - (span.end - start), 0)
        self._queue.insert(0 if is_urgent else len(self._queue), span)
        if self._threads < _CONNECTIONS:
            _thread.start_new_thread(self._work, ())
            self._threads += 1
        return span

    def _wait_for(self, span: _Span) -> memoryview:
        while span.data is None:
            if failure := span.error or self._failure:
                raise failure
            if _core.call_is_cancelled():
                raise _interruption()
            if span.pending.acquire(timeout=_PATIENCE):
                span.pending.release()
        return span.data

    # ---- The threads ----

    def _work(self) -> None:
        with suppress(OSError):  # the cache is abandoned, with its lock held
            while span := self._take():
                self._serve(span)
                span.pending.release()

    def _serve(self, span: _Span) -> None:
        try:
            data = memoryview(self._fetch(span.index, span.start, span.end))
        except Exception as error:  # those who wait for the span raise it
            self._fail(span, error)
        else:
            self._keep(span, data)

    def _take(self) -> _Span | None:
        with self._locked():
            if self._queue and not self._failure:
                return self._queue.popleft()
            self._threads -= 1
            return None

    def _keep(self, span: _Span, data: memoryview) -> None:
        with self._locked():
            span.data = data
            self._by_use[span] = None
            self._held += len(data)
            while self._held > _CAPACITY:
                oldest, _ = self._by_use.popitem(last=False)
                self._files[oldest.index].spans.remove(oldest)
                self._held -= oldest.end - oldest.start

    def _fail(self, span: _Span, error: Exception) -> None:
        with self._locked():
            span.error = error
            file = self._files[span.index]
            file.spans.remove(span)  # if nobody waits for it, a later read asks again
            file.credit = 0


class RangeReader:
    """What `_core.tree_new` takes. Any thread may call it."""

    def __init__(self, sizes: Sequence[int], fetch: Fetch) -> None:
        self.reads_ahead = False
        """Set it once the headers are read: what follows a header is seldom wanted."""
        self._sizes, self._fetch = sizes, fetch
        self.start_afresh()
        _readers.add(self)

    def start_afresh(self) -> None:
        self._cache = _Cache(self._sizes, self._fetch)

    def read(self, index: int, offset: int, size: int) -> bytes | memoryview:
        cache = self._cache
        try:
            pieces = cache.read(index, offset, offset + size, self.reads_ahead)
        except BaseException as error:
            self._give_up(cache, error)
            raise
        return pieces[0] if len(pieces) == 1 else b"".join(pieces)

    def expect(self, index: int, offset: int, size: int) -> None:
        cache = self._cache
        try:
            cache.expect(index, offset, size)
        except BaseException as error:
            self._give_up(cache, error)
            raise

    def _give_up(self, cache: _Cache, cause: BaseException) -> None:
        """The core's other threads must stop waiting before the call can end. Ctrl-C may have come
        in the midst of a change, and requests that are on their way may fail as well."""
        if self._cache is cache:
            self.start_afresh()
        cache.abandon(cause)


_readers: WeakSet[RangeReader] = WeakSet()


def _forget_the_parents_threads() -> None:
    for reader in _readers:
        reader.start_afresh()


os.register_at_fork(after_in_child=_forget_the_parents_threads)
