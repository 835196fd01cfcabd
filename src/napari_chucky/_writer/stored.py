"""Read back what a writer stored about itself, trusting none of it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from napari_chucky._writer import checks, frame_table
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.documents import Document, document_key
from napari_chucky._writer.frame_table import CHUNK_FRAMES, Column
from napari_chucky._writer.images import ImagePaths, Images, joined
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.metadata import (
    ATTRIBUTE,
    FORMAT_VERSION,
    SAMPLED_WINDOWS,
    Progress,
    image_shape,
    level_document,
)
from napari_chucky._writer.parts import Part, decode_parts
from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.planner import MAX_CHUNKS_PER_SHARD, plan_on
from napari_chucky._writer.settings import MAX_LEVELS, Settings
from napari_chucky._writer.sharding import with_shards
from napari_chucky._writer.sinks.places import Place, children, read_start
from napari_chucky._writer.sizes import ceil_div, format_bytes

MAX_DOCUMENT_BYTES = 64 << 20
MAX_FRAMES = 1 << 36
MAX_COMMIT_FRAMES = 1 << 26  # how far a coarser level can be ahead of the count


@dataclass(frozen=True)
class StoredRecording:
    progress: Progress
    metadata: dict[str, object]
    layout: Layout | None
    """None if no frame ever came to set the axes."""
    shape: list[int]
    """At full resolution, in stored order. Positions, if there are any, come first."""
    images: list[str]
    """The group of each position that has begun."""
    parts: list[Part] = field(kw_only=True)


@contextmanager
def damage_in(file: Place) -> Iterator[None]:
    """Turn whatever goes wrong in making sense of `file` into one clear error."""
    try:
        yield
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"{file} is damaged: {cause[:300]}. Restore it from a copy.") from error


def read_small_file(file: Place, most_bytes: int) -> bytes:
    if len(data := read_start(file, most_bytes)) > most_bytes:
        raise ValueError(f"at over {format_bytes(most_bytes)} it is far too large")
    return data


def read_document(root: Place, node: str) -> Document:
    file = root / document_key(node)
    try:
        with damage_in(file):
            document = {**json.loads(read_small_file(file, MAX_DOCUMENT_BYTES))}
            json.dumps(document, allow_nan=False)
            return document
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise ValueError(f"{file} is missing. Restore it from a copy.") from None


def read_attributes(root: Place, node: str) -> Document:
    """Return the attributes of `node`, which are empty if it has no document."""
    if not (file := root / document_key(node)).is_file():
        return {}
    document = read_document(root, node)
    with damage_in(file):
        return {**(document.get("attributes") or {})}


def read_recording(root: Place, every_image: bool = False) -> StoredRecording:
    """Of several positions, only the first one's documents are checked by default."""
    if not root.exists():
        raise FileNotFoundError(f"{root} does not exist. Check the path.")
    if not (root / document_key("")).is_file():
        raise ValueError(
            f"{root} is not a recording: it has no zarr.json. Give the store's top folder."
        )
    document = read_document(root, "")
    try:
        return _recording(root, document, every_image)
    except ValueError:
        if read_document(root, "") == document:
            raise
    # A writer has moved on, so the documents were of two commits.
    return read_recording(root, every_image)


def planned_as_stored(layout: Layout) -> Settings:
    """The settings with nothing left to `plan` that would change the chunks or the levels."""
    names = [axis.name for axis in layout.stored_axes]
    chunks = dict(zip(names, layout.levels[0].chunks, strict=True))
    return replace(layout.settings, chunks=chunks, levels=len(layout.levels))


def _recording(root: Place, document: Document, every_image: bool) -> StoredRecording:
    file = root / document_key("")
    with damage_in(file):
        attributes = document.get("attributes", {})
        ours = attributes.get(ATTRIBUTE)
        version = ours and checks.count("format_version", ours["format_version"])
    if not ours:
        raise ValueError(
            f"{root} is Zarr, but not a napari-chucky recording. Give a recording's top folder."
        )
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{root} has format version {version}, and this napari-chucky reads up to "
            f"{FORMAT_VERSION}. Upgrade napari-chucky."
        )
    if "arrays" in ours:
        raise ValueError(f"{root} holds several recordings. Give the folder of one of them.")
    with damage_in(file):
        if (document["zarr_format"], document["node_type"]) != (3, "group"):
            raise ValueError("it is not a group of Zarr version 3")
        progress, metadata = _progress(ours, attributes), {**ours["metadata"]}
        parts = decode_parts(ours.get("parts"), metadata, progress.frames)
        if not ours.keys() & {"axes", "dtype", "levels"}:
            if progress.frames != progress.dropped + progress.skipped:
                raise KeyError("axes")
            return StoredRecording(progress, metadata, None, [], [], parts=parts)
        count = checks.count("levels", ours["levels"], 1, MAX_LEVELS)
        paths = ImagePaths([Axis(**fields) for fields in ours["axes"]])
    nodes = [joined(paths[0], level) for level in range(count)]
    levels = {node: read_document(root, node) for node in nodes}
    layout = _layout(root, ours, levels)
    images = Images(layout)
    if images.positions:
        first = read_document(root, paths[0])
        with damage_in(root / document_key(paths[0])):
            latest = _progress(ours, first["attributes"])
    else:
        with damage_in(root / document_key("0")):
            latest = replace(progress, **_counts(levels["0"]["attributes"][ATTRIBUTE]))
    with damage_in(file):  # it may be one commit behind
        if latest.counts != progress.counts and (
            progress.complete or latest.frames <= progress.frames
        ):
            raise ValueError(f"it counts {progress.counts}, and level 0 counts {latest.counts}")
        checks.count("frames", latest.frames, 0, layout.frame_limit)
        begun = images.count(latest.frames)
        listed = ours["images"] if images.positions else []
        if images.positions and (
            len(listed) != begun or listed != [paths[i] for i in range(begun)]
        ):
            raise ValueError("its images do not match its count of frames")
    _check_levels(root, layout, latest, begun if every_image else 1, levels)
    shape = image_shape(
        images, layout.tiers[0], int(images.lengths(layout.tiers[0], latest.frames, 1)[0])
    )
    shape = [begun] * bool(listed) + shape
    return StoredRecording(latest, metadata, layout, shape, listed, parts=parts)


def _counts(ours: Document) -> dict[str, Any]:
    frames = checks.count("frames", ours["frames"], 0, MAX_FRAMES)
    dropped = checks.count("dropped", ours["dropped"], 0, frames)
    skipped = checks.count("skipped", ours["skipped"], 0, frames - dropped)
    return Progress(frames, dropped, skipped).counts


def _progress(ours: Document, attributes: Document) -> Progress:
    """`attributes` are those of the first image."""
    if not isinstance(ours["complete"], bool):
        raise TypeError("complete must be true or false")
    omero = attributes.get("ome", {}).get("omero", {})
    windows = omero.get(SAMPLED_WINDOWS) or [c.get("window", {}) for c in omero.get("channels", [])]
    return Progress(
        **_counts(ours),
        complete=ours["complete"],
        # A channel that has had no frame yet has whole numbers here, as a stand-in.
        contrast={
            i: (window["start"], float(window["end"]))
            for i, window in enumerate(windows)
            if isinstance(window.get("start"), float)
        },
    )


def _layout(root: Place, ours: Document, levels: dict[str, Document]) -> Layout:
    """Chunks and shards come from the arrays, since another version may plan other ones."""
    grids = []
    for node, document in levels.items():
        with damage_in(root / document_key(node)):
            shards = document["chunk_grid"]["configuration"]["chunk_shape"]
            chunks = document["codecs"][0]["configuration"]["chunk_shape"]
            counts = [
                checks.count("a shard's size", shard) // checks.count("a chunk's size", chunk)
                for shard, chunk in zip(shards, chunks, strict=True)
            ]
            checks.count("the chunks in a shard", prod(counts), 1, MAX_CHUNKS_PER_SHARD)
            grids.append((dict(zip(document["dimension_names"], chunks, strict=True)), counts))
    with damage_in(root / document_key("")):
        settings = Settings.from_dict(ours["settings"])
        axes = [Axis(**fields) for fields in ours["axes"]]
    with damage_in(root):
        pinned = replace(settings, chunks=grids[0][0], levels=len(levels))
        layout = plan_on("cpu", axes, ours["dtype"], pinned, to_read=True)
        position = [1] * any(axis.kind == "position" for axis in axes)
        layout = with_shards(layout, [position + counts for _, counts in grids])
        return replace(layout, settings=settings)


def _check_levels(
    root: Place, layout: Layout, progress: Progress, count: int, known: dict[str, Document]
) -> None:
    images, full = Images(layout), layout.tiers[0]
    rows = images.lengths(full, progress.frames, count).tolist()
    ahead = images.lengths(full, progress.frames + MAX_COMMIT_FRAMES, count).tolist()
    for image, tier in product(range(count), layout.stored_tiers):
        node = images.level_node(tier, image)
        document = known.get(node) or read_document(root, node)
        with damage_in(root / document_key(node)):
            length = 1
            if images.growing in images.order:
                axis = images.order.index(images.growing)
                factor = layout.levels[tier.level or 0].factors[images.own][axis]
                # Until the close a coarser level lags, and a position can be ahead of the count.
                least = rows[image] if progress.complete or not tier.index else 0
                exact = progress.complete or not (tier.index or images.positions)
                length = checks.count(
                    f"its length, in a recording of {progress.frames} frames,",
                    document["shape"][axis],
                    ceil_div(least, factor),
                    ceil_div((rows if exact else ahead)[image], factor),
                )
            check_array_document(document, level_document(layout, images, tier, length))


def check_array_document(document: Document, expected: Document) -> None:
    """Raise `ValueError` unless the two describe the same array. Attributes are the user's."""
    text = json.dumps(expected)
    spellings = [json.loads(text)]
    if np.dtype(expected["data_type"]).itemsize == 1:
        # When zarr-python saves an attribute, it drops the byte order of a one-byte type.
        spellings.append(json.loads(text.replace(', "configuration": {"endian": "little"}', "", 1)))
    for key in expected:
        if key != "attributes" and all(document[key] != each[key] for each in spellings):
            raise ValueError(f"its {key} does not match the recording's axes and settings")


def read_column_chunk(root: Place, name: str, number: int) -> Column:
    """One chunk of the per-frame table. Chunks with nothing to say are not stored."""
    file = root / frame_table.chunk_key(name, number)
    if not file.exists():
        return frame_table.blank_column(name, CHUNK_FRAMES)
    with damage_in(file):
        return frame_table.decode_chunk(name, read_small_file(file, 16 * CHUNK_FRAMES))


def column_chunks(root: Place) -> dict[str, list[int]]:
    """The numbers of the stored chunks of each column of the per-frame table."""
    return {
        folder.name: sorted(int(f.name) for f in children(folder / "c") if f.name.isdecimal())
        for folder in children(root / frame_table.GROUP)
        if frame_table.is_column_name(folder.name) and folder.is_dir()
    }


class Statuses:
    """Whether frames were written, skipped or dropped, read as needed."""

    def __init__(self, root: Place) -> None:
        self._chunk = lru_cache(64)(partial(read_column_chunk, root, "status"))

    def __getitem__(self, frames: Ints) -> Column:
        """`frames` are in rising order."""
        numbers, places = np.divmod(frames, CHUNK_FRAMES)
        starts = np.flatnonzero(np.diff(numbers, prepend=-1))
        parts = zip(numbers[starts].tolist(), np.split(places, starts[1:]), strict=False)
        found = [self._chunk(number)[within] for number, within in parts]
        return np.concatenate([frame_table.blank_column("status", 0), *found])
