"""How the pipeline cuts each level into batches, pieces and blocks. Pure geometry.

A *batch* is a run of consecutive frames that forms a box: some *rows* of the *split* axis, and
all of every faster axis. A *piece* is the part of one chunk that lies in `piece_rows` of those
rows, and is compressed as soon as they have arrived. A deep chunk is several pieces end to end,
so it waits for its last frames as compressed bytes, not as pixels.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from math import lcm, prod

import numpy as np

from napari_chucky._writer.settings import MAX_BLOCK_BYTES, Reducer, Settings
from napari_chucky._writer.sizes import ceil_div, divisors, round_up

UNBOUNDED = 1 << 48  # the size of an axis that grows
MAX_BATCH_FRAMES = 1 << 16
MAX_RUN_STREAMS = 2048
SMALL_PIECE_BYTES = 64 << 10  # below this, the cost per call shows
BLOSC_HEADER_BYTES = 16
BLOSC_MIN_SPLIT_ITEMS = 128
CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class Appetite:
    """The sizes that a back end works best with."""

    batch_bytes: int
    largest_batch_bytes: int
    """How far a batch may grow so that pieces are not small."""
    block_bytes: int
    run_bytes: int
    """Pixels behind one write."""


@dataclass(frozen=True)
class Tier:
    """One step of the pyramid as the pipeline sees it: axes in arrival order.

    At least one axis comes before the frame's; a lone image gets one of size 1.
    """

    index: int
    level: int | None
    """None between the spatial and the time reduction of one level, which is not stored."""
    dtype: np.dtype[np.generic]
    settings: Settings
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    chunks_per_shard: tuple[int, ...]
    frame_axis: int
    """The first axis of a frame."""
    halved: tuple[bool, ...]
    """The axes along which this tier halves the one before it."""
    reducer: Reducer
    split: int = 0
    piece_rows: int = 1
    batch_rows: int = 1
    block_items: int = 1
    run_pieces: int = 1

    @cached_property
    def frame_shape(self) -> tuple[int, ...]:
        return self.shape[self.frame_axis :]

    @cached_property
    def frame_items(self) -> int:
        return prod(self.frame_shape)

    @cached_property
    def frame_bytes(self) -> int:
        return self.frame_items * self.dtype.itemsize

    @cached_property
    def row_frames(self) -> int:
        return self.step_frames(self.split)

    @cached_property
    def batch_frames(self) -> int:
        return min(self.batch_rows, self.shape[self.split]) * self.row_frames

    @cached_property
    def batch_bytes(self) -> int:
        return self.batch_frames * self.frame_bytes

    @cached_property
    def grid(self) -> tuple[int, ...]:
        """Chunks along each axis."""
        return tuple(map(ceil_div, self.shape, self.chunks))

    @cached_property
    def row_pieces(self) -> int:
        return prod(self.grid[self.split + 1 :])

    @cached_property
    def batch_pieces(self) -> int:
        return self.batch_rows // self.piece_rows * self.row_pieces

    @cached_property
    def piece_items(self) -> int:
        return self.piece_rows * prod(self.chunks[self.split + 1 :])

    @cached_property
    def piece_bytes(self) -> int:
        return self.piece_items * self.dtype.itemsize

    @cached_property
    def chunk_pieces(self) -> int:
        return prod(self.chunks) // self.piece_items

    @cached_property
    def piece_blocks(self) -> int:
        return ceil_div(self.piece_items, self.block_items)

    @cached_property
    def shuffle(self) -> str:
        return self.settings.shuffle if self.settings.blosc else "none"

    @cached_property
    def block_streams(self) -> int:
        """A whole Blosc block is compressed one byte plane at a time, if it is shuffled."""
        by_plane = self.shuffle != "none" and self.block_items >= BLOSC_MIN_SPLIT_ITEMS
        return self.dtype.itemsize if by_plane else 1

    @cached_property
    def piece_streams(self) -> int:
        whole, rest = divmod(self.piece_items, self.block_items)
        return whole * self.block_streams + bool(rest)

    @cached_property
    def piece_checksum(self) -> bool:
        """A piece that is a whole chunk leaves the back end ready for the disk."""
        return self.settings.checksum and self.chunk_pieces == 1

    @cached_property
    def worst_piece_bytes(self) -> int:
        """The most that an encoded piece can take."""
        if self.settings.blosc:
            extra = BLOSC_HEADER_BYTES + 4 * self.piece_blocks * (1 + self.block_streams)
        else:
            extra = 0 if self.settings.codec == "none" else self.piece_bytes // 128 + 128
        return self.piece_bytes + extra + CHECKSUM_BYTES

    @cached_property
    def worst_chunk_bytes(self) -> int:
        return self.worst_piece_bytes * self.chunk_pieces

    @cached_property
    def open_chunks(self) -> int:
        """How many chunks can be partly filled at once."""
        deep = [axis for axis in range(self.frame_axis) if self.chunks[axis] > 1]
        return prod(self.grid[deep[0] + 1 :]) if deep else 0

    @cached_property
    def open_shards(self) -> int:
        """How many shards can be in progress at once."""
        counts = self.chunks_per_shard
        deep = [axis for axis in range(self.frame_axis) if self.chunks[axis] * counts[axis] > 1]
        inner = slice(deep[0] + 1 if deep else self.frame_axis, None)
        return prod(map(ceil_div, self.grid[inner], counts[inner]))

    @cached_property
    def shard_index_bytes(self) -> int:
        return 16 * prod(self.chunks_per_shard) + CHECKSUM_BYTES

    def step_frames(self, axis: int) -> int:
        """The frames in one step of an axis, such as a time point."""
        return prod(self.shape[axis + 1 : self.frame_axis])

    def frame_position(self, frame: int) -> list[int]:
        """The coordinates of a frame along the axes before the frame's own."""
        position = []
        for size in reversed(self.shape[1 : self.frame_axis]):
            frame, index = divmod(frame, size)
            position.append(index)
        return [frame, *reversed(position)]


def cut(tier: Tier, next_halved: tuple[bool, ...], appetite: Appetite) -> Tier:
    """Choose the batches, pieces and blocks of `tier`."""
    if tier.settings.codec not in ("lz4", "zstd"):  # those are one stream per chunk
        in_pieces = _cut(tier, next_halved, appetite, whole_chunks=False)
        if in_pieces.chunk_pieces == 1 or in_pieces.piece_items % in_pieces.block_items == 0:
            return in_pieces
    return _cut(tier, next_halved, appetite, whole_chunks=True)


def _cut(tier: Tier, next_halved: tuple[bool, ...], appetite: Appetite, whole_chunks: bool) -> Tier:
    item_bytes, shape, chunks = tier.dtype.itemsize, tier.shape, tier.chunks
    wanted_bytes = min(appetite.batch_bytes, MAX_BATCH_FRAMES * tier.frame_bytes)

    def too_narrow(split: int) -> bool:
        """Whether a batch should span a slower axis than `split`."""
        span_bytes = prod(shape[split:]) * item_bytes
        deep = prod(chunks[:split]) > 1
        small = prod(chunks[split:]) * item_bytes < SMALL_PIECE_BYTES
        return (
            any(next_halved[:split])  # a pyramid window never straddles two batches
            or span_bytes <= wanted_bytes
            or (deep and whole_chunks)
            or (deep and small and 2 * span_bytes <= appetite.largest_batch_bytes)
        )

    split = tier.frame_axis - 1
    while split > 0 and too_narrow(split):
        split -= 1

    row_bytes = prod(shape[split + 1 :]) * item_bytes
    slice_bytes = prod(chunks[split + 1 :]) * item_bytes
    block_bytes = tier.settings.block_bytes or appetite.block_bytes
    piece_rows = chunks[split]
    if not whole_chunks:
        most_rows = max(1, appetite.largest_batch_bytes // row_bytes)
        fitting = [rows for rows in divisors(chunks[split]) if rows <= most_rows]
        enough = max(block_bytes, appetite.block_bytes, appetite.run_bytes // 8)
        piece_rows = next((rows for rows in fitting if rows * slice_bytes >= enough), fitting[-1])

    step = lcm(piece_rows, 2 if next_halved[split] else 1)
    step_bytes = step * slice_bytes * prod(tier.grid[split + 1 :])  # padding included
    batch_rows = min(max(1, wanted_bytes // step_bytes) * step, round_up(shape[split], step))
    tier = replace(tier, split=split, piece_rows=piece_rows, batch_rows=batch_rows)
    tier = replace(tier, block_items=_block_items(tier, block_bytes // item_bytes))
    fitting_run = min(appetite.run_bytes // tier.piece_bytes, MAX_RUN_STREAMS // tier.piece_streams)
    in_one_shard = batch_rows // piece_rows * prod(tier.chunks_per_shard[split + 1 :])
    return replace(tier, run_pieces=min(tier.batch_pieces, in_one_shard, max(1, fitting_run)))


def _block_items(tier: Tier, wanted: int) -> int:
    items = tier.piece_items
    if not tier.settings.blosc:
        return items
    if tier.settings.block_bytes:
        return min(wanted, prod(tier.chunks))
    if tier.chunk_pieces == 1:
        # Equal blocks, so that little is left for a short one, whose planes cannot be split.
        fewest = ceil_div(items, wanted)
        exact = (n for n in range(fewest, 2 * fewest) if items % (8 * n) == 0)
        items //= next(exact, fewest)
        # Blosc leaves a block unshuffled unless its bit planes are whole bytes.
        return items - items % 8 if tier.shuffle == "bit" and items > 8 else items
    # Blosc has one block size per chunk, so blocks must tile a piece exactly.
    fitting = [n for n in divisors(items) if n * tier.dtype.itemsize <= MAX_BLOCK_BYTES]
    return min(
        fitting, key=lambda n: (tier.shuffle == "bit" and n % 8 > 0, n / wanted + wanted / n)
    )
