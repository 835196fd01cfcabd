"""The size of every pool, and the memory that they add up to."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from napari_chucky._writer.sizes import PAGE_BYTES, ceil_div, round_up
from napari_chucky._writer.tiers import Appetite, Tier

IO_THREADS = 8
JOIN_BUFFERS = 4
MAX_WORKERS = 32
SCRATCH_BYTES = 2 << 20  # pixels gathered at once: whole rows of a frame, yet still in a cache
GAP_BYTES = 64  # between gathered blocks, which would otherwise compete for one set of the cache
_MAX_GATHERED_PIECES = 64
_CODEC_STATE_BYTES = 2 << 20
_OPEN_SHARD_BYTES = 4 << 10


@dataclass(frozen=True)
class Budget:
    workers: int
    """Threads that reduce and compress."""
    copy_threads: int
    """Threads that share the caller's copy of a large frame, and as many for held pieces."""
    batches: tuple[int, ...]
    """Buffers of pixels, per tier."""
    run_buffers: int
    """Buffers of encoded pieces on their way to the disk."""
    run_buffer_bytes: int
    join_buffers: int
    """Buffers in which pieces become chunks."""
    join_buffer_bytes: int
    host_bytes: int
    pinned_bytes: int = 0
    """The part of `host_bytes` that is locked for the GPU."""
    device_bytes: int = 0


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MAX_WORKERS)


def cpu_appetite() -> Appetite:
    """Each batch costs the one dispatcher the same, so more cores get larger ones."""
    return Appetite(
        batch_bytes=min(max(usable_cores() // 4, 1), 4) * 8 << 20,
        largest_batch_bytes=80 << 20,
        block_bytes=512 << 10,
        run_bytes=8 << 20,
    )


def cpu_budget(tiers: Sequence[Tier], appetite: Appetite, lean: bool) -> Budget:
    """With `lean`, the least that still works, whatever the cost in speed."""
    workers = 1 if lean else usable_cores()
    stored = [tier for tier in tiers if tier.level is not None]
    # Enough pixels to give each worker a run and one to follow, while the caller fills a batch.
    waiting = ceil_div(2 * workers * appetite.run_bytes, max(tiers[0].batch_bytes, 1 << 16))
    batches = [1 if lean else 1 + min(waiting, 2 * workers)]
    batches += [min(batches[0], 2 + workers // (4 * tier.index)) for tier in tiers[1:]]
    # LZ4 writes in place, and needs room to fail on the last stream.
    run_bytes = max(
        round_up(t.run_pieces * t.worst_piece_bytes + t.piece_bytes // 128 + 128, PAGE_BYTES)
        for t in stored
    )
    wanted = (2 * workers + IO_THREADS) * 2 * appetite.run_bytes // run_bytes
    run_buffers = 1 if lean else min(max(wanted, 3), 2 * workers + IO_THREADS)
    scratches = (stored[0].settings.codec != "none") + (stored[0].shuffle == "bit")
    scratch = scratches * scratch_bytes(stored)
    join_buffers, join_bytes, store_bytes = store_needs(stored, appetite, lean)
    return Budget(
        workers=workers,
        copy_threads=max(1, workers // 4),
        batches=tuple(batches),
        run_buffers=run_buffers,
        run_buffer_bytes=run_bytes,
        join_buffers=join_buffers,
        join_buffer_bytes=join_bytes,
        host_bytes=sum(n * tier.batch_bytes for n, tier in zip(batches, tiers, strict=True))
        + run_buffers * run_bytes
        + workers * (scratch + _CODEC_STATE_BYTES)
        + store_bytes,
    )


def gathered_pieces(tier: Tier) -> int:
    """How many a worker gathers at once. More than one only if each is a single block."""
    most = min(SCRATCH_BYTES // tier.piece_bytes, tier.run_pieces, _MAX_GATHERED_PIECES)
    return max(1, most) if tier.piece_blocks == 1 else 1


def scratch_bytes(stored: Sequence[Tier]) -> int:
    return max(gathered_pieces(t) * (t.block_items * t.dtype.itemsize + GAP_BYTES) for t in stored)


def store_needs(stored: Sequence[Tier], appetite: Appetite, lean: bool) -> tuple[int, int, int]:
    """The count and size of the join buffers, and all the memory behind the back end."""
    deep = [tier for tier in stored if tier.open_chunks]
    join_bytes = max(
        (max(t.worst_chunk_bytes, appetite.run_bytes) for t in deep), default=PAGE_BYTES
    )
    join_bytes = round_up(join_bytes, PAGE_BYTES)
    joined = any(tier.chunk_pieces > 1 for tier in deep)
    join_buffers = JOIN_BUFFERS if joined and not lean else 1
    total = join_buffers * join_bytes
    for t in deep:
        provisional = min(t.open_chunks, t.batch_pieces) if t.chunk_pieces > 1 else 0
        total += (t.open_chunks * t.chunk_pieces + provisional) * t.worst_piece_bytes
        total += 2 * slab_bytes(t, join_bytes)
    total += sum(3 * t.shard_index_bytes + t.open_shards * _OPEN_SHARD_BYTES for t in stored)
    return join_buffers, join_bytes, total


def slab_bytes(tier: Tier, join_buffer_bytes: int) -> int:
    """How much memory the pieces of unfinished chunks take at a time."""
    pieces = min(join_buffer_bytes // 2 // tier.worst_piece_bytes, tier.open_chunks)
    return max(1, pieces) * tier.worst_piece_bytes
