"""Keeps a recording from running into a full disk."""

from __future__ import annotations

import math
import shutil
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from napari_chucky._recorder.job import Job
from napari_chucky._writer.errors import WriteError
from napari_chucky._writer.sharding import DENSE_SHARD_BYTES
from napari_chucky._writer.sinks.filesystem import has_sparse_files
from napari_chucky._writer.sinks.places import Place, files_in
from napari_chucky._writer.sinks.s3_path import S3Path
from napari_chucky._writer.sizes import format_bytes

CLOSING_BYTES = 8 << 20  # metadata, the per-frame table and the file system's own needs
DOCUMENT_BYTES = 128 << 10
NEARLY_FULL_BYTES = 1 << 30
BEST_RATIO = 100  # far beyond what a sensor's noise allows
SAMPLE_TIME_POINTS = 4096  # enough to spread the cost of shard indexes and partial chunks


def free_bytes(path: Place) -> int:
    """On the disk that holds `path`, or that will. A bucket never fills."""
    if isinstance(path, S3Path):
        return sys.maxsize
    return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free


def check_run_fits(path: Place, job: Job, frames: int | None, *, overwrite: bool) -> None:
    """Refuse a run that has no chance. One that only might not fit is stopped in time."""
    pixel_bytes = (frames or 1) * job.frame_bytes
    compressed = job.layout.settings.codec != "none"
    needed = _closing_bytes(job) + pixel_bytes // (BEST_RATIO if compressed else 1)
    if job.max_bytes is not None:
        if job.max_bytes < (least := _uncounted_bytes(job) + 2 * job.frame_bytes):
            raise ValueError(
                f"A size of {format_bytes(job.max_bytes)} may not hold even one frame. "
                f"Allow at least {format_bytes(least)}."
            )
        needed = min(needed, _closing_bytes(job) + job.max_bytes)
    free = free_bytes(path)
    if needed > free and overwrite:
        free += sum(size for _, size in files_in(path))
    if needed > free:
        many = frames is not None and frames > 1
        what = f"{frames:,} frames ({format_bytes(pixel_bytes)})" if many else "A recording"
        raise WriteError(
            f"{what} cannot fit in the {format_bytes(free)} that is free at {path}"
            f"{', even compressed' if compressed and many else ''}. "
            f"{'Record fewer frames, free' if many else 'Free'} some space, or choose another disk."
        )


class DiskRoom:
    """How many frames the disk is sure to hold, even if they do not compress.

    `max_bytes` is a smaller disk, which the user has asked to fill.
    """

    def __init__(self, path: Place, job: Job) -> None:
        self._path = path
        self._closing_bytes = _closing_bytes(job)
        images = SAMPLE_TIME_POINTS * job.frames_per_time_point * job.images_per_frame
        images = min(images, job.layout.frame_limit or images)
        self._growth = job.layout.stored_bytes_at_most(images) / (images * job.layout.frame_bytes)
        self._frame_bytes = job.frame_bytes
        self._max_bytes = (job.max_bytes or math.inf) - _uncounted_bytes(job)
        self._free_bytes = 0
        self.limited_by_size = False
        self.frames = math.inf
        """Counted from the start of the run."""

    def measure(self, frames_taken: int, unwritten_bytes: float, written_bytes: int) -> None:
        try:
            self._free_bytes = free_bytes(self._path)
        except OSError:
            return  # a share that hiccups; if it is really gone, the writer says so
        on_disk, allowed = self._free_bytes - self._closing_bytes, self._max_bytes - written_bytes
        if on_disk < NEARLY_FULL_BYTES:
            on_disk -= self._reserved_bytes
        self.limited_by_size = allowed < on_disk
        pixel_bytes = min(on_disk, allowed) / self._growth - unwritten_bytes
        self.frames = frames_taken + pixel_bytes // self._frame_bytes

    @cached_property
    def _reserved_bytes(self) -> int:
        """Without sparse files, a commit takes the room of a whole shard at every level."""
        with suppress(OSError):
            if isinstance(self._path, Path) and not has_sparse_files(self._path.parent):
                return DENSE_SHARD_BYTES * 5 // 2
        return 0

    def error(self) -> WriteError:
        return WriteError(
            f"Stopped before the disk fills: {format_bytes(self._free_bytes)} was left at "
            f"{self._path}. Every frame so far is saved. Free some space and resume, "
            "or choose another disk."
        )


def _uncounted_bytes(job: Job) -> int:
    """What a store holds beyond the chunks that the writer counts as it goes."""
    return _closing_bytes(job) - CLOSING_BYTES + DOCUMENT_BYTES + (job.max_bytes or 0) // 200


def _closing_bytes(job: Job) -> int:
    """A close in the middle of a chunk stores the whole chunk, at every level."""
    return CLOSING_BYTES + min(job.layout.stored_bytes_at_most(1), job.layout.memory_bytes)
