"""The scales, units, channel names and colours that a user corrected in the OME metadata."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from napari_chucky._writer.axes import Axis
from napari_chucky._writer.documents import Document
from napari_chucky._writer.images import Images
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.metadata import Progress, describe_ome_image
from napari_chucky._writer.ome_axes import axes_and_place
from napari_chucky._writer.sinks.places import Place
from napari_chucky._writer.stored import damage_in, read_document

CORRECTABLE_FIELDS = ("scale", "unit", "labels", "colors")


def apply_corrections(layout: Layout, ome: Mapping[str, Any], axes: Sequence[Axis]) -> list[Axis]:
    """Return `axes`, in stored order, with the values in `ome` that differ from the writer's."""
    images = Images(layout)
    generated = describe_ome_image(layout, images, "", {}, Progress()).get("ome")
    if not (generated and ome.get("multiscales")):
        return list(axes)
    image_axes, corrected = axes[images.own], list(axes[: images.own.start])
    shape = [axis.size or 1 for axis in image_axes]
    before, after = (map(vars, axes_and_place(each, shape)[0]) for each in (generated, ome))
    for axis, old, new in zip(image_axes, before, after, strict=True):
        changes: Document = {key: new[key] for key in CORRECTABLE_FIELDS if new[key] != old[key]}
        corrected.append(replace(axis, **changes))
    return corrected


def read_corrected_layout(root: Place, layout: Layout) -> Layout:
    """Return `layout` with the corrections in the first image of the store at `root`."""
    document = read_document(root, Images(layout).paths[0])
    # OME metadata that cannot be parsed is preserved like any other, but corrects no axis.
    with suppress(ValueError), damage_in(root):
        stored_axes = apply_corrections(layout, document["attributes"]["ome"], layout.stored_axes)
        by_name = {axis.name: axis for axis in stored_axes}
        axes = tuple(by_name[axis.name] for axis in layout.axes)
        return replace(layout, axes=axes, stored_axes=tuple(stored_axes))
    return layout
