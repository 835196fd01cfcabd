"""Plan for a bucket, where a commit is a closed shard: short shards, and memory for their parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil, prod
from operator import mul
from typing import Any

import psutil
from numpy.typing import DTypeLike

from napari_chucky._writer import planner
from napari_chucky._writer.arguments import checked_settings
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.budget import IO_THREADS
from napari_chucky._writer.chunking import (
    MANY_POSITIONS,
    frame_axis,
    plan_shards,
    revisited_positions,
)
from napari_chucky._writer.coverage import tier_factors
from napari_chucky._writer.layout import COMMIT_SECONDS, Layout
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sharding import with_shards
from napari_chucky._writer.sinks.places import GivenPath, locate
from napari_chucky._writer.sinks.s3_path import S3Path
from napari_chucky._writer.sizes import ceil_div, format_bytes
from napari_chucky._writer.tiers import UNBOUNDED, Tier

OPEN_SECONDS = 30.0  # then a shard is closed as it is, and later sent again with more
SHARD_SECONDS = 20.0
SHARD_BYTES = 64 << 20  # with no frame rate, it may be sent many times
FAST_SHARD_BYTES = 256 << 20
MAX_SHARD_BYTES = 40 << 30  # S3 takes 10,000 parts


@dataclass(frozen=True)
class Uploads:
    part_bytes: int
    parts_at_once: int
    """Of one shard."""
    closing_bytes: int
    """For the shards of full resolution that are full, but not yet closed."""

    def shard_bytes(self, tier: Tier) -> int:
        """The most that one upload holds: beside those parts, one that fills and one that waits."""
        return min(_worst_shard_bytes(tier), (self.parts_at_once + 2) * self.part_bytes)

    def closing(self, tier: Tier) -> int:
        """How many full shards of the tier may be on their way while the next ones fill."""
        room = self.closing_bytes >> min(2 * (tier.level or 0), 4)
        return min(max(1, room // self.shard_bytes(tier)), IO_THREADS)

    def host_bytes(self, tiers: Sequence[Tier]) -> int:
        return sum(
            (_open_shards(t) + self.closing(t)) * (self.shard_bytes(t) + t.shard_index_bytes)
            for t in tiers
        )


_UPLOADS = Uploads(8 << 20, 6, 64 << 20), Uploads(5 << 20, 2, 0), Uploads(5 << 20, 1, 0)


@dataclass(frozen=True, repr=False)
class UploadLayout(Layout):
    uploads: Uploads

    @property
    def frames_at_risk(self) -> int:
        """Those of the shards that are not closed, on top of what waits for any commit."""
        span = max(_shard_frames(self, tier) for tier in self.stored_tiers)
        if rate := self.settings.frame_rate:
            waiting = min(span, ceil((OPEN_SECONDS + COMMIT_SECONDS) * rate))
        else:
            waiting = span * (1 + self.uploads.closing(self.tiers[0]))
        frames = waiting + super().frames_at_risk
        return min(frames, self.frame_limit or frames)


def plan(
    axes: Sequence[Axis],
    dtype: DTypeLike,
    settings: Settings | None = None,
    path: GivenPath | None = None,
) -> Layout:
    """Work out the shapes, chunks, shards, levels and memory of a recording.

    `axes` are in the order that the data arrives, slowest first. Of `path`, it matters only
    whether it is on S3. Raises `ValueError` or `TypeError`, naming the setting to change, for
    what cannot be written.
    """
    if path is None or not isinstance(locate(path), S3Path):
        return planner.plan(axes, dtype, settings)
    return for_uploads(
        lambda lean: with_short_shards(planner.plan(axes, dtype, lean)),
        checked_settings(settings),
    )


def for_uploads(make: Callable[[Settings], Layout], settings: Settings) -> UploadLayout:
    """Share the memory between the uploads and the layout that was the last from `make`."""
    limit = min(settings.memory_bytes or UNBOUNDED, psutil.virtual_memory().total // 2)
    tiers = (roomy := make(replace(settings, memory_bytes=None))).stored_tiers
    if (largest := max(map(_worst_shard_bytes, tiers))) > MAX_SHARD_BYTES:
        raise ValueError(
            f"A shard would be {format_bytes(largest)}, and the limit on S3 is 40 GiB. "
            "Lower chunks_per_shard."
        )
    uploads = next((u for u in _UPLOADS if 2 * u.host_bytes(tiers) <= limit), _UPLOADS[-1])
    own, layout = uploads.host_bytes(tiers), roomy
    try:
        if layout.memory_bytes + own > limit:
            layout = make(replace(settings, memory_bytes=max(1, limit - own)))
    except planner.NeedsMemory as lack:
        least = lack.least_bytes + _UPLOADS[-1].host_bytes(tiers)
        if least <= limit:
            uploads, own = _UPLOADS[-1], least - lack.least_bytes
            layout = make(replace(settings, memory_bytes=limit - own))
        else:
            error = planner.NeedsMemory(
                f"On S3 this recording needs at least {format_bytes(least)} of memory, and may use "
                f"{format_bytes(limit)}. Raise memory_bytes, or lower chunks_per_shard."
            )
            error.least_bytes = least
            raise error from None
    changed: dict[str, Any] = {
        "settings": replace(layout.settings, memory_bytes=settings.memory_bytes),
        "budget": replace(layout.budget, host_bytes=layout.memory_bytes + own),
    }
    return UploadLayout(**(vars(layout) | changed), uploads=uploads)


def with_short_shards(layout: Layout) -> Layout:
    """Shards that cover the same frames at every level, and so close together."""
    axes, settings, full = layout.axes, layout.settings, layout.tiers[0]
    arriving = [layout.stored_axes.index(axis) for axis in axes]
    shapes, chunks, factors = (
        [[getattr(level, name)[i] for i in arriving] for level in layout.levels]
        for name in ("shape", "chunks", "factors")
    )
    most, positions = SHARD_BYTES, revisited_positions(axes)
    if settings.frame_rate:
        most = int(min(FAST_SHARD_BYTES, settings.frame_rate * SHARD_SECONDS * full.frame_bytes))
    if positions > MANY_POSITIONS:  # one visit each, or every position would hold an upload
        before = axes[: [axis.kind for axis in axes].index("position")]
        given = dict.fromkeys((axis.name for axis in before), 1) | {**settings.chunks_per_shard}
        settings = replace(settings, chunks_per_shard=given)
        most *= min(ceil_div(positions, MANY_POSITIONS), 8)  # `plan_shards` takes it off again
    else:
        most //= positions
    layer_bytes = prod(full.grid[full.frame_axis :]) * layout.chunk_bytes
    most = max(most, min(layer_bytes, FAST_SHARD_BYTES))
    first = plan_shards(axes, shapes[0], chunks[0], layout.dtype.itemsize, settings, most)
    counts = []
    for level, shape, chunk, factor in zip(layout.levels, shapes, chunks, factors, strict=True):
        along = {}
        for i, axis in enumerate(axes):
            count = first[i]
            if i < frame_axis(axes):
                count = ceil_div(first[i] * chunks[0][i], factor[i] * chunk[i])
            along[axis] = min(count, ceil_div(shape[i] or UNBOUNDED, chunk[i]))
        counts.append(
            [
                count if axis.name in layout.settings.chunks_per_shard else along[axis]
                for axis, count in zip(layout.stored_axes, level.chunks_per_shard, strict=True)
            ]
        )
    return with_shards(layout, counts)


def _worst_shard_bytes(tier: Tier) -> int:
    return prod(tier.chunks_per_shard) * tier.worst_chunk_bytes + tier.shard_index_bytes


def _spans(tier: Tier) -> list[int]:
    return list(map(mul, tier.chunks, tier.chunks_per_shard))[: tier.frame_axis]


def _open_shards(tier: Tier) -> int:
    """How many can be partly filled at once."""
    deep = next((axis for axis, span in enumerate(_spans(tier)) if span > 1), tier.frame_axis - 1)
    return prod(list(map(ceil_div, tier.grid, tier.chunks_per_shard))[deep + 1 :])


def _shard_frames(layout: Layout, tier: Tier) -> int:
    """How many frames arrive from the first of a shard to its last."""
    sizes, frames = layout.tiers[0].shape[: tier.frame_axis], 0
    for size, span in zip(sizes, map(mul, _spans(tier), tier_factors(layout, tier)), strict=True):
        frames = frames * size + min(span, size) - 1
    return frames + 1
