"""Compress one stream, from inside a kernel.

The kernels call the libraries' C functions. Going through Python would take the GIL for each
stream, and one busy thread, such as a GUI's, would then make each stream wait for its turn.
"""

from __future__ import annotations

import ctypes
from functools import cache
from math import prod
from typing import Any

import lz4.block
import numpy as np
from numba import intc, intp
from zstandard.backend_cffi import ffi, lib

from napari_chucky._writer.backends.cpu.jit import c_caller, kernel
from napari_chucky._writer.buffers import Bytes
from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.tiers import Tier

Parameters = tuple[tuple[int, int], ...]

# Experimental in libzstd; a test checks that they take effect.
LITERAL_MODE, MAX_BLOCK_SIZE = 1002, 1015
NOISE, SPECKLE, SMOOTH = range(3)

_call_zstd = c_caller(intp(intp, intp, intp, intp, intp))
_call_lz4 = c_caller(intc(intp, intp, intc, intc, intc))
_Lz4Function = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int] * 3)


class Compressors:
    """One thread's state of the libraries."""

    def __init__(self) -> None:
        self._context = cache(_zstd_context)

    def for_tier(self, tier: Tier) -> Ints:
        """What `compress` takes: a function, and LZ4's effort or a context for each texture."""
        settings = tier.settings
        if settings.codec == "none":
            return np.zeros(0, np.int64)
        if settings.compressor == "lz4":
            function = ctypes.cast(lz4_function(settings.level > 2), ctypes.c_void_p)
            effort = {1: 8, 2: 1}.get(settings.level, settings.level)  # the first two are steps
            return np.array([function.value, effort], np.int64)
        pointers = ffi.addressof(lib, "ZSTD_compress2"), *map(self._context, zstd_parameters(tier))
        return np.array([int(ffi.cast("intptr_t", pointer)) for pointer in pointers], np.int64)


def zstd_parameters(tier: Tier) -> list[Parameters]:
    """For each texture of a stream."""
    settings = tier.settings
    level = 2 * settings.level - 1 if settings.blosc else settings.level  # as Blosc maps them
    if level > 1 or tier.shuffle != "byte":
        return [((lib.ZSTD_c_compressionLevel, level),)] * 3
    tile_items = prod(tier.chunks[tier.frame_axis :])
    # Small Huffman tables follow the local brightness, but take time to build. They gain most on
    # 8-bit pixels, and where each frame of a deep chunk can have its own.
    table_bytes = 32 << 10 if tier.dtype.itemsize == 1 else 64 << 10
    return [
        # Nearly all the gain is Huffman coding.
        _fast(64, tile_items if 16 << 10 <= tile_items < table_bytes else table_bytes),
        # Short matches everywhere: finding them takes twice the time for 1% of the chunk.
        _fast(1024, table_bytes),
        _fast(4, 128 << 10),
    ]


def _fast(search_step: int, table_bytes: int) -> Parameters:
    """Look for matches only every so often, and start a new Huffman table after `table_bytes`."""
    return (
        (lib.ZSTD_c_strategy, lib.ZSTD_fast),
        (lib.ZSTD_c_hashLog, 12),
        (lib.ZSTD_c_minMatch, 7),
        (lib.ZSTD_c_targetLength, search_step),
        (LITERAL_MODE, 1),  # Huffman coding stays on, which a search step would turn off
        (MAX_BLOCK_SIZE, table_bytes),
    )


def _zstd_context(parameters: Parameters) -> Any:
    context = ffi.gc(lib.ZSTD_createCCtx(), lib.ZSTD_freeCCtx)
    if not context:
        raise MemoryError
    for name, value in parameters:
        if lib.ZSTD_isError(lib.ZSTD_CCtx_setParameter(context, name, value)):
            raise RuntimeError(f"Zstandard refuses its parameter {name}")
    return context


@cache
def lz4_function(thorough: bool) -> Any:
    """The library's C function. Its Windows build exports none, so there it goes through Python."""

    def through_python(raw: int, out: int, size: int, room: int, effort: int) -> int:
        mode = "high_compression" if thorough else "fast"
        try:
            packed = lz4.block.compress(ctypes.string_at(raw, size), mode, False, effort, effort)
        except MemoryError:
            return 0
        if len(packed) > room:
            return 0
        ctypes.memmove(out, packed, len(packed))
        return len(packed)

    name = "LZ4_compress_HC" if thorough else "LZ4_compress_fast"
    return getattr(ctypes.CDLL(lz4.block._block.__file__), name, _Lz4Function(through_python))


@kernel
def compress(compressor: Ints, raw: Bytes, out: Bytes) -> int:
    """Return the size in `out`, or less than 1 after a failure."""
    source, target, room = raw.ctypes.data, out.ctypes.data, min(len(out), (1 << 31) - 1)
    if len(compressor) == 2:
        return _call_lz4(compressor[0], (source, target, len(raw), room, compressor[1]))  # type: ignore[no-any-return]
    context = compressor[1 + texture(raw)]
    return _call_zstd(compressor[0], (context, target, room, source, len(raw)))  # type: ignore[no-any-return]


@kernel
def texture(plane: Bytes) -> int:
    """Classify a byte plane by how often a sample of places starts a run of 16 equal bytes."""
    places = min(128, len(plane) // 512 + 8 * (len(plane) > 64))
    runs = 0
    for i in range(places):
        # An irrational step visits all columns, whatever the width of the rows.
        at = int((i * 40503 & 0xFFFF) * (len(plane) - 16) >> 16)
        differences = 0
        for k in range(1, 16):
            differences |= plane[np.uint64(at + k)] ^ plane[np.uint64(at)]
        runs += differences == 0
    return SMOOTH if 2 * runs >= places else SPECKLE if 16 * runs >= places else NOISE
