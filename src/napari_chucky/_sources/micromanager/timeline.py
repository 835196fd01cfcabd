"""Represents a sequence of any duration by three periods of its time plan.

useq builds every time point before it yields the first event, which takes a gigabyte for a day at
100 Hz. Its events are periodic in time, apart from the first and the last. So useq iterates a short
template, and the template's second period is repeated as often as the time plan requires.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from functools import cache
from itertools import groupby
from typing import Any, TypeVar

from napari_chucky._sources.micromanager.counting import count_time_points, get_phases
from napari_chucky._sources.micromanager.fitting import sequences_in
from napari_chucky._sources.micromanager.sequence_file import useq

T = TypeVar("T")

TEMPLATE_PERIODS = 3


class Timeline:
    """The `template` of `sequence`, whose second `period` is missing `repeat_count` repetitions.

    `is_started` says that someone else iterates `sequence`.
    """

    def __init__(self, sequence: Any, *, is_started: bool = False) -> None:
        self._sequence = self.template = sequence
        parts = sequences_in(sequence)
        channels = (channel for part in parts for channel in part.channels)
        self.period = math.lcm(*(channel.acquire_every for channel in channels))
        self.repeat_count = 0
        # The time plan of a position replaces the index and the start time of the outer one.
        is_periodic = "t" in sequence.axis_order and not any(p.time_plan for p in parts[1:])
        if sequence.time_plan and is_periodic and not (is_started and _is_random(sequence)):
            time_point_count = count_time_points(sequence.time_plan)
            self.repeat_count = max(time_point_count // self.period - TEMPLATE_PERIODS, 0)
            if self.repeat_count:
                loops = time_point_count - self.omitted_count
                time_plan = useq().TIntervalLoops(interval=0, loops=loops)
                self.template = sequence.replace(time_plan=time_plan)

    @property
    def omitted_count(self) -> int:
        """The number of time points that `template` lacks."""
        return self.repeat_count * self.period

    def is_repeated(self, template_index: Any) -> Any:
        """Return whether `template_index`, an integer or an array, is in the second period."""
        return template_index // self.period == 1

    def expand_index(self, template_index: Any) -> Any:
        """Return the sequence's time index for `template_index`, before any repetition."""
        return template_index + (template_index >= 2 * self.period) * self.omitted_count

    def reduce_index(self, time_index: int) -> tuple[int, int]:
        """Return the template's time index for `time_index`, and which repetition that is."""
        repetition = min(max(time_index // self.period - 1, 0), self.repeat_count)
        return time_index - repetition * self.period, repetition

    def repeat_items(
        self, items: Iterable[T], get_template_index: Callable[[T], int]
    ) -> Iterator[tuple[T, int]]:
        """Yield `items` with their repetition, repeating each run that is in the second period."""
        runs = groupby(items, lambda item: self.is_repeated(get_template_index(item)))
        for is_repeated, run in runs:
            if is_repeated and self.repeat_count:
                block = list(run)
                yield from ((item, n) for n in range(self.repeat_count + 1) for item in block)
            else:
                yield from ((item, 0) for item in run)

    def create_sequence(self) -> Any:
        """Return an equal `MDASequence` that yields its events in constant memory."""
        if not self.repeat_count:
            return self._sequence
        sequence = _get_lazy_sequence_type().model_construct(**vars(self._sequence))
        sequence._timeline = self
        return sequence

    def describes(self, sequence: Any) -> bool:
        return bool(sequence == self._sequence)

    def iter_events(self, sequence: Any) -> Iterator[Any]:
        """Yield the events that useq would give for the whole of `sequence`."""
        for event, repetition in self.repeat_items(self.template, lambda e: e.index["t"]):
            time_index = self.expand_index(event.index["t"]) + repetition * self.period
            changes = {
                "index": type(event.index)({**event.index, "t": time_index}),
                "min_start_time": _get_start_seconds(sequence.time_plan, time_index),
                "metadata": dict(event.metadata),  # the runner writes to it
                "sequence": sequence,
            }
            yield event.model_copy(update=changes)


@cache
def _get_lazy_sequence_type() -> Any:
    """The engine applies `setup` and announces the axes only for an `MDASequence`."""
    base: Any = useq().MDASequence

    class LazyMDASequence(base):  # type: ignore[misc]
        _timeline: Any = None

        def iter_events(self) -> Any:
            # A copy with changed fields, as from `replace`, is not described by the timeline.
            if self._timeline is None or not self._timeline.describes(self):
                return super().iter_events()
            return self._timeline.iter_events(self)

    return LazyMDASequence


def _get_start_seconds(time_plan: Any, time_index: int) -> float:
    """Each phase of `time_plan` begins at the last time point of the one before."""
    start = timedelta(0)
    for phase in get_phases(time_plan):
        interval_count = min(time_index, phase.loops - 1)
        start += interval_count * phase.interval
        time_index -= interval_count
    return start.total_seconds()


def _is_random(sequence: Any) -> bool:
    """Return whether a copy of `sequence` would visit other stage positions."""
    plans = sequence.grid_plan, getattr(sequence.stage_positions, "well_points_plan", None)
    return any(getattr(plan, "random_seed", 0) is None for plan in plans)
