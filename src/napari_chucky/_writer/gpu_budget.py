"""How the GPU's work is divided into launches, and the memory that it takes. Pure geometry.

A *segment* is the part of a chunk that one batch holds, which `Tier` calls a piece. A *stream* is
what is compressed at once: a byte plane of a Blosc block, or a whole chunk. A *launch* gathers,
compresses and packs some segments of one batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import prod

from napari_chucky._writer.budget import IO_THREADS, Budget, store_needs, usable_cores
from napari_chucky._writer.settings import MAX_BLOCK_BYTES
from napari_chucky._writer.sizes import PAGE_BYTES, format_bytes, round_up
from napari_chucky._writer.tiers import Appetite, Tier

MAX_LAUNCH_BYTES = 96 << 20
MAX_LAUNCH_STREAMS = 8192
STREAM_BYTES = 32 << 10  # A card is fast only with thousands of streams at once.
ALIGNMENT = 16
STREAM_TABLE_COLUMNS = 7
TABLE_BUFFER_COUNT = 8
BATCH_BUFFER_COUNT = 3  # One is filled, one uploaded and one encoded at the same time.
PACKED_BUFFER_COUNT = 2  # One is packed while the other is downloaded.
MAX_COPY_THREADS = 8
_ALLOCATION_BYTES = 2 << 20  # The driver rounds each allocation up to this.
MIN_DIRECT_UPLOAD_BYTES = 256 << 10  # Below this, a copy is faster than waiting for the device.


def get_gpu_appetite(item_bytes: int) -> Appetite:
    """Return the buffer sizes for pixels of `item_bytes`, with one stream for each byte plane."""
    return Appetite(
        batch_bytes=MAX_LAUNCH_BYTES,
        largest_batch_bytes=MAX_LAUNCH_BYTES,
        block_bytes=STREAM_BYTES * item_bytes,
        run_bytes=32 << 20,
    )


@dataclass(frozen=True)
class LaunchConfig:
    """The layout of one tier's streams on the device."""

    stream_step: int
    segment_step: int
    """The distances in bytes between gathered streams, and between gathered segments."""
    max_stream_bytes: int
    max_payload_bytes: int
    """The upper bound of a compressed stream."""
    max_segments: int
    max_streams: int
    """The capacity of one launch."""

    @property
    def slot_bytes(self) -> int:
        return round_up(self.max_payload_bytes, ALIGNMENT)

    @classmethod
    def from_tier(cls, tier: Tier) -> LaunchConfig:
        full_blocks, remaining_items = divmod(tier.piece_items, tier.block_items)
        remaining_bytes = remaining_items * tier.dtype.itemsize
        stream_bytes = tier.block_items * tier.dtype.itemsize // tier.block_streams
        step, max_bytes = round_up(stream_bytes, ALIGNMENT), max(stream_bytes, remaining_bytes)
        capacity = min(
            MAX_LAUNCH_BYTES // tier.piece_bytes, MAX_LAUNCH_STREAMS // tier.piece_streams
        )
        max_segments = min(max(capacity, tier.run_pieces), tier.batch_pieces)
        codec = tier.settings.codec
        return cls(
            stream_step=step,
            segment_step=full_blocks * tier.block_streams * step
            + round_up(remaining_bytes, ALIGNMENT),
            max_stream_bytes=max_bytes,
            max_payload_bytes=max_bytes + (0 if codec == "none" else max_bytes // 128 + 64),
            max_segments=max_segments,
            max_streams=max_segments * tier.piece_streams,
        )


@dataclass(frozen=True)
class WorkspaceSizes:
    """The sizes of the device buffers that all tiers share."""

    gathered_bytes: int
    compressed_bytes: int
    packed_bytes: int
    index_table_bytes: int
    """For the segments of a launch, or the windows of a batch."""
    max_streams: int
    max_segments: int
    nvcomp_bytes: int
    """An upper bound. nvCOMP's own figure depends on the card, and only that is allocated."""

    @classmethod
    def from_tiers(cls, tiers: Sequence[Tier]) -> WorkspaceSizes:
        configs = {t: LaunchConfig.from_tier(t) for t in tiers if t.level is not None}
        window_cells = (t.batch_frames << sum(t.halved[: t.frame_axis]) for t in tiers[1:])
        max_segments = max(config.max_segments for config in configs.values())
        codec = tiers[0].settings.compressor

        def get_nvcomp_bytes(config: LaunchConfig) -> int:
            if codec == "none":
                return 0
            if codec == "lz4":  # One hash table for each stream.
                return config.max_streams * (32 << 10)
            return (5 << 28) + 2 * config.max_streams * config.slot_bytes

        return cls(
            gathered_bytes=max(c.max_segments * c.segment_step for c in configs.values()),
            compressed_bytes=max(c.max_streams * c.slot_bytes for c in configs.values())
            * (codec != "none"),
            packed_bytes=max(c.max_segments * t.worst_piece_bytes for t, c in configs.items()),
            index_table_bytes=8 * max([max_segments, *window_cells]),
            max_streams=max(config.max_streams for config in configs.values()),
            max_segments=max_segments,
            nvcomp_bytes=max(map(get_nvcomp_bytes, configs.values())),
        )


def _check_stream_size(tier: Tier) -> None:
    if tier.settings.codec in ("lz4", "zstd") and tier.piece_bytes > MAX_BLOCK_BYTES:
        raise ValueError(
            f"A chunk would be {format_bytes(tier.piece_bytes)}, and the GPU's limit with "
            f"{tier.settings.codec} is 16 MiB. Make chunks smaller, or use a Blosc codec."
        )


def gpu_budget(tiers: Sequence[Tier], appetite: Appetite, lean: bool) -> Budget:
    """With `lean`, return the smallest budget that still works, whatever the cost in speed."""
    _check_stream_size(tiers[0])
    stored, sizes = [t for t in tiers if t.level is not None], WorkspaceSizes.from_tiers(tiers)
    batch_count, run_buffers = (1, 1) if lean else (BATCH_BUFFER_COUNT, IO_THREADS)
    batch_counts = (batch_count,) + (1,) * (len(tiers) - 1)
    run_bytes = max(round_up(t.run_pieces * t.worst_piece_bytes, PAGE_BYTES) for t in stored)
    join_buffers, join_bytes, store_bytes = store_needs(stored, appetite, lean)
    pinned_bytes = (
        batch_count * tiers[0].batch_bytes
        + run_buffers * run_bytes
        + TABLE_BUFFER_COUNT * sizes.index_table_bytes
        + PACKED_BUFFER_COUNT * 8 * (sizes.max_segments + 1)
    )
    table_bytes = sizes.index_table_bytes + 8 * STREAM_TABLE_COLUMNS * sizes.max_streams
    table_bytes += 4 * sizes.max_segments + (1 << 20)  # The checksums, and the constants.
    table_bytes += sum(
        8 * (t.row_pieces + 2) * (len(t.shape) + 1) + 8 * t.piece_streams for t in stored
    )
    # A pyramid's lines: each is listed once, and odd edges at most double an axis.
    table_bytes += sum(
        8 * prod(n + n % 2 for n in before.frame_shape[:-1]) for before, _ in pairwise(tiers)
    )
    device_buffers = [
        *(
            t.batch_bytes
            for t, count in zip(tiers, batch_counts, strict=True)
            for _ in range(count)
        ),
        *[sizes.packed_bytes] * PACKED_BUFFER_COUNT,
        *(sizes.gathered_bytes, sizes.compressed_bytes, sizes.nvcomp_bytes, table_bytes),
    ]
    return Budget(
        workers=1,
        copy_threads=min(MAX_COPY_THREADS, max(1, usable_cores() // 2)),
        batches=batch_counts,
        run_buffers=run_buffers,
        run_buffer_bytes=run_bytes,
        join_buffers=join_buffers,
        join_buffer_bytes=join_bytes,
        host_bytes=pinned_bytes + store_bytes,
        pinned_bytes=pinned_bytes,
        device_bytes=sum(round_up(size, _ALLOCATION_BYTES) for size in device_buffers),
    )
