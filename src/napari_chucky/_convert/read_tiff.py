"""One TIFF, OME-TIFF, ImageJ or Micro-Manager stack as an image."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from tifffile import COMPRESSION, TiffFile

from napari_chucky._convert.blocks import stacked
from napari_chucky._convert.data import Box, Image
from napari_chucky._convert.guards import guarded, native, reading
from napari_chucky._convert.tiff_metadata import as_declared, completed, metadata_of
from napari_chucky._sources.tiff_metadata import described_axes
from napari_chucky._sources.tiff_planes import Planes

PARALLEL_PAGE_BYTES = 128 << 10  # below this, decoding is quicker than the Python around it


@contextmanager
def open_tiff(path: Path, series: int | None = None, *, metadata: bool = True) -> Iterator[Image]:
    with ExitStack() as files:
        with reading(path):
            image = _image(path, files, series, metadata)
        yield image


def _image(path: Path, opened: ExitStack, series: int | None, metadata: bool) -> Image:
    planes = Planes(tiff := opened.enter_context(TiffFile(path)), series)
    t, *axes = described_axes(tiff, planes)
    if (times := len(planes) // prod(planes.sizes.values())) > 1:
        axes.insert(0, replace(t, size=times))
    axes = [completed(path, tiff, axis, planes.series_index) for axis in axes]
    axes = as_declared(tiff.series[planes.series_index], axes)
    outer, idle = tuple(axis.size or 0 for axis in axes[: -len(planes.shape)]), [planes]

    def read(box: Box) -> NDArray[Any]:
        # An open file has one position, so each thread that reads gets a file of its own.
        try:
            mine = idle.pop()
        except IndexError:
            mine = Planes(opened.enter_context(TiffFile(path)), series)
        pixels = stacked(box, outer, lambda number, inside: mine.read(number)[inside])
        idle.append(mine)
        return pixels

    files, page = {path}, planes.page
    if tiff.ome_metadata or tiff.is_micromanager:
        pages = (page for found in tiff.series if found.is_multifile for page in found)
        files |= {Path(page.parent.filehandle.path) for page in pages if page is not None}
        files |= {Path(found.keyframe.parent.filehandle.path) for found in tiff.series}
    return Image(
        tuple(axes),
        native(page.dtype),
        guarded(path, read),
        metadata=metadata_of(path, tiff) if metadata else {},
        files=sorted(files),
        parallel=page.compression != COMPRESSION.NONE and page.nbytes >= PARALLEL_PAGE_BYTES,
    )
