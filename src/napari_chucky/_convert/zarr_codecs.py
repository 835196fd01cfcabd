"""Zarr's standard codecs, for what the streaming writer does not store: variables, and SPERR."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec

from napari_chucky._convert.boxes import padded, whole
from napari_chucky._convert.lossy import Lossy
from napari_chucky._convert.quality import Quality
from napari_chucky._extras import library
from napari_chucky._suppression import suppress_warnings
from napari_chucky._writer.documents import Document
from napari_chucky._writer.settings import Settings

STEPS_IN_A_BOUND = 64


def check_sperr_in_zarr() -> None:
    if sys.version_info < (3, 12):
        raise RuntimeError(
            "SPERR in Zarr needs Python 3.12 or later, for its codecs. "
            "Use a newer Python, or write HDF5 by ending the output in .h5."
        )
    library("imagecodecs.zarr", "convert")
    library("cast_value_rs", "convert")


@dataclass(frozen=True)
class Encoding:
    """Picklable. Called with the values of one file of the array, it returns that file."""

    dtype: np.dtype[Any]
    chunks: tuple[int, ...]
    shards: tuple[int, ...] | None
    settings: Settings
    lossy: Lossy | None = None

    # netCDF's characters have no other type in Zarr.
    @suppress_warnings(r"The data type \(NullTerminatedBytes")
    def create(self, store: Any, shape: tuple[int, ...], **options: Any) -> Any:
        kind = self.dtype.kind
        blank = self.lossy.blank if self.lossy else None
        return zarr.create_array(
            store,
            shape=shape,
            dtype=str if kind == "O" else self.dtype,
            chunks=self.chunks,
            shards=self.shards,
            fill_value=blank,
            config={"write_empty_chunks": True},
            **(_sperr(self.dtype, self.lossy) if self.lossy else _lossless(self.settings)),
            **options,
        )

    def __call__(self, values: NDArray[Any]) -> tuple[bytes, Quality]:
        files: dict[str, Any] = {}
        array = self.create(files, self.shards or self.chunks)
        if self.lossy:
            array[...] = padded(values, self.chunks)
            quality = Quality.of(values, array[whole(values.shape)])
        else:
            array[whole(values.shape)], quality = values, Quality()
        (data,) = (buffer for key, buffer in files.items() if key != "zarr.json")
        return data.to_bytes(), quality


def _codec(name: str, **configuration: object) -> Document:
    return {"name": name, "configuration": configuration}


def _lossless(settings: Settings) -> dict[str, Any]:
    codecs: list[Any] = []
    if settings.blosc:
        shuffle: Any = {"none": "noshuffle", "byte": "shuffle", "bit": "bitshuffle"}
        name: Any = settings.compressor
        codecs.append(
            BloscCodec(
                cname=name,
                clevel=settings.level,
                shuffle=shuffle[settings.shuffle],
                blocksize=settings.block_bytes or 0,
            )
        )
    elif settings.codec == "zstd":
        codecs.append(_codec("zstd", level=settings.level, checksum=False))
    elif settings.codec == "lz4":
        codecs.append(_codec("numcodecs.lz4"))
    return {"compressors": codecs + [{"name": "crc32c"}] * settings.checksum}


def _sperr(dtype: np.dtype[Any], lossy: Lossy) -> dict[str, Any]:
    mode, level = lossy.sperr.mode, lossy.sperr.quality
    if lossy.blank is not None:
        filters, mode, level = _around_missing(dtype, lossy, lossy.blank)
    else:
        wide = "float32" if dtype.itemsize <= 2 else "float64"
        cast = _codec("cast_value", data_type=wide, out_of_range="clamp")
        filters = [] if dtype in (np.float32, np.float64) else [cast]
        if mode == "pwe":  # whole numbers round back, so they have almost half a step to spare
            level = lossy.tolerance(level, dtype) if dtype.kind == "f" else int(level) + 0.49
    serializer = _codec("imagecodecs_sperr", mode=mode, level=level, header=True, numthreads=1)
    return {"filters": filters, "serializer": serializer, "compressors": [{"name": "crc32c"}]}


def _around_missing(
    dtype: np.dtype[Any], lossy: Lossy, blank: float
) -> tuple[list[Document], str, float]:
    """Zarr's SPERR has no mask, so the values become counts of a small step, and 0 is missing.

    Real values start `gap` above 0, and 0 is encoded as `-gap`. SPERR moves neither by as much,
    so on the way back a clamp to unsigned numbers returns exactly the missing ones to 0.
    """
    mode, level = lossy.sperr.mode, lossy.sperr.quality
    span = lossy.high - lossy.low or lossy.magnitude or 1.0
    if mode == "bpp":  # which bounds no error, so only the check afterwards can tell
        gap, step = 1 << 24, span / (1 << 24)
    else:
        # No error above this one can bring the PSNR below its target.
        bound = level if mode == "pwe" else span * 10 ** (-level / 20)
        gap, step = STEPS_IN_A_BOUND, lossy.tolerance(bound, dtype) / STEPS_IN_A_BOUND
        mode, level = "pwe", gap - 1.25
    zero = lossy.low - gap * step
    mark = (
        blank
        if math.isfinite(blank)
        else {"nan": "NaN", "inf": "Infinity"}.get(str(blank), "-Infinity")
    )
    filters = [
        _codec(
            "cast_value",
            data_type="float64",
            scalar_map={"encode": [[mark, zero]], "decode": [[zero, mark]]},
        ),
        _codec("scale_offset", offset=zero, scale=1 / step),
        _codec("cast_value", data_type="uint64"),
        _codec(
            "cast_value",
            data_type="float64",
            out_of_range="clamp",
            scalar_map={"encode": [[0, -gap]]},
        ),
    ]
    return filters, mode, level
