"""Copy the output of each launch into pooled host buffers, one for each write."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

import numpy as np

from napari_chucky._writer.backends.base import Packed
from napari_chucky._writer.backends.gpu import nvcomp
from napari_chucky._writer.backends.gpu.device import Device, Stream, on_device
from napari_chucky._writer.backends.gpu.sampling import SegmentSample
from napari_chucky._writer.backends.gpu.workspace import PackedBuffer, StageSpan
from napari_chucky._writer.buffers import Bytes, Pool
from napari_chucky._writer.cuda import device_faults
from napari_chucky._writer.errors import DeviceError
from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.stats import StageClock

LaunchOutput = tuple[PackedBuffer, list[StageSpan]]
"""The last span ends when the buffer is complete."""


@dataclass(frozen=True)
class Downloader:
    """Belongs to one thread."""

    device: Device
    stream: Stream
    packed_buffers: Pool[PackedBuffer]
    host_buffers: Pool[Bytes]
    clock: StageClock

    def download_launch(
        self,
        launch: Future[LaunchOutput],
        runs: Sequence[Ints],
        results: Sequence[Future[Packed]],
        sample: SegmentSample | None,
    ) -> None:
        """Resolve one of `results` for each of `runs`, after checking the one that has `sample`."""
        packed, spans = launch.result()
        with on_device():
            spans[-1].end.synchronize()
            nvcomp.check(int(packed.results[0]))
            offsets = packed.results[: 1 + sum(map(len, runs))].copy()  # The status, 0, is first.
            done_count = 0
            while done_count < len(runs):
                outputs, offsets = self._copy_runs(packed.address, offsets, runs[done_count:])
                for output in outputs:
                    if sample is not None:
                        _check_sample(sample, runs[done_count], output)
                    results[done_count].set_result(output)
                    done_count += 1
            self.packed_buffers.give(packed)
            for stage, start, end in spans:
                self.clock.add(stage, self.device.get_elapsed_seconds(start, end))

    def _copy_runs(
        self, address: int, offsets: Ints, runs: Sequence[Ints]
    ) -> tuple[list[Packed], Ints]:
        """Copy as many `runs` as have a free buffer, and at least one. Return the other offsets."""
        buffers = [self.host_buffers.take()]
        while len(buffers) < len(runs) and self.host_buffers.has_free_buffer:
            buffers.append(self.host_buffers.take())
        outputs, start = [], self.device.record_event(self.stream)
        for memory, run in zip(buffers, runs, strict=False):
            ends = offsets[1 : len(run) + 1] - offsets[0]
            source = address + int(offsets[0])
            self.device.start_copy(memory.ctypes.data, source, int(ends[-1]), self.stream)
            outputs.append(Packed(memory, ends, partial(self.host_buffers.give, memory)))
            offsets = offsets[len(run) :]
        end = self.device.record_event(self.stream, blocking=True)
        end.synchronize()
        self.clock.add("download", self.device.get_elapsed_seconds(start, end))
        return outputs, offsets


def _check_sample(sample: SegmentSample, run: Ints, output: Packed) -> None:
    for index in np.flatnonzero(run == sample.segment):
        start = output.ends[index - 1] if index else 0
        try:
            sample.check_encoded(output.memory[start : output.ends[index]].tobytes())
        except DeviceError as error:
            device_faults.append(str(error))
            raise
