"""Copy encoded pieces end to end into chunks. It serves both back ends."""

from __future__ import annotations

import numpy as np
from numba import intp, uint32

from napari_chucky._writer.backends.cpu.jit import c_caller, copy_bytes, kernel
from napari_chucky._writer.buffers import Bytes
from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.tiers import CHECKSUM_BYTES

_call_crc = c_caller(uint32(intp, intp))


@kernel
def join(pieces: Ints, header: Bytes, blocks: int, crc: int, out: Bytes) -> None:
    """`pieces[chunk, piece]` is an address and a size. `crc` is as for `end_chunk`.

    With a `header`, each piece is a Blosc frame of that many `blocks`, and a chunk's become one.
    """
    fixed = len(header) + 4 if len(header) else 0
    table = 4 * blocks if len(header) else 0
    base, at = np.int64(out.ctypes.data), 0
    for chunk in range(len(pieces)):
        start, at = at, at + fixed + table * pieces.shape[1]
        for i in range(pieces.shape[1]):
            address, size = pieces[chunk, i, 0], pieces[chunk, i, 1] - fixed - table
            offsets = start + fixed + table * i
            copy_bytes(address + fixed, base + offsets, table)
            for place in range(offsets, offsets + table, 4):
                put_int32(out, place, _get_int32(out, place) + at - start - fixed - table)
            copy_bytes(address + fixed + table, base + at, size)
            at += size
        if len(header):
            copy_bytes(header.ctypes.data, base + start, len(header))
            put_int32(out, start + len(header), at - start)
        at = end_chunk(crc, out, start, at)


@kernel
def end_chunk(crc: int, out: Bytes, start: int, stop: int) -> int:
    """Append the checksum by the function at the address `crc`, if any. Return the new end."""
    if not crc:
        return stop
    put_int32(out, stop, _call_crc(crc, (out[start:].ctypes.data, stop - start)))
    return stop + CHECKSUM_BYTES


@kernel
def put_int32(out: Bytes, at: int, value: int) -> None:
    for i in range(4):
        out[at + i] = value >> 8 * i & 0xFF


@kernel
def _get_int32(data: Bytes, at: int) -> int:
    value = 0
    for i in range(4):
        value |= np.int64(data[at + i]) << 8 * i  # type: ignore[assignment]
    return value
