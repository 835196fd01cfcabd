"""A store's channels, as the arrays of one layer each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._controller.tiles import Region, Snapshot
from napari_chucky._writer.axes import Axis

MAX_CHANNEL_LAYERS = 8  # more channels than this get a slider


def _split_axis(
    axes: Sequence[Axis], shape: Sequence[int], growing: int, least_ndim: int
) -> int | None:
    """The stored axis that gets a layer for each index, if a layer keeps `least_ndim` axes."""
    for n, axis in enumerate(axes[:-2]):
        few = shape[n] <= MAX_CHANNEL_LAYERS and len(shape) > least_ndim
        if axis.kind == "channel" and n != growing and few:
            return n
    return None


def channels_of(snapshot: Snapshot, least_ndim: int) -> list[Channel]:
    shape = snapshot.shapes[0]
    split = _split_axis(snapshot.levels.axes, shape, snapshot.growth.axis, least_ndim)
    if split is None:
        return [Channel(snapshot, None, None)]
    return [Channel(snapshot, split, index) for index in range(shape[split])]


class Channel:
    """One layer's part of a store. Replacing `snapshot` grows its arrays in place.

    `split` is the stored axis that has a layer for each index, and `index` is this layer's.
    """

    def __init__(self, snapshot: Snapshot, split: int | None, index: int | None) -> None:
        self.snapshot = snapshot
        self.split = split
        self.index = index
        self.stored_axes = [n for n in range(len(snapshot.levels.axes)) if n != split]

    def arrays(self) -> list[LevelArray]:
        return [LevelArray(self, level) for level in range(len(self.snapshot.shapes))]

    def narrow(self, region: Region) -> Region:
        if self.split is None or self.index is None:
            return region
        return region.at({self.split: self.index})


class LevelArray:
    """One level of one channel, as much of an array as napari needs."""

    def __init__(self, channel: Channel, level: int) -> None:
        self._channel = channel
        self._level = level

    @property
    def shape(self) -> tuple[int, ...]:
        stored = self._channel.snapshot.shapes[self._level]
        return tuple(stored[axis] for axis in self._channel.stored_axes)

    @property
    def chunks(self) -> tuple[int, ...]:
        stored = self._channel.snapshot.levels.chunks[self._level]
        return tuple(stored[axis] for axis in self._channel.stored_axes)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._channel.snapshot.levels.dtype

    @property
    def ndim(self) -> int:
        return len(self._channel.stored_axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> NDArray[Any]:
        channel = self._channel
        ranges = [range(size) for size in channel.snapshot.shapes[self._level]]
        shape = []
        for axis, part in zip(channel.stored_axes, self._one_per_axis(key), strict=True):
            chosen: range | int = ranges[axis][part]
            if isinstance(chosen, range):
                shape.append(len(chosen))
            ranges[axis] = chosen if isinstance(chosen, range) else range(chosen, chosen + 1)
        region = channel.narrow(Region(self._level, tuple(ranges)))
        return channel.snapshot.read(region, channel.index).reshape(shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self[...], dtype=dtype, copy=copy or None)

    def __deepcopy__(self, memo: object) -> LevelArray:
        return self  # napari's Duplicate Layer; the pixels stay in the store

    def _one_per_axis(self, key: Any) -> list[Any]:
        parts = list(key) if isinstance(key, tuple) else [key]
        rest = next((n for n, part in enumerate(parts) if part is Ellipsis), len(parts))
        given = parts[:rest] + parts[rest + 1 :]
        if len(given) > self.ndim:
            raise IndexError(f"The recording has {self.ndim} axes, but {len(given)} were indexed.")
        return parts[:rest] + [slice(None)] * (self.ndim - len(given)) + parts[rest + 1 :]
