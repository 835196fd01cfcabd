"""The Zarr and OME-Zarr documents of a recording."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf

import numpy as np

from napari_chucky._writer import collection
from napari_chucky._writer.axes import Axis, micrometers
from napari_chucky._writer.documents import OME_VERSION, Document, array_document, group_document
from napari_chucky._writer.images import Images
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.tiers import Tier

FORMAT_VERSION = 1
ATTRIBUTE = "napari_chucky"
# In `omero`, a copy of the contrast windows. A resume preserves a window that differs from it.
SAMPLED_WINDOWS = "napari_chucky_windows"

_BLOSC_SHUFFLES = {"none": "noshuffle", "byte": "shuffle", "bit": "bitshuffle"}
_CHANNEL_COLORS = ("00FF00", "FF00FF", "00FFFF", "FFFF00", "FF0000", "0000FF")
_LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}


@dataclass(frozen=True)
class Progress:
    """What a commit claims."""

    frames: int = 0
    dropped: int = 0
    skipped: int = 0
    complete: bool = False
    contrast: Mapping[int, tuple[float, float]] = field(default_factory=dict)
    """The range of values seen, by channel."""

    @property
    def counts(self) -> dict[str, int]:
        return {"frames": self.frames, "dropped": self.dropped, "skipped": self.skipped}


def image_shape(images: Images, tier: Tier, length: int) -> list[int]:
    return [length if axis == images.growing else tier.shape[axis] for axis in images.order]


def level_document(layout: Layout, images: Images, tier: Tier, length: int) -> Document:
    """The array of `tier`, in an image that has grown to `length`."""
    assert tier.level is not None
    level = layout.levels[tier.level]
    sharding = {
        "chunk_shape": level.chunks[images.own],
        "codecs": _chunk_codecs(tier, images.order),
        "index_codecs": [_LITTLE_ENDIAN, {"name": "crc32c"}],
        "index_location": "end",
    }
    return array_document(
        image_shape(images, tier, length),
        layout.dtype,
        level.shards[images.own],
        [{"name": "sharding_indexed", "configuration": sharding}],
        [axis.name for axis in images.axes],
    )


def _chunk_codecs(tier: Tier, order: Sequence[int]) -> list[Document]:
    settings, codecs = tier.settings, list[Document]()
    # Inside a chunk, samples lie in the order of arrival. That matters only where it spans two
    # axes which are stored the other way round.
    spanned = [axis for axis in order if tier.chunks[axis] > 1]
    if spanned != sorted(spanned):
        codecs.append({"name": "transpose", "configuration": {"order": np.argsort(order).tolist()}})
    codecs.append(_LITTLE_ENDIAN)
    if settings.blosc:
        blosc = {
            "cname": settings.compressor,
            "clevel": settings.level,
            "shuffle": _BLOSC_SHUFFLES[settings.shuffle],
            "typesize": tier.dtype.itemsize,
            "blocksize": settings.block_bytes or 0,
        }
        codecs.append({"name": "blosc", "configuration": blosc})
    elif settings.codec == "zstd":
        codecs.append(
            {"name": "zstd", "configuration": {"level": settings.level, "checksum": False}}
        )
    elif settings.codec == "lz4":
        codecs.append({"name": "numcodecs.lz4", "configuration": {}})
    if settings.checksum:
        codecs.append({"name": "crc32c"})
    return codecs


def root_document(
    layout: Layout | None, progress: Progress, name: str, user: Mapping[str, object]
) -> Document:
    """`layout` is None for a writer that is still waiting for its first frame."""
    ours: Document = {
        "format_version": FORMAT_VERSION,
        "complete": progress.complete,
        **progress.counts,
        "metadata": user,
    }
    if layout is None:
        return group_document({ATTRIBUTE: ours})
    ours |= {
        "dtype": layout.dtype.name,
        "axes": [{k: v for k, v in vars(a).items() if v is not None} for a in layout.axes],
        "levels": len(layout.levels),
        "settings": layout.settings.as_dict(),
    }
    images = Images(layout)
    if images.positions is None:
        return group_document(
            describe_ome_image(layout, images, name, {}, progress) | {ATTRIBUTE: ours}
        )
    count = images.count(progress.frames)
    ours["images"] = [images.paths[image] for image in range(count)]
    if not ome_can_describe(images.axes):
        return group_document({ATTRIBUTE: ours})
    wells = images.positions.wells
    ome = collection.plate_root(wells, count, name) if wells else collection.SERIES_ROOT
    return group_document({"ome": ome, ATTRIBUTE: ours})


def position_document(layout: Layout, images: Images, image: int, progress: Progress) -> Document:
    positions = images.positions
    assert positions is not None
    name = collection.position_name(positions, image)
    stage = positions.coordinates[image] if positions.coordinates else {}
    position = {"index": image, "name": name, "coordinates": stage}
    return group_document(
        describe_ome_image(layout, images, name, stage, progress) | {"position": position}
    )


def describe_ome_image(
    layout: Layout, images: Images, name: str, stage: Mapping[str, float], progress: Progress
) -> Document:
    """Return the `ome` attribute of one image, or no attribute if OME-Zarr cannot describe it."""
    if not ome_can_describe(images.axes):
        return {}
    ome = {
        "version": OME_VERSION,
        "multiscales": [_multiscale(layout, images, name, stage)],
        "omero": _omero(layout, progress.contrast),
    }
    return {"ome": ome}


def ome_can_describe(axes: Sequence[Axis]) -> bool:
    kinds = "".join(str(axis.kind)[0] for axis in axes)
    return re.fullmatch("t?[co]?s{2,3}", kinds) is not None


def _multiscale(layout: Layout, images: Images, name: str, stage: Mapping[str, float]) -> Document:
    steps = np.array([axis.scale or 1.0 for axis in images.axes])
    # An axis in pixels has no place on the stage.
    origin = [stage.get(a.name.lower(), 0) / (micrometers(a) or inf) for a in images.axes]
    datasets = [
        {
            "path": str(number),
            "coordinateTransformations": [
                {"type": "scale", "scale": (steps * factors).tolist()},
                # A coarse sample sits at the centre of those behind it.
                {
                    "type": "translation",
                    "translation": (origin + steps * (factors - 1) / 2).tolist(),
                },
            ],
        }
        for number, factors in enumerate(np.array([x.factors[images.own] for x in layout.levels]))
    ]
    axes = [
        {"name": axis.name, "type": axis.kind} | ({"unit": axis.unit} if axis.unit else {})
        for axis in images.axes
    ]
    return {
        "name": name,
        "axes": axes,
        "datasets": datasets,
        "type": layout.settings.reducer,
        "metadata": {"method": "napari-chucky", "description": "Each level halves the last."},
    }


def _omero(layout: Layout, contrast: Mapping[int, tuple[float, float]]) -> Document:
    axis = next((axis for axis in layout.axes if axis.kind == "channel"), Axis("c", 1))
    count = axis.size or max(contrast, default=0) + 1
    channels = []
    for i in range(count):
        color = "FFFFFF" if count == 1 else _CHANNEL_COLORS[i % len(_CHANNEL_COLORS)]
        channels.append(
            {
                "label": axis.labels[i] if axis.labels else f"Channel {i}",
                "color": axis.colors[i] if axis.colors else color,
                "active": True,
                "window": describe_window(layout, contrast.get(i)),
            }
        )
    return {"channels": channels, SAMPLED_WINDOWS: [channel["window"] for channel in channels]}


def describe_window(layout: Layout, sampled_range: tuple[float, float] | None) -> Document:
    """Return a channel's contrast window. Its `sampled_range` is None until it has a frame."""
    limits = np.iinfo(layout.dtype.name) if layout.dtype.kind in "iu" else None
    low, high = sampled_range or ((limits.min, limits.max) if limits else (0, 1))
    high = high if high > low else low + max(1, abs(low))
    return {
        "min": limits.min if limits else low,
        "max": limits.max if limits else high,
        "start": low,
        "end": high,
    }
