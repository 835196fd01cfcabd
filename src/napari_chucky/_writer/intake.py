"""The front of the pipeline: copies the caller's frames into batches."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from napari_chucky._writer.backends.base import Backend
from napari_chucky._writer.batch import Batch
from napari_chucky._writer.buffers import Bytes
from napari_chucky._writer.copying import MIN_PARALLEL_BYTES, FrameCopier
from napari_chucky._writer.gpu_budget import MIN_DIRECT_UPLOAD_BYTES
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.stream import Stream

B = TypeVar("B")
Trade = Callable[[Bytes], None]
"""Offers the memory of some frames, which is from `aligned`. A writer that keeps it calls this with
as much of its own."""


def some_facts(facts: Mapping[str, Any], part: slice) -> dict[str, Any]:
    """Each fact is one value for all frames, or an array with one for each."""
    return {name: each[part] if type(each) is np.ndarray else each for name, each in facts.items()}


class Intake(Generic[B]):
    """One thread at a time may call it."""

    def __init__(self, layout: Layout, backend: Backend[B], stream: Stream[B], start: int) -> None:
        self._tier, self._backend, self._stream = layout.tiers[0], backend, stream
        self._copier = FrameCopier(layout)
        min_bytes = MIN_DIRECT_UPLOAD_BYTES if layout.pinned_memory_bytes else MIN_PARALLEL_BYTES
        self.copies_inline = not self._copier.uses_kernel or layout.frame_bytes < min_bytes
        """Whether `add_if_room` is the fastest way to copy one frame."""
        self._start = start
        self._batch: Batch[B] | None = None
        self._frames: NDArray[Any]
        self.copy_seconds = 0.0

    @property
    def frames(self) -> int:
        batch = self._batch
        return self._start if batch is None else batch.first + batch.filled

    @property
    def holds_a_buffer(self) -> bool:
        batch = self._batch
        return batch is not None and batch.filled < batch.capacity

    def add(self, frames: NDArray[Any] | None, count: int, facts: Mapping[str, Any]) -> None:
        """Add `count` frames, or as many blank ones."""
        done = 0
        while done < count:
            batch = self._get_open_batch()
            at = batch.filled
            length = min(count - done, batch.capacity - at)
            began = perf_counter()
            target = self._frames[at : at + length]
            if frames is None:
                batch.present[at : at + length] = False
                if length < batch.capacity:  # no pixel of a wholly blank batch is read
                    target[:] = 0
            elif not isinstance(frames, np.ndarray):
                self._backend.put_device_frames(batch.buffer, at, frames[done : done + length])
            elif self._backend.put_pinned_frames(batch.buffer, at, frames[done : done + length]):
                began = perf_counter()  # The backend counts that time as an upload.
            else:
                self._copier.copy_frames(target, frames[done : done + length])
            self.copy_seconds += perf_counter() - began
            self._count_in(batch, length, some_facts(facts, slice(done, done + length)))
            done += length

    def reserve_frame(self) -> NDArray[Any]:
        """Return a view of the next frame's buffer. `add_if_room(None, ...)` adds that frame."""
        index = self._get_open_batch().filled
        return self._frames[index, ...]

    def add_if_room(self, frame: NDArray[Any] | None, facts: Mapping[str, Any]) -> bool:
        """Add one frame if a batch is open. With tiny frames this is twice as quick as `add`."""
        batch = self._batch
        if batch is None or (at := batch.filled) == batch.capacity:
            return False
        if frame is not None:
            began = perf_counter()
            self._frames[at] = frame
            self.copy_seconds += perf_counter() - began
        for name in facts:
            batch.column(name)[at] = facts[name]
        batch.filled = at + 1
        if at + 1 == batch.capacity:
            self._stream.batch_is_full()
        return True

    def adopt(self, frames: NDArray[Any], facts: Mapping[str, Any], trade: Trade) -> bool:
        """Add `frames` with no copy, if they are exactly the next batch."""
        tier = self._tier
        if self.holds_a_buffer or (frames.nbytes, frames.dtype) != (tier.batch_bytes, tier.dtype):
            return False
        batch = self._get_open_batch()
        if batch.capacity < tier.batch_frames:
            return False
        if (spare := self._backend.exchange(batch.buffer, frames.view(np.uint8).ravel())) is None:
            return False
        trade(spare)
        self._count_in(batch, batch.capacity, facts)
        return True

    def _count_in(self, batch: Batch[B], count: int, facts: Mapping[str, Any]) -> None:
        for name, each in facts.items():
            batch.column(name)[batch.filled : batch.filled + count] = each
        batch.filled += count
        if batch.filled == batch.capacity:
            self._stream.batch_is_full()

    def _get_open_batch(self) -> Batch[B]:
        """Return the batch that has room, and wait for a free buffer if there is none."""
        if self._batch is not None and self._batch.filled < self._batch.capacity:
            return self._batch
        batch = Batch(self._tier, self._backend.take(self._tier), self.frames)
        self._frames = self._backend.host_frames(batch.buffer)
        self._stream.batches.append(batch)
        self._batch = batch
        return batch

    def close(self) -> None:
        self._copier.close()
        self._start, self._batch = self.frames, None
        vars(self).pop("_frames", None)
