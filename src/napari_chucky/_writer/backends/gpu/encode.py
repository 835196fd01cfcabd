"""Launch the kernels that turn the segments of one tier into encoded bytes."""

from __future__ import annotations

import numpy as np

from napari_chucky._writer import blosc
from napari_chucky._writer.backends.gpu.kernels import SLAB_BYTES
from napari_chucky._writer.backends.gpu.nvcomp import Compressor
from napari_chucky._writer.backends.gpu.workspace import PackedBuffer, Workspace
from napari_chucky._writer.gpu_budget import LaunchConfig
from napari_chucky._writer.pieces import Ints, cutting
from napari_chucky._writer.settings import SHUFFLES
from napari_chucky._writer.sizes import ceil_div
from napari_chucky._writer.tiers import CHECKSUM_BYTES, Tier

MAX_CHECKSUM_BLOCKS = 2048  # Each block first loads 4 KiB of tables into shared memory.


class Encoder:
    """One launch calls `gather_segments`, `compress_streams` and `pack_segments`, in that order."""

    def __init__(self, workspace: Workspace, tier: Tier) -> None:
        self._workspace, self._tier = workspace, tier
        self.config = config = LaunchConfig.from_tier(tier)
        geometry, settings = cutting(tier), tier.settings
        tables = geometry.starts, geometry.extents, geometry.strides, geometry.valid
        self._gather_arguments = (
            *(geometry.row_step, *geometry.valid.shape),
            *map(workspace.upload_constant, tables),
            *(tier.piece_items, tier.block_items, tier.block_streams),
            *(config.stream_step, config.segment_step, SHUFFLES.index(tier.shuffle)),
            workspace.gathered,
        )
        sizes = [size for block in blosc.stream_sizes(tier) for size in block]
        self._stream_sizes = workspace.upload_constant(np.array(sizes, np.int64))
        skips_noise = settings.codec == "blosc-lz4" and tier.shuffle == "byte"
        self._noise_width = int(geometry.extents[-1]) if skips_noise else 0
        prefix, self._header_bytes = blosc.piece_start(tier), blosc.head_bytes(tier)
        self._prefix = workspace.upload_constant(np.frombuffer(prefix, np.uint8)), len(prefix)

    def gather_segments(self, batch_address: int, frame_count: int, segments: Ints) -> None:
        workspace, tier = self._workspace, self._tier
        slab_count = ceil_div(tier.block_items * tier.dtype.itemsize, SLAB_BYTES)
        table = workspace.upload_index_table(segments)
        workspace.device.launch(
            "gather_segments",
            len(segments) * tier.piece_blocks * slab_count,
            *(batch_address, frame_count * tier.frame_items, table, len(segments)),
            *self._gather_arguments,
        )
        workspace.end_stage("shuffle")

    def compress_streams(self, segment_count: int) -> None:
        workspace, tier, config = self._workspace, self._tier, self.config
        stream_count, (cells, capacity) = segment_count * tier.piece_streams, workspace.stream_table
        workspace.device.launch(
            "build_stream_table",
            stream_count,
            *(cells, capacity, stream_count, tier.piece_streams, self._stream_sizes),
            *(workspace.gathered, config.stream_step, config.segment_step),
            *(workspace.compressed, config.slot_bytes, self._noise_width),
        )
        if tier.settings.codec != "none":
            Compressor(tier.settings.compressor).compress(
                [cells + 8 * capacity * column for column in range(5)],
                stream_count,
                config.max_stream_bytes,
                workspace.nvcomp_scratch,
                workspace.nvcomp_bytes,
                workspace.stream.ptr,
            )
        workspace.end_stage("compress")

    def pack_segments(self, segment_count: int, output: PackedBuffer) -> None:
        """Fill `output`. The last of the workspace's spans ends with a blocking event."""
        workspace, tier, config = self._workspace, self._tier, self.config
        device, stream_count = workspace.device, segment_count * tier.piece_streams
        streams = (*workspace.stream_table, stream_count, tier.piece_streams)
        is_blosc, checksum_bytes = int(tier.settings.blosc), CHECKSUM_BYTES * tier.piece_checksum
        workspace.launch_threads(
            "compute_encoded_sizes",
            stream_count,
            *(*streams, int(tier.settings.codec != "none"), is_blosc, self._header_bytes),
            *(checksum_bytes, config.max_payload_bytes, output.results_address),
        )
        device.launch("prefix_sum_sizes", 1, *streams, output.results_address + 8)
        device.launch(
            "pack_segments",
            stream_count * ceil_div(config.max_payload_bytes, SLAB_BYTES),
            *(*streams, tier.block_streams, is_blosc, *self._prefix, checksum_bytes),
            *(config.max_payload_bytes, output.address),
        )
        workspace.end_stage("pack", blocking=not checksum_bytes)
        if not checksum_bytes:
            return
        segments = (*workspace.stream_table, segment_count, tier.piece_streams)
        device.launch(
            "compute_partial_crc32c",
            min(segment_count * ceil_div(tier.worst_piece_bytes, SLAB_BYTES), MAX_CHECKSUM_BLOCKS),
            *(*segments, tier.worst_piece_bytes, output.address),
            *(workspace.crc_tables, workspace.crc_sums),
        )
        workspace.launch_threads(
            "store_crc32c", segment_count, *segments, output.address, workspace.crc_sums
        )
        workspace.end_stage("checksum", blocking=True)
