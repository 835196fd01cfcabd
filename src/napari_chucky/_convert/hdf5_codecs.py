"""Chunks encoded away from the HDF5 file, since the library runs one call at a time."""

from __future__ import annotations

import io
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._convert.boxes import padded, whole
from napari_chucky._convert.deflate import deflated
from napari_chucky._convert.hdf5 import hdf5
from napari_chucky._convert.lossy import Lossy
from napari_chucky._convert.quality import Quality, as_type, is_missing
from napari_chucky._convert.sperr import FILTER, encode_cd_value

Encoded = tuple[bytes | None, int, Quality]
"""The chunk, or None to leave it to the fill value; the filters that it skips; its errors."""


@dataclass(frozen=True)
class Deflate:
    """Level 0 is none."""

    dtype: np.dtype[Any]
    chunks: tuple[int, ...]
    level: int

    @property
    def options(self) -> dict[str, Any]:
        gzip = {"compression": "gzip", "compression_opts": self.level, "shuffle": True}
        return {"chunks": self.chunks} | (gzip if self.level else {})

    def __call__(self, values: NDArray[Any]) -> Encoded:
        chunk = padded(values, self.chunks)
        if not self.level:
            return chunk.tobytes(), 0, Quality()
        planes = chunk.view(np.uint8).reshape(-1, self.dtype.itemsize).T
        return deflated(planes, self.level), 0, Quality()


@dataclass(frozen=True)
class SperrFilter:
    source_dtype: np.dtype[Any]
    chunks: tuple[int, ...]
    lossy: Lossy
    fill: float | None
    """What a chunk that is never written reads as."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The filter takes nothing but float32 and float64."""
        return np.promote_types(self.source_dtype, np.float32)

    @property
    def options(self) -> dict[str, Any]:
        sperr, quality = self.lossy.sperr, self.lossy.sperr.quality
        if sperr.mode == "pwe" and self.source_dtype.kind == "f":
            quality = self.lossy.tolerance(quality, self.source_dtype)
        elif sperr.mode == "pwe":  # the bound holds for the floats, and once they are rounded
            quality = self.lossy.tolerance(min(quality, int(quality) + 0.49), self.dtype)
        parameters = encode_cd_value(sperr.mode, quality, sperr.swap), sperr.missing
        return {"chunks": self.chunks, "compression": FILTER, "compression_opts": parameters}

    def __call__(self, values: NDArray[Any]) -> Encoded:
        chunk = padded(values.astype(self.dtype), self.chunks)
        if is_missing(chunk).all():  # which crashes the filter
            if self.fill is not None and np.array_equal(self.fill, chunk.flat[0], equal_nan=True):
                return None, 0, Quality.of(values, values)
        else:
            with suppress(OSError), hdf5().File(io.BytesIO(), "w", rdcc_nbytes=0) as file:
                array = file.create_dataset("chunk", data=chunk, **self.options)
                skipped, data = array.id.read_direct_chunk((0,) * chunk.ndim)
                decoded = array[whole(values.shape)]
                quality = Quality.of(values, decoded)
                if self.source_dtype != self.dtype:  # report the worse of the two ways to read it
                    rounded = Quality.of(values, as_type(decoded, self.source_dtype))
                    quality = replace(quality, max_error=max(quality.max_error, rounded.max_error))
                return data, skipped, quality
        # The filter also gives up on some tiny chunks. HDF5 lets any chunk go without it.
        return chunk.tobytes(), 1, Quality.of(values, values)
