"""The back of the pipeline: puts encoded pieces into shards, and publishes each commit."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from time import monotonic, sleep

from napari_chucky._writer import upload_plan
from napari_chucky._writer.array import AnyShard, ShardedArray
from napari_chucky._writer.backends.base import Packed
from napari_chucky._writer.budget import IO_THREADS
from napari_chucky._writer.buffers import Pool, aligned
from napari_chucky._writer.documents import Document
from napari_chucky._writer.frame_table import FrameTable
from napari_chucky._writer.images import Images
from napari_chucky._writer.joining import Joiner
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.metadata import Progress
from napari_chucky._writer.pieces import Run
from napari_chucky._writer.publishing import Publishing
from napari_chucky._writer.shards import Disk, Shard
from napari_chucky._writer.sinks.base import Sink
from napari_chucky._writer.sinks.patience import Patience
from napari_chucky._writer.stats import StageClock
from napari_chucky._writer.store_metadata import StoreMetadata
from napari_chucky._writer.tiers import Tier
from napari_chucky._writer.uploaded_shards import UploadedShard
from napari_chucky._writer.workers import Failure, Workers

FIRST_OPEN_SECONDS = 3.0  # so that a preview has something to show

Jobs = list[Future[None]]


@dataclass(frozen=True)
class _Claim:
    """What a commit publishes once its shards are durable."""

    progress: Progress
    tier_frames: Sequence[int]
    table: Mapping[str, Document]


class Store:
    """One thread calls it, and returns at once. The work happens in that same order.

    In a bucket a commit would close shards early, at the cost of sending them again. So there it
    is postponed until they have filled, have waited too long, or `flush` asks.
    """

    def __init__(
        self,
        sink: Sink,
        layout: Layout,
        name: str,
        metadata: StoreMetadata,
        failure: Failure,
        clock: StageClock,
    ) -> None:
        self._sink, self._clock, self._failure = sink, clock, failure
        self._publishing, images = Publishing(layout, name, metadata), Images(layout)
        self._io = Workers("io", IO_THREADS, failure)
        self._packer = Workers("pack", 1, failure)
        self._publisher = Workers("publish", 1, failure)
        self._copiers = Workers("hold", layout.budget.copy_threads, failure, shared=True)
        self.patience = Patience(failure)
        budget, disk = layout.budget, Disk(sink, self._io, clock, self.patience)
        self._buffers = Pool(
            partial(aligned, budget.join_buffer_bytes), budget.join_buffers, failure
        )
        self._uploads = layout.uploads if isinstance(layout, upload_plan.UploadLayout) else None

        def new_shard(tier: Tier) -> Callable[[Tier, str, int], AnyShard]:
            if self._uploads is None:
                return partial(Shard, disk)
            closing = Pool(lambda: True, self._uploads.closing(tier), failure)
            return partial(UploadedShard, disk, self._uploads, closing)

        joiner = partial(Joiner, self._buffers, budget.join_buffer_bytes, self._copiers, failure)
        self.arrays = {
            tier.index: ShardedArray(tier, images, new_shard(tier), joiner(tier))
            for tier in layout.stored_tiers
        }
        self._postponed: deque[tuple[Jobs, _Claim]] = deque()
        self._table_chunks: dict[str, bytes] = {}
        """Those of the postponed commits."""
        self.committed = Progress()

    def add(self, tier: Tier, run: Run, packed: Future[Packed] | None, final: bool = True) -> None:
        array = self.arrays[tier.index]
        if packed is None:
            self._packer.submit(array.add, run, None)
        else:
            take = array.add if final else array.add_provisional
            self._packer.submit(lambda: take(run, packed.result()))

    def commit(
        self, progress: Progress, tier_frames: Sequence[int], table: FrameTable
    ) -> Future[None]:
        """Publish everything added so far. With `progress.complete`, nothing more may come."""
        claim = _Claim(progress, list(tier_frames), table.documents())
        if self._uploads is None or progress.complete:
            shards = self._packer.submit(self._commit_shards, progress.complete)
            return self._publisher.submit(self._publish, shards, table.take_chunks(), claim)
        jobs = self._packer.submit(lambda: [j for a in self.arrays.values() for j in a.postpone()])
        self._publisher.submit(self._postpone, jobs, table.take_chunks(), claim)
        return self._catch_up(at_once=False)

    def flush(self) -> None:
        """Wait until no commit is postponed. For any thread, while nothing is being added."""
        if self._uploads is not None:
            self._catch_up(at_once=True).result()

    def reopen(
        self, progress: Progress, tier_frames: Sequence[int], table: FrameTable, stale: list[str]
    ) -> None:
        """Mark a stored recording as in progress, and take back what its count does not cover."""
        self._publish_root(progress)
        for step in self._publishing.steps(progress, tier_frames, table.documents()):
            self._put(step)
        for key in stale:
            self._sink.delete(key)
        self._sink.settle()

    def watch(self) -> Future[None]:
        """Fail if the store has gone."""
        return self._io.submit(self._sink.check) if self._uploads is None else self._catch_up(False)

    def _postpone(
        self, jobs: Future[Jobs], table_chunks: Iterable[tuple[str, bytes]], claim: _Claim
    ) -> None:
        self._table_chunks.update(table_chunks)
        self._postponed.append((jobs.result(), claim))

    def _catch_up(self, at_once: bool) -> Future[None]:
        closing = self._packer.submit(self._close_overdue, at_once)
        return self._publisher.submit(self._publish_postponed, closing, at_once)

    def _close_overdue(self, at_once: bool) -> Jobs:
        arrays = self.arrays.values()
        limit = upload_plan.OPEN_SECONDS if self.committed.frames else FIRST_OPEN_SECONDS
        overdue = at_once or monotonic() - min(array.awaited_since for array in arrays) > limit
        if overdue and all(array.postponed for array in arrays):
            return self._commit_shards(complete=False)[0]
        return []

    def _publish_postponed(self, closing: Future[Jobs], at_once: bool) -> None:
        """Publish the latest commit whose shards, and those of all before it, are closed."""
        self._sink.check()
        for job in closing.result():
            job.result()
        latest = None
        while self._postponed:
            jobs, claim = self._postponed[0]
            if not (at_once or all(job.done() for job in jobs)):
                break
            for job in jobs:
                self._wait(job)
            latest = claim
            self._postponed.popleft()
        if latest is not None:
            self._publish_claim((), latest)

    def _wait(self, job: Future[None]) -> None:
        """A shard whose upload has failed is never closed."""
        while not wait([job], 0.05).done:
            self._failure.check()
        job.result()

    def _commit_shards(self, complete: bool) -> tuple[Jobs, list[AnyShard]]:
        arrays = self.arrays.values()
        jobs = [job for array in arrays for job in (array.close() if complete else array.commit())]
        return jobs, [shard for array in arrays for shard in array.take_lingering()]

    def _publish(
        self,
        shards: Future[tuple[Jobs, list[AnyShard]]],
        table_chunks: Iterable[tuple[str, bytes]],
        claim: _Claim,
    ) -> None:
        """Data, then shapes, then the frame count: none is durable before what it claims."""
        sealing, lingering = shards.result()
        for sealed in sealing:
            sealed.result()
        sleep(max((shard.grace_seconds for shard in lingering), default=0))
        for finished in filter(None, [shard.finish() for shard in lingering]):
            finished.result()
        self._publish_claim(table_chunks, claim)

    def _publish_claim(self, table_chunks: Iterable[tuple[str, bytes]], claim: _Claim) -> None:
        chunks, self._table_chunks = self._table_chunks | dict(table_chunks), {}
        steps = self._publishing.steps(claim.progress, claim.tier_frames, claim.table)
        for step in (chunks.items(), *steps):
            self._put(step)
        self._publish_root(claim.progress)

    def _publish_root(self, progress: Progress) -> None:
        self._put(self._publishing.root(progress))
        self.committed = progress

    def _put(self, files: Iterable[tuple[str, bytes]]) -> None:
        self._io.for_each(lambda file: self.patience.retry(self._sink.put, *file), files)
        with self._clock.timing("commit"):
            self._sink.settle(self._io)

    def close(self) -> None:
        for threads in (self._packer, self._publisher, self._io, self._copiers):
            threads.close()
        self._buffers.clear()
        for array in self.arrays.values():
            array.free()
