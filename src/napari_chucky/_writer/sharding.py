"""Give a layout other shards than planned: a stored recording's own, or small ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from napari_chucky._writer.chunking import plan_shards, revisited_positions
from napari_chucky._writer.layout import Layout

DENSE_SHARD_BYTES = 64 << 20  # where the room for a shard is written out as zeros


def with_small_shards(layout: Layout) -> Layout:
    """For a drive with no sparse files. Counts that the settings give are kept."""
    arriving = [layout.stored_axes.index(axis) for axis in layout.axes]
    counts = []
    for number, level in enumerate(layout.levels):
        shape, chunks = [level.shape[i] for i in arriving], [level.chunks[i] for i in arriving]
        most = (DENSE_SHARD_BYTES >> min(number, 3)) // revisited_positions(layout.axes)
        small = plan_shards(
            layout.axes, shape, chunks, layout.dtype.itemsize, layout.settings, most
        )
        counts.append([small[layout.axes.index(axis)] for axis in layout.stored_axes])
    return with_shards(layout, counts)


def with_shards(layout: Layout, counts: Sequence[Sequence[int]]) -> Layout:
    """`counts` are each level's chunks per shard, in stored order. No back end depends on them."""
    tiers = list(layout.tiers)
    for tier, stored in zip(layout.stored_tiers, counts, strict=True):
        along = dict(zip(layout.stored_order, stored, strict=True))
        arriving = tuple(along.get(axis, 1) for axis in range(len(tier.shape)))
        tiers[tier.index] = replace(tier, chunks_per_shard=arriving)
    levels = (
        replace(level, chunks_per_shard=tuple(stored))
        for level, stored in zip(layout.levels, counts, strict=True)
    )
    return replace(layout, levels=tuple(levels), tiers=tuple(tiers))
