"""Blosc 1 framing. Writing it ourselves lets both back ends shuffle as they gather.

A frame is a header, one int32 offset per block, and the blocks. A block is one stream per byte
plane, or a single one; a stream is an int32 size and a payload, which is raw if the size equals
the raw length. `docs/format.md` has the details.
"""

from __future__ import annotations

import struct

import lz4.block
import zstandard

from napari_chucky._writer.tiers import BLOSC_HEADER_BYTES, Tier

_SHUFFLE_FLAGS = {"none": 0x00, "byte": 0x01, "bit": 0x04}
_UNSPLIT_FLAG = 0x10
_COMPRESSOR_FLAGS = {"lz4": 1 << 5, "zstd": 4 << 5}


def header_start(tier: Tier, pieces: int = 1) -> bytes:
    """The header of a frame of that many pieces, up to the frame's own size."""
    flags = _SHUFFLE_FLAGS[tier.shuffle] | _COMPRESSOR_FLAGS[tier.settings.compressor]
    flags |= _UNSPLIT_FLAG if tier.block_streams == 1 else 0
    item_bytes = tier.dtype.itemsize
    sizes = pieces * tier.piece_bytes, tier.block_items * item_bytes
    return struct.pack("<BBBBII", 2, 1, flags, item_bytes, *sizes)


def piece_start(tier: Tier) -> bytes:
    """What each piece begins with, for any codec. numcodecs puts the raw size before LZ4."""
    if tier.settings.blosc:
        return header_start(tier)
    return struct.pack("<I", tier.piece_bytes) if tier.settings.codec == "lz4" else b""


def head_bytes(tier: Tier) -> int:
    """Where a piece's first block begins, for any codec."""
    blosc = tier.settings.blosc
    return BLOSC_HEADER_BYTES + 4 * tier.piece_blocks if blosc else len(piece_start(tier))


def stream_sizes(tier: Tier) -> list[list[int]]:
    """The raw size of each stream of each block of a piece. Readers never split a short block."""
    whole, rest = divmod(tier.piece_items, tier.block_items)
    item_bytes, streams = tier.dtype.itemsize, tier.block_streams
    block = [tier.block_items * item_bytes // streams] * streams
    return [block] * whole + [[rest * item_bytes]] * bool(rest)


def zeros(tier: Tier) -> bytes:
    """The frame of a piece that is all zeros."""
    raw = bytes(size := tier.block_items * tier.dtype.itemsize // tier.block_streams)
    if tier.settings.compressor == "zstd":
        packed = zstandard.compress(raw)
    else:
        packed = lz4.block.compress(raw, store_size=False)
    payload = packed if len(packed) < size else raw
    block = (struct.pack("<i", len(payload)) + payload) * tier.block_streams
    offsets = [head_bytes(tier) + i * len(block) for i in range(tier.piece_blocks + 1)]
    sizes = struct.pack(f"<{len(offsets)}i", offsets[-1], *offsets[:-1])
    return header_start(tier) + sizes + block * tier.piece_blocks
