"""Where each piece of a batch comes from, and where in which shard it goes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import prod

import numpy as np
from numpy.typing import NDArray

from napari_chucky._writer.sizes import ceil_div
from napari_chucky._writer.tiers import Tier

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Cutting:
    """How to copy the pieces out of a batch, in items.

    Piece `row * len(starts) + tile` begins at `row * row_step + starts[tile]`, and is a box of
    `extents` with `strides`. Past `valid[tile]` lies the array's edge, which reads as zeros.
    """

    row_step: int
    starts: Ints
    extents: Ints
    strides: Ints
    valid: Ints


@dataclass(frozen=True)
class Run:
    """Pieces that go to one shard in one write."""

    shard: tuple[int, ...]
    """In arrival order."""
    pieces: Ints
    slots: Ints
    """Each piece's chunk, as a place in the shard's index."""
    rows: Ints
    """Each piece's first row along the split axis, in the whole array."""
    position: Sequence[int]
    """The batch's coordinates along the axes before the split axis."""
    pixel_bytes: int
    """Without the padding past the array's edges and the last frame."""


def _strides(shape: Sequence[int]) -> list[int]:
    return [prod(shape[i + 1 :]) for i in range(len(shape))]


def _tile_coordinates(tier: Tier) -> Ints:
    """The chunk coordinates, along the axes after the split, of each piece in a row."""
    grid = tier.grid[tier.split + 1 :]
    return np.indices(grid, np.int64).reshape(len(grid), tier.row_pieces).T


def _tile_extents(tier: Tier) -> Ints:
    """How much of each of those pieces lies inside the array."""
    sizes, chunks = np.array([tier.shape, tier.chunks], np.int64)[:, tier.split + 1 :]
    extents: Ints = np.minimum(sizes - _tile_coordinates(tier) * chunks, chunks)
    return extents


def cutting(tier: Tier) -> Cutting:
    sizes, chunks = tier.shape[tier.split + 1 :], tier.chunks[tier.split + 1 :]
    origins = _tile_coordinates(tier) * np.array(chunks, np.int64)
    rows = np.full(len(origins), tier.piece_rows)
    valid = [rows, *_tile_extents(tier).T]
    extents, strides = [tier.piece_rows, *chunks], _strides([0, *sizes])
    # Fewer, longer lines: drop axes of extent 1, and merge those that a piece spans whole.
    box: list[tuple[int, int, Ints]] = []
    for extent, stride, count in zip(extents, strides, valid, strict=True):
        if extent == 1:
            continue
        if box and box[-1][1] == extent * stride:
            outer, _, outer_count = box.pop()
            extent, count = outer * extent, outer_count * extent
        box.append((extent, stride, count))
    box = box or [(1, 1, rows)]
    return Cutting(
        row_step=tier.piece_rows * strides[0],
        starts=origins @ np.array(strides[1:], np.int64),
        extents=np.array([extent for extent, _, _ in box], np.int64),
        strides=np.array([stride for _, stride, _ in box], np.int64),
        valid=np.stack([count for _, _, count in box], axis=1).astype(np.int64),
    )


class Router:
    """Groups the pieces of one tier into runs."""

    def __init__(self, tier: Tier, stored_order: Sequence[int]) -> None:
        self._tier = tier
        self._slot_steps = [0] * len(tier.shape)
        stored_counts = [tier.chunks_per_shard[axis] for axis in stored_order]
        for axis, step in zip(stored_order, _strides(stored_counts), strict=True):
            self._slot_steps[axis] = step
        inner = slice(tier.split + 1, None)
        shards, within = np.divmod(
            _tile_coordinates(tier), np.array(tier.chunks_per_shard[inner], np.int64)
        )
        slots = within @ np.array(self._slot_steps[inner], np.int64)
        numbers = shards @ np.array(_strides(tier.grid[inner]), np.int64)
        order = np.argsort(numbers, kind="stable")
        pixels = _tile_extents(tier).prod(axis=1) * tier.dtype.itemsize
        self._groups = [
            (tuple(shards[tiles[0]].tolist()), tiles, slots[tiles], pixels[tiles])
            for tiles in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
        ]
        self._group_of_tile = np.unique(numbers, return_inverse=True)[1]
        between = tier.frame_axis - tier.split - 1
        steps = np.array(_strides(tier.shape[inner][:between]), np.int64)
        first = (_tile_coordinates(tier) * np.array(tier.chunks[inner], np.int64))[
            :, :between
        ] @ steps
        span = (_tile_extents(tier)[:, :between] - 1) @ steps
        last = first + span + (tier.piece_rows - 1) * tier.row_frames
        self.tile_frames: Ints = np.stack([first, last])[:, None]
        """The first and the last frame of each piece in the first row of pieces."""

    def runs(
        self, first_frame: int, frames: int, piece_rows: Ints, chosen: NDArray[np.bool_]
    ) -> Iterator[Run]:
        """Runs for the `chosen` pieces of some rows, in a batch of `frames` at `first_frame`."""
        tier, split = self._tier, self._tier.split
        if not chosen.any():
            return
        *position, first_row = tier.frame_position(first_frame)[: split + 1]
        outer = [
            divmod(n // tier.chunks[i], tier.chunks_per_shard[i]) for i, n in enumerate(position)
        ]
        outer_slot = sum(within * self._slot_steps[i] for i, (_, within) in enumerate(outer))
        rows = first_row + piece_rows * tier.piece_rows
        shards, within = np.divmod(rows // tier.chunks[split], tier.chunks_per_shard[split])
        row_slots = outer_slot + within * self._slot_steps[split]
        filled = np.minimum(
            ceil_div(frames, tier.row_frames) - piece_rows * tier.piece_rows, tier.piece_rows
        )
        groups = sorted(set(self._group_of_tile[chosen.any(axis=0)].tolist()))
        changes = [] if shards[0] == shards[-1] else (np.flatnonzero(np.diff(shards)) + 1).tolist()
        for start, stop in pairwise([0, *changes, len(rows)]):
            leading = (*(shard for shard, _ in outer), int(shards[start]))
            for trailing, tiles, tile_slots, tile_bytes in (self._groups[i] for i in groups):
                each_row, each_tile = chosen[start:stop, tiles].nonzero()
                for at in range(0, len(each_row), tier.run_pieces):
                    row = start + each_row[at : at + tier.run_pieces]
                    tile = each_tile[at : at + tier.run_pieces]
                    yield Run(
                        leading + trailing,
                        piece_rows[row] * tier.row_pieces + tiles[tile],
                        row_slots[row] + tile_slots[tile],
                        rows[row],
                        position,
                        int(filled[row] @ tile_bytes[tile]),
                    )


def places_in_chunks(tier: Tier, run: Run) -> tuple[Ints, NDArray[np.bool_]]:
    """Each piece's number within its chunk, and whether no later piece of it will come."""
    number, last = 0, True
    for index, chunk, size in zip(run.position, tier.chunks, tier.shape, strict=False):
        number = number * chunk + index % chunk
        last &= (index + 1) % chunk == 0 or index + 1 == size
    chunk, ends = tier.chunks[tier.split], run.rows + tier.piece_rows
    numbers = (number * chunk + run.rows % chunk) // tier.piece_rows
    return numbers, last & ((ends % chunk == 0) | (ends >= tier.shape[tier.split]))
