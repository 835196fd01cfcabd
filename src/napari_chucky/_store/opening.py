"""What a store says about itself: a recording, or an export with a file for each chunk."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from napari_chucky._store.formats import EXPORT_ATTRIBUTE, ZARR_DOCUMENTS
from napari_chucky._writer import checks
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.documents import Document, document_key
from napari_chucky._writer.images import ImagePaths, Images, joined
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.metadata import ATTRIBUTE, Progress, image_shape
from napari_chucky._writer.parts import decode_parts
from napari_chucky._writer.planner import plan_on
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sharding import with_shards
from napari_chucky._writer.sinks.places import Place
from napari_chucky._writer.sizes import ceil_div
from napari_chucky._writer.stored import StoredRecording, damage_in, read_document, read_recording


@dataclass(frozen=True)
class StoredExport(StoredRecording):
    """Its layout has shards of one chunk, whose keys are those of the chunks' own files."""

    sperr: str | None
    """Like `pwe=2`, if that is its codec."""


def our_attribute(attributes: Mapping[str, Any]) -> Document:
    """That of a recording or an export. Empty for any other Zarr."""
    return attributes.get(ATTRIBUTE) or attributes.get(EXPORT_ATTRIBUTE) or {}


def read_store(root: Place, every_image: bool = False) -> StoredRecording:
    """Of several positions, only the first one's documents are checked by default."""
    if root.is_file():
        raise ValueError(
            f"{root} is a file, and a recording is a folder. Give a recording's top folder, "
            "or make one from TIFF, HDF5 or netCDF with `napari-chucky convert`."
        )
    attributes: Document = {}
    if (root / document_key("")).is_file():
        document = read_document(root, "")
        with damage_in(root / document_key("")):
            attributes = {**document.get("attributes", {})}
        if document.get("node_type") == "array" and "shape" in document:
            attributes = {}  # a recording's level 0 has our attribute too
    if EXPORT_ATTRIBUTE in attributes:
        return _export(root, attributes[EXPORT_ATTRIBUTE], every_image)
    if ATTRIBUTE not in attributes and any((root / name).is_file() for name in ZARR_DOCUMENTS):
        raise ValueError(
            f"{root} is Zarr, but not a napari-chucky recording or an exported image, so nothing "
            "says what it should hold. Give a recording's top folder, or open it with a Zarr "
            "reader. Converted netCDF opens with xarray."
        )
    return read_recording(root, every_image)


def _export(root: Place, ours: Document, every_image: bool) -> StoredExport:
    file = root / document_key("")
    with damage_in(file):
        axes = [Axis(**fields) for fields in ours["axes"]]
        node = joined(ImagePaths(axes)[0], 0)
    full = read_document(root, node)
    with damage_in(root / document_key(node)):
        chunks = dict(zip(full["dimension_names"], _chunks(full), strict=True))
    with damage_in(file):
        settings = Settings.from_dict(ours["settings"])
        pinned = replace(settings, chunks=chunks, levels=ours["levels"], chunks_per_shard={})
        layout = plan_on("cpu", axes, ours["dtype"], pinned, to_read=True)
        layout = with_shards(layout, [[1] * len(axes)] * len(layout.levels))
        frames = checks.count("frames", ours["frames"], 1, layout.frame_limit)
        blank = (checks.count(name, ours[name], 0, frames) for name in ("dropped", "skipped"))
        progress = replace(Progress(frames, next(blank), next(blank)), complete=True)
        images, metadata = Images(layout), {**ours["metadata"]}
        parts = decode_parts(ours.get("parts"), metadata, frames)
    begun = images.count(frames)
    lengths = images.lengths(layout.tiers[0], frames, begun).tolist()
    shapes = [image_shape(images, layout.tiers[0], length) for length in lengths]
    _check_levels(root, layout, shapes if every_image else shapes[:1])
    listed = [images.paths[image] for image in range(begun)] if images.positions else []
    shape = [begun] * bool(listed) + shapes[0]
    return StoredExport(progress, metadata, layout, shape, listed, ours.get("sperr"), parts=parts)


def _chunks(array: Document) -> list[int]:
    sizes = array["chunk_grid"]["configuration"]["chunk_shape"]
    return [checks.count("a chunk's size", size) for size in sizes]


def _check_levels(root: Place, layout: Layout, shapes: list[list[int]]) -> None:
    """`shapes` reach each image's last frame. SPERR's arrays go on to the longest image's."""
    images = Images(layout)
    for image, shape in enumerate(shapes):
        for number, level in enumerate(layout.levels):
            document = read_document(root, node := joined(images.paths[image], number))
            with damage_in(root / document_key(node)):
                most, least = (
                    level.shape[images.own],
                    map(ceil_div, shape, level.factors[images.own]),
                )
                for size, low, high in zip(document["shape"], least, most, strict=True):
                    checks.count("an axis's length", size, low, high)
                grids = (
                    list(map(ceil_div, document["shape"], chunks))
                    for chunks in (_chunks(document), level.chunks[images.own])
                )
                if next(grids) != next(grids) or document["data_type"] != layout.dtype.name:
                    raise ValueError("its chunks or its type do not match the export's")
