"""What a recording holds, from its metadata alone."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from random import Random
from typing import Any

import numpy as np

from napari_chucky._store.opening import StoredExport, read_store
from napari_chucky._store.ranges import Ranges, merged, ranges_of
from napari_chucky._writer.frame_table import CHUNK_FRAMES, DROPPED, GROUP
from napari_chucky._writer.group import member_names
from napari_chucky._writer.parts import describe_parts
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sinks.places import GivenPath, Place, files_in, locate
from napari_chucky._writer.sinks.s3_path import S3Path
from napari_chucky._writer.stored import column_chunks, read_column_chunk

COUNTED_IMAGES = 96
SAMPLED_IMAGES = 32


@dataclass(frozen=True)
class Info:
    """What `info` returns."""

    complete: bool
    """Whether the writer closed the store. If not, it is still being written, or was killed."""
    frames: int
    """Committed frames, skipped and dropped ones included."""
    dropped: int
    dropped_ranges: list[list[int]]
    """Half-open `[start, stop]` pairs of frame numbers."""
    skipped: int
    shape: list[int]
    """At full resolution, in stored order."""
    dtype: str | None
    levels: int
    axes: list[str]
    settings: dict[str, Any]
    metadata: dict[str, Any]
    stored_bytes: int
    images: list[str] = field(default_factory=list)
    """The group of each stage position that has begun. Positions are first in `shape`."""
    arrays: dict[str, Info] = field(default_factory=dict)
    """The recordings of a store that holds several. The counts above are then their totals."""
    export: bool = False
    """Whether `convert` wrote it with a file for each chunk, so that it cannot be resumed."""
    size_is_exact: bool = True
    """Whether `stored_bytes` counts every file."""
    parts: list[dict[str, Any]] = field(default_factory=list)
    """The `frame_range`, `metadata` and `source` of the first run and of each resume."""

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def info(path: GivenPath, *, exact_size: bool = False) -> Info:
    """Describe a recording (finished, killed or still growing) or an export.

    The size of more than 96 stage positions comes from a sample, unless `exact_size` is set.
    """
    root = locate(path)
    if (names := member_names(root)) is not None:
        return _of_group({name: info(root / name, exact_size=exact_size) for name in names})
    stored = read_store(root)
    progress, layout = stored.progress, stored.layout
    settings = (layout.settings if layout else Settings()).as_dict()
    if isinstance(stored, StoredExport) and stored.sperr:
        settings = {"codec": "sperr", "sperr": stored.sperr, "chunks": settings["chunks"]}
    exact = exact_size or len(stored.images) <= COUNTED_IMAGES or isinstance(root, S3Path)
    return Info(
        complete=progress.complete,
        frames=progress.frames,
        dropped=progress.dropped,
        dropped_ranges=_dropped_ranges(root, progress.frames) if progress.dropped else [],
        skipped=progress.skipped,
        shape=stored.shape,
        dtype=layout.dtype.name if layout else None,
        levels=len(layout.levels) if layout else 0,
        axes=[axis.name for axis in layout.stored_axes] if layout else [],
        settings=settings,
        metadata=stored.metadata,
        stored_bytes=_bytes_in(root) if exact else _estimated_bytes(root, stored.images),
        images=stored.images,
        export=isinstance(stored, StoredExport),
        size_is_exact=exact,
        parts=describe_parts(stored.parts, progress.frames),
    )


def _bytes_in(folder: Place) -> int:
    return sum(size for _, size in files_in(folder))


def _estimated_bytes(root: Place, images: list[str]) -> int:
    """A plate has tens of thousands of files, which take seconds just to list."""
    sample = Random(0).sample(images, SAMPLED_IMAGES)
    each = sum(_bytes_in(root / image) for image in sample) / len(sample)
    return round(each * len(images)) + _bytes_in(root / GROUP)


def _of_group(arrays: dict[str, Info]) -> Info:
    frames, dropped, skipped, size = (
        sum(getattr(each, name) for each in arrays.values())
        for name in ("frames", "dropped", "skipped", "stored_bytes")
    )
    complete = all(each.complete for each in arrays.values())
    totals = Info(complete, frames, dropped, [], skipped, [], None, 0, [], {}, {}, size)
    return replace(
        totals, arrays=arrays, size_is_exact=all(a.size_is_exact for a in arrays.values())
    )


def _dropped_ranges(root: Place, frames: int) -> Ranges:
    ranges = []
    for number in column_chunks(root).get("status", []):
        if (first := number * CHUNK_FRAMES) < frames:
            statuses = read_column_chunk(root, "status", number)[: frames - first]
            ranges += ranges_of(first + np.flatnonzero(statuses == DROPPED))
    return merged(ranges)
