"""Requests to end a command that must tidy up first."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from napari_chucky._writer.shutdown import TERMINATION_SIGNALS


@contextmanager
def caught_signals() -> Iterator[list[int]]:
    """Note each request to end, however often it comes, so that the work can end in good order."""
    caught: list[int] = []
    ignored = {
        n for n in TERMINATION_SIGNALS if signal.getsignal(n) == signal.SIG_IGN
    }  # as by `nohup`
    numbers = {signal.SIGINT, signal.SIGTERM} | set(TERMINATION_SIGNALS) - ignored
    before = {n: signal.signal(n, lambda number, _: caught.append(number)) for n in numbers}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
