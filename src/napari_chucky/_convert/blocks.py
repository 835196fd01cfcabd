"""Read an array a block at a time, in bounded memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._convert.boxes import boxes, extent, grown, whole
from napari_chucky._convert.data import Box, Variable
from napari_chucky._store.threads import threaded
from napari_chucky._writer.budget import usable_cores
from napari_chucky._writer.sizes import ceil_div, round_up

BLOCK_BYTES = 16 << 20
LARGEST_BLOCK_BYTES = 512 << 20  # worth holding, so that a deep source chunk is decoded once
DECODING_BYTES = 128 << 20  # at once, over all threads

Blocks = Iterator[tuple[Box, NDArray[Any]]]


def blocks(variable: Variable, unit: Sequence[int]) -> Blocks:
    """Whole units, and where they fit, whole source chunks and planes."""
    shape, item_bytes = variable.shape, variable.dtype.itemsize
    own = variable.chunks or (1,) * (len(shape) - 2) + shape[-2:]
    covering = [round_up(max(1, min(c, n)), u) for c, n, u in zip(own, shape, unit, strict=True)]
    fits = prod(covering) * item_bytes <= LARGEST_BLOCK_BYTES
    step = grown(covering if fits else unit, shape, BLOCK_BYTES // item_bytes)
    return _read(variable, whole(shape), step)


def frame_blocks(variable: Variable, frame_axis: int, within: Box) -> Blocks:
    """Whole frames, in order, a few at a time."""
    shape, item_bytes = variable.shape, variable.dtype.itemsize
    frame = (1,) * frame_axis + shape[frame_axis:]
    # With no chunks to decode, joining frames into a block would only be one more copy.
    wanted = BLOCK_BYTES // 4 if variable.chunks else BLOCK_BYTES // 16
    for i, (depth, n) in enumerate(zip((variable.chunks or ())[:frame_axis], shape, strict=False)):
        if depth > 1:
            slab = min(depth, n) * prod(shape[i + 1 :]) * item_bytes
            wanted = min(round_up(wanted, slab), LARGEST_BLOCK_BYTES)
            break
    return _read(variable, within, grown(frame, shape, wanted // item_bytes))


def pieces(variable: Variable, unit: Sequence[int]) -> Blocks:
    """Each unit's place and values."""
    for block, values in blocks(variable, unit):
        for box, inside in zip(boxes(block, unit), boxes(whole(extent(block)), unit), strict=True):
            yield box, values[inside] if inside else values


def _read(variable: Variable, within: Box, step: Sequence[int]) -> Blocks:
    threads = min(usable_cores(), DECODING_BYTES // (prod(step) * variable.dtype.itemsize))
    if variable.parallel and threads > 1:
        with threaded(variable.read, boxes(within, step), threads) as read:
            yield from read
    else:
        yield from ((box, variable.read(box)) for box in boxes(within, step))


def stacked(
    box: Box, outer: tuple[int, ...], read_one: Callable[[int, Box], NDArray[Any]]
) -> NDArray[Any]:
    """Join the numbered parts that make up the `outer` axes."""
    numbers = [0]
    for part, size in zip(box, outer, strict=False):
        numbers = [number * size + i for number in numbers for i in range(part.start, part.stop)]
    parts = [read_one(number, box[len(outer) :]) for number in numbers]
    return (np.stack(parts) if len(parts) > 1 else parts[0]).reshape(extent(box))


def assembled(
    chunks: Sequence[int], dtype: np.dtype[Any], decode: Callable[[tuple[int, ...]], Any], box: Box
) -> NDArray[Any]:
    """`decode` takes a place in the grid of chunks, and gives its values or their one value."""
    values = np.empty(extent(box), dtype)

    def place(position: tuple[int, ...]) -> None:
        inside, outside = [], []
        for index, size, part in zip(position, chunks, box, strict=True):
            start, stop = max(index * size, part.start), min((index + 1) * size, part.stop)
            inside.append(slice(start - index * size, stop - index * size))
            outside.append(slice(start - part.start, stop - part.start))
        chunk = decode(position)
        values[tuple(outside)] = chunk[tuple(inside)] if np.ndim(chunk) else chunk

    along = zip(box, chunks, strict=True)
    grid = product(*(range(part.start // n, ceil_div(part.stop, n)) for part, n in along))
    one_of_several = 2 * values.nbytes <= DECODING_BYTES  # which `_read` spreads over threads
    with threaded(place, grid, usable_cores(), lambda _: one_of_several) as placed:
        deque(placed, 0)
    return values
