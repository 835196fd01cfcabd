"""Bounded pools of page-aligned memory."""

from __future__ import annotations

import mmap
import sys
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, LifoQueue, Queue
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from napari_chucky._writer.sizes import round_up
from napari_chucky._writer.workers import Failure

T = TypeVar("T")
Bytes = NDArray[np.uint8]

HUGE_PAGE_BYTES = 2 << 20


def aligned(size: int) -> Bytes:
    """Zeroed memory that starts on a page, and costs nothing until it is touched."""
    if sys.platform == "linux":
        huge = size >= HUGE_PAGE_BYTES
        # The kernel starts a mapping on a huge page only if it is a whole number of them.
        length = round_up(size, HUGE_PAGE_BYTES) if huge else size
        memory = mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        if huge:
            with suppress(OSError):  # a kernel built without huge pages
                memory.madvise(mmap.MADV_HUGEPAGE, 0, size - size % HUGE_PAGE_BYTES)
    else:
        memory = mmap.mmap(-1, size)
    return np.frombuffer(memory, np.uint8, size)


class Pool(Generic[T]):
    """At most `count` buffers, made on demand. By default LIFO, so that few are touched."""

    def __init__(
        self,
        make: Callable[[], T],
        count: int,
        failure: Failure,
        queue_type: type[Queue[Any]] = LifoQueue,
    ) -> None:
        self._make, self._count, self._failure = make, count, failure
        self._free: Queue[T | None] = queue_type()
        for _ in range(count):
            self._free.put(None)

    def take(self) -> T:
        """Wait for a buffer: this is the backpressure. Raises `Stopped` after a failure."""
        while True:
            self._failure.check()
            with suppress(Empty):
                buffer = self._free.get(timeout=0.05)
                return self._make() if buffer is None else buffer

    def give(self, buffer: T) -> None:
        self._free.put(buffer)

    @property
    def taken(self) -> int:
        return self._count - self._free.qsize()

    @property
    def has_free_buffer(self) -> bool:
        return not self._free.empty()

    def clear(self) -> None:
        """Let go of the memory. The pool is not used again."""
        self._free, self._count = LifoQueue(), 0
        del self._make
