"""Chunk sizes, for IPFS above all: one chunk should be one block."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._convert.boxes import fitted_chunks, padded
from napari_chucky._convert.data import Variable
from napari_chucky._convert.ipfs import DEFAULT_BLOCK_BYTES, LARGEST_BLOCK_BYTES
from napari_chucky._convert.job import Job
from napari_chucky._convert.lossy import CHUNK_ITEMS, check_lossy_chunks, lossy_chunks
from napari_chucky._writer.sizes import ceil_div, format_bytes

log = logging.getLogger("napari_chucky")

CODEC_ROOM_BYTES = 4096
MAX_CHUNK_BYTES = 16 << 20  # before compression: a reader must decode all of it for one pixel
MARGIN = 0.9
SAMPLES = 24

Chunks = tuple[int, ...]


def planned_chunks(job: Job, variable: Variable, lossy: bool) -> Chunks:
    """Where IPFS is not the aim."""
    items = CHUNK_ITEMS if lossy else LARGEST_BLOCK_BYTES // variable.dtype.itemsize
    along = zip(variable.dimensions, _fitted(variable, items, lossy), variable.shape, strict=True)
    chunks = tuple(min(job.settings.chunks.get(name, c), max(n, 1)) for name, c, n in along)
    if lossy:
        check_lossy_chunks(chunks)
    return chunks


def write_as_blocks(
    job: Job,
    variable: Variable,
    encoded_bytes: Callable[[NDArray[Any]], int],
    write: Callable[[Chunks], int],
    lossy: bool = False,
) -> None:
    """`write` replaces what it wrote before, and returns the size of its largest chunk."""
    if job.optimize == 0 and variable.chunks:
        if lossy:
            check_lossy_chunks(variable.chunks)
        if (largest := write(variable.chunks)) > LARGEST_BLOCK_BYTES:
            log.warning(
                "A chunk of %s takes %s, which IPFS splits into several blocks. -O2 avoids that.",
                variable.path,
                format_bytes(largest),
            )
        return
    limit = LARGEST_BLOCK_BYTES if job.optimize == 2 else DEFAULT_BLOCK_BYTES
    sure_items = items = (limit - CODEC_ROOM_BYTES) // variable.dtype.itemsize
    if job.optimize == 2 and variable.nbytes > limit:
        worst = _worst_share(job, variable, _fitted(variable, items // 4, lossy), encoded_bytes)
        items = min(
            max(items, int(items * MARGIN / worst)), MAX_CHUNK_BYTES // variable.dtype.itemsize
        )
    # Samples can miss the chunk that compresses worst, so what was written has the last word.
    while (largest := write(chunks := _fitted(variable, items, lossy))) > limit:
        if prod(chunks) <= 8:
            raise ValueError(
                f"One value of {variable.path} takes {format_bytes(largest)}, more than a block. "
                "Use -O0, and let IPFS split it."
            )
        smaller = max(int(prod(chunks) * MARGIN * limit / largest), 1)
        items = max(smaller, sure_items) if items > sure_items else smaller


def _fitted(variable: Variable, items: int, lossy: bool) -> Chunks:
    return (lossy_chunks if lossy else fitted_chunks)(variable, items)


def _worst_share(
    job: Job,
    variable: Variable,
    chunks: Sequence[int],
    encoded_bytes: Callable[[NDArray[Any]], int],
) -> float:
    """Encoded over raw size, for the worst of some chunks from all over the array."""
    grid = list(map(ceil_div, variable.shape, chunks))
    numbers = np.random.default_rng(0).choice(prod(grid), min(SAMPLES, prod(grid)), replace=False)
    job.meter.begin(f"Measuring {variable.path}", len(numbers))
    largest = 1
    for corner in np.transpose(np.unravel_index(np.sort(numbers), grid)).tolist():
        along = zip(corner, chunks, variable.shape, strict=True)
        values = variable.read(tuple(slice(i * c, min((i + 1) * c, n)) for i, c, n in along))
        largest = max(largest, encoded_bytes(padded(values, chunks)))
        job.meter.add(1)
    return largest / (prod(chunks) * variable.dtype.itemsize)
