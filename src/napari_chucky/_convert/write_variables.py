"""Variables as Zarr arrays that xarray opens."""

from __future__ import annotations

import shutil
from operator import floordiv, mul
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from napari_chucky._convert.blocks import BLOCK_BYTES, pieces
from napari_chucky._convert.boxes import grown
from napari_chucky._convert.data import Tree, Variable, plain
from napari_chucky._convert.job import Job
from napari_chucky._convert.lossy import lossy_variables, surveyed
from napari_chucky._convert.quality import Quality
from napari_chucky._convert.read_netcdf import PACKING
from napari_chucky._convert.sizing import Chunks, planned_chunks, write_as_blocks
from napari_chucky._convert.zarr_codecs import Encoding
from napari_chucky._extras import library
from napari_chucky._suppression import suppress_warnings


def write_tree(job: Job, tree: Tree) -> None:
    lossy = lossy_variables(tree) if job.sperr else {}
    for variable in tree.variables:
        # JSON has no float32, so xarray would unpack these to other numbers than the source's.
        if variable.attributes.keys() & PACKING and variable.unpacked:
            variable = variable.unpacked if variable.unpacked.dtype == np.float32 else variable
        write_variable(job, lossy.get(variable.path, variable), variable.path in lossy)
    for path, attributes in tree.groups.items():
        zarr.open_group(job.output, path=path, mode="a").attrs.update(plain(attributes))
    # One document spares a reader on IPFS from listing folders.
    with suppress_warnings("Consolidated metadata|The data type|Numcodecs codecs"):
        zarr.consolidate_metadata(job.output)


def write_variable(job: Job, variable: Variable, lossy: bool) -> None:
    plan = None
    if lossy:
        variable, plan = surveyed(job, variable)
    folder, attributes = job.output / variable.path, plain(variable.attributes)
    if (fill := variable.attributes.get("_FillValue")) is not None:
        coder = library("xarray.backends.zarr", "convert").FillValueCoder
        dtype = np.dtype(str) if variable.dtype.kind == "O" else variable.dtype
        attributes["_FillValue"] = coder.encode(np.ravel(fill).tolist()[0], dtype)

    def write(chunks: Chunks, shards: Chunks | None = None) -> int:
        job.meter.begin(f"Writing {variable.path}", variable.nbytes)
        shutil.rmtree(folder, ignore_errors=True)
        encoding, unit = (
            Encoding(variable.dtype, chunks, shards, job.settings, plan),
            shards or chunks,
        )
        encoding.create(
            folder, variable.shape, dimension_names=variable.dimensions, attributes=attributes
        )
        largest, quality = 0, Quality()
        sized = (((box, values.nbytes), values) for box, values in pieces(variable, unit))
        for (box, size), (data, found) in job.workers.map(encoding, sized):
            file = folder.joinpath("c", *map(str, map(floordiv, (s.start for s in box), unit)))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
            largest, quality = max(largest, len(data)), quality + found
            if plan:
                plan.check(variable.path, found)
            job.meter.add(size)
        if plan:
            job.qualities[variable.path] = quality
        return largest

    def encoded_bytes(values: NDArray[Any]) -> int:
        return len(Encoding(variable.dtype, values.shape, None, job.settings, plan)(values)[0])

    if job.optimize is not None:
        write_as_blocks(job, variable, encoded_bytes, write, lossy)
    else:
        chunks = planned_chunks(job, variable, lossy)
        write(chunks, None if lossy else _shards(job, variable, chunks))


def _shards(job: Job, variable: Variable, chunks: Chunks) -> Chunks | None:
    if (given := job.settings.chunks_per_shard).keys() & set(variable.dimensions):
        shards = tuple(map(mul, chunks, (given.get(name, 1) for name in variable.dimensions)))
    else:
        shards = grown(chunks, variable.shape, 2 * BLOCK_BYTES // variable.dtype.itemsize)
    return None if shards == chunks else shards
