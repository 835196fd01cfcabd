"""Finds and reads the planes of a TIFF file, one at a time."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import TiffFile, TiffPageSeries

from napari_chucky._limits import LimitError, check_declared_bytes
from napari_chucky._writer.sizes import format_shape

_NAMES = {"T": "t", "Z": "z", "C": "c", "R": "p"}  # from tifffile's codes

_DESCRIPTION = 270
RUN_BYTES = 256 << 10  # of small pages that lie together, read in one call
MAX_UNBACKED_PLANES = 1_000_000
MIN_BYTES_PER_PLANE = 16


class Planes:
    """The planes of an open file, with time as the slowest axis. Colour samples come last."""

    def __init__(self, tiff: TiffFile, series: int | None) -> None:
        self._tiff = tiff
        _check_description(tiff)
        _check_ome_plane_count(tiff)
        self._series = _chosen_series(tiff, series)
        self.series_index = series or 0
        first = self._series[0]
        self.page = first.keyframe
        separate, self._depth, height, width, interleaved = self.page.shaped
        samples = separate * interleaved
        self.shape = (height, width, samples) if samples > 1 else (height, width)
        self._per_series = first.size // math.prod(self.shape)
        _check_whole(tiff, self._series[-1])
        check_declared_bytes(Path(self.page.parent.filehandle.path), self.page.nbytes)

        codes = ["R" if first.kind == "ome" else "I", *first.axes]
        outer = _outer_axes(codes, (len(self._series), *first.shape), len(self))
        # ImageJ calls the planes of any plain stack slices, so only a spacing makes them z.
        if first.kind == "imagej" and [code for code, _ in outer] == ["Z"]:
            imagej = tiff.imagej_metadata or {}
            if "spacing" not in imagej and not imagej.get("hyperstack"):
                outer = [("T", len(self))]
        time_at = _time_axis([code for code, _ in outer])
        order = np.arange(len(self)).reshape([size for _, size in outer])
        if time_at is not None:
            order = np.moveaxis(order, time_at, 0)
            del outer[time_at]
        self._order = order.ravel()
        self._whole_pages = separate == self._depth == 1
        self._in_file_order = not time_at
        self._volume: tuple[tuple[int, int], NDArray[Any]] | None = None
        self.sizes: dict[str, int] = {}
        """The axes between time and the plane, slowest first."""
        taken = {"t", "c"} if samples > 1 else {"t"}
        for position, (code, size) in enumerate(outer):
            name = _NAMES.get(code, "t")
            self.sizes[f"dim{position}" if name in taken or name in self.sizes else name] = size

    def __len__(self) -> int:
        return len(self._series) * self._per_series

    def __iter__(self) -> Iterator[NDArray[Any]]:
        """Quicker than reading them one by one."""
        if not (self._whole_pages and self._in_file_order):
            yield from map(self.read, range(len(self)))
            return
        for series in self._series:
            step = max(RUN_BYTES // self.page.nbytes, 1) if series.dataoffset is not None else 1
            for first in range(0, self._per_series, step):
                count = min(step, self._per_series - first)
                pages = self._read_pages(series, first, count, threads=None)
                yield from pages.reshape(count, *self.shape)

    def read(self, index: int) -> NDArray[Any]:
        which, plane = divmod(int(self._order[index]), self._per_series)
        page_index, depth = divmod(plane, self._depth)
        if self._volume and self._volume[0] == (which, page_index):
            pixels = self._volume[1]
        else:
            pixels = self._read_pages(self._series[which], page_index)
            if self._depth > 1:  # or each of its planes would decode all of it
                self._volume = (which, page_index), pixels
        return np.moveaxis(pixels.reshape(self.page.shaped)[:, depth], 0, -1).reshape(self.shape)

    def _read_pages(
        self, series: TiffPageSeries, index: int, count: int = 1, threads: int | None = 1
    ) -> NDArray[Any]:
        """Several only where they lie one after another, as they are."""
        if series.dataoffset is not None:
            # ImageJ's files over 4 GB list only their first page, so go by position.
            file = series.parent.filehandle if series.parent else self._tiff.filehandle
            file.seek(series.dataoffset + index * self.page.nbytes)
            return file.read_array(self._tiff.byteorder + series.dtype.char, count * self.page.size)
        page = series[index]
        if page is None:
            raise ValueError(f"plane {index} is missing")
        return page.asarray(maxworkers=threads)


def _chosen_series(tiff: TiffFile, index: int | None) -> list[TiffPageSeries]:
    if index is None and _saved_plane_by_plane(tiff):
        # tifffile would make a series of each, and compare every one with every other.
        vars(tiff)["is_shaped"] = False
    found = tiff.series
    if not found:
        raise ValueError("it holds no image")
    if index is not None and 0 <= index < len(found):
        return [found[index]]
    if index is None and len({(series.shape, series.dtype) for series in found}) == 1:
        return list(found)
    listed = ", ".join(
        f"{number} ({format_shape(series.shape)} {series.dtype})"
        for number, series in enumerate(found[:8])
    )
    problem = "its series differ" if index is None else f"it has no series {index}"
    raise LookupError(f"{problem}. It holds {listed}{', …' if len(found) > 8 else ''}")


def _saved_plane_by_plane(tiff: TiffFile) -> bool:
    def is_one_plane(page: Any) -> bool:
        text = getattr(page, "shaped_description", None)
        return bool(text) and "truncated" not in str(text) and page.hash == tiff.pages.first.hash

    return bool(tiff.pages) and all(map(is_one_plane, tiff.pages)) and len(tiff.pages) > 1


def _outer_axes(codes: list[str], shape: tuple[int, ...], planes: int) -> list[tuple[str, int]]:
    """The leading axes that count the planes, without those of size 1."""
    outer: list[tuple[str, int]] = []
    for code, size in zip(codes, shape, strict=True):
        if size > 1 and code != "S" and math.prod(size for _, size in outer) < planes:
            outer.append((code, size))
    return outer


def _time_axis(codes: list[str]) -> int | None:
    """The axis named time or, failing that, the first one with no meaning of its own."""
    if "T" in codes:
        return codes.index("T")
    return next((position for position, code in enumerate(codes) if code in "IQ"), None)


def _check_description(tiff: TiffFile) -> None:
    """OME's XML comes last. If it is cut off, tifffile drops the tag and sees a plain stack."""
    if not tiff.pages or _DESCRIPTION in tiff.pages.first.tags:
        return
    file, form = tiff.filehandle, tiff.tiff
    file.seek(tiff.pages.first.offset)
    (count,) = struct.unpack(form.tagnoformat, file.read(form.tagnosize))
    code = struct.pack(f"{tiff.byteorder}H", _DESCRIPTION)
    if any(file.read(form.tagsize).startswith(code) for _ in range(count)):
        raise ValueError(f"it is cut short at {file.size:,} bytes, inside its description")


def _check_ome_plane_count(tiff: TiffFile) -> None:
    """tifffile builds a list of all the planes that the XML declares, whether or not they exist."""
    if not tiff.pages or not (xml := tiff.ome_metadata):
        return
    pixel_count = sum(
        math.prod(map(int, re.findall(r"""\bSize[XYZCT]\s*=\s*["'](\d+)""", element)))
        for element in re.findall(r"<(?:\w+:)?Pixels\b[^<>]*", xml)
    )
    file, plane_count = tiff.filehandle, pixel_count // max(tiff.pages.first.size, 1)
    if plane_count > (limit := max(MAX_UNBACKED_PLANES, file.size // MIN_BYTES_PER_PLANE)):
        raise LimitError(
            f"{file.path} declares {plane_count:,} planes, and the limit for a file of its size "
            f"is {limit:,}. Correct the sizes in its OME-XML, or copy it again from the original."
        )


def _check_whole(tiff: TiffFile, last: TiffPageSeries) -> None:
    """tifffile reads what is left of a file that was cut short, and only logs it."""
    file = tiff.filehandle
    if last.dataoffset is not None:
        whole = last.parent is not tiff or last.dataoffset + last.nbytes <= file.size
    else:
        page = tiff.pages[-1]
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        whole = max(ends, default=0) <= file.size
    if last.kind in ("generic", "uniform", "shaped"):
        file.seek(tiff.pages.next_page_offset or 0)
        whole &= file.read(tiff.tiff.offsetsize) == bytes(tiff.tiff.offsetsize)
        listed = (tiff.imagej_metadata or {}).get("images", 0)
        whole &= listed <= len(tiff.pages)
    if not whole:
        raise ValueError(f"it is cut short at {file.size:,} bytes")
