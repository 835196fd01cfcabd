"""Gives each image of a `useq` sequence its place along the axes of a store."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, permutations, takewhile
from string import ascii_uppercase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._sources.base import Frame, Gap
from napari_chucky._sources.micromanager.counting import get_phases
from napari_chucky._sources.micromanager.fitting import sequences_in
from napari_chucky._sources.micromanager.sequence_file import useq
from napari_chucky._sources.micromanager.timeline import Timeline
from napari_chucky._writer.axes import Axis

# The most that may wait in memory for frames that lie before it in the store but come later.
REORDER_BYTES = 1 << 30

Ints = NDArray[np.int64]
Key = tuple[int, ...]
"""An event's index along each of `INDICES`."""
INDICES = "tpgcz"


@dataclass(frozen=True)
class Schedule:
    """The `axes` before y and x, and where each image belongs along them.

    An image's turn is its rank in the order of acquisition. The arrays have a row for each image of
    the timeline's template, so their size does not depend on the number of time points.
    """

    axes: list[Axis]
    timeline: Timeline
    rows: dict[Key, int]
    """The first row of each event, which has one for each camera."""
    template_times: Ints
    flat_indices: Ints
    """Along `axes`, before any repetition."""
    turns: Ints
    """Before any repetition."""
    turn_strides: Ints
    """How far each repetition advances the turn."""

    @property
    def size(self) -> int:
        return math.prod(axis.size or 1 for axis in self.axes)

    @property
    def image_count(self) -> int:
        return int(self.turns[-1]) + 1

    def find_turn(self, event: Any, camera_index: int) -> int | None:
        """Return None if the sequence does not list `event`."""
        time_index, *rest = key_of(event)
        template_index, repetition = self.timeline.reduce_index(time_index)
        row = self.rows.get((template_index, *rest))
        return None if row is None else self._get_turn(row + camera_index, repetition)

    def iter_images(self) -> Iterator[tuple[int, int]]:
        """Yield the flat index and the turn of each image, in the order of the store."""
        inner_axes = takewhile(lambda axis: axis.name != "t", reversed(self.axes))
        period_stride = self.timeline.period * math.prod(axis.size or 1 for axis in inner_axes)
        rows = np.argsort(self.flat_indices)
        for row, repetition in self.timeline.repeat_items(rows, self.template_times.item):
            flat_index = int(self.flat_indices[row]) + repetition * period_stride
            yield flat_index, self._get_turn(row, repetition)

    def _get_turn(self, row: int, repetition: int) -> int:
        return int(self.turns[row]) + repetition * int(self.turn_strides[row])


def key_of(event: Any) -> Key:
    return tuple(event.index.get(name, 0) for name in INDICES)


def plan_schedule(
    sequence: Any, timeline: Timeline, cameras: Sequence[str], frame_bytes: int
) -> Schedule | None:
    """None if the images fit no grid, as when a sequence repeats an index."""
    first_rows: dict[Key, int] = {}
    fields: dict[Key, Any] = {}
    presets: dict[Key, str] = {}
    used: set[str] = set()
    takes_an_image = useq().AcquireImage
    for event in timeline.template:
        if isinstance(event.action, takes_an_image):
            _, p, g, c, _ = key = key_of(event)
            if key in first_rows:
                return None
            first_rows[key] = len(first_rows) * len(cameras)
            fields.setdefault((p, g), event)
            presets[p, c] = event.channel.config if event.channel else ""
            used.update(event.index)
    if not first_rows:
        raise ValueError(
            "The sequence takes no images. Give it a time plan, z plan, channels or positions."
        )
    channels, channel_of = _channels(presets)
    field_of = {field: n for n, field in enumerate(sorted(fields))}
    rows = [(t, field_of[p, g], channel_of[p, c], z, p, g) for t, p, g, c, z in first_rows]
    template_times, field, c, z, p, g = np.repeat(np.array(rows, np.int64), len(cameras), axis=0).T
    t, is_repeated = timeline.expand_index(template_times), timeline.is_repeated(template_times)
    turns, turn_strides = _expand_ranks(is_repeated, timeline.repeat_count)
    if len(cameras) > 1:
        c = c * len(cameras) + np.arange(len(c)) % len(cameras)
        channels = [f"{channel} {camera}".strip() for channel in channels for camera in cameras]
        used.add("c")

    parts = sequences_in(sequence)
    phases = (phase for part in parts for phase in get_phases(part.time_plan) if phase.loops > 1)
    seconds = _step([phase.interval.total_seconds() for phase in phases])
    depth = _step([b - a for part in parts if part.z_plan for a, b in pairwise(part.z_plan)])
    common = [
        (Axis("t", t.max() + 1, scale=seconds, unit=seconds and "second"), t),
        (Axis("c", labels=[name or "unnamed" for name in channels]), c),
        (Axis("z", z.max() + 1, scale=depth, unit=depth and "micrometer"), z),
    ]
    common = [pair for pair in common if pair[0].name in used]
    positions = _position_axis(sequence, [fields[each] for each in field_of], "g" in used)
    choices = [[*common, (positions, field)] if positions else common or [(Axis("t", 1), t)]]
    if positions and "g" in used:  # tiles that are far apart in time need an axis of their own
        choices.append([*common, (Axis("p", p.max() + 1), p), (Axis("g", g.max() + 1), g)])
    order = "".join(sequence.axis_order)

    def arrange_axes(columns: Sequence[tuple[Axis, Ints]]) -> tuple[int, list[Axis], Ints]:
        """Return the most images that would wait in this order, the axes, and the flat indices."""
        axes, indices = [axis for axis, _ in columns], [index for _, index in columns]
        flat_indices = np.ravel_multi_index(indices, [axis.size or 1 for axis in axes])
        stored_rows = np.argsort(flat_indices)
        ranks, _ = _expand_ranks(is_repeated[stored_rows], timeline.repeat_count)
        return int((np.maximum.accumulate(turns[stored_rows]) - ranks).max()), axes, flat_indices

    for columns in choices:
        columns.sort(key=lambda column: order.find(column[0].name))  # which wins a tie
        arrangements = map(arrange_axes, permutations(columns))
        waiting, axes, flat_indices = min(arrangements, key=lambda arrangement: arrangement[0])
        if waiting * frame_bytes <= REORDER_BYTES:
            return Schedule(
                axes, timeline, first_rows, template_times, flat_indices, turns, turn_strides
            )
    return None


def _expand_ranks(is_repeated: NDArray[np.bool_], repeat_count: int) -> tuple[Ints, Ints]:
    """Return each row's rank once every run of `is_repeated` is repeated, and that run's length."""
    counts = np.cumsum(is_repeated)
    before = np.maximum.accumulate(np.where(is_repeated, 0, counts))
    through = np.minimum.accumulate(np.where(is_repeated, counts[-1], counts)[::-1])[::-1]
    return np.arange(len(counts)) + repeat_count * before, through - before


def _channels(presets: dict[Key, str]) -> tuple[list[str], dict[Key, int]]:
    """Positions may list their own channels, so these are matched by name and not by index."""
    times_listed: Counter[tuple[int, str]] = Counter()
    numbers: dict[str, int] = {}
    channel_of: dict[Key, int] = {}
    for (p, c), preset in sorted(presets.items()):
        times_listed[p, preset] += 1
        nth = times_listed[p, preset]
        channel_of[p, c] = numbers.setdefault(
            f"{preset} {nth}" if nth > 1 else preset, len(numbers)
        )
    return list(numbers), channel_of


def _step(steps: list[float]) -> Any:
    """The spacing that all of `steps` share, or None."""
    even = len(steps) and steps[0] and np.allclose(steps, steps[0], rtol=1e-4, atol=0)
    return round(abs(float(steps[0])), 9) if even else None


def _position_axis(sequence: Any, events: list[Any], tiled: bool) -> Axis | None:
    """One entry for each field of view, given its first event. None for a lone field."""
    listed = list(sequence.stage_positions) or [useq().Position()]
    places = [listed[event.index.get("p", 0)] for event in events]
    on_plate = all(None not in (place.plate_row, place.plate_col) for place in places)
    if len(events) == 1 and not on_plate:
        return None
    labels = []
    for event, place in zip(events, places, strict=True):
        name = place.name or f"p{event.index.get('p', 0)}"
        labels.append(f"{name}_g{event.index['g']}" if tiled and "g" in event.index else name)
    if len(set(labels)) < len(labels):
        labels = [f"{label}_{n}" for n, label in enumerate(labels)]
    coordinates = [{"x": event.x_pos, "y": event.y_pos, "z": event.z_pos} for event in events]
    wells = [_well_name(place) for place in places] if on_plate else None
    return Axis("p", labels=labels, coordinates=coordinates, wells=wells)


def _well_name(place: Any) -> str:
    first, last = divmod(place.plate_row, len(ascii_uppercase))
    row = (ascii_uppercase[first - 1] if first else "") + ascii_uppercase[last]
    return f"{row}{place.plate_col + 1}"


class Sorter:
    """Turns images, as they are taken, into the frames and gaps of a store, in its order."""

    def __init__(self, schedule: Schedule) -> None:
        self._images, self._size = schedule.iter_images(), schedule.size
        self._upcoming = next(self._images, None)
        self._waiting: dict[int, Frame] = {}
        self._next_place = 0
        self.latest = -1

    def add(self, turn: int, frame: Frame) -> Iterator[Frame | Gap]:
        """An image that has not come by the turn of a later one is lost."""
        if turn <= self.latest:
            raise ValueError("the engine took an image twice, or out of the sequence's order")
        self._waiting[turn], self.latest = frame, turn
        while self._upcoming and self._upcoming[1] <= turn:
            yield from self._next(*self._upcoming, due=True)
        if not self._upcoming:
            yield from self.finish(completed=True)

    def finish(self, *, completed: bool) -> Iterator[Frame | Gap]:
        """What a run that was cut short never got to is skipped, and not dropped."""
        while self._upcoming and (self._waiting or completed):
            flat_index, turn = self._upcoming
            yield from self._next(flat_index, turn, due=completed or turn <= self.latest)
        if completed:
            yield from self._skip_to(self._size)

    def _next(self, flat_index: int, turn: int, *, due: bool) -> Iterator[Frame | Gap]:
        yield from self._skip_to(flat_index)
        self._upcoming = next(self._images, None)
        self._next_place += 1
        frame = self._waiting.pop(turn, None)
        yield frame or Gap(1, dropped=due)

    def _skip_to(self, place: int) -> Iterator[Gap]:
        count, self._next_place = place - self._next_place, place
        if count:
            yield Gap(count, dropped=False)
