"""The images of a recording: just one, or one per stage position. Pure geometry.

To the pipeline a position is an axis like any other, one chunk and one shard deep. Only the paths
and the documents split it off.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from napari_chucky._writer.axes import Axis, well_place
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.sizes import ceil_div
from napari_chucky._writer.tiers import Tier


def joined(*parts: object) -> str:
    return "/".join(filter(None, map(str, parts)))


class ImagePaths:
    """Where each image's group is: the root, `0`, `1`, …, or a plate's `B/7/0`."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self.positions = next((axis for axis in axes if axis.kind == "position"), None)
        self._fields, seen = [], Counter[str]()
        for well in (self.positions and self.positions.wells) or ():
            self._fields.append(joined(*well_place(well), seen[well]))
            seen[well] += 1

    def __getitem__(self, image: int) -> str:
        if self.positions is None:
            return ""
        return self._fields[image] if self._fields else str(image)


class Images:
    def __init__(self, layout: Layout) -> None:
        self.paths = ImagePaths(layout.axes)
        self.positions = self.paths.positions
        self._full, own = layout.tiers[0], slice(self.positions is not None, None)
        self._position_axis = layout.stored_order[0] if self.positions else None
        self.order = layout.stored_order[own]
        """For each axis of an image, its place among the axes of a tier."""
        self.axes = layout.stored_axes[own]
        self.own = own
        """Picks an image's axes out of the stored ones."""
        self.growing = int(self._position_axis == 0)
        """The axis of a tier along which an image grows."""

    def count(self, frames: int) -> int:
        """How many have begun. The first always counts, so that a store is never empty."""
        if (axis := self._position_axis) is None:
            return 1
        return max(1, min(ceil_div(frames, self._full.step_frames(axis)), self._full.shape[axis]))

    def lengths(self, tier: Tier, frames: int, count: int) -> Ints:
        """How far each of the first `count` has grown, after `frames` frames of `tier`."""
        size = tier.shape[self.growing]
        if self.growing not in self.order or self.growing >= tier.frame_axis:
            return np.full(count, size)
        apart = 0 if self._position_axis is None else tier.step_frames(self._position_axis)
        own_frames = frames - np.arange(count) * apart
        return np.clip(-(-own_frames // tier.step_frames(self.growing)), 0, size)

    def level_node(self, tier: Tier, image: int) -> str:
        return joined(self.paths[image], tier.level)

    def shard_key(self, tier: Tier, shard: Sequence[int]) -> str:
        """`shard` is in arrival order."""
        image = 0 if self._position_axis is None else shard[self._position_axis]
        return joined(self.level_node(tier, image), "c", *(shard[axis] for axis in self.order))
