"""A growing store as arrays for napari, with the next view of it read ahead of time.

napari slices a layer on the GUI thread. So that following a recording costs that thread no reads,
a background thread builds each new `Snapshot` with the tiles that napari is about to ask for:
the ones it asked for last, moved to the newest frame. Any other request is read on the spot, or
under `without_waiting` refused, so an array never holds anything but the store's pixels.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._store.levels import Levels
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.sizes import ceil_div

MAX_TILE_PIXELS = 4096 * 4096  # more than a screenful, so not worth keeping or reading ahead
MAX_THUMBNAIL_PIXELS = 2048 * 2048
TILES_PER_VIEW = 2  # napari reads the level on screen, and the coarsest for the thumbnail

_may_wait = ContextVar("may_wait", default=True)


class NotReadYet(Exception):
    def __init__(self, region: Region) -> None:
        self.region = region


@contextmanager
def without_waiting() -> Iterator[None]:
    """On this thread, asking for a tile that is not in memory raises `NotReadYet`."""
    token = _may_wait.set(False)
    try:
        yield
    finally:
        _may_wait.reset(token)


@dataclass(frozen=True)
class Region:
    level: int
    ranges: tuple[range, ...]

    @property
    def size(self) -> int:
        return math.prod(map(len, self.ranges))

    def at(self, place: dict[int, int]) -> Region:
        """With one index along each axis of `place`."""
        ranges = (
            range(place[n], place[n] + 1) if n in place else span
            for n, span in enumerate(self.ranges)
        )
        return Region(self.level, tuple(ranges))

    def within(self, outer: Region) -> tuple[slice, ...] | None:
        """Where this lies in the pixels of `outer`, if all of it does."""
        pairs = list(zip(self.ranges, outer.ranges, strict=True))
        if self.level != outer.level or not all(
            a.step == b.step == 1 and b.start <= a.start <= a.stop <= b.stop for a, b in pairs
        ):
            return None
        return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in pairs)


@dataclass(frozen=True)
class Growth:
    """Which stored axis grows, and how much each level shrinks it."""

    axis: int
    factors: tuple[int, ...]
    frames_per_step: int
    """How many frames make one time point."""
    inner: int | None = None
    """If positions come one after another, the axis along which each of them grows."""
    inner_size: int = 1

    @classmethod
    def of(cls, layout: Layout) -> Growth:
        first, second = layout.axes[:2]
        axis = layout.stored_axes.index(first)
        factors = tuple(level.factors[axis] for level in layout.levels)
        outer = layout.axes[1 : len(layout.axes) - len(layout.frame_shape)]
        frames = math.prod(each.size or 1 for each in outer)
        if first.kind != "position" or second not in outer or second.kind == "channel":
            return cls(axis, factors, frames)
        size = second.size or 1
        return cls(axis, factors, frames // size, layout.stored_axes.index(second), size)


class _Black:
    """Stands in for the `Levels` of a store that has no frames yet."""

    def __init__(self, layout: Layout, growing: int) -> None:
        self.axes, self.dtype = layout.stored_axes, layout.dtype
        self.chunks = tuple(level.chunks for level in layout.levels)
        self.shapes = tuple(  # 2 long, so that the slider appears too
            tuple(2 if n == growing else size or 1 for n, size in enumerate(level.shape))
            for level in layout.levels
        )

    def read(self, _level: int, key: tuple[slice, ...]) -> NDArray[Any]:
        return np.zeros([len(range(s.start, s.stop, s.step)) for s in key], self.dtype)


class Snapshot:
    """The time points that every level held at one moment, up to `steps` of them."""

    @classmethod
    def blank(cls, layout: Layout) -> Snapshot:
        growth = Growth.of(layout)
        return cls(_Black(layout, growth.axis), growth, 2 * growth.inner_size)

    def __init__(self, levels: Levels | _Black, growth: Growth, steps: int) -> None:
        self.levels = levels
        self.growth = growth
        self.is_blank = isinstance(levels, _Black)
        # napari works out the factors from the shapes, so a level that is a commit ahead of the
        # others would show the wrong frame.
        axis, limit = growth.axis, ceil_div(steps, growth.inner_size)
        pairs = list(zip(levels.shapes, growth.factors, strict=True))
        self.length = min(limit, *(shape[axis] * factor for shape, factor in pairs))
        self.shapes = tuple(
            (*shape[:axis], ceil_div(self.length, factor), *shape[axis + 1 :])
            for shape, factor in pairs
        )
        self._inner_length = min(steps - (self.length - 1) * growth.inner_size, growth.inner_size)
        self._ahead: list[tuple[Region, NDArray[Any]]] = []
        self._asked: dict[int | None, list[tuple[Region, NDArray[Any]]]] = {}
        # The last tile for each (channel, is_coarsest). napari may cache the coarsest plane and
        # request only finer tiles, which must not evict it: the next snapshot needs both.
        self._viewed: dict[tuple[int | None, bool], tuple[Region, NDArray[Any]]] = {}

    def read(self, region: Region, channel: int | None) -> NDArray[Any]:
        """The pixels of `region`, which the layer for `channel` is now taken to be showing."""
        pixels = self._fetch(region)
        if region.size <= MAX_TILE_PIXELS:
            is_coarsest = region.level == len(self.shapes) - 1
            self._viewed[channel, is_coarsest] = region, pixels
        return pixels

    def read_ahead(self, region: Region) -> NDArray[Any]:
        pixels = self._fetch(region)
        self._ahead.append((region, pixels))
        return pixels

    def read_view(self, region: Region, channel: int | None) -> None:
        """Read a tile that was refused, and the thumbnail that napari will ask for next."""
        coarsest, ranges = len(self.shapes) - 1, []
        sizes = zip(self.shapes[region.level], self.shapes[coarsest], strict=True)
        for span, (size, least) in zip(region.ranges, sizes, strict=True):
            at = min(round(span.start * least / size), least - 1)
            ranges.append(range(at, at + 1) if len(span) == 1 else range(least))
        tiles = [(region, self._fetch(region))]
        if (thumbnail := Region(coarsest, tuple(ranges))).size <= MAX_THUMBNAIL_PIXELS:
            tiles.append((thumbnail, self._fetch(thumbnail)))
        self._asked[channel] = [*self._asked.get(channel, [])[-TILES_PER_VIEW:], *tiles]

    def newest(self, level: int = 0) -> dict[int, int]:
        """Where the last frame is, along each stored axis that grows."""
        shape, inner = self.shapes[level], self.growth.inner
        place = {self.growth.axis: shape[self.growth.axis] - 1}
        if inner is not None:
            index = round((self._inner_length - 1) * shape[inner] / self.shapes[0][inner])
            place[inner] = min(index, shape[inner] - 1)
        return place

    def take_over(self, previous: Snapshot) -> None:
        """Get ready to show what `previous` is showing, and to move on from its last frame."""
        axis = self.growth.axis
        # Largest first, since a smaller tile may lie inside it.
        for region, pixels in sorted(previous._viewed_tiles(), key=lambda tile: -tile[0].size):
            last = previous.newest(region.level)
            filling = self.growth.inner is not None and last[axis] in region.ranges[axis]
            if not (previous.is_blank or filling):
                self._ahead.append((region, pixels))
            if previous.is_blank or region == region.at(last):
                self.read_ahead(region.at(self.newest(region.level)))

    def newest_plane(self) -> Region:
        """Of the coarsest level, and from the middle of the other axes."""
        level, shape = len(self.shapes) - 1, self.shapes[-1]
        middles = (range((size - 1) // 2, (size + 1) // 2) for size in shape[:-2])
        return Region(level, (*middles, *map(range, shape[-2:]))).at(self.newest(level))

    def _viewed_tiles(self) -> list[tuple[Region, NDArray[Any]]]:
        # `list` copies in one step, while another thread may be adding a tile.
        return list(self._viewed.values())

    def _fetch(self, region: Region) -> NDArray[Any]:
        asked = [tile for tiles in list(self._asked.values()) for tile in tiles]
        for held, pixels in (*self._ahead, *asked, *self._viewed_tiles()):
            if (where := region.within(held)) is not None:
                return pixels[where]
        if not (_may_wait.get() or self.is_blank):
            raise NotReadYet(region)
        key = tuple(slice(span.start, span.stop, span.step) for span in region.ranges)
        pixels = self.levels.read(region.level, key)
        pixels.flags.writeable = False  # it is handed out more than once
        return pixels
