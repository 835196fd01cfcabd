"""Read shards back, trusting none of their bytes. Damage raises `ValueError`."""

from __future__ import annotations

import os
import struct
from dataclasses import dataclass
from math import prod
from typing import Any, BinaryIO

import lz4.block
import numpy as np
from numpy.typing import NDArray

from napari_chucky._writer.checksum import without_checksum
from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.tiers import BLOSC_HEADER_BYTES, Tier
from napari_chucky._writer.zstd import decompress

NO_CHUNK = -1  # all bits set, in the index


@dataclass(frozen=True)
class ShardIndex:
    entries: Ints
    """The offset and the length of each chunk."""
    file_bytes: int

    @property
    def stored(self) -> NDArray[np.bool_]:
        return np.not_equal(self.entries[:, 0], NO_CHUNK)


def read_index(file: BinaryIO, tier: Tier) -> ShardIndex:
    size = file.seek(0, os.SEEK_END)
    start = size - tier.shard_index_bytes
    try:
        data = without_checksum(_read(file, start, tier.shard_index_bytes))
    except ValueError as error:
        raise ValueError(f"its index cannot be read, since {error}") from None
    index = ShardIndex(np.frombuffer(data, "<i8").reshape(-1, 2), size)
    offsets, lengths = index.entries[index.stored].T
    most = 2 * prod(tier.chunks) * (tier.dtype.itemsize + 16) + 1024  # with any size of block
    if np.any((offsets < 0) | (lengths <= 0) | (lengths > most) | (offsets > start - lengths)):
        raise ValueError("its index points outside the file")
    return index


def read_chunk(file: BinaryIO, tier: Tier, entry: Ints) -> NDArray[Any]:
    """The pixels of one chunk, with axes in arrival order."""
    return decode_chunk(_read(file, *entry.tolist()), tier)


def decode_chunk(data: bytes, tier: Tier) -> NDArray[Any]:
    return _decode_pixels(data, tier, tier.chunks, tier.settings.checksum)


def decode_segment(data: bytes, tier: Tier) -> NDArray[Any]:
    """Return the flat pixels of one piece, as a backend encodes it."""
    return _decode_pixels(data, tier, (tier.piece_items,), tier.piece_checksum)


def _decode_pixels(
    data: bytes, tier: Tier, shape: tuple[int, ...], has_checksum: bool
) -> NDArray[Any]:
    if has_checksum:
        data = without_checksum(data)
    size = prod(shape) * tier.dtype.itemsize
    try:
        return np.frombuffer(_decompress(data, tier, size), tier.dtype).reshape(shape)
    except (ValueError, RuntimeError, lz4.block.LZ4BlockError) as error:
        raise ValueError("a chunk does not decode") from error


def _read(file: BinaryIO, start: int, length: int) -> bytes:
    file.seek(max(start, 0))
    data = file.read(length)
    if len(data) < length:
        raise ValueError("the file is cut short")
    return data


def _decompress(data: bytes, tier: Tier, size: int) -> Any:
    """Sizes are checked first, since the decoders allocate and read as much as a header says."""
    settings = tier.settings
    if settings.blosc:
        from numcodecs import blosc  # only reading needs it, and it is slow to import

        if len(data) < BLOSC_HEADER_BYTES or struct.unpack_from("<4xI4xI", data) != (
            size,
            len(data),
        ):
            raise ValueError
        return blosc.decompress(data)
    if settings.codec == "zstd":
        return decompress(data, size + 1)
    if settings.codec == "lz4":
        if data[:4] != struct.pack("<I", size):
            raise ValueError
        return lz4.block.decompress(data)
    return data
