"""Allocate the offsets of a shard's chunks, so that a stale index never yields wrong pixels.

A reader fetches the index, and its chunks any time later. Two invariants protect it:

- The file never ends at or before an offset that an index has listed. zarr-python before 3.3
  decodes an empty byte range as a chunk of zeros.
- A byte range that an index has listed never holds another chunk with a valid checksum. The space
  of a superseded provisional copy is reused, but never with its offset and length.
"""

from __future__ import annotations

from bisect import insort
from typing import NamedTuple

import numpy as np

from napari_chucky._writer.joining import Chunks
from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.sizes import PAGE_BYTES, round_up
from napari_chucky._writer.tiers import Tier

MAX_TRACKED_COPIES = 1 << 14
MIN_TRACKED_COMMITS = 256
MIN_EXTENT_TO_RUN_RATIO = 4


class Allocation(NamedTuple):
    """The pages from `start` to `stop`, whose first chunk begins after `padding_bytes`."""

    start: int
    stop: int
    padding_bytes: int
    is_reused: bool
    """Whether the index of the commit before the last one may list these pages."""


def get_index_entries(offset: int, packed: Chunks) -> Ints:
    """Return the offset and the length of each chunk of `packed`, if the first is at `offset`."""
    entries = np.zeros((len(packed.ends), 2), np.int64)
    entries[1:, 0] = packed.ends[:-1]
    entries[:, 1] = packed.ends - entries[:, 0]
    entries[:, 0] += offset
    return entries


class ShardAllocator:
    """Allocates page-aligned extents for runs of chunks, first fit. It does no I/O."""

    def __init__(self, tier: Tier, end: int = 0) -> None:
        """Nothing below `end` is ever allocated."""
        self.end = end
        """The end of the highest extent ever allocated."""
        # Without a checksum, a reader could not tell that its range has been overwritten.
        self._can_reuse = tier.settings.checksum
        self._max_tracked_copies = max(MAX_TRACKED_COPIES, MIN_TRACKED_COMMITS * tier.open_chunks)
        self._free_extents: list[tuple[int, int]] = []
        self._committed_extents: list[tuple[int, int]] = []
        self._pending_extents: list[tuple[int, int]] = []
        self._slot_by_entry: dict[tuple[int, int], int] = {}
        """The offset and the length of every provisional copy in the reusable space."""
        self._padding_bytes = 0

    def allocate_final(self, slots: Ints, packed: Chunks, is_last_row: bool) -> Allocation:
        """Allocate finished chunks. `is_last_row` says that no provisional copies will follow."""
        # Filling a small extent would leave a fragment that no later copy fits in.
        return self._allocate(slots, packed, 1 if is_last_row else MIN_EXTENT_TO_RUN_RATIO)

    def allocate_provisional(self, slots: Ints, packed: Chunks) -> Allocation:
        """Allocate copies of unfinished chunks, which only the next commit lists."""
        allocation = self._allocate(slots, packed, 1)
        if self._can_reuse:
            self._pending_extents.append((allocation.start, allocation.stop))
            entries = get_index_entries(allocation.start + allocation.padding_bytes, packed)
            self._slot_by_entry.update(
                zip(map(tuple, entries.tolist()), slots.tolist(), strict=True)
            )
        return allocation

    def commit(self) -> None:
        """Free the copies of the previous commit. Write there only once this one is durable."""
        for extent in self._committed_extents:
            insort(self._free_extents, extent)
        merged: list[tuple[int, int]] = []
        for start, stop in self._free_extents:
            is_adjacent = merged and merged[-1][1] == start
            merged.append((merged.pop()[0] if is_adjacent else start, stop))
        self._free_extents = merged
        self._committed_extents, self._pending_extents = self._pending_extents, []
        if len(self._slot_by_entry) > self._max_tracked_copies:
            # Abandoning the reusable space bounds the memory of a long recording.
            self._free_extents, self._committed_extents = [], []
            self._slot_by_entry, self._padding_bytes = {}, 0

    def _allocate(self, slots: Ints, packed: Chunks, min_extent_ratio: int) -> Allocation:
        for i, (start, stop) in enumerate(self._free_extents):
            is_highest = stop == self.end  # so it can grow
            if not is_highest and stop - start < min_extent_ratio * packed.size:
                continue
            padding_bytes = self._find_padding(start, slots, packed)
            used_stop = start + round_up(padding_bytes + packed.size, PAGE_BYTES)
            if is_highest or used_stop <= stop:
                self._free_extents[i : i + 1] = [(used_stop, stop)] if used_stop < stop else []
                self.end = max(self.end, used_stop)
                return Allocation(start, used_stop, padding_bytes, is_reused=True)
        start = self.end
        self.end += round_up(packed.size, PAGE_BYTES)
        return Allocation(start, self.end, 0, is_reused=False)

    def _find_padding(self, start: int, slots: Ints, packed: Chunks) -> int:
        """Return the padding after `start` with which no chunk gets another slot's old entry."""

        def has_collision(padding_bytes: int) -> bool:
            entries = get_index_entries(start + padding_bytes, packed).tolist()
            return any(
                self._slot_by_entry.get((offset, length), slot) != slot
                for (offset, length), slot in zip(entries, slots.tolist(), strict=True)
            )

        if not has_collision(0):
            return 0
        # Chunks of equal length collide in every row, so the search continues from the last result.
        while has_collision(self._padding_bytes):
            self._padding_bytes += 1
        return self._padding_bytes
