"""The range of each channel's values, from a few samples, so that viewers open it visibly."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._writer.layout import Layout
from napari_chucky._writer.pieces import Ints

SAMPLES = 1 << 14
SECONDS_BETWEEN_LOOKS = 0.5


class Contrast:
    def __init__(self, layout: Layout, ranges: Mapping[int, tuple[float, float]]) -> None:
        self.ranges = dict(ranges)
        tier = layout.tiers[0]
        kinds = [None] * (len(tier.shape) - len(layout.axes)) + [a.kind for a in layout.axes]
        axis = kinds.index("channel") if "channel" in kinds else None
        self._in_frame = None if axis is None or axis < tier.frame_axis else axis - tier.frame_axis
        self._channels, self._frames_each = 1, 1
        if axis is not None and self._in_frame is None:
            self._channels = tier.shape[axis]
            self._frames_each = tier.step_frames(axis)
        self._looked: dict[int, float] = {}

    def look(self, peek: Callable[[int], NDArray[Any]], first: int, indices: Ints) -> None:
        """Sample some of `indices` in a batch that begins at frame number `first`."""
        now = monotonic()
        channels = (first + indices) // self._frames_each % self._channels
        for channel, at in zip(
            *map(np.ndarray.tolist, np.unique(channels, return_index=True)), strict=True
        ):
            if now - self._looked.get(channel, -np.inf) >= SECONDS_BETWEEN_LOOKS:
                self._looked[channel] = now
                frame = peek(int(indices[at]))
                if self._in_frame is None:
                    self._widen(channel, frame)
                else:
                    for inner, plane in enumerate(np.moveaxis(frame, self._in_frame, 0)):
                        self._widen(inner, plane)

    def _widen(self, channel: int, pixels: NDArray[Any]) -> None:
        values = pixels.flat[:: pixels.size // SAMPLES | 1]
        values = values[np.isfinite(values)].astype(float)
        values = values[np.abs(values) < 1e300]  # or a window's width would overflow
        if len(values):
            low, high = self.ranges.get(channel, (np.inf, -np.inf))
            self.ranges[channel] = min(low, float(values.min())), max(high, float(values.max()))
