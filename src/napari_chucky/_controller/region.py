"""The region to record, where it lies on the live layer."""

from __future__ import annotations

from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_chucky._controller.stage import from_world
from napari_chucky._recorder.job import Job

if TYPE_CHECKING:
    from napari.components import ViewerModel


def corner_of(job: Job) -> tuple[int, ...]:
    """Where the region begins, in the source's pixels."""
    window = job.selection.window(job.description)
    return tuple(window[name].start if name in window else 0 for name in "yx")


def region_in_view(viewer: ViewerModel, layer: Any) -> str | None:
    """As it would be typed: blank for the whole frame. None if no part of it is on screen."""
    if viewer.dims.displayed != (viewer.dims.ndim - 2, viewer.dims.ndim - 1):
        return None
    corners = []
    for corner in product(*((0, size) for size in viewer.canvas.size)):
        world = viewer.canvas_to_world(corner)
        position = [from_world(viewer, layer, n, world[n]) for n in range(-layer.ndim, 0)]
        corners.append(layer.world_to_data(position)[-2:] + 0.5)
    sizes = layer.level_shapes[0][: layer.ndim][-2:]
    edges = np.min(corners, axis=0), np.max(corners, axis=0)
    low, high = np.clip(np.round(edges), 0, sizes).astype(int)
    if np.any(low >= high):
        return None
    spans = zip("yx", low, high, sizes, strict=True)
    return ",".join(f"{name}={a}:{b}" for name, a, b, size in spans if b - a < size)
