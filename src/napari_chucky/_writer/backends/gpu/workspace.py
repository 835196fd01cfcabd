"""The stream that all kernels run on, and the device buffers that they share."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_chucky._writer.backends.gpu.device import Device, Event
from napari_chucky._writer.backends.gpu.kernels import THREAD_COUNT
from napari_chucky._writer.backends.gpu.kernels.crc_tables import build_crc_tables
from napari_chucky._writer.backends.gpu.nvcomp import Compressor
from napari_chucky._writer.errors import DeviceError
from napari_chucky._writer.gpu_budget import (
    ALIGNMENT,
    STREAM_TABLE_COLUMNS,
    TABLE_BUFFER_COUNT,
    LaunchConfig,
    WorkspaceSizes,
)
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.sizes import ceil_div, format_bytes


class StageSpan(NamedTuple):
    stage: str
    start: Event
    end: Event


@dataclass(frozen=True)
class PackedBuffer:
    """The output of one launch."""

    address: int
    results: Ints
    """Mapped host memory: the compressor's error status, then the end offset of each segment."""
    results_address: int
    """The address of `results` for a kernel."""


def query_nvcomp_bytes(layout: Layout) -> int:
    """Return the scratch size that nvCOMP needs on this card. Raise if it exceeds the plan."""
    if layout.settings.codec == "none":
        return 0
    configs = [LaunchConfig.from_tier(tier) for tier in layout.stored_tiers]
    compressor = Compressor(layout.settings.compressor)
    if ALIGNMENT % compressor.alignment() or any(
        compressor.slot_bytes(config.max_stream_bytes) > config.slot_bytes for config in configs
    ):
        raise DeviceError("this version of nvCOMP needs larger buffers than were planned")
    required = max(compressor.scratch_bytes(c.max_streams, c.max_stream_bytes) for c in configs)
    if required > (planned := WorkspaceSizes.from_tiers(layout.tiers).nvcomp_bytes):
        raise DeviceError(
            f"nvCOMP needs {format_bytes(required)} of scratch, and {format_bytes(planned)} "
            "was planned"
        )
    return required


class Workspace:
    """Belongs to one thread, on which `stream` is current. That orders the uses of each buffer."""

    def __init__(self, device: Device, layout: Layout) -> None:
        self.device, self.stream = device, device.create_stream()
        self._sizes = sizes = WorkspaceSizes.from_tiers(layout.tiers)
        self.gathered = device.allocate(sizes.gathered_bytes)
        self.compressed = device.allocate(sizes.compressed_bytes)
        self.nvcomp_bytes = query_nvcomp_bytes(layout)
        self.nvcomp_scratch = device.allocate(self.nvcomp_bytes)
        cells = device.allocate(8 * STREAM_TABLE_COLUMNS * sizes.max_streams)
        self.stream_table = cells, sizes.max_streams
        """The arguments of the kernels' `StreamTable`."""
        self.crc_sums = self.upload_constant(np.zeros(sizes.max_segments, np.uint32))
        self.crc_tables = self.upload_constant(build_crc_tables())
        self._index_table = device.allocate(sizes.index_table_bytes)
        host_tables = device.allocate_pinned(TABLE_BUFFER_COUNT * sizes.index_table_bytes)
        self._host_tables = deque(
            (table, device.get_mapped_address(table.ctypes.data), device.record_event(self.stream))
            for table in host_tables.view(np.int64).reshape(TABLE_BUFFER_COUNT, -1)
        )
        self._last_event: Event = None
        self.spans: list[StageSpan] = []
        """The stages that were launched, and are not yet added to the statistics."""

    def allocate_packed_buffer(self) -> PackedBuffer:
        results = self.device.allocate_pinned(8 * (self._sizes.max_segments + 1)).view(np.int64)
        address = self.device.allocate(self._sizes.packed_bytes)
        return PackedBuffer(address, results, self.device.get_mapped_address(results.ctypes.data))

    def upload_constant(self, values: NDArray[Any]) -> int:
        """Return the device address of a copy of `values` that lasts until the device closes."""
        dense = np.ascontiguousarray(values)
        address = self.device.allocate(dense.nbytes)
        if dense.nbytes:
            self.device.copy(address, dense.ctypes.data, dense.nbytes, self.stream)
        return address

    def upload_index_table(self, values: Ints) -> int:
        """Begin a stage, and return the address of a copy of `values` for its first kernel."""
        table, mapped_address, copied = self._host_tables.popleft()
        copied.synchronize()
        table[: values.size] = values.ravel()
        self.launch_threads(
            "copy_table", values.size, mapped_address, values.size, self._index_table
        )
        self._host_tables.append((table, mapped_address, self.begin_stage(blocking=True)))
        return self._index_table

    def launch_threads(self, name: str, thread_count: int, *arguments: int) -> None:
        self.device.launch(name, ceil_div(thread_count, THREAD_COUNT), *arguments)

    def begin_stage(self, *, blocking: bool = False) -> Event:
        self._last_event = self.device.record_event(self.stream, blocking=blocking)
        return self._last_event

    def end_stage(self, stage: str, *, blocking: bool = False) -> None:
        """Attribute the work since the last event to `stage`, and begin the next stage."""
        start = self._last_event
        self.spans.append(StageSpan(stage, start, self.begin_stage(blocking=blocking)))
