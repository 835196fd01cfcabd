"""One dataset of an HDF5 file as an image."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._convert.blocks import assembled
from napari_chucky._convert.data import LOSSY_KEY, Image, plain
from napari_chucky._convert.deflate import inflater
from napari_chucky._convert.guards import guarded, native, reading
from napari_chucky._convert.hdf5 import get_locking_options, hdf5
from napari_chucky._convert.hdf5_sources import source_files
from napari_chucky._convert.naming import chosen, guessed_axes
from napari_chucky._convert.quality import as_type
from napari_chucky._convert.table import Table
from napari_chucky._convert.units import element_size_um
from napari_chucky._store.formats import EXPORT_ATTRIBUTE
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.frame_table import CHUNK_FRAMES, GROUP, is_column_name
from napari_chucky._writer.ome_axes import calibrated

log = logging.getLogger("napari_chucky")

IMAGE_PATH = "data"
_OF_THE_LAYOUT = ("DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST", EXPORT_ATTRIBUTE)


def is_netcdf(path: Path) -> bool:
    """netCDF-4 is HDF5 with marks of its own."""
    h5py = hdf5()
    with reading(path), h5py.File(path, "r", **get_locking_options(path)) as file:
        marked = file.visititems(lambda _, node: "_Netcdf4Dimid" in node.attrs or None)
        return "_NCProperties" in file.attrs or bool(marked)


def count_declared_bytes(path: Path) -> int:
    """Return the uncompressed size of all the datasets in `path`."""
    h5py, sizes = hdf5(), []
    with reading(path), h5py.File(path, "r", **get_locking_options(path)) as file:
        file.visititems(lambda _, node: sizes.append(getattr(node, "nbytes", 0)))
    return sum(sizes)


@contextmanager
def open_hdf5(path: Path, dataset: str | None) -> Iterator[Image]:
    h5py, shapes = hdf5(), {}

    def note(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.dtype.kind in "buif" and node.shape:
            shapes[name] = node.shape

    def follow(name: str, link: Any) -> None:
        if isinstance(link, h5py.ExternalLink):
            if (node := file.get(name)) is None:
                log.warning("%s in %s leads to %s, which is missing.", name, path, link.filename)
            note(name, node)

    with reading(path):
        file = h5py.File(path, "r", **get_locking_options(path))
    with file:
        with reading(path):
            file.visititems(note)
            file.visititems_links(follow)
            if dataset is not None:  # it may be a soft link, or in a group of another file
                note(dataset.strip("/"), file.get(dataset))
            elif EXPORT_ATTRIBUTE in file.attrs and IMAGE_PATH in shapes:
                dataset = IMAGE_PATH
            image = _image(path, array := file[chosen(path, shapes, dataset)])
            image = replace(image, files=source_files(path, array))
        yield image


def _image(path: Path, array: Any) -> Image:
    file = array.file
    if array.name == f"/{IMAGE_PATH}" and (image := _ours(path, file, array)):
        return image
    owners = [file[str(group)] for group in reversed(PurePosixPath(array.name).parents)]
    attributes = {
        key: plain(value, finite=True)
        for owner in (*owners, array)
        for key, value in owner.attrs.items()
        if key not in _OF_THE_LAYOUT
    }
    axes = _axes(array, attributes)
    return Image(axes, native(array.dtype), metadata=attributes, **_reader(path, array))


def _ours(path: Path, file: Any, array: Any) -> Image | None:
    """None if `convert` did not write it, or its pixels have been replaced since."""
    if EXPORT_ATTRIBUTE not in file.attrs:
        return None
    ours = json.loads(file.attrs[EXPORT_ATTRIBUTE])
    axes, dtype = tuple(Axis(**fields) for fields in ours["axes"]), np.dtype(ours["dtype"])
    edited = dict(_element_size(array.attrs).items() - element_size_um(axes).items())
    axes = tuple(calibrated(axis, edited.get(axis.name), "um") for axis in axes)
    stored = Image(axes, dtype, metadata=ours["metadata"], **_reader(path, array))
    as_floats = LOSSY_KEY in stored.metadata  # SPERR stores whole numbers so
    if stored.shape != array.shape or (array.dtype != dtype and not as_floats):
        return None
    image = replace(stored, read=lambda box: as_type(stored.read(box), dtype))

    def table_chunk(name: str, number: int) -> NDArray[Any]:
        span = slice(number * CHUNK_FRAMES, (number + 1) * CHUNK_FRAMES)
        return guarded(path, file[GROUP][name].__getitem__)((span,))

    if GROUP not in file:
        return image
    names = list(filter(is_column_name, file[GROUP]))
    table = Table(len(file[GROUP]["status"]), names, table_chunk)
    return replace(image.ordered(ours["arrival_order"]), table=table)


def _reader(path: Path, array: Any) -> dict[str, Any]:
    """The fields of an `Image` that say how to read it."""
    inflate, chunks = inflater(array), array.chunks
    read = (
        partial(assembled, chunks, native(array.dtype), inflate) if inflate else array.__getitem__
    )
    return {"read": guarded(path, read), "chunks": chunks, "parallel": inflate is not None}


def _axes(array: Any, attributes: dict[str, Any]) -> tuple[Axis, ...]:
    """From HDF5's own labels, ilastik's `axistags`, and Fiji's `element_size_um`."""
    names, sizes = [dimension.label for dimension in array.dims], _element_size(attributes)
    if not all(names):
        names = _listed_names(attributes) or (list("zyx") if len(sizes) == 3 == array.ndim else [])
    axes = guessed_axes(array.shape, array.dtype, names)
    if "MATLAB_class" in attributes and not names:  # which saves the axes in reverse
        axes[-2:] = Axis("x", array.shape[-2]), Axis("y", array.shape[-1])
    return tuple(calibrated(axis, sizes.get(axis.name), "um") for axis in axes)


def _listed_names(attributes: dict[str, Any]) -> list[str]:
    with suppress(ValueError, LookupError, TypeError):  # it is missing, or not ilastik's
        return [axis["key"] for axis in json.loads(attributes["axistags"])["axes"]]
    if isinstance(given := attributes.get("axes"), str):
        return list(given) if given.isalpha() else re.findall(r"\w+", given)
    return list(map(str, given)) if isinstance(given, list) else []


def _element_size(attributes: Mapping[str, Any]) -> dict[str, float]:
    given = attributes.get("element_size_um", [])
    try:
        return dict(zip("xyz", np.asarray(given, float).ravel()[::-1].tolist(), strict=False))
    except (TypeError, ValueError):
        log.warning("element_size_um is %r, and not numbers for z, y and x. It is left out.", given)
        return {}
