"""Zarr arrays of version 2 or 3 as images."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_chucky._convert.blocks import assembled, stacked
from napari_chucky._convert.data import Image, Read, plain
from napari_chucky._convert.guards import guarded, native
from napari_chucky._convert.naming import check_pixels, guessed_axes
from napari_chucky._convert.zarr_store import check_whole
from napari_chucky._store.formats import EXPORT_ATTRIBUTE
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.metadata import ATTRIBUTE

_OF_THE_LAYOUT = {ATTRIBUTE, EXPORT_ATTRIBUTE, "_ARRAY_DIMENSIONS", "bioformats2raw.layout"}
_OF_THE_LAYOUT |= {"ome", "multiscales", "omero", "plate", "well"}
_OF_BYTES = ("blosc", "zstd", "zlib", "gzip", "lz4")


def dimension_names(array: Any) -> Sequence[str]:
    names = getattr(array.metadata, "dimension_names", None)
    return names or array.attrs.get("_ARRAY_DIMENSIONS") or ()


def own_attributes(node: Any) -> dict[str, Any]:
    """Those that say something other than how the store is laid out."""
    found = {key: value for key, value in node.attrs.items() if key not in _OF_THE_LAYOUT}
    return dict(plain(found, finite=True))


def bare_image(path: Path, array: Any) -> Image:
    check_pixels(path, array.shape)
    axes = tuple(guessed_axes(array.shape, array.dtype, dimension_names(array)))
    read = guarded(path, _reader(array))
    return Image(
        axes, native(array.dtype), read, array.chunks, own_attributes(array), parallel=True
    )


def joined_arrays(path: Path, arrays: Sequence[Any], axes: Sequence[Axis]) -> Image:
    """Arrays of one shape, along the first of `axes`."""
    readers = list(map(_reader, arrays))
    read = guarded(path, lambda box: stacked(box, (len(arrays),), lambda n, b: readers[n](b)))
    return Image(tuple(axes), native(arrays[0].dtype), read, (1, *arrays[0].chunks), parallel=True)


def _reader(array: Any) -> Read:
    """The usual codecs of version 2 are quicker than zarr-python's event loop, so they skip it."""
    described = array.metadata
    codec = getattr(getattr(described, "compressor", None), "codec_id", None)
    if codec not in _OF_BYTES or described.filters:
        return lambda box: np.asarray(array[box])
    root, chunks, dtype = array.store.root, array.chunks, array.dtype

    def decode(position: tuple[int, ...]) -> Any:
        key = f"{array.path}/{described.encode_chunk_key(position)}".lstrip("/")
        try:
            data = (root / key).read_bytes()
        except FileNotFoundError:
            return 0 if described.fill_value is None else described.fill_value
        check_whole(key, data, codec == "blosc")
        values = np.frombuffer(described.compressor.decode(data), dtype)
        return values.reshape(chunks, order=described.order)

    return partial(assembled, chunks, native(dtype), decode)
