"""A recording or an export as an image, in the order that its frames arrived."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import zarr
from numpy.typing import NDArray

from napari_chucky._convert.blocks import assembled
from napari_chucky._convert.data import Box, Image
from napari_chucky._convert.guards import damaged, guarded
from napari_chucky._convert.naming import check_pixels, checked_series
from napari_chucky._convert.ome_zarr import ome_of, warn_of_labels
from napari_chucky._convert.table import Table
from napari_chucky._convert.zarr_arrays import bare_image, joined_arrays, own_attributes
from napari_chucky._store.chunk_reading import ChunkReader, DamagedShard
from napari_chucky._store.opening import StoredExport, read_store
from napari_chucky._writer import chunking
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.collection import position_name
from napari_chucky._writer.corrections import apply_corrections
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.parts import describe_parts

PARTS_KEY = "napari_chucky_parts"
"""In an image's metadata: the parts of the resumed recording that it was converted from."""


def open_recording(path: Path, root: Any, series: int | None) -> Image:
    stored = read_store(path)
    layout, frames = stored.layout, stored.progress.frames
    assert layout is not None
    check_pixels(path, stored.shape)
    groups = [root[name] for name in stored.images] or [root]
    warn_of_labels(path, groups)
    axes = apply_corrections(
        layout, ome_of(groups[0]), list(map(_cut, layout.stored_axes, stored.shape))
    )
    arriving = [axis.name for axis in layout.axes]
    if isinstance(stored, StoredExport):
        image = _export(path, groups, axes).ordered(arriving)
    else:
        axes.sort(key=lambda axis: arriving.index(axis.name))
        image = _recording(path, layout, frames, axes)
    image = replace(
        image,
        metadata=own_attributes(root) | stored.metadata,
        table=Table.in_store(path, frames),
        store=path,
        categorical=layout.settings.reducer == "median",  # as a labels layer is recorded
    )
    if len(parts := describe_parts(stored.parts, frames)) > 1:
        image = replace(image, metadata={**image.metadata, PARTS_KEY: parts})
    if bound := layout.settings.max_error:
        image = image.after(f"max_error={bound}")
    return image if series is None else _one_position(path, image, series)


def _recording(path: Path, layout: Layout, frames: int, axes: Sequence[Axis]) -> Image:
    reader = ChunkReader(path, layout, frames)

    def read(box: Box) -> NDArray[Any]:
        try:
            return assembled(reader.chunks, layout.dtype, reader, box)
        except DamagedShard as error:
            raise damaged(path, *error.args) from error

    return Image(tuple(axes), layout.dtype, guarded(path, read), reader.chunks, parallel=True)


def _export(path: Path, groups: Sequence[Any], axes: Sequence[Axis]) -> Image:
    """A run that stopped part of the way through its positions has some that are shorter."""
    shape = tuple(axis.size for axis in axes if axis.kind != "position")
    arrays = [
        zarr.Array(zarr.AsyncArray(array.metadata.update_shape(shape), array.store_path))
        for array in (group["0"] for group in groups)
    ]
    if len(shape) < len(axes):
        return joined_arrays(path, arrays, axes)
    return replace(bare_image(path, arrays[0]), axes=tuple(axes))


def _one_position(path: Path, image: Image, series: int) -> Image:
    at = next((i for i, axis in enumerate(image.axes) if axis.kind == "position"), None)
    checked_series(path, series, 1 if at is None else image.shape[at])
    if at is None or image.table is None:
        return image
    axis, run = image.axes[at], prod(image.shape[at + 1 : chunking.frame_axis(image.axes)])
    one = image.ordered([axis.name, *(n for n in image.names if n != axis.name)]).at(series)
    place = axis.coordinates[series] if axis.coordinates else {}
    position = {"name": position_name(axis, series), "coordinates": place}
    table = image.table.at(series, image.shape[at], run)
    metadata: dict[str, Any] = {"position": position, **image.metadata}
    if PARTS_KEY in metadata:
        count = partial(_count_position_frames, image.table, series, image.shape[at], run)
        metadata[PARTS_KEY] = [
            part | {"frame_range": list(map(count, part["frame_range"]))}
            for part in metadata[PARTS_KEY]
        ]
    return replace(one, table=table, metadata=metadata)


def _count_position_frames(table: Table, index: int, size: int, run: int, frames: int) -> int:
    """Return how many of the first `frames` frames `table.at(index, size, run)` selects."""
    return replace(table, frames=frames).at(index, size, run).frames


def _cut(axis: Axis, size: int) -> Axis:
    lists = {k: v[:size] for k, v in vars(axis).items() if isinstance(v, tuple)}
    return replace(axis, size=size, **lists)  # type: ignore[arg-type]
