"""An image as OME-TIFF, with a series for each position."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator
from math import inf, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import TiffWriter

from napari_chucky._convert.blocks import frame_blocks
from napari_chucky._convert.boxes import whole
from napari_chucky._convert.data import Image
from napari_chucky._convert.deflate import deflate_level, deflated
from napari_chucky._convert.job import Job
from napari_chucky._convert.units import in_unit
from napari_chucky._store.formats import EXPORT_ATTRIBUTE
from napari_chucky._writer import chunking
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.sizes import ceil_div
from napari_chucky._writer.workers import batches

log = logging.getLogger("napari_chucky")

CLASSIC_TIFF_BYTES = 3 << 30  # of its 4 GiB; tags, and noise that does not compress, take room
PAGE_TAG_BYTES = 1024
STRIP_BYTES = 256 << 10
JOB_BYTES = 2 << 20
_WIDER = {"bool": "uint8", "float16": "float32"}


def write_image(job: Job, image: Image) -> None:
    dtype = np.dtype(_WIDER.get(image.dtype.name, image.dtype))
    if dtype.kind not in "uif" or (dtype.kind != "f" and dtype.itemsize > 4):
        raise ValueError(f"OME-TIFF has no {dtype} pixels. Convert to .ome.zarr or .h5 instead.")
    letters = _letters(image)
    image = image.ordered([axis.name for axis in letters.values()])
    position, rgb = letters.pop("P", None), "S" in letters
    pages = prod(image.shape[: -2 - rgb])
    big = prod(image.shape) * dtype.itemsize + pages * PAGE_TAG_BYTES > CLASSIC_TIFF_BYTES
    level, frame = deflate_level(job.settings), image.shape[-2 - rgb :]
    row_bytes = prod(frame[1:]) * dtype.itemsize
    rows = min(ceil_div(STRIP_BYTES, row_bytes), frame[0])
    options: dict[str, Any] = {"compression": "zlib", "rowsperstrip": rows} if level else {}
    job.meter.begin("Writing", image.nbytes)

    def planes(series: Image) -> Iterator[NDArray[Any]]:
        first = len(series.axes) - len(frame)
        for _, block in frame_blocks(series.as_variable(""), first, whole(series.shape)):
            job.meter.add(block.nbytes)
            yield from block.astype(dtype, "C", copy=False).reshape(-1, *frame)

    def strips(series: Image) -> Iterator[bytes]:
        cut = (plane[at : at + rows] for plane in planes(series) for at in range(0, frame[0], rows))
        count = ceil_div(JOB_BYTES, rows * row_bytes)
        jobs = enumerate(batches(cut, count))
        for _, some in job.workers.map(lambda batch: [deflated(s, level) for s in batch], jobs):
            yield from some

    per_centimeter = [10_000 / (in_unit(letters[name], "micrometer") or inf) for name in "XY"]
    if all(0 < count < 1 << 32 for count in per_centimeter):  # for ImageJ without Bio-Formats
        options |= {"resolution": per_centimeter, "resolutionunit": "centimeter"}
    with TiffWriter(job.output, bigtiff=big, ome=True) as tiff:
        for index in range(position.size or 0 if position else 1):
            series = image.at(index) if position else image
            metadata = {"axes": "".join(letters), "Name": job.name, **_calibration(letters)}
            if image.metadata and not index:
                metadata["Description"] = json.dumps({EXPORT_ATTRIBUTE: image.metadata})
            if position:
                metadata |= _place(position, index, prod(series.shape[: -2 - rgb]))
            tiff.write(
                strips(series) if level else planes(series),
                shape=series.shape,
                dtype=dtype,
                photometric="rgb" if rgb else "minisblack",
                metadata=metadata,
                **options,
            )


def _letters(image: Image) -> dict[str, Axis]:
    """Each axis under OME's letter for it, in the order to write them."""
    plane = [image.axes[i] for i in chunking.image_axes(image.axes)]
    found = dict(zip("YX", sorted(plane, key=lambda axis: axis.name.lower() == "x"), strict=False))
    wanted = {"position": "P", "time": "T", "channel": "C", "space": "Z", "other": "ZTC"}
    for axis in sorted(image.axes, key=lambda axis: axis.kind == "other"):
        if axis not in plane:
            free = [letter for letter in wanted[str(axis.kind)] if letter not in found]
            if not free:
                raise ValueError(
                    f"OME-TIFF has no place for the axis {axis.name!r} beside p, t, c, z, y and x. "
                    "Convert to .ome.zarr or .h5 instead."
                )
            found[free[0]] = axis
            if axis.kind == "other":
                log.warning("OME-TIFF has no axis %r, so it is written as %s.", axis.name, free[0])
    if "C" in found and found["C"].labels == ("red", "green", "blue") and image.dtype == np.uint8:
        found["S"] = found.pop("C")
    return {letter: found[letter] for letter in "PTCZYXS" if letter in found}


def _calibration(letters: dict[str, Axis]) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    for letter, axis in letters.items():
        if letter in "ZYX" and (size := in_unit(axis, "micrometer")):
            metadata |= {f"PhysicalSize{letter}": size, f"PhysicalSize{letter}Unit": "µm"}
        elif letter == "T" and (interval := in_unit(axis, "second")):
            metadata |= {"TimeIncrement": interval, "TimeIncrementUnit": "s"}
        elif letter == "C":
            colors = [
                int.from_bytes(bytes.fromhex(f"{c}FF"), signed=True) for c in axis.colors or ()
            ]
            channels = {"Name": list(axis.labels or ()), "Color": colors}
            metadata["Channel"] = {key: values for key, values in channels.items() if values}
    return metadata


def _place(position: Axis, index: int, planes: int) -> dict[str, Any]:
    name = position.labels[index] if position.labels else f"Position {index}"
    if position.wells and not position.labels:
        name = f"{position.wells[index]}, {name}"
    plane: dict[str, Any] = {}
    for letter, value in (position.coordinates[index] if position.coordinates else {}).items():
        key = f"Position{letter.upper()}"
        plane |= {key: [value] * planes, f"{key}Unit": ["µm"] * planes}
    return {"Name": name} | ({"Plane": plane} if plane else {})
