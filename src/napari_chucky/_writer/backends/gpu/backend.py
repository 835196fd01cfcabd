"""Overlap upload, compute and download, each on a CUDA stream of its own.

    upload:    pinned batch → pixels                                      (the dispatcher)
    compute:   pixels → coarser pixels, and → gathered → compressed → packed   (kernel thread)
    download:  packed → pinned run                                        (download thread)

Each pinned batch has its own pixel buffer on the device, and there are two packed buffers. So one
batch is uploaded while the one before is encoded, and the one before that is downloaded.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from queue import Queue
from time import monotonic
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from napari_chucky._writer.backends.base import Packed
from napari_chucky._writer.backends.gpu.device import Device, Event, on_device
from napari_chucky._writer.backends.gpu.download import Downloader, LaunchOutput
from napari_chucky._writer.backends.gpu.encode import Encoder
from napari_chucky._writer.backends.gpu.reduce import Reduction
from napari_chucky._writer.backends.gpu.sampling import SegmentSample
from napari_chucky._writer.backends.gpu.workspace import StageSpan, Workspace
from napari_chucky._writer.buffers import Bytes, Pool
from napari_chucky._writer.gpu_budget import MIN_DIRECT_UPLOAD_BYTES, PACKED_BUFFER_COUNT
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.stats import StageClock
from napari_chucky._writer.tiers import Tier
from napari_chucky._writer.workers import Failure, Workers

T = TypeVar("T")

STAGES = ("upload", "round", "reduce", "shuffle", "compress", "pack", "checksum", "download")
CHECK_INTERVAL_SECONDS = 0.5


@dataclass
class GpuBuffer:
    tier: Tier
    address: int
    staging: Bytes
    """Pinned memory with one row for each frame. It is empty except in the first tier."""
    is_staged: NDArray[np.bool_]
    """False for frames that were copied straight to the device, and so are not in `staging`."""
    needs_check: bool = False
    last_use: Event = None
    """Follows the kernels that read the previous batch in this buffer."""

    def get_frame_address(self, index: int) -> int:
        return self.address + index * self.tier.frame_bytes


class GpuBackend:
    def __init__(self, layout: Layout, failure: Failure, clock: StageClock) -> None:
        self._clock = clock
        self._device = Device(layout.dtype.itemsize)
        try:
            with on_device():
                self._allocate_buffers(layout, failure)
        except BaseException:
            self._device.close()
            raise
        self._kernel_thread = Workers("kernels", 1, failure)
        self._download_thread = Workers("download", 1, failure)
        self._random = random.Random()
        self._next_check_time = self._next_staging_time = 0.0

    def _allocate_buffers(self, layout: Layout, failure: Failure) -> None:
        """Pinning is slow, so everything is allocated before the first frame."""
        device, budget = self._device, layout.budget

        def allocate_batch(tier: Tier) -> GpuBuffer:
            staging: Bytes = np.zeros(0, np.uint8)
            if tier.index == 0:
                staging = device.allocate_pinned(tier.batch_bytes).reshape(tier.batch_frames, -1)
            is_staged = np.ones(len(staging), bool)
            return GpuBuffer(tier, device.allocate(tier.batch_bytes), staging, is_staged)

        def fill_pool(allocate: Callable[[], T], count: int) -> Pool[T]:
            # First in, first out: the buffer that was released first is the first to be idle.
            return Pool([allocate() for _ in range(count)].pop, count, failure, Queue)

        self._workspace = workspace = Workspace(device, layout)
        self._encoders = {tier.index: Encoder(workspace, tier) for tier in layout.stored_tiers}
        self._reductions = {t.index: Reduction(workspace, s, t) for s, t in pairwise(layout.tiers)}
        self._batches = fill_pool(partial(allocate_batch, layout.tiers[0]), budget.batches[0])
        self._coarser_batches = {tier.index: allocate_batch(tier) for tier in layout.tiers[1:]}
        self._upload_stream = device.create_stream()
        self._downloader = Downloader(
            device,
            device.create_stream(),
            fill_pool(workspace.allocate_packed_buffer, PACKED_BUFFER_COUNT),
            fill_pool(partial(device.allocate_pinned, budget.run_buffer_bytes), budget.run_buffers),
            self._clock,
        )

    def take(self, tier: Tier) -> GpuBuffer:
        if tier.index:  # Only kernels access it, and their stream orders the uses.
            return self._coarser_batches[tier.index]
        buffer = self._batches.take()
        if buffer.last_use is not None:
            with on_device():
                buffer.last_use.synchronize()
        buffer.is_staged[:] = True
        return buffer

    def host_frames(self, buffer: GpuBuffer) -> NDArray[Any]:
        return buffer.staging.view(buffer.tier.dtype).reshape(-1, *buffer.tier.frame_shape)

    def exchange(self, buffer: GpuBuffer, memory: Bytes) -> Bytes | None:
        return None  # `staging` must stay pinned.

    def put_device_frames(self, buffer: GpuBuffer, at: int, frames: Any) -> None:
        with on_device():
            self._device.copy_array(buffer.get_frame_address(at), frames)
        buffer.is_staged[at : at + len(frames)] = False

    def put_pinned_frames(self, buffer: GpuBuffer, at: int, frames: NDArray[Any]) -> bool:
        if (
            frames.nbytes < MIN_DIRECT_UPLOAD_BYTES
            or not frames.flags.c_contiguous
            or frames.dtype != buffer.tier.dtype
        ):
            return False
        start_time = monotonic()
        if start_time >= self._next_staging_time:
            # Keep these pixels on the host, so that the check covers their upload too.
            self._next_staging_time, buffer.needs_check = start_time + CHECK_INTERVAL_SECONDS, True
            return False
        target, source = buffer.get_frame_address(at), frames.ctypes.data
        with on_device():
            if not self._device.copy_if_pinned(target, source, frames.nbytes, self._upload_stream):
                return False
        self._clock.add("upload", monotonic() - start_time)
        buffer.is_staged[at : at + len(frames)] = False
        return True

    def peek(self, buffer: GpuBuffer, frame: int) -> NDArray[Any]:
        self._read_back_frames(buffer, np.array([frame]))
        return self.host_frames(buffer)[frame, ...]

    def _read_back_frames(self, buffer: GpuBuffer, indices: Ints) -> None:
        """Copy those of the frames `indices` that are only on the device into `staging`."""
        is_missing = np.zeros_like(buffer.is_staged)
        is_missing[indices] = ~buffer.is_staged[indices]
        for start, stop in _find_true_ranges(is_missing):
            rows, source = buffer.staging[start:stop], buffer.get_frame_address(start)
            with on_device():
                self._device.copy(rows.ctypes.data, source, rows.nbytes, self._downloader.stream)

    def load(self, buffer: GpuBuffer, start: int, stop: int) -> None:
        device, stream = self._device, self._upload_stream
        if ranges := _find_true_ranges(buffer.is_staged[start:stop]):
            with on_device():
                start_event = device.record_event(stream)
                for first, end in ranges:
                    rows = buffer.staging[start + first : start + end]
                    target = buffer.get_frame_address(start + first)
                    device.start_copy(target, rows.ctypes.data, rows.nbytes, stream)
                span = StageSpan("upload", start_event, device.record_event(stream))
            self._submit_kernels(self._wait_for_upload, span)
        if buffer.tier.settings.rounding_bits and stop > start:
            self._submit_kernels(self._round_frames, buffer, start, stop)

    def _submit_kernels(self, job: Callable[..., T], *arguments: object) -> Future[T]:
        def run_job() -> T:
            with on_device(), self._workspace.stream:
                return job(*arguments)

        return self._kernel_thread.submit(run_job)

    def _wait_for_upload(self, span: StageSpan) -> None:
        self._workspace.stream.wait_event(span.end)
        self._workspace.spans.append(span)

    def _round_frames(self, buffer: GpuBuffer, start: int, stop: int) -> None:
        tier, item_count = buffer.tier, (stop - start) * buffer.tier.frame_items
        self._workspace.begin_stage()
        self._workspace.launch_threads(
            "round_in_place",
            item_count,
            *(buffer.get_frame_address(start), item_count),
            *(tier.settings.rounding_bits, int(tier.dtype.kind == "u")),
        )
        self._workspace.end_stage("round")

    def reduce(self, source: GpuBuffer, windows: Ints, target: GpuBuffer, at: int) -> None:
        reduce_frames = self._reductions[target.tier.index].reduce_frames
        self._submit_kernels(reduce_frames, source.address, windows, target.get_frame_address(at))

    def request_check(self) -> None:
        self._next_check_time = self._next_staging_time = 0.0

    def encode(
        self, buffer: GpuBuffer, frames: int, runs: Sequence[Ints]
    ) -> Iterator[Future[Packed]]:
        encoder, sample = self._encoders[buffer.tier.index], None
        if buffer.tier.index == 0 and (buffer.needs_check or monotonic() >= self._next_check_time):
            sample = self._sample_segment(buffer, frames, np.concatenate(runs))
        for launch_runs in _group_runs(runs, encoder.config.max_segments):
            segments = np.concatenate(launch_runs)
            launch = self._submit_kernels(self._encode_segments, encoder, buffer, frames, segments)
            results = [Future[Packed]() for _ in launch_runs]
            self._download_thread.submit(
                self._downloader.download_launch, launch, launch_runs, results, sample
            ).add_done_callback(partial(_propagate_error, results))
            yield from results

    def _sample_segment(self, buffer: GpuBuffer, frame_count: int, segments: Ints) -> SegmentSample:
        """Choose one of `segments` at random, from the last row that has source pixels staged."""
        self._next_check_time, buffer.needs_check = monotonic() + CHECK_INTERVAL_SECONDS, False
        tier = buffer.tier
        rows = segments // tier.row_pieces
        staged_frames = np.flatnonzero(buffer.is_staged[:frame_count])
        staged_rows = np.intersect1d(rows, staged_frames // (tier.piece_rows * tier.row_frames))
        candidates = segments[rows == (staged_rows if len(staged_rows) else rows).max()]
        return SegmentSample.from_batch(
            tier,
            self._random.choice(candidates.tolist()),
            self.host_frames(buffer),
            frame_count,
            partial(self._read_back_frames, buffer),
        )

    def _encode_segments(
        self, encoder: Encoder, buffer: GpuBuffer, frame_count: int, segments: Ints
    ) -> LaunchOutput:
        workspace, packed_buffers = self._workspace, self._downloader.packed_buffers
        encoder.gather_segments(buffer.address, frame_count, segments)
        encoder.compress_streams(len(segments))
        must_wait = not packed_buffers.has_free_buffer
        output = packed_buffers.take()  # The GPU compresses during this wait.
        if must_wait:
            workspace.begin_stage()
        encoder.pack_segments(len(segments), output)
        spans, workspace.spans = workspace.spans, []
        return output, spans

    def release(self, buffer: GpuBuffer) -> None:
        if buffer.tier.index == 0:
            self._submit_kernels(self._return_to_pool, buffer)

    def _return_to_pool(self, buffer: GpuBuffer) -> None:
        buffer.last_use = self._device.record_event(self._workspace.stream, blocking=True)
        self._batches.give(buffer)

    def busy_batches(self) -> int:
        return self._batches.taken

    def stage_threads(self) -> dict[str, int]:
        return dict.fromkeys(STAGES, 1)

    def close(self) -> None:
        self._kernel_thread.close()
        self._download_thread.close()
        self._device.close()
        self._batches.clear()
        self._downloader.host_buffers.clear()


def _find_true_ranges(mask: NDArray[np.bool_]) -> list[list[int]]:
    """Return the start and the stop of each range in which `mask` is true."""
    if mask.all():
        return [[0, len(mask)]] if len(mask) else []
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return list(edges.reshape(-1, 2).tolist())


def _group_runs(runs: Sequence[Ints], max_segments: int) -> Iterator[list[Ints]]:
    """Yield the runs of each launch."""
    group: list[Ints] = []
    segment_count = 0
    for run in runs:
        if segment_count + len(run) > max_segments:
            yield group
            group, segment_count = [], 0
        group.append(run)
        segment_count += len(run)
    yield group


def _propagate_error(results: Sequence[Future[Packed]], job: Future[None]) -> None:
    for result in results:
        if not result.done():
            result.set_exception(job.exception())
