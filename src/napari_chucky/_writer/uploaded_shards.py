"""One shard in a bucket: its chunks in the order that they come, and then the index.

An object cannot be added to. So after a commit that closed it early, the next chunk starts a new
upload, which begins with all the old bytes. They keep their offsets, provisional copies too, since
a reader may hold the old index.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from math import inf, prod
from time import monotonic
from typing import Any, cast

import numpy as np

from napari_chucky._writer.buffers import Pool
from napari_chucky._writer.checksum import with_checksum
from napari_chucky._writer.coverage import Mask
from napari_chucky._writer.decoding import NO_CHUNK, ShardIndex
from napari_chucky._writer.joining import Chunks
from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.shard_allocator import get_index_entries
from napari_chucky._writer.shards import Disk
from napari_chucky._writer.sinks.base import Upload, UploadSink
from napari_chucky._writer.tiers import Tier
from napari_chucky._writer.upload_plan import Uploads


class UploadedShard:
    """Has the methods of `Shard`, and like it belongs to one thread."""

    def __init__(
        self, disk: Disk, uploads: Uploads, closing: Pool[bool], tier: Tier, key: str, chunks: int
    ) -> None:
        """`closing` limits the uploads that hold memory though they take no more chunks."""
        self._disk, self._uploads, self._closing = disk, uploads, closing
        self._sink, self._tier, self._key = cast(UploadSink, disk.sink), tier, key
        self.chunks_to_come = chunks
        self.dirty = False
        self.awaited_since = inf
        """When a commit first had to wait for this shard."""
        self._index = np.full((prod(tier.chunks_per_shard), 2), NO_CHUNK, "<i8")
        self._upload: Upload | None = None
        self._last: list[Future[Any]] = []
        self._closed: Future[None] = Future()
        self._end = 0

    def adopt(self, stored: ShardIndex, keep: Mask) -> None:
        self._index[keep] = stored.entries[keep]
        self._end, self.dirty = stored.file_bytes - self._tier.shard_index_bytes, True

    def add(self, slots: Ints, packed: Chunks) -> None:
        upload = self._begun()
        self._index[slots] = get_index_entries(self._end, packed)
        self._end += packed.size
        self.dirty = True

        def write() -> None:
            with packed.taken() as memory, self._disk.clock.timing("write"):
                upload.write(memory[: packed.size])

        self._last = [self._disk.threads.submit(write, after=self._last)]

    add_provisional = add  # the chunk comes again, and takes over the entry

    def next_commit(self) -> Future[None]:
        """Done once all chunks so far are readable. Does nothing to bring that about."""
        self.awaited_since = min(self.awaited_since, monotonic())
        return self._closed

    def commit(self, write_provisional: Callable[[], None]) -> Future[None]:
        write_provisional()
        return self._seal()

    def finish(self) -> Future[None] | None:
        return self._seal() if self.dirty else None

    def _begun(self) -> Upload:
        if self._upload is None:
            part_bytes = self._uploads.part_bytes
            for job in self._last:
                job.result()
            self._upload = self._sink.upload(self._key, part_bytes, self._uploads.parts_at_once)
            for at in range(0, self._end, part_bytes):
                with self._disk.clock.timing("commit"):
                    stop = min(at + part_bytes, self._end)
                    self._upload.write(self._sink.read(self._key, at, stop))
        return self._upload

    def _seal(self) -> Future[None]:
        upload, closed, index = self._begun(), self._closed, with_checksum(self._index.tobytes())
        turn = self._closing.take()

        def seal() -> None:
            with self._disk.clock.timing("write"):
                upload.close(index)
            self._closing.give(turn)
            closed.set_result(None)

        self._last = [self._disk.threads.submit(seal, after=self._last)]
        self._upload, self._closed, self.dirty, self.awaited_since = None, Future(), False, inf
        return self._last[0]
