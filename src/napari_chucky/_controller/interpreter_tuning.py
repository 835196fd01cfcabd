"""Two settings of the interpreter that keep one thread's work from stopping all the others.

They belong to the host, so both contexts do nothing unless the process is our own command's.
"""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

SWITCH_INTERVAL_SECONDS = 0.0002

_tuning_enabled = threading.Event()


def enable_interpreter_tuning() -> None:
    """Only the `napari-chucky` command may call this."""
    _tuning_enabled.set()


class _SharedContext:
    """Holds a context from when the first thread enters until the last one leaves."""

    def __init__(self, context: Callable[[], AbstractContextManager[None]]) -> None:
        self._context, self._held = context, ExitStack()
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users and _tuning_enabled.is_set():
                self._held.enter_context(self._context())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._held.close()


@_SharedContext
@contextmanager
def frozen_gc() -> Iterator[None]:
    """A full garbage collection walks all of napari's objects, and stops every thread meanwhile."""
    gc.freeze()
    yield
    gc.unfreeze()


@_SharedContext
@contextmanager
def short_switch_interval() -> Iterator[None]:
    """Painting gives up the GIL hundreds of times, and each time waits out a busy thread's turn."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, SWITCH_INTERVAL_SECONDS))
    yield
    sys.setswitchinterval(usual)
