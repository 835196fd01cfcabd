"""Spaces what the dock draws, so that it takes little from a writer that is near its limit."""

from __future__ import annotations

from time import monotonic, thread_time

import numpy as np

EASY_LOAD, FULL_LOAD = 0.5, 0.8  # of what the writer can do
EASY_SHARE, LEAST_SHARE = 0.3, 0.015  # of the GUI thread's time


def drawing_share(load: float) -> float:
    """How much of its time the GUI thread may work. 1 is no limit."""
    return float(np.interp(load, (EASY_LOAD, FULL_LOAD), (EASY_SHARE, LEAST_SHARE), left=1))


class Pacer:
    """For one kind of refresh, on the GUI thread.

    A refresh costs far more in the painting that follows it than in itself. So the next is due
    once all that the thread has done since the last comes to no more than its share of the time.
    """

    def __init__(self) -> None:
        self.spend()

    def due(self, share: float, longest_seconds: float) -> bool:
        seconds = monotonic() - self._since
        worked = thread_time() - self._worked_before
        return share >= 1 or seconds >= longest_seconds or worked <= share * seconds

    def spend(self) -> None:
        """A refresh begins."""
        self._since, self._worked_before = monotonic(), thread_time()
