"""Work that the GUI thread starts and then polls."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from napari_chucky._writer.shutdown import LIBRARY_THREAD_PREFIX

T = TypeVar("T")


def in_background(name: str, work: Callable[[], T]) -> Future[T]:
    """Run `work` on a thread of its own, so that an idle dock holds no threads."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    try:
        threading.Thread(target=run, name=LIBRARY_THREAD_PREFIX + name).start()
    except RuntimeError:  # From Python 3.12, no thread starts during the exit handlers.
        run()
    return future


class Latest(Generic[T]):
    """Work of which only the newest request matters. One runs at a time.

    `result` or `error` is that of the request for `key`. Both are None until it is done.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._waiting: Callable[[threading.Event], T] | None = None
        self._cancel = threading.Event()
        self.running: Future[T] | None = None
        self.key: object = None
        self.result: T | None = None
        self.error: BaseException | None = None

    @property
    def pending(self) -> bool:
        """Whether an answer for `key` is still to come."""
        return self._waiting is not None or (self.running is not None and not self._cancel.is_set())

    @property
    def busy(self) -> bool:
        return self._waiting is not None or self.running is not None

    def want(self, key: object, work: Callable[[threading.Event], T]) -> None:
        """`work` starts at a later `poll`. It should end soon after its event is set."""
        if key != self.key:
            self.clear()
            self.key, self._waiting = key, work

    def clear(self) -> None:
        self._cancel.set()
        self.key = self._waiting = self.result = self.error = None

    def abandon(self) -> None:
        """Give up what is under way, but keep an answer that is in."""
        if self.pending:
            self.clear()

    def poll(self, may_start: bool = True) -> bool:
        """Return True if the answer has just come."""
        answered = False
        if self.running is not None and self.running.done():
            done, self.running = self.running, None
            if answered := not self._cancel.is_set():
                self.error = done.exception()
                self.result = None if self.error else done.result()
        if self.running is None and self._waiting is not None and may_start:
            work, self._waiting = self._waiting, None
            self._cancel = cancel = threading.Event()
            self.running = in_background(self._name, lambda: work(cancel))
        return answered
