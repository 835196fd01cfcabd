"""Cut pieces out of a batch, and shuffle them in the same pass."""

from __future__ import annotations

from typing import Any

import numpy as np

from napari_chucky._writer.backends.cpu.jit import (
    VECTOR_BYTES,
    VECTOR_STEPS,
    deal_vectors,
    kernel,
)
from napari_chucky._writer.buffers import Bytes
from napari_chucky._writer.pieces import Ints

PREFETCH_BYTES = 8192
STRIPE_BYTES = 512  # of one piece, before turning to the next
_HAS_VECTOR = sum(1 << step for step in VECTOR_STEPS)

Source = tuple[Bytes, int, int, Ints, Ints, Ints, Ints, Ints]
"""A batch that ends where its frames do, the item size, a `Cutting`'s fields, and scratch space
with room for the axes and two numbers per piece."""


@kernel
def gather(
    source: Source, pieces: Ints, first: int, count: int, planes: bool, out: Bytes, out_step: int
) -> None:
    """Copy one block, items `first` to `first + count`, of each of `pieces` into `out`.

    Blocks land `out_step` bytes apart, as byte planes if `planes`.
    """
    batch, size, row_step, starts, extents, strides, valid, index = source
    last, items = len(extents) - 1, len(batch) // size
    width, stride = extents[last], strides[last]
    tiles, bases = index[last:], index[last + len(pieces) :]
    span, padded = 0, False
    for axis in range(last + 1):
        span += (extents[axis] - 1) * strides[axis]
    for p in range(len(pieces)):
        tiles[p] = pieces[p] % len(starts)
        bases[p] = pieces[p] // len(starts) * row_step + starts[tiles[p]]
        padded |= bases[p] + span >= items
        for axis in range(last + 1):
            padded |= valid[tiles[p], axis] < extents[axis]
    line, x, offset = first // width, first % width, 0
    for axis in range(last - 1, -1, -1):
        line, index[axis] = line // extents[axis], line % extents[axis]
        offset += index[axis] * strides[axis]

    # Each row is copied as `parts` strings of bytes, `part_step` apart, of `unit` bytes an item.
    parts, unit = (1, size) if stride == 1 and not planes else (size, 1)
    part_step, item_step = (count, 1) if planes else (1, size)
    step, to_step = stride * size // unit, item_step // unit
    line_step = strides[last - 1] if last else 0
    # A tile's rows are too short and too far apart for the processor to see them coming.
    most_lines = max(1, STRIPE_BYTES // (width * size))
    lines_ahead = max(most_lines, 1 + PREFETCH_BYTES // (len(pieces) * width * size + 1))
    ahead = lines_ahead * line_step if stride == 1 else 0
    done = 0
    while done < count:
        length, lines = min(width - x, count - done), 1
        if last and length == width and not padded:
            lines = min(most_lines, extents[last - 1] - index[last - 1], (count - done) // width)
        # Neighbouring pieces share these lines of the frame, so this order reads them whole.
        for p in range(len(pieces)):
            at, real = bases[p] + offset + x * stride, length
            if padded:
                real = min(length, valid[tiles[p], last] - x)
                if at + (real - 1) * stride >= items:
                    real = (items - at + stride - 1) // stride
                for axis in range(last):
                    if index[axis] >= valid[tiles[p], axis]:
                        real = 0
                real = max(real, 0)
            to = p * out_step + done * item_step
            for part in range(parts if real < length else 0):
                for i in range(real * unit, length * unit):
                    out[np.uint64(to + part * part_step + i * to_step)] = 0
            rows = lines, line_step * size, length * item_step, ahead * size
            _deal(batch, at * size, step, real * unit, parts, out, to, part_step, to_step, rows)
        done += lines * length
        x = 0
        for axis in range(last - 1, -1, -1):
            index[axis] += lines
            offset += lines * strides[axis]
            if index[axis] < extents[axis]:
                break
            offset -= index[axis] * strides[axis]
            index[axis], lines = 0, 1


@kernel
def _deal(
    source: Bytes,
    at: int,
    step: int,
    count: int,
    parts: int,
    out: Bytes,
    to: int,
    apart: int,
    to_step: int,
    rows: tuple[int, int, int, int],
) -> None:
    """`out[to + i * apart :: to_step] = source[at + i :: step][:count]`, for `i < parts`.

    `rows` are how often, how far `at` and `to` then move on, and how far ahead to prefetch.
    """
    lines, source_line, out_line, ahead = rows
    # A vector loads the gap after its last item.
    whole = count - (at + (lines - 1) * source_line + count * step > len(source))
    if to_step == 1 and whole >= VECTOR_BYTES and step <= 8 and _HAS_VECTOR >> step & 1:
        for line in range(lines):
            for start in range(0, whole, VECTOR_BYTES):
                x = min(start, whole - VECTOR_BYTES)
                first = at + line * source_line + x * step
                deal_vectors(
                    source, first, step, parts, out, to + line * out_line + x, apart, ahead
                )
    else:
        whole = 0
    for line in range(lines if whole < count else 0):
        for x in range(whole, count):
            for i in range(parts):
                byte = source[np.uint64(at + line * source_line + i + x * step)]
                out[np.uint64(to + line * out_line + i * apart + x * to_step)] = byte


@kernel
def transpose_bits(planes: Bytes, words: int, out: Bytes) -> None:
    """Turn each byte plane, of `words` × 8 bytes, into 8 bit planes. Spoils `planes`."""
    squares = planes.view(np.uint64)
    for i in range(len(squares)):
        x = squares[i]
        t = (x ^ (x >> np.uint64(7))) & np.uint64(0x00AA00AA00AA00AA)
        x ^= t ^ (t << np.uint64(7))
        t = (x ^ (x >> np.uint64(14))) & np.uint64(0x0000CCCC0000CCCC)
        x ^= t ^ (t << np.uint64(14))
        t = (x ^ (x >> np.uint64(28))) & np.uint64(0x00000000F0F0F0F0)
        squares[i] = x ^ t ^ (t << np.uint64(28))
    one: Any = np.int64(1)  # a literal would have `_deal` compiled once more
    for at in range(0, len(planes), 8 * words):
        _deal(planes, at, 8 * one, words, 8 * one, out, at, words, one, (one, one, one, one))
