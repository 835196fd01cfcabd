"""A TIFF file replayed as a camera."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, cycle, repeat
from time import time

from tifffile import TiffFile

from napari_chucky._limits import LimitError, describe_memory_error
from napari_chucky._paths import expanded
from napari_chucky._sources.base import ENTRY_BYTES, Description, Frame
from napari_chucky._sources.pacing import checked_rate, frame_numbers, time_axis
from napari_chucky._sources.tiff_metadata import described_axes
from napari_chucky._sources.tiff_planes import Planes

CACHE_BYTES = 128 << 20


class TiffReplay:
    """Delivers a file's planes round and round, `fps` times a second or as fast as they are taken.

    A recorder with no limit takes one pass. Channels, z and positions keep axes of their own.
    `series` picks one image of a file that holds several.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, fps: float | None = None, series: int | None = None
    ) -> None:
        self._path = expanded(path)
        self._fps = checked_rate(fps)
        self._series = series
        self._parsed: list[tuple[object, TiffFile, Planes]] = []
        if not self._path.is_file():
            problem = "is a folder" if self._path.is_dir() else "does not exist"
            raise FileNotFoundError(
                f"{self._path} {problem}. Give the path of a TIFF or video file, or 'demo'."
            )
        with self._open() as (tiff, planes):
            dtype = planes.read(0).dtype  # a codec that is missing shows now, not in the run
            t, *inner = described_axes(tiff, planes)
        if t.scale is None:
            t = time_axis(self._fps, math.prod(planes.sizes.values()))
        self._description = Description(
            self._path.name,
            [t, *inner],
            dtype,
            frame_rate=self._fps,
            can_wait=True,
            default_frames=len(planes),
            files=[self._path.absolute()],
        )

    def describe(self) -> Description:
        return self._description

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        with self._open() as (_, planes):
            small = len(planes) * max(self._description.frame_bytes, ENTRY_BYTES) <= CACHE_BYTES
            # One pass needs no memory. From the second on, a small file is not decoded again.
            again = (
                cycle(planes) if small or len(planes) == 1 else chain.from_iterable(repeat(planes))
            )
            numbers = frame_numbers(self._fps, stop)
            for number, pixels in zip(numbers, chain(planes, again), strict=False):
                yield Frame(pixels, time(), number)

    def _take_parsed(self, version: object) -> tuple[TiffFile, Planes] | None:
        """Finding thousands of pages takes seconds, which the first frame should not wait for."""
        with suppress(IndexError):
            parsed_version, tiff, planes = self._parsed.pop()
            if parsed_version == version:
                tiff.filehandle.open()
                return tiff, planes
        return None

    @contextmanager
    def _open(self) -> Iterator[tuple[TiffFile, Planes]]:
        try:
            status = self._path.stat()
            version = status.st_size, status.st_mtime_ns
            parsed = self._take_parsed(version)
            with parsed[0] if parsed else TiffFile(self._path) as tiff:
                planes = parsed[1] if parsed else Planes(tiff, self._series)
                several_files = "FileName" in (tiff.ome_metadata or "") or tiff.is_micromanager
                reusable = not (several_files or tiff.is_ndtiff)
                yield tiff, planes
            if reusable:
                self._parsed = [(version, tiff, planes)]
        except (OSError, LimitError):
            raise
        except MemoryError as error:
            raise LimitError(describe_memory_error(self._path, error)) from error
        except Exception as error:  # a damaged file trips tifffile in many different ways
            cause = str(error).rstrip(".")
            if "imagecodecs" in cause:
                remedy = "Install its codec with: pip install imagecodecs"
            elif isinstance(error, LookupError) and "series" in cause:
                remedy = "Choose one by its number, with series= or --series."
            else:
                remedy = "Check that it is a complete TIFF file."
            raise ValueError(f"Cannot replay {self._path}: {cause}. {remedy}") from error
