"""The one pipeline, shared by both back ends.

caller: copy into a batch → dispatcher: `Cascade` → back end: reduce, shuffle, compress
                          → `Store`: join, write, commit
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from napari_chucky._writer.backends.base import Backend
from napari_chucky._writer.batch import Batch
from napari_chucky._writer.cascade import Cascade, Occasion
from napari_chucky._writer.contrast import Contrast
from napari_chucky._writer.frame_table import DROPPED, SKIPPED, FrameTable, blank_column
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.metadata import Progress
from napari_chucky._writer.store import Store
from napari_chucky._writer.timer import CommitTimer
from napari_chucky._writer.workers import Failure, Workers

B = TypeVar("B")

POLL_SECONDS = 0.05
WATCH_SECONDS = 0.25

Request = tuple[Occasion, Future[Future[None]] | None]


class Stream(Generic[B]):
    """The dispatcher thread: takes batches from the caller, and commits on a timer."""

    def __init__(
        self,
        layout: Layout,
        backend: Backend[B],
        store: Store,
        failure: Failure,
        starts: list[int],
        table: FrameTable,
        progress: Progress,
    ) -> None:
        self._backend, self._store, self._failure, self._table = backend, store, failure, table
        self._cascade = Cascade(layout, backend, store, starts)
        self._contrast = Contrast(layout, progress.contrast)
        self._counts = {DROPPED: progress.dropped, SKIPPED: progress.skipped}
        self._timer = CommitTimer(layout.tiers[0], time.monotonic(), progress.frames)
        self._commit: Future[None] = Future()
        self._commit.set_result(None)
        self.batches: deque[Batch[B]] = deque()
        """The caller adds each batch here before filling it."""
        self._requests: SimpleQueue[Request] = SimpleQueue()
        store.patience.awaited = False
        self._thread = Workers("dispatch", 1, failure)
        self._thread.submit(self._run)

    def batch_is_full(self) -> None:
        self._requests.put((Occasion.FULL, None))

    def commit(self, occasion: Occasion) -> None:
        """Wait until every frame so far is on disk and readable."""
        reply: Future[Future[None]] = Future()
        self._store.patience.awaited = True
        self._requests.put((occasion, reply))
        self._wait(self._wait(reply))
        self._store.patience.awaited = False

    def forget_unfinished_frame(self) -> None:
        """Take back the facts of a frame whose `append` was interrupted."""
        for batch in self.batches.copy():
            for name, values in batch.columns.items():
                values[batch.filled :] = blank_column(name, 1)

    def _wait(self, future: Future[Any]) -> Any:
        while True:
            with suppress(TimeoutError):
                future.exception(POLL_SECONDS)
            self._failure.check()
            if future.done():
                return future.result()

    def close(self) -> None:
        """End the thread, after a `CLOSE` commit or a failure."""
        self._thread.close()
        self.batches.clear()

    def _run(self) -> None:
        watch, watched = self._commit, time.monotonic()
        while True:
            try:
                occasion, reply = self._requests.get(timeout=POLL_SECONDS)
            except Empty:
                occasion, reply = Occasion.FULL, None
            self._failure.check()
            now = time.monotonic()
            if now - watched >= WATCH_SECONDS and watch.done():
                watch, watched = self._store.watch(), now
            partial, filled = self._send_full_batches(timed=reply is None)
            if reply is not None:
                self._begin_commit(occasion, partial, filled)
                reply.set_result(self._commit)
            elif self._is_due(
                self._cascade.frames[0] if partial is None else partial.first + filled
            ):
                self._begin_commit(Occasion.COMMIT, partial, filled)
            if occasion is Occasion.CLOSE:
                return

    def _send_full_batches(self, timed: bool) -> tuple[Batch[B] | None, int]:
        """Return the batch that is still filling, and the frames that it has so far."""
        for _ in range(len(self.batches)):
            batch = self.batches[0]
            if (filled := batch.filled) < batch.capacity:
                return batch, filled
            self._take_in(self.batches.popleft(), filled)
            self._cascade.advance(batch, filled, Occasion.FULL)
            if timed and self._is_due(batch.first + filled):
                self._begin_commit(Occasion.COMMIT, None, 0)
        return None, 0

    def _is_due(self, frames: int) -> bool:
        return self._commit.done() and self._timer.is_due(time.monotonic(), frames)

    def _begin_commit(self, occasion: Occasion, partial: Batch[B] | None, filled: int) -> None:
        frames = self._cascade.frames[0] if partial is None else partial.first + filled
        # Frames before the last commit are a resumed store's own, on their way through again.
        if occasion is Occasion.COMMIT and frames <= self._timer.frames:
            return
        self._timer.restart(time.monotonic(), frames)
        # Check this commit's last frames if they are not yet encoded, and the next one's first.
        if partial is not None:
            self._backend.request_check()
            self._take_in(partial, filled)
            self._cascade.advance(partial, filled, occasion)
        self._backend.request_check()
        self._cascade.advance_coarser(occasion)
        progress = Progress(
            frames=frames,
            dropped=self._counts[DROPPED],
            skipped=self._counts[SKIPPED],
            complete=occasion is Occasion.CLOSE,
            contrast=dict(self._contrast.ranges),
        )
        self._commit = self._store.commit(progress, self._cascade.frames, self._table)

    def _take_in(self, batch: Batch[B], filled: int) -> None:
        """Note the frames that have arrived since the last look."""
        start, batch.seen = batch.seen, filled
        if batch.present.any():  # No pixel of a wholly blank batch is read.
            self._backend.load(batch.buffer, start, filled)
        real = start + np.flatnonzero(batch.present[start:filled])
        self._contrast.look(
            lambda frame: self._backend.peek(batch.buffer, frame), batch.first, real
        )
        new = slice(min(filled, max(start, self._table.frames - batch.first)), filled)
        columns: Mapping[str, NDArray[Any]] = {
            name: values[new] for name, values in batch.columns.copy().items()
        }
        self._table.extend(new.stop - new.start, columns)
        for status in self._counts if "status" in columns else ():
            self._counts[status] += int(np.count_nonzero(columns["status"] == status))
