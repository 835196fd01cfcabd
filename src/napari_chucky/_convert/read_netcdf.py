"""netCDF, and Zarr as xarray writes it, as a tree of variables with their values as stored."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_chucky._convert.data import Image, Tree, Variable, plain
from napari_chucky._convert.guards import InputError, guarded, native, reading
from napari_chucky._convert.hdf5 import get_locking_options, hdf5
from napari_chucky._convert.naming import chosen, guessed_axes
from napari_chucky._extras import library
from napari_chucky._suppression import suppress_warnings
from napari_chucky._writer.ome_axes import calibrated

PACKING = ("scale_factor", "add_offset")
FILLS = ("_FillValue", "missing_value")
# One by one, since `open_groups` ignores `decode_cf`.
_DECODERS = (
    "mask_and_scale",
    "decode_times",
    "decode_timedelta",
    "concat_characters",
    "decode_coords",
)


@contextmanager
def open_tree(path: Path, engine: str) -> Iterator[Tree]:
    xarray = library("xarray", "convert")
    options: dict[str, Any] = {"engine": engine, "cache": False, **dict.fromkeys(_DECODERS, False)}
    source: Any = path
    if engine == "h5netcdf":
        hdf5()
        library("h5netcdf", "convert")
        options |= {"phony_dims": "sort", "driver_kwds": get_locking_options(path)}
    elif engine == "zarr":
        from napari_chucky._convert.zarr_store import WholeFiles

        source, options["consolidated"] = WholeFiles(path), False
    with ExitStack() as files:
        with reading(path):
            if engine == "scipy":  # it has no groups, and unlike netCDF-C it notices a short file
                groups = {"": xarray.open_dataset(path, **options)}
            else:
                opened = xarray.open_groups(source, **options)
                groups = {name.strip("/"): group for name, group in opened.items()}
            variables: list[Variable] = []
            for name, group in groups.items():
                files.callback(group.close)
                variables += _variables(path, name, group)
        yield Tree({name: dict(group.attrs) for name, group in groups.items()}, variables)


def _variables(path: Path, prefix: str, group: Any) -> Iterator[Variable]:
    coordinates = set(group.dims)
    for attributes in (group.attrs, *(found.attrs for found in group.variables.values())):
        for key in ("coordinates", "bounds", "climatology"):
            coordinates.update(str(attributes.get(key, "")).split())
    for name, stored in group.variables.items():
        full_name = f"{prefix}/{name}".lstrip("/")
        if stored.dtype.kind not in "buifSUOT":
            raise InputError(
                f"The variable {full_name} of {path} has the type {stored.dtype}, and only numbers "
                "and text can be converted. Drop it, or split it into plain variables."
            )
        variable = _variable(path, full_name, stored, name in coordinates)
        if stored.dtype.kind in "uif" and stored.attrs.keys() & {*PACKING, *FILLS}:
            with suppress_warnings("variable .* has "):  # Several fill values, or an odd _Unsigned.
                decoded = library("xarray", "convert").conventions.decode_cf_variable(
                    name, stored, decode_times=False, decode_timedelta=False
                )
            unpacked = _variable(path, full_name, decoded, variable.coordinate)
            if unpacked.dtype.kind == "f":
                attributes = {**unpacked.attributes, "_FillValue": unpacked.dtype.type("nan")}
                variable = replace(variable, unpacked=replace(unpacked, attributes=attributes))
        yield variable


def _variable(path: Path, name: str, stored: Any, coordinate: bool) -> Variable:
    chunks = stored.encoding.get("chunksizes") or stored.encoding.get("chunks")
    text = stored.dtype.kind in "UOT"
    return Variable(
        name,
        tuple(map(str, stored.dims)),
        stored.shape,
        np.dtype(object) if text else native(stored.dtype),
        guarded(
            path, lambda box: stored[box].values.astype(object) if text else stored[box].values
        ),
        tuple(chunks) if chunks else None,
        dict(stored.attrs),
        coordinate=coordinate,
    )


def image_in(path: Path, tree: Tree, dataset: str | None) -> Image:
    """One variable. Evenly spaced coordinates give the scales, and others name the channels."""
    by_path = {variable.path: variable for variable in tree.variables}
    shapes = {
        name: variable.shape
        for name, variable in by_path.items()
        if variable.dtype.kind in "buif" and (dataset or not variable.coordinate)
    }
    variable = by_path[chosen(path, shapes, dataset)]
    if variable.unpacked and (variable.dtype.kind == "f" or variable.attributes.keys() & PACKING):
        variable = variable.unpacked
    axes = guessed_axes(variable.shape, variable.dtype, variable.dimensions)
    for i, (axis, name) in enumerate(zip(axes, variable.dimensions, strict=True)):
        along = by_path.get(f"{variable.path.rpartition('/')[0]}/{name}".lstrip("/"))
        if along is None or along.shape != (axis.size,):
            continue
        decoded = (along.unpacked if along.attributes.keys() & PACKING else None) or along
        values = decoded.read((slice(0, axis.size),))
        if axis.kind in ("channel", "position"):
            axes[i] = replace(axis, labels=plain(values))
        elif values.dtype.kind in "uif" and len(values) > 1:
            steps = np.diff(values.astype(float))
            if np.allclose(steps, steps.mean(), rtol=1e-3, atol=0):
                unit = str(along.attributes.get("units", "")).partition(" since ")[0]
                axes[i] = calibrated(axis, float(steps.mean()), unit or None)
    metadata = plain({**tree.groups[""], **variable.attributes}, finite=True)
    return Image(tuple(axes), variable.dtype, variable.read, variable.chunks, metadata)
