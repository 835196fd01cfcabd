"""Find TIFFs and recordings that hold the same frames, whatever their codec."""

from __future__ import annotations

import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import TiffFile

from napari_chucky._archive.matching import scratch_database
from napari_chucky._archive.policy import Progress
from napari_chucky._archive.survey import File
from napari_chucky._sources.tiff_planes import Planes
from napari_chucky._store.formats import TIFF_SIGNATURES, ZARR_DOCUMENTS
from napari_chucky._store.levels import Levels
from napari_chucky._store.opening import our_attribute
from napari_chucky._writer.group import member_names

Frames = Iterator[NDArray[Any]]

SLAB_BYTES = 256 << 20


def match_frames(
    files: list[File], skipped: dict[Path, str], progress: Progress
) -> list[dict[str, Any]]:
    """One item for each image asked about. Those that cannot be decoded go into `skipped`."""
    images = list(_images(files))
    sizes: Counter[Path] = Counter()
    for file in files:
        sizes[file.store or file.path] += file.size
    done, total = 0, sum(sizes[path] for path, _, _ in images)
    decoded = []
    with scratch_database() as db:
        db.execute("CREATE TABLE frame (image INTEGER, digest BLOB)")
        for number, (path, _, read) in enumerate(images):
            try:
                for frame in read(path):
                    db.execute("INSERT INTO frame VALUES (?, ?)", (number, _digest(frame)))
                    progress(done, total)
                decoded.append(number)
            except sqlite3.Error:
                raise
            except Exception as error:  # a damaged file trips its reader in many different ways
                cause = str(error).rstrip(".")
                remedy = " (pip install imagecodecs)" if "imagecodecs" in cause else ""
                skipped[path] = f"its frames were not compared: {cause}{remedy}"
                db.execute("DELETE FROM frame WHERE image = ?", [number])
            done += sizes[path]
        db.execute("CREATE INDEX by_image ON frame (image)")
        db.execute("CREATE TABLE held AS SELECT DISTINCT digest, image FROM frame")
        db.execute("CREATE INDEX by_digest ON held (digest, image)")
        paths = [str(path) for path, _, _ in images]
        return [_matches(db, number, paths) for number in decoded if images[number][1]]


def _matches(db: sqlite3.Connection, image: int, paths: list[str]) -> dict[str, Any]:
    others = "held.digest = frame.digest AND held.image != frame.image"
    [[frames, constant, found]] = db.execute(
        f"SELECT count(digest), count(*) - count(digest), "
        f"total(EXISTS (SELECT 1 FROM held WHERE {others})) FROM frame WHERE image = ?",
        [image],
    )
    matches = db.execute(
        f"SELECT held.image, count(*) FROM frame CROSS JOIN held ON {others} "
        "WHERE frame.image = ? GROUP BY 1 ORDER BY 2 DESC, 1",
        [image],
    )
    return {
        "path": paths[image],
        "frames": frames,
        "constant_frames": constant,
        "frames_found": int(found),
        "matches": [{"path": paths[other], "frames": count} for other, count in matches],
    }


def _images(files: list[File]) -> Iterator[tuple[Path, bool, Callable[[Path], Frames]]]:
    """A store is known by its top document, so one made of links is the store that they lead to."""
    stores = set()
    for file in files:
        if file.path.parent == file.store and file.path.name in ZARR_DOCUMENTS:
            if file.store not in stores:
                stores.add(file.store)
                yield file.path.parent, file.asked, _recording_frames
            continue
        with suppress(FileNotFoundError), file.path.open("rb") as stream:
            if stream.read(4) in TIFF_SIGNATURES:
                yield file.path, file.asked, _tiff_frames


def _digest(frame: NDArray[Any]) -> bytes | None:
    """None for a frame of one value, such as a dropped one: those are alike in any two images."""
    plain = np.ascontiguousarray(frame, frame.dtype.newbyteorder("<"))
    pixels = plain.reshape(-1).view(np.uint8)
    if np.array_equal(pixels[plain.itemsize :], pixels[: -plain.itemsize]):
        return None
    digest = sha256(f"{plain.dtype.str} {plain.shape}".encode())
    digest.update(pixels.data)
    return digest.digest()


def _tiff_frames(path: Path) -> Frames:
    with TiffFile(path) as tiff:
        # Their metadata lists the planes of a whole set of files, which would all match each other.
        of_a_set = tiff.is_ome or tiff.is_micromanager or tiff.is_ndtiff
    flags: dict[str, Any] = dict.fromkeys(["is_ome", "is_mmstack", "is_ndtiff", "is_imagej"], False)
    with TiffFile(path, **(flags if of_a_set else {})) as tiff:
        for series in range(max(len(tiff.series), 1)):
            planes = Planes(tiff, series)
            for index in range(len(planes)):
                yield from np.moveaxis(np.atleast_3d(planes.read(index)), -1, 0)


def _recording_frames(store: Path) -> Frames:
    if not (document := store / "zarr.json").exists():
        raise ValueError("it is not Zarr version 3")
    if (members := member_names(store)) is not None:
        for name in members:
            yield from _recording_frames(store / name)
        return
    attributes = json.loads(document.read_bytes()).get("attributes", {})
    for group in our_attribute(attributes).get("images") or [""]:
        if ".." in Path(group).parts or Path(group).anchor:
            raise ValueError(f"its image {group} lies outside it")
        yield from _level_frames(Levels.open((store / group).absolute()))


def _level_frames(levels: Levels) -> Frames:
    """Full resolution, read a chunk deep where that fits in memory, so each is decoded once."""
    names, shape = [axis.name for axis in levels.axes], levels.shapes[0]
    last = len(shape) - 1
    plane = [names.index(name) for name in "yx"] if {"y", "x"} <= {*names} else [last - 1, last]
    steps = [max(size, 1) for size in shape]
    room = SLAB_BYTES // (prod(steps[axis] for axis in plane) * levels.dtype.itemsize)
    for axis in {*range(len(shape))} - {*plane}:
        steps[axis] = max(1, min(levels.arrays[0].chunks[axis], room))
        room //= steps[axis]
    for corner in product(*map(range, [0] * len(shape), shape, steps)):
        key = tuple(slice(at, at + step) for at, step in zip(corner, steps, strict=True))
        slab = np.moveaxis(levels.read(0, key), plane, [-2, -1])
        for index in np.ndindex(slab.shape[:-2]):
            yield slab[index]
