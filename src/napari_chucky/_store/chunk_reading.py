"""A recording's full-resolution chunks, checked as they are read, from any number of threads."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._store.damage import MISSING_CHUNK, MISSING_FILE, reason_for
from napari_chucky._writer.coverage import Coverage
from napari_chucky._writer.decoding import NO_CHUNK, ShardIndex, read_chunk, read_index
from napari_chucky._writer.frame_table import WRITTEN
from napari_chucky._writer.images import Images
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.sinks.places import open_for_reading, version_of
from napari_chucky._writer.stored import Statuses

INDEXES_KEPT = 64


class DamagedShard(ValueError):
    """Its arguments are the file, within the store, and the reason."""


class ChunkReader:
    """Unlike a Zarr reader, it tells a chunk that is lost from one of only blank frames."""

    def __init__(self, root: Path, layout: Layout, frames: int) -> None:
        self._root, self._tier, self._order = root, layout.tiers[0], layout.stored_order
        self._images, self._statuses = Images(layout), Statuses(root)
        self._coverage = Coverage(layout, self._tier, frames)
        self._added = len(self._tier.shape) - len(layout.axes)
        self._index = lru_cache(INDEXES_KEPT)(self._read_index)
        self.chunks = self._tier.chunks[self._added :]

    def __call__(self, position: tuple[int, ...]) -> NDArray[Any] | int:
        """Axes are in arrival order. A blank chunk is 0."""
        position, counts = (0,) * self._added + position, self._tier.chunks_per_shard
        shard, within = zip(*map(divmod, position, counts), strict=True)
        key, slot = self._images.shard_key(self._tier, shard), 0
        for axis in self._order:
            slot = slot * counts[axis] + within[axis]
        file = self._root / key
        while (version := version_of(file)) is not None:
            try:
                if (entry := self._index(file, version).entries[slot])[0] == NO_CHUNK:
                    break
                with open_for_reading(file) as opened:
                    return read_chunk(opened, self._tier, entry).reshape(self.chunks)
            except (ValueError, OSError) as error:
                if version_of(file) == version:  # or else a writer's commit failed the read
                    raise DamagedShard(key, reason_for(error)) from error
        if np.any(self._statuses[self._coverage.frames_behind(position)] == WRITTEN):
            raise DamagedShard(key, MISSING_CHUNK if version else MISSING_FILE)
        return 0

    def _read_index(self, file: Path, version: object) -> ShardIndex:
        with open_for_reading(file) as opened:
            return read_index(opened, self._tier)
