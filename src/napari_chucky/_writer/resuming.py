"""Continue a stored recording after its last committed frame.

Chunks that have all their frames are kept as they are. The others, at every level, need the state
that the writer held in memory, so the last frames are read from full resolution and sent through
the pipeline again. Nothing is committed until the count has passed the old one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby, product
from math import lcm
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._writer import frame_table
from napari_chucky._writer.array import KeptShard
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.backends.choose import Choice, choose
from napari_chucky._writer.collection import well_documents
from napari_chucky._writer.contradictions import FREE_TO_CHANGE, check_agreement
from napari_chucky._writer.coverage import (
    Coverage,
    ShardChunks,
    tier_factors,
)
from napari_chucky._writer.decoding import NO_CHUNK, ShardIndex, read_chunk, read_index
from napari_chucky._writer.documents import document_key
from napari_chucky._writer.frame_table import CHUNK_FRAMES, WRITTEN, FrameTable
from napari_chucky._writer.images import Images, joined
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.pipeline import Resumption
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sharding import with_shards
from napari_chucky._writer.sinks.filesystem import PARTIAL_SUFFIX
from napari_chucky._writer.sinks.places import Place, children, files_in, open_for_reading
from napari_chucky._writer.stored import (
    Statuses,
    StoredRecording,
    column_chunks,
    damage_in,
    planned_as_stored,
    read_column_chunk,
    read_recording,
)


def find_recording(root: Place) -> StoredRecording | None:
    """None if there is nothing at `root`, or only what a writer leaves before its first byte."""
    names = {entry.name for entry in children(root) if entry.suffix != PARTIAL_SUFFIX}
    if names <= {frame_table.GROUP}:
        return None
    stored = read_recording(root, every_image=True)
    if stored.layout is None and (root / "0" / "c").exists():
        with damage_in(root / document_key("")):
            raise KeyError("axes")
    return stored


def choose_for(
    root: Place,
    own: Layout,
    axes: Sequence[Axis] | None,
    dtype: np.dtype[Any] | None,
    settings: Settings,
) -> Choice:
    """A back end for the stored layout. Each chunk states its block size, so that may change."""
    check_agreement(root, own, axes, dtype, settings)
    resumed = replace(own, settings=get_resumed_settings(own, settings))
    choice = choose(own.axes, own.dtype, planned_as_stored(resumed))
    layout = with_shards(choice.layout, [level.chunks_per_shard for level in own.levels])
    return replace(choice, layout=replace(layout, settings=resumed.settings))


def get_resumed_settings(stored: Layout, settings: Settings) -> Settings:
    """Return the settings of `stored`, with those of `settings` that change no stored array."""
    return replace(stored.settings, **{name: getattr(settings, name) for name in FREE_TO_CHANGE})


def stored_blanks(root: Place, frames: int) -> Iterator[tuple[int, int]]:
    """The count and the status of each run of frames, in a store that has only blank ones."""
    for first in range(0, frames, CHUNK_FRAMES):
        statuses = read_column_chunk(root, "status", first // CHUNK_FRAMES)[: frames - first]
        for status, run in groupby(statuses.tolist()):
            if status == WRITTEN:
                with damage_in(root / document_key("")):
                    raise ValueError("it counts frames that are not there")
            yield len(list(run)), status


class Rewind:
    """Reads what a resumed recording starts from, and changes nothing."""

    def __init__(self, root: Place, stored: StoredRecording, layout: Layout) -> None:
        self._root, self._layout, self._images = root, layout, Images(layout)
        self._progress = replace(stored.progress, complete=False)
        self._frames = frames = stored.progress.frames
        self._statuses = Statuses(root)
        self._index = lru_cache(64)(self._read_index)
        self._levels = [Coverage(layout, tier, frames) for tier in layout.stored_tiers]
        # The last row at which a chunk begins at every level.
        step = lcm(*(tier.chunks[0] * tier_factors(layout, tier)[0] for tier in layout.tiers))
        self._row = frames // layout.tiers[0].step_frames(0) // step * step

    def resumption(self) -> Resumption:
        layout, columns = self._layout, column_chunks(self._root)
        number, used = divmod(self._frames, CHUNK_FRAMES)
        last_chunks = {name: frame_table.blank_column(name, CHUNK_FRAMES) for name in columns}
        for name, values in last_chunks.items():
            values[:used] = read_column_chunk(self._root, name, number)[:used]
        stale = [
            frame_table.chunk_key(name, later)
            for name, numbers in columns.items()
            for later in numbers
            if later > number
        ]
        return Resumption(
            progress=self._progress,
            table=FrameTable(self._frames, last_chunks),
            starts=[
                self._row // tier_factors(layout, tier)[0] * tier.step_frames(0)
                for tier in layout.tiers
            ],
            whole=[Coverage(layout, tier, self._frames).whole_windows() for tier in layout.tiers],
            shards=[
                self._kept(level, chunks)
                for level in self._levels
                for chunks in level.shards(self._row)
            ],
            stale=[*stale, *self._stale_files()],
            frames=self._replayed(),
        )

    def _read_index(self, level: Coverage, key: str) -> ShardIndex | None:
        file = self._root / key
        if not file.exists():
            return None
        with damage_in(file), open_for_reading(file) as opened:
            return read_index(opened, level.tier)

    def _kept(self, level: Coverage, chunks: ShardChunks) -> KeptShard:
        index = self._index(level, chunks.key)
        if level.tier.index == 0:
            lacking = chunks.begun if index is None else chunks.begun & ~index.stored
            for position in np.unique(chunks.positions[lacking, : level.tier.frame_axis], axis=0):
                if np.any(self._statuses[level.frames_behind(position)] == WRITTEN):
                    with damage_in(self._root / chunks.key):
                        raise ValueError("committed frames are missing from it")
        return KeptShard(level.tier.index, chunks.shard, chunks.final, index)

    def _stale_files(self) -> Iterator[str]:
        """Those of frames, and of whole positions, that were written but never counted."""
        images, root = self._images, self._root
        positions, begun = images.positions, images.count(self._frames)
        numbered = (int(f.name) + 1 for f in children(root) if positions and f.name.isdecimal())
        count = (positions and positions.size) or max(begun, *numbered, 0)
        groups = [images.paths[image] for image in range(begun, count)]
        if positions and positions.wells:
            kept = well_documents(positions.wells, 0, begun)
            groups += well_documents(positions.wells, begun, count).keys() - kept.keys()
        for image, level in product(range(count), self._levels):
            node = images.level_node(level.tier, image)
            groups += [node] * (image >= begun)
            for key, _ in files_in(root / node / "c"):
                parts = key.split("/")
                is_shard = len(parts) == len(images.axes) and all(map(str.isdecimal, parts))
                if is_shard and not level.shard_has_begun(
                    [image] * bool(positions) + list(map(int, parts))
                ):
                    yield joined(node, "c", *parts)
        yield from (key for key in map(document_key, groups) if (root / key).exists())

    def _replayed(self) -> Iterator[tuple[NDArray[Any] | None, int]]:
        """The frames since the rewind, in runs with their length. Blank ones come as None."""
        layout, tier = self._layout, self._layout.tiers[0]
        axis, first = tier.frame_axis - 1, self._row * tier.step_frames(0)
        most = max(tier.batch_frames, layout.memory_bytes // 2 // layout.frame_bytes)
        while first < self._frames:
            position = tier.frame_position(first)
            in_chunk = tier.chunks[axis] - position[axis] % tier.chunks[axis]
            count = min(in_chunk, tier.shape[axis] - position[axis], self._frames - first, most)
            frames, at = self._read_frames(position, count), 0
            written = self._statuses[np.arange(first, first + count)] == WRITTEN
            for present, run in groupby(written.tolist()):
                length = len(list(run))
                yield frames[at : at + length] if present else None, length
                at += length
            first += count

    def _read_frames(self, position: Sequence[int], count: int) -> NDArray[Any]:
        """Consecutive frames that lie in the same chunks."""
        tier, order = self._layout.tiers[0], self._layout.stored_order
        frames = np.zeros((count, *tier.frame_shape), tier.dtype)
        outer, within = np.divmod(position, tier.chunks[: tier.frame_axis])
        tile_shape = tier.chunks[tier.frame_axis :]
        for tile in product(*map(range, tier.grid[tier.frame_axis :])):
            shard, place = np.divmod([*outer, *tile], tier.chunks_per_shard)
            key = self._images.shard_key(tier, shard.tolist())
            counts = np.take(tier.chunks_per_shard, order)
            slot = np.ravel_multi_index(tuple(place.take(order)), counts)
            index = self._index(self._levels[0], key)
            if index is None or index.entries[slot, 0] == NO_CHUNK:
                continue
            with damage_in(self._root / key), open_for_reading(self._root / key) as file:
                chunk = read_chunk(file, tier, index.entries[slot])
            region = (slice(i * n, (i + 1) * n) for i, n in zip(tile, tile_shape, strict=True))
            target = frames[:, *region]
            target[:] = chunk[*within[:-1], within[-1] :][*map(slice, target.shape)]
        return frames
