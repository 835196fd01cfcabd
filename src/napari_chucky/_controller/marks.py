"""Marks that say what a plane of a recording is: its position, or that it was dropped."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from math import prod
from typing import Any

import numpy as np

from napari_chucky._controller.channels import Channel
from napari_chucky._controller.looks import channel_name
from napari_chucky._store.ranges import Ranges
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.layout import Layout

LayerData = tuple[Any, dict[str, Any], str]

MAX_MARKS = 100_000
DROPPED_COLOR = "#e0453a"


def dropped_marks(
    layout: Layout, channel: Channel, ranges: Ranges, image: dict[str, Any]
) -> LayerData:
    """A cross in the middle of each dropped frame, with the name of its channel."""
    numbers = np.concatenate([np.arange(a, min(b, a + MAX_MARKS)) for a, b in ranges[:MAX_MARKS]])
    numbers, shape = numbers[:MAX_MARKS], channel.snapshot.shapes[0]
    outer = _outer_axes(layout)
    places = np.tile((np.array(shape) - 1) // 2, (len(numbers), 1))
    for n, axis in enumerate(outer):
        index = numbers // prod(inner.size or 1 for inner in outer[n + 1 :])
        places[:, layout.stored_axes.index(axis)] = index % axis.size if n and axis.size else index
    split = layout.stored_axes[channel.split] if channel.split is not None else None
    lost: defaultdict[tuple[int, ...], list[str]] = defaultdict(list)
    for place in places.tolist():
        names = lost[tuple(place[n] for n in channel.stored_axes)]
        if split in outer and split is not None:
            names.append(channel_name(split, place[channel.split]))
    texts = list(map(_dropped_text, lost.values()))
    below = [0.0] * (len(channel.stored_axes) - 2) + [min(shape[-2:]) / 6, 0.0]
    total = sum(stop - start for start, stop in ranges)
    points, keywords, kind = _labelled(np.array(list(lost)), texts, image, translation=below)
    cross = {"symbol": "x", "size": min(shape[-2:]) / 8, "face_color": DROPPED_COLOR}
    return points, keywords | cross | {"name": f"Dropped frames ({total:,})"}, kind


def dropped_caption(
    layout: Layout, channels: list[Channel], place: dict[int, int], ranges: Ranges
) -> str:
    """Empty unless a channel's frame was dropped at `place`, which is by stored axis."""
    outer, names = _outer_axes(layout), []
    for channel in channels:
        number, name = 0, ""
        for axis in outer:
            stored = layout.stored_axes.index(axis)
            index = place.get(stored, channel.index or 0)
            number = number * (axis.size or 1) + index
            name = channel_name(axis, index) if stored == channel.split else name
        after = bisect_right(ranges, number, key=lambda span: span[0])
        if after and number < ranges[after - 1][1]:
            names.append(name)
    return _dropped_text(list(filter(None, names))) if names else ""


def _outer_axes(layout: Layout) -> tuple[Axis, ...]:
    return layout.axes[: len(layout.axes) - len(layout.frame_shape)]


def _dropped_text(channel_names: list[str]) -> str:
    return f"Dropped: {', '.join(channel_names)}" if channel_names else "Dropped"


def position_marks(names: list[str], channel: Channel, image: dict[str, Any]) -> list[LayerData]:
    """The well or the position, in the corner of each plane, unless the planes are too many."""
    shape = channel.arrays()[0].shape
    if not names or prod(shape[:-2]) > MAX_MARKS:
        return []
    planes = np.indices((*shape[:-2], 1, 1)).reshape(len(shape), -1).T
    texts = [names[position] for position in planes[:, 0]]
    points, keywords, kind = _labelled(planes, texts, image, anchor="upper_left")
    return [(points, keywords | {"name": "Positions", "face_color": "transparent"}, kind)]


def _labelled(points: Any, texts: list[str], image: dict[str, Any], **style: object) -> LayerData:
    keywords = {name: image[name] for name in ("scale", "units", "axis_labels")} | {
        "border_width": 0,
        "features": {"label": texts},
        "text": {"string": "label", "color": "white", "size": 14, **style},
    }
    return points, keywords, "points"
