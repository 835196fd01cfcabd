"""Runs the CPU's stages on a pool of threads."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._writer.backends.base import Packed
from napari_chucky._writer.backends.cpu.encode import Encoder, Workspace
from napari_chucky._writer.backends.cpu.reduce import Reduction
from napari_chucky._writer.backends.cpu.rounding import round_in_place
from napari_chucky._writer.buffers import Bytes, Pool, aligned
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.pieces import Ints, cutting
from napari_chucky._writer.pyramid import halving
from napari_chucky._writer.sizes import ceil_div
from napari_chucky._writer.stats import StageClock
from napari_chucky._writer.tiers import Tier
from napari_chucky._writer.workers import Failure, Workers, when_all

JOB_BYTES = 4 << 20


@dataclass
class HostBuffer:
    tier: Tier
    frames: Bytes
    """One row per frame."""
    writes: list[Future[Any]] = field(default_factory=list)
    reads: list[Future[Any]] = field(default_factory=list)


class CpuBackend:
    def __init__(self, layout: Layout, failure: Failure, clock: StageClock) -> None:
        self._layout, self._clock, budget = layout, clock, layout.budget
        self._batches = [
            Pool(partial(aligned, tier.batch_bytes), count, failure)
            for tier, count in zip(layout.tiers, budget.batches, strict=True)
        ]
        self._outputs = Pool(partial(aligned, budget.run_buffer_bytes), budget.run_buffers, failure)
        self._encoders = {t.index: Encoder(t, cutting(t)) for t in layout.stored_tiers}
        self._reductions = {
            tier.index: Reduction(tier, halving(before.frame_shape, tier))
            for before, tier in pairwise(layout.tiers)
        }
        self._local = threading.local()
        self._compile()
        self._workers = Workers("cpu", budget.workers, failure, shared=True)

    def _compile(self) -> None:
        """Call each kernel on no data, so that none compiles while frames arrive."""
        nothing, none = np.zeros((0, 8), np.uint8), np.zeros((0, 1), np.int64)
        for reduction in self._reductions.values():
            reduction(nothing, none, nothing, 0, 0)
        self._encoders[0](nothing.ravel(), none.ravel(), nothing.ravel(), self._workspace())
        if self._layout.settings.rounding_bits:
            self._round(nothing.ravel())

    def take(self, tier: Tier) -> HostBuffer:
        return HostBuffer(tier, self._batches[tier.index].take().reshape(tier.batch_frames, -1))

    def host_frames(self, buffer: HostBuffer) -> NDArray[Any]:
        return buffer.frames.view(buffer.tier.dtype).reshape(-1, *buffer.tier.frame_shape)

    def exchange(self, buffer: HostBuffer, memory: Bytes) -> Bytes | None:
        own, buffer.frames = buffer.frames, memory.reshape(buffer.frames.shape)
        return own.ravel()

    def put_device_frames(self, buffer: HostBuffer, at: int, frames: Any) -> None:
        self.host_frames(buffer)[at : at + len(frames)] = frames.get()

    def put_pinned_frames(self, buffer: HostBuffer, at: int, frames: NDArray[Any]) -> bool:
        return False

    def peek(self, buffer: HostBuffer, frame: int) -> NDArray[Any]:
        return self.host_frames(buffer)[frame, ...]

    def load(self, buffer: HostBuffer, start: int, stop: int) -> None:
        """The workers read the frames where the caller put them."""
        if self._layout.settings.rounding_bits:
            pixels = buffer.frames[start:stop].ravel()
            for at in range(0, len(pixels), JOB_BYTES):
                buffer.writes.append(self._workers.submit(self._round, pixels[at:][:JOB_BYTES]))

    def _round(self, pixels: Bytes) -> None:
        dtype, bits = self._layout.dtype, self._layout.settings.rounding_bits
        with self._clock.timing("round"):
            round_in_place(pixels.view(f"u{dtype.itemsize}"), bits, dtype.kind == "u")

    def reduce(self, source: HostBuffer, windows: Ints, target: HostBuffer, at: int) -> None:
        reduction = self._reductions[target.tier.index]
        lines = len(windows) * reduction.lines_per_frame
        jobs = ceil_div(windows.size * source.frames.shape[1], JOB_BYTES)
        step = ceil_div(lines, jobs)

        def job(start: int) -> None:
            with self._clock.timing("reduce"):
                reduction(
                    source.frames, windows, target.frames[at:], start, min(start + step, lines)
                )

        for start in range(0, lines, step):
            future = self._workers.submit(job, start, after=source.writes)
            source.reads.append(future)
            target.writes.append(future)

    def request_check(self) -> None:
        """The CPU is the reference that a GPU is checked against."""

    def encode(
        self, buffer: HostBuffer, frames: int, runs: Sequence[Ints]
    ) -> Iterator[Future[Packed]]:
        encoder, batch = self._encoders[buffer.tier.index], buffer.frames[:frames].ravel()
        for pieces in runs:
            future = self._workers.submit(
                self._encode, encoder, batch, pieces, self._outputs.take(), after=buffer.writes
            )
            buffer.reads.append(future)
            yield future

    def _encode(self, encoder: Encoder, batch: Bytes, pieces: Ints, out: Bytes) -> Packed:
        if not hasattr(self._local, "space"):
            self._local.space = self._workspace()
        with self._clock.timing("compress"):
            ends = encoder(batch, pieces, out, self._local.space)
        return Packed(out, ends, partial(self._outputs.give, out))

    def _workspace(self) -> Workspace:
        return Workspace(self._layout.stored_tiers)

    def release(self, buffer: HostBuffer) -> None:
        give = partial(self._batches[buffer.tier.index].give, buffer.frames.ravel())
        when_all([*buffer.writes, *buffer.reads], give)

    def busy_batches(self) -> int:
        return self._batches[0].taken

    def stage_threads(self) -> dict[str, int]:
        return dict.fromkeys(("round", "reduce", "compress"), self._layout.budget.workers)

    def close(self) -> None:
        self._workers.close()
        self._local = threading.local()  # the threads may live on
        for pool in (*self._batches, self._outputs):
            pool.clear()
