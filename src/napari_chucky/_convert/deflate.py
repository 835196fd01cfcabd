"""Deflate, the one compression that every reader of HDF5 and TIFF has, without the GIL."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from napari_chucky._convert.hdf5 import hdf5
from napari_chucky._extras import library
from napari_chucky._writer.settings import Settings

DIRECT_CHUNK_BYTES = 32 << 10  # below this, the Python around a chunk costs more than it saves


def deflate_level(settings: Settings) -> int:
    """0 is no compression."""
    return 0 if settings.codec == "none" else min(settings.level, 9)


def deflated(values: NDArray[Any], level: int) -> bytes:
    """ISA-L is the quickest by far, and libdeflate makes the smaller files."""
    data = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
    if level == 1:
        return isal_zlib.compress(data, 1)
    return bytes(library("imagecodecs", "convert").deflate_encode(data, level))


def inflater(array: Any) -> Callable[[tuple[int, ...]], NDArray[Any]] | None:
    """Decodes a deflated HDF5 dataset's chunks outside the library, which runs one at a time."""
    h5py, chunks, dtype = hdf5(), array.chunks, array.dtype
    if (
        not chunks
        or dtype.itemsize > 8
        or (size := prod(chunks) * dtype.itemsize) < DIRECT_CHUNK_BYTES
    ):
        return None
    made = array.id.get_create_plist()
    filters = [made.get_filter(i)[0] for i in range(made.get_nfilters())]
    shuffled = filters == [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE]
    as_in_memory = array.id.get_type() == h5py.h5t.py_create(dtype, logical=True)
    if not (as_in_memory and (shuffled or filters == [h5py.h5z.FILTER_DEFLATE])):
        return None
    decode = library("imagecodecs", "convert").deflate_decode

    def inflate(position: tuple[int, ...]) -> NDArray[Any]:
        corner = [index * n for index, n in zip(position, chunks, strict=True)]
        with suppress(RuntimeError, OSError, ValueError):
            skipped, data = array.id.read_direct_chunk(corner)
            if not skipped:
                values = np.frombuffer(decode(data, out=size), np.uint8)
                values = _unshuffled(values, dtype.itemsize) if shuffled else values
                return np.reshape(values.view(dtype), chunks)
        # The library knows what to do with one that is unwritten, unfiltered or damaged.
        return np.asarray(array[tuple(map(slice, corner, np.add(corner, chunks).tolist()))])

    return inflate


def _unshuffled(data: NDArray[np.uint8], item_bytes: int) -> NDArray[Any]:
    """By arithmetic, which NumPy does several times faster than a strided copy."""
    *lower, top = data.reshape(item_bytes, -1)
    items: NDArray[Any] = top.astype(f"<u{item_bytes}")
    for plane in reversed(lower):
        items <<= 8
        items |= plane
    return items
