"""Turn pieces of a batch into encoded bytes, a cache-sized handful at a time."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from napari_chucky._writer import blosc
from napari_chucky._writer.backends.cpu.compress import Compressors, compress
from napari_chucky._writer.backends.cpu.gather import Source, gather, transpose_bits
from napari_chucky._writer.backends.cpu.jit import copy_bytes, kernel
from napari_chucky._writer.backends.cpu.join import end_chunk, put_int32
from napari_chucky._writer.budget import GAP_BYTES, gathered_pieces, scratch_bytes
from napari_chucky._writer.buffers import Bytes, aligned
from napari_chucky._writer.checksum import CRC_ADDRESS
from napari_chucky._writer.pieces import Cutting, Ints
from napari_chucky._writer.tiers import CHECKSUM_BYTES, Tier


class Workspace:
    """What one thread needs to encode any of a recording's tiers."""

    def __init__(self, tiers: list[Tier]) -> None:
        size = scratch_bytes(tiers)
        self.gathered, self.byte_planes = aligned(size), aligned(size)
        self._libraries = Compressors()
        self.compressors = {tier.index: self._libraries.for_tier(tier) for tier in tiers}


class Framing(NamedTuple):
    """How the pieces of a tier are encoded."""

    piece_items: int
    block_items: int
    block_streams: int
    group: int
    """Pieces that are gathered at once."""
    byte_shuffle: bool
    bit_shuffle: bool
    blosc: bool
    head_bytes: int
    """The room before a piece's first stream."""
    crc: int
    """As for `end_chunk`."""


class Encoder:
    """Encodes the pieces of one tier. Any number of threads may call it."""

    def __init__(self, tier: Tier, cutting: Cutting) -> None:
        self._tier, self._cutting = tier, cutting
        self._header = np.array(list(blosc.piece_start(tier)), np.uint8)
        self._framing = Framing(
            piece_items=tier.piece_items,
            block_items=tier.block_items,
            block_streams=tier.block_streams,
            group=gathered_pieces(tier),
            byte_shuffle=tier.shuffle == "byte",
            bit_shuffle=tier.shuffle == "bit",
            blosc=tier.settings.blosc,
            head_bytes=blosc.head_bytes(tier),
            crc=CRC_ADDRESS * tier.piece_checksum,
        )

    def __call__(self, batch: Bytes, pieces: Ints, out: Bytes, space: Workspace) -> Ints:
        """Encode `pieces` end to end into `out`, and return where each ends."""
        tier, ends = self._tier, np.empty(len(pieces), np.int64)
        index = np.empty(len(self._cutting.extents) + 2 * len(pieces), np.int64)
        source: Any = (batch, tier.dtype.itemsize, *vars(self._cutting).values(), index)
        scratch = space.gathered, space.byte_planes
        compressor = space.compressors[tier.index]
        if not _encode(
            source, pieces, self._framing, self._header, compressor, *scratch, out, ends
        ):
            raise MemoryError(f"{tier.settings.compressor} could not compress a chunk")
        return ends


@kernel
def _encode(
    source: Source,
    pieces: Ints,
    framing: Framing,
    header: Bytes,
    compressor: Ints,
    gathered: Bytes,
    byte_planes: Bytes,
    out: Bytes,
    ends: Ints,
) -> bool:
    """Each call does a whole run, so a worker takes the GIL once for megabytes of pixels."""
    item_bytes, start, at = source[1], 0, 0
    for done in range(0, len(pieces), framing.group):
        group = pieces[done : done + framing.group]
        for first in range(0, framing.piece_items, framing.block_items):
            count = min(framing.block_items, framing.piece_items - first)
            size, bits = count * item_bytes, framing.bit_shuffle and count % 8 == 0
            target, step = byte_planes if bits else gathered, size + GAP_BYTES
            if not len(compressor):  # gathering is all there is to do, so do it in place
                target, step = out[at:], size + CHECKSUM_BYTES * (framing.crc != 0)
            gather(source, group, first, count, bits or framing.byte_shuffle, target, step)
            for p in range(len(group)):
                if first == 0:
                    start, at = at, at + framing.head_bytes
                    copy_bytes(header.ctypes.data, out[start:].ctypes.data, len(header))
                block = target[p * step : p * step + size]
                if bits:
                    transpose_bits(block, count // 8, gathered)
                    block = gathered[:size]
                if framing.blosc:
                    offset = len(header) + 4 + 4 * (first // framing.block_items)
                    put_int32(out, start + offset, at - start)
                    streams = framing.block_streams if count == framing.block_items else 1
                    at = _put_streams(compressor, block, size // streams, out, at)
                    put_int32(out, start + len(header), at - start)
                else:
                    packed = compress(compressor, block, out[at:]) if len(compressor) else size
                    if packed < 1:
                        return False
                    at += packed
                if first + count == framing.piece_items:
                    ends[done + p] = at = end_chunk(framing.crc, out, start, at)
    return True


@kernel
def _put_streams(compressor: Ints, block: Bytes, size: int, out: Bytes, at: int) -> int:
    """A Blosc block, in streams of `size`. One that does not shrink is stored as it is."""
    for first in range(0, len(block), size):
        raw, room = block[first : first + size], out[at + 4 :]
        packed = compress(compressor, raw, room)
        if not 0 < packed < size:
            packed = size
            copy_bytes(raw.ctypes.data, room.ctypes.data, size)
        put_int32(out, at, packed)
        at += 4 + packed
    return at
