"""Background threads, and the first failure that stops them all."""

from __future__ import annotations

import logging
import os
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, wait
from copy import copy
from functools import partial
from itertools import islice
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
THREAD_PREFIX = "chucky-writer-"

log = logging.getLogger("napari_chucky")


class Stopped(Exception):
    """Work was abandoned because something else had already failed."""


def detach_traceback(error: BaseException) -> None:
    """Turn the tracebacks of `error` and its causes into notes, since their frames hold buffers."""
    current: BaseException | None = error
    visited: set[int] = set()
    while current is not None and id(current) not in visited:
        visited.add(id(current))
        if stack := "".join(traceback.format_tb(current.__traceback__)):
            current.add_note(f"It was raised at:\n{stack.rstrip()}")
        current.__traceback__ = current.__context__ = None
        current = current.__cause__


class Failure:
    """The first error anywhere in one pipeline."""

    def __init__(self) -> None:
        self.cause: BaseException | None = None
        self._lock = threading.Lock()

    def record(self, error: BaseException) -> None:
        with self._lock:
            if self.cause is None:
                self.cause = error
                log.debug("The writer stopped.", exc_info=error)

    def check(self) -> None:
        if self.cause is not None:
            raise Stopped

    def release_frames(self) -> None:
        """Keep only what describes the cause. Call it once the pipeline's threads have ended."""
        if isinstance(self.cause, Exception):
            detach_traceback(self.cause)
        elif isinstance(self.cause, KeyboardInterrupt | SystemExit):  # The host still raises it.
            self.cause = copy(self.cause)


class _Threads:
    def __init__(self, name: str, count: int) -> None:
        self.jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.users = 0
        self._threads = [
            threading.Thread(target=self._serve, name=THREAD_PREFIX + name, daemon=True)
            for _ in range(count)
        ]
        for thread in self._threads:
            thread.start()

    def _serve(self) -> None:
        while (job := self.jobs.get()) is not None:
            job()
            del job  # an idle thread must not keep a buffer alive

    def end(self) -> None:
        for _ in self._threads:
            self.jobs.put(None)
        for thread in self._threads:
            thread.join()


_running: dict[object, _Threads] = {}
_running_lock = threading.RLock()  # the collector may close a writer inside it


def _reset_after_fork() -> None:
    """A child has none of the threads, and one of them may have held the lock."""
    global _running_lock
    _running_lock = threading.RLock()
    _running.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset_after_fork)


class Workers:
    """Threads that start jobs in the order given, so a job may wait for any earlier one.

    Unlike `ThreadPoolExecutor` they still take jobs while the interpreter exits, which is when a
    writer that was never closed saves its last frames. `shared` ones serve all the writers in the
    process, and so are for jobs that never wait for a disk.
    """

    def __init__(self, name: str, count: int, failure: Failure, shared: bool = False) -> None:
        self._failure, self._key = failure, (name, count) if shared else object()
        self._count = count
        self._pending: set[Future[Any]] = set()
        with _running_lock:
            self._threads = _running.get(self._key) or _Threads(name, count)
            self._threads.users += 1
            _running[self._key] = self._threads

    def submit(
        self, job: Callable[..., T], *args: object, after: Iterable[Future[Any]] = ()
    ) -> Future[T]:
        future: Future[T] = Future()
        self._pending.add(future)
        self._threads.jobs.put(partial(self._run, future, job, args, tuple(after)))
        return future

    def for_each(self, job: Callable[[T], object], items: Iterable[T]) -> None:
        """Return when all are done. Only a few of `items` are drawn ahead of the work."""
        jobs: deque[Future[object]] = deque()
        for item in items:
            jobs.append(self.submit(job, item))
            if len(jobs) > 4 * self._count:
                jobs.popleft().result()
        for future in jobs:
            future.result()

    def _run(self, future: Future[T], job: Callable[..., T], args: Any, after: Any) -> None:
        try:
            for earlier in after:
                earlier.result()
            self._failure.check()
            result = job(*args)
        except BaseException as error:
            self._failure.record(error)
            future.set_exception(error)
        else:
            future.set_result(result)
        self._pending.discard(future)

    def close(self) -> None:
        """Wait for the jobs already given, and end the threads if no one else uses them."""
        wait(self._pending.copy())
        with _running_lock:
            self._threads.users -= 1
            if self._threads.users:
                return
            _running.pop(self._key, None)
        self._threads.end()


def when_all(futures: Iterable[Future[Any]], then: Callable[[], None]) -> None:
    """Call `then` once, on whichever thread finishes the last of `futures`."""
    waiting = [future for future in futures if not future.done()]
    if waiting:
        waiting.pop().add_done_callback(lambda _: when_all(waiting, then))
    else:
        then()


def batches(items: Iterable[T], count: int) -> Generator[list[T]]:
    """`itertools.batched`, which Python 3.11 lacks."""
    rest = iter(items)
    while batch := list(islice(rest, count)):
        yield batch
