"""HDF5 for an image, and netCDF-4, which is HDF5 too, for a tree of variables."""

from __future__ import annotations

import json
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from napari_chucky._convert.blocks import pieces
from napari_chucky._convert.data import Image, Tree, Variable, described
from napari_chucky._convert.deflate import deflate_level
from napari_chucky._convert.hdf5 import hdf5
from napari_chucky._convert.hdf5_codecs import Deflate, SperrFilter
from napari_chucky._convert.job import Job
from napari_chucky._convert.lossy import lossy_variables, surveyed
from napari_chucky._convert.quality import Quality
from napari_chucky._convert.read_hdf5 import IMAGE_PATH
from napari_chucky._convert.sizing import planned_chunks
from napari_chucky._convert.table import Table
from napari_chucky._convert.units import element_size_um
from napari_chucky._extras import library
from napari_chucky._store.formats import EXPORT_ATTRIBUTE
from napari_chucky._writer.frame_table import GROUP, blank_column, column_document

MAX_SPERR_AXES = 4
FLAT_PATH = "sperr"

Codec = Deflate | SperrFilter


def write_image(job: Job, image: Image) -> None:
    order, table, arrival_order = job.settings.order, image.table, image.names
    image = image.ordered(order and [*(name for name in image.names if name not in order), *order])
    variable, codec = _planned(job, image.as_variable(IMAGE_PATH), job.sperr is not None)
    fill = codec.fill if isinstance(codec, SperrFilter) else None
    h5py = hdf5()
    with h5py.File(job.output, "w", locking=False) as file:
        merged = len(image.axes) - MAX_SPERR_AXES + 1 if isinstance(codec, SperrFilter) else 1
        if merged > 1:
            # The filter takes four axes, so the first few are one, behind a view that parts them.
            if prod(codec.chunks[:merged]) > 1:
                codec = replace(codec, chunks=(1,) * merged + codec.chunks[merged:])
            shape = (prod(image.shape[:merged]), *image.shape[merged:])
            flat = replace(codec, chunks=codec.chunks[merged - 1 :])
            array = file.create_dataset(
                FLAT_PATH, shape, codec.dtype, fillvalue=fill, **flat.options
            )
            _fill(job, variable, codec.chunks, flat, array)
            view = h5py.VirtualLayout(image.shape, codec.dtype)
            view[...] = h5py.VirtualSource(".", FLAT_PATH, shape)
            array = file.create_virtual_dataset(IMAGE_PATH, view)
        else:
            array = file.create_dataset(
                IMAGE_PATH, image.shape, codec.dtype, fillvalue=fill, **codec.options
            )
            _fill(job, variable, codec.chunks, codec, array)
        for dimension, name in zip(array.dims, image.names, strict=True):
            dimension.label = name
        if sizes := element_size_um(image.axes):
            array.attrs["element_size_um"] = list(sizes.values())
        ours = {
            "axes": described(image.axes),
            "dtype": image.dtype.name,
            "metadata": image.metadata,
        }
        if table:
            ours["arrival_order"] = arrival_order
            _write_table(file.create_group(GROUP), table)
        file.attrs[EXPORT_ATTRIBUTE] = json.dumps(ours)


def _write_table(group: Any, table: Table) -> None:
    for name in table.names:
        dtype = blank_column(name, 0).dtype
        column = group.create_dataset(name, (table.frames,), dtype, compression="gzip")
        column.attrs.update(column_document(name, 0)["attributes"])
        for start, stop in table.spans():
            column[start:stop] = table.read(name, start, stop)


def write_tree(job: Job, tree: Tree) -> None:
    h5py, codecs = hdf5(), list[tuple[str, Variable, Codec]]()
    lossy = lossy_variables(tree, MAX_SPERR_AXES) if job.sperr else {}
    with library("h5netcdf", "convert").File(job.output, "w", locking=False) as file:
        groups = {path: file.create_group(path) if path else file for path in sorted(tree.groups)}
        for path, attributes in tree.groups.items():
            _set(groups[path], attributes)
        for variable in tree.variables:
            path, _, name = variable.path.rpartition("/")
            for dimension, size in zip(variable.dimensions, variable.shape, strict=True):
                if dimension not in groups[path].dimensions:
                    groups[path].dimensions[dimension] = size
            variable = lossy.get(variable.path, variable)
            if variable.dtype.kind == "b":  # netCDF has no such type, and this is xarray's way
                attributes = {**variable.attributes, "dtype": "bool"}
                variable = replace(variable, dtype=np.dtype("i1"), attributes=attributes)
            options: dict[str, Any] = {"fillvalue": variable.attributes.get("_FillValue")}
            direct = variable.dtype.kind in "uif" and variable.shape and variable.nbytes
            if direct:
                variable, codec = _planned(job, variable, variable.path in lossy)
                if isinstance(codec, SperrFilter):  # here the fill value has a meaning of its own
                    codec = replace(codec, fill=options["fillvalue"])
                options |= codec.options
            dtype = codec.dtype if direct else variable.dtype
            stored = groups[path].create_variable(
                name,
                variable.dimensions,
                h5py.string_dtype() if dtype.kind == "O" else dtype,
                **options,
            )
            _set(stored, {k: v for k, v in variable.attributes.items() if k != "_FillValue"})
            if direct:
                codecs.append((stored._h5path, variable, codec))
            else:
                for box, values in pieces(variable, planned_chunks(job, variable, lossy=False)):
                    stored[box or ...] = values
    with h5py.File(job.output, "r+", locking=False) as file:
        for path, variable, codec in codecs:
            _fill(job, variable, codec.chunks, codec, file[path])


def _set(node: Any, attributes: Any) -> None:
    """What Zarr's JSON allows and netCDF does not, such as a dict, is kept as JSON text."""
    for key, value in attributes.items():
        flat = not isinstance(value, list) or len({type(item) for item in value} - {int}) <= 1
        fits = (
            flat and np.asarray(value, object).ndim <= 1 and np.asarray(value).dtype.kind in "uifSU"
        )
        node.attrs[key] = value if fits or isinstance(value, np.ndarray) else json.dumps(value)


def _planned(job: Job, variable: Variable, lossy: bool) -> tuple[Variable, Codec]:
    if not lossy:
        level = deflate_level(job.settings)
        return variable, Deflate(variable.dtype, planned_chunks(job, variable, lossy), level)
    variable, plan = surveyed(job, variable)
    chunks = planned_chunks(job, variable, lossy)
    return variable, SperrFilter(variable.dtype, chunks, plan, plan.blank)


def _fill(job: Job, variable: Variable, unit: tuple[int, ...], codec: Codec, array: Any) -> None:
    job.meter.begin(f"Writing {variable.path}", variable.nbytes)
    merged, quality = len(unit) - array.ndim + 1, Quality()
    jobs = (
        ((box, values.nbytes), values.reshape(-1, *values.shape[merged:]))
        for box, values in pieces(variable, unit)
    )
    for (box, size), (data, skipped, found) in job.workers.map(codec, jobs):
        corner = [part.start for part in box]
        corner[:merged] = [int(np.ravel_multi_index(corner[:merged], variable.shape[:merged]))]
        if data is not None:
            array.id.write_direct_chunk(corner, data, skipped)
        if isinstance(codec, SperrFilter):
            codec.lossy.check(variable.path, found)
            job.qualities[variable.path] = quality = quality + found
        job.meter.add(size)
