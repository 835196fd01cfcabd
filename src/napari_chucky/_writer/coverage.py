"""Which of a recording's frames lie behind each chunk of a level. Pure geometry."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np
from numpy.typing import NDArray

from napari_chucky._writer.images import Images
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.sizes import ceil_div
from napari_chucky._writer.tiers import Tier

Mask = NDArray[np.bool_]


def tier_factors(layout: Layout, tier: Tier) -> list[int]:
    """The full-resolution samples behind one of `tier`, along each axis before the frame's."""
    steps = [earlier.halved for earlier in layout.tiers[: tier.index + 1]]
    return [1 << sum(halved[axis] for halved in steps) for axis in range(tier.frame_axis)]


@dataclass(frozen=True)
class ShardChunks:
    """One entry per place in a shard's index."""

    shard: tuple[int, ...]
    key: str
    positions: Ints
    """In the level's grid of chunks, in arrival order."""
    begun: Mask
    """Some of the chunk's frames have come."""
    final: Mask
    """All of them have, so it never changes again."""


class Coverage:
    """One tier of a recording that has `frames` frames."""

    def __init__(self, layout: Layout, tier: Tier, frames: int) -> None:
        self.tier, self._order, self._frames = tier, layout.stored_order, frames
        full, self._images = layout.tiers[0], Images(layout)
        self._rows = ceil_div(frames, full.step_frames(0))
        # One row past the frames stands for all that may follow, and keeps the numbers small.
        self._sizes = [min(full.shape[0], self._rows + 1), *full.shape[1 : full.frame_axis]]
        self._factors = tier_factors(layout, tier)
        self._spans = [
            min(chunk * factor, size)
            for chunk, factor, size in zip(tier.chunks, self._factors, self._sizes, strict=False)
        ]
        self._grid = (ceil_div(self._rows, self._spans[0]), *tier.grid[1:])

    def shards(self, first_row: int = 0) -> Iterator[ShardChunks]:
        """Those that have begun, and reach `first_row` of the first axis at full resolution."""
        ranges = [range(n) for n in map(ceil_div, self._grid, self.tier.chunks_per_shard)]
        ranges[0] = ranges[0][first_row // (self._spans[0] * self.tier.chunks_per_shard[0]) :]
        for row in ranges[0]:
            for rest in product(*ranges[1:]):
                if (chunks := self._chunks((row, *rest))).begun.any():
                    yield chunks

    def shard_has_begun(self, stored_position: Sequence[int]) -> bool:
        along = dict(zip(self._order, stored_position, strict=True))
        counts = self.tier.chunks_per_shard
        corner = [along.get(axis, 0) * counts[axis] * n for axis, n in enumerate(self._spans)]
        first = 0
        for index, size in zip(corner, self._sizes, strict=True):
            first = first * size + index
        return first < self._frames

    def frames_behind(self, position: Sequence[int]) -> Ints:
        """The numbers of the frames so far in the chunk at `position`, in order."""
        box = [
            np.arange(index * span, min((index + 1) * span, size))
            for index, span, size in zip(position, self._spans, self._sizes, strict=False)
        ]
        numbers = np.ravel_multi_index(np.ix_(*box), self._sizes).ravel()
        return numbers[numbers < self._frames]

    def whole_windows(self) -> int:
        """How many of the tier's own frames have all the frames behind them."""

        def last_behind(frame: int) -> int:
            ends = np.multiply(np.add(self.tier.frame_position(frame), 1), factors)
            return int(np.ravel_multi_index(tuple(ends - 1), self._sizes, mode="clip"))

        factors = np.minimum(self._factors, self._sizes)
        most = ceil_div(self._rows, self._factors[0]) * self.tier.step_frames(0)
        return bisect_left(range(most), self._frames, key=last_behind)

    def most_chunks(self) -> int:
        """No more than this have begun."""
        return prod(self._grid)

    def _chunks(self, shard: tuple[int, ...]) -> ShardChunks:
        tier, counts = self.tier, [self.tier.chunks_per_shard[axis] for axis in self._order]
        positions = np.tile(np.multiply(shard, tier.chunks_per_shard), (prod(counts), 1))
        positions[:, self._order] += np.indices(counts).reshape(len(counts), -1).T
        starts = positions[:, : tier.frame_axis] * self._spans
        inside = (positions < self._grid).all(axis=1)
        first, last = (
            np.ravel_multi_index(tuple(corner.T), self._sizes, mode="clip")
            for corner in (starts, starts + self._spans - 1)
        )
        key = self._images.shard_key(tier, shard)
        begun, final = inside & (first < self._frames), inside & (last < self._frames)
        return ShardChunks(shard, key, positions, begun, final)
