"""One shard file, valid for any reader at every instant.

    | chunks, growing up →      (hole)      ← indexes, growing down | index |
    0                      end         floor                          size

A commit writes provisional copies of the unfinished chunks among the finished ones, and an index
below the last one. Truncating the file to the end of that index is the atomic step. The file keeps
a temporary name until its first commit. `docs/format.md` gives the reasons.
"""

from __future__ import annotations

import errno
import struct
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import Any, cast

import numpy as np

from napari_chucky._writer.buffers import aligned
from napari_chucky._writer.checksum import with_checksum, without_checksum
from napari_chucky._writer.coverage import Mask
from napari_chucky._writer.decoding import NO_CHUNK, ShardIndex
from napari_chucky._writer.joining import Chunks
from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.shard_allocator import Allocation, ShardAllocator, get_index_entries
from napari_chucky._writer.sharding import DENSE_SHARD_BYTES
from napari_chucky._writer.sinks.base import File, FileSink, Sink
from napari_chucky._writer.sinks.patience import Patience
from napari_chucky._writer.sizes import PAGE_BYTES, round_up
from napari_chucky._writer.stats import StageClock
from napari_chucky._writer.tiers import CHECKSUM_BYTES, Tier
from napari_chucky._writer.workers import Workers

COPY_BYTES = 8 << 20
COMMIT_ROOM_BYTES = 256 << 20
DENSE_COMMIT_ROOM_BYTES = 4 << 20  # on a drive with no sparse files
# In front of each index of a shard with deep chunks: a tag and `ShardAllocator.end`, for a resume.
END_RECORD = struct.Struct("<4sQ")
END_RECORD_TAG = b"CHKY"


@dataclass(frozen=True)
class Disk:
    """What all the shards of a store share."""

    sink: Sink
    threads: Workers
    clock: StageClock
    patience: Patience


def _pages(size: int) -> int:
    return round_up(size, PAGE_BYTES)


class Shard:
    """Belongs to one thread, which hands its I/O to the disk's threads in a safe order."""

    def __init__(self, disk: Disk, tier: Tier, key: str, chunks: int) -> None:
        """`chunks` is how many of the index's places lie inside the array."""
        self._disk, self._tier, self._key = disk, tier, key
        self._sink = cast(FileSink, disk.sink)
        self.chunks_to_come = chunks
        self.dirty = False
        # Each commit reads the last index back, so that thousands of shards can wait at no cost.
        self._changes: list[tuple[Ints, Ints | int]] = []
        self._provisional: list[tuple[Ints, Ints]] = []
        self._file: File | None = None
        self._published = False
        self._jobs: list[Future[Any]] = []
        self._last_seal: list[Future[Any]] = []
        self._allocator = ShardAllocator(tier)
        self._floor = self._size = 0
        self._record_bytes = END_RECORD.size + CHECKSUM_BYTES if tier.open_chunks else 0
        self._index_bytes = _pages(self._record_bytes + tier.shard_index_bytes)
        self._commit_room = COMMIT_ROOM_BYTES if self._sink.sparse else DENSE_COMMIT_ROOM_BYTES

    def adopt(self, stored: ShardIndex, keep: Mask) -> None:
        """Carry on from the published shard. The next commit lists, of its chunks, only `keep`."""
        self._changes.append((np.flatnonzero(stored.stored & ~keep), NO_CHUNK))
        end, floor = self._find_hole(stored, keep)
        self._allocator = ShardAllocator(self._tier, _pages(end))
        self._floor, self._size = floor // PAGE_BYTES * PAGE_BYTES, stored.file_bytes
        self._file, self._published, self.dirty = self._sink.open(self._key), True, True
        self._make_room(2 * self._index_bytes)  # now, while no frame waits

    def _find_hole(self, stored: ShardIndex, keep: Mask) -> tuple[int, int]:
        """Return the start and the stop of the unallocated space in the published shard."""
        index_start = stored.file_bytes - self._tier.shard_index_bytes
        if 0 < self._record_bytes <= index_start:
            record_start = index_start - self._record_bytes
            record = self._sink.read(self._key, record_start, index_start)
            with suppress(ValueError):
                tag, end = END_RECORD.unpack(without_checksum(record))
                if tag == END_RECORD_TAG and end <= record_start:
                    return end, record_start
        # With no record, it is the widest gap in what the index lists, unless that is only padding.
        offsets, lengths = np.unique(stored.entries[stored.stored], axis=0).T
        ends = np.maximum.accumulate(np.append(0, offsets + lengths))
        starts = np.append(offsets, index_start)
        hole = np.argmax(starts - ends) if np.any(starts - ends >= PAGE_BYTES) else -1
        end = max(ends[hole], stored.entries[keep].sum(axis=1).max(initial=0))
        return int(end), int(starts[hole])

    def add(self, slots: Ints, packed: Chunks) -> None:
        """Write finished chunks."""
        is_last_row = self.chunks_to_come <= self._tier.open_chunks
        allocation = self._allocator.allocate_final(slots, packed, is_last_row)
        self._changes.append((slots, self._write(allocation, packed)))
        self.dirty = True

    def commit(self, write_provisional: Callable[[], None]) -> Future[None]:
        """Make all chunks so far readable, along with those given to `add_provisional`."""
        write_provisional()
        # One index more than the commit needs, so that the shard can still be finished in place.
        self._make_room(2 * self._index_bytes)
        self._floor -= self._index_bytes
        return self._seal(self._floor)

    def add_provisional(self, slots: Ints, packed: Chunks) -> None:
        """Write padded copies of unfinished chunks, which only the next commit lists."""
        allocation = self._allocator.allocate_provisional(slots, packed)
        self._provisional.append((slots, self._write(allocation, packed)))

    def finish(self) -> Future[None] | None:
        """End the file with its index, right after the chunks."""
        if self._file is None:
            return None  # every frame was skipped, and a missing shard reads as zeros
        self._make_room(self._index_bytes)
        return self._seal(self._allocator.end)

    def _write(self, allocation: Allocation, packed: Chunks) -> Ints:
        """Start writing `packed` to `allocation`, and return the index entries."""
        self._make_room(self._index_bytes)
        (start, stop, padding_bytes, is_reused), used, file = allocation, packed.size, self._file
        assert file is not None

        def write() -> None:
            with packed.taken() as memory, self._disk.clock.timing("write"):
                if padding_bytes:
                    pages = aligned(stop - start)
                    pages[padding_bytes : padding_bytes + used] = memory[:used]
                else:
                    pages = memory[: stop - start]
                    pages[used:] = 0
                file.write(start, pages)

        self._jobs = [job for job in self._jobs if not job.done() or job.exception()]
        # Until the last commit is durable, a crash leaves the index that lists reused pages.
        after = self._last_seal if is_reused else []
        self._jobs.append(self._disk.threads.submit(write, after=after))
        return get_index_entries(start + padding_bytes, packed)

    def _seal(self, at: int) -> Future[None]:
        """Write the index at `at`, and then end the file with it."""
        file, published = self._file, self._published
        assert file is not None
        size = self._record_bytes + self._tier.shard_index_bytes
        last, changes = self._size, [*self._changes, *self._provisional]
        self._changes = [(slots, NO_CHUNK) for slots, _ in self._provisional]
        record = b""
        if self._record_bytes:
            record = with_checksum(END_RECORD.pack(END_RECORD_TAG, self._allocator.end))

        def seal() -> None:
            index = np.empty((prod(self._tier.chunks_per_shard), 2), "<i8")
            index[:] = self._read_index(last) if last else NO_CHUNK
            for slots, entries in changes:
                index[slots] = entries
            memory = aligned(_pages(size))
            memory.data[:size] = record + with_checksum(index.tobytes())
            with self._disk.clock.timing("commit"):
                file.write(at, memory)
                if published:
                    file.sync()
                file.resize(at + size)
                file.sync()
                if not published:
                    self._disk.patience.retry(file.publish)

        sealed = self._disk.threads.submit(seal, after=self._jobs)
        self._allocator.commit()
        self._jobs, self._last_seal, self._provisional = [sealed], [sealed], []
        self._size, self._published, self.dirty = at + size, True, False
        return sealed

    def _read_index(self, end: int) -> Ints:
        data = self._sink.read(self._key, end - self._tier.shard_index_bytes, end)
        try:
            return np.frombuffer(without_checksum(data), "<i8").reshape(-1, 2)
        except ValueError:
            raise OSError(errno.EIO, f"The index of {self._key} reads back wrong") from None

    def _make_room(self, needed: int) -> None:
        """A published file can only shrink, so one that is out of room moves to a new one."""
        sink, end, copied_bytes = self._sink, self._allocator.end, 0
        # Without sparse files the floor stays open until the first commit, which may never come.
        if end + needed <= self._floor and (self._published or sink.sparse):
            return
        if self._published:
            for job in self._jobs:
                job.result()
            # Everything keeps its offset: a reader may hold the old file's index.
            copied_bytes = min(end, self._size)
            self._file, self._published = None, False
        floor = max(end + needed + self._room_to_come(), self._size)
        self._floor = _pages(floor) + self._index_bytes
        if self._file is None:
            self._file = sink.create(self._key, self._floor)
        elif sink.sparse:
            self._file.resize(self._floor)
        for at in range(0, copied_bytes, COPY_BYTES):
            data = sink.read(self._key, at, min(at + COPY_BYTES, copied_bytes))
            memory = aligned(_pages(len(data)))
            memory.data[: len(data)] = data
            self._file.write(at, memory)

    def _room_to_come(self) -> int:
        """Enough for the remaining chunks at their worst, and for many commits."""
        tier = self._tier
        outer = slice(tier.frame_axis)
        frames = prod(tier.chunks[outer]) * prod(tier.chunks_per_shard[outer])
        chunk_room, commit_room = self.chunks_to_come * tier.worst_chunk_bytes, self._commit_room
        if not self._sink.sparse:  # a large shard doubles, so that its copying stays linear
            chunk_room = min(chunk_room, max(DENSE_SHARD_BYTES, self._allocator.end))
            commit_room = max(commit_room, self._allocator.end // 8)
        commits = min(frames + 1, max(4, commit_room // self._commit_bytes()))
        return chunk_room + commits * (self._commit_bytes() + PAGE_BYTES)

    def _commit_bytes(self) -> int:
        open_chunks = min(self._tier.open_chunks, self.chunks_to_come)
        return self._index_bytes + _pages(open_chunks * self._tier.worst_chunk_bytes)
