"""The frame clock of a source that has no hardware to keep time."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from itertools import count
from numbers import Real
from time import monotonic

from napari_chucky._writer.axes import Axis

# After a longer hold-up, such as a pause, the clock restarts rather than catching up in a burst.
CATCH_UP_SECONDS = 0.25


def positive(what: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{what} must be a number above 0, not {value!r}.")
    return float(value)


def checked_rate(fps: object) -> float | None:
    return None if fps is None else positive("fps", fps)


def time_axis(fps: float | None, frames_per_time_point: int = 1) -> Axis:
    return Axis("t", scale=frames_per_time_point / fps, unit="second") if fps else Axis("t")


def frame_numbers(fps: float | None, stop: threading.Event) -> Iterator[int]:
    """Count from 0 until `stop` is set, `fps` times a second or as fast as asked."""
    due = monotonic()
    for number in count():
        if fps is not None:
            early = due - monotonic()
            if early > 0:
                stop.wait(early)
            elif -early > CATCH_UP_SECONDS:
                due -= early
            due += 1 / fps
        if stop.is_set():
            return
        yield number
