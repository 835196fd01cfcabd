"""How a recording's channels look as napari layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from napari.utils.colormaps import Colormap
from numpy.typing import NDArray

from napari_chucky._controller.channels import Channel
from napari_chucky._writer.axes import Axis

NO_UNIT = "pixel"
CONTRAST_PERCENTILES = (0.1, 99.9)
CONTRAST_SAMPLES = 1 << 16

_COLORMAPS = {
    "FFFFFF": "gray",
    "FF0000": "red",
    "00FF00": "green",
    "0000FF": "blue",
    "00FFFF": "cyan",
    "FF00FF": "magenta",
    "FFFF00": "yellow",
}


@dataclass(frozen=True)
class Look:
    arrays: list[Any]
    """One for each level."""
    axes: Sequence[Axis]
    name: str
    color: str = "FFFFFF"
    additive: bool = False

    def properties(self) -> dict[str, Any]:
        """Both keywords and attributes of an image layer."""
        color = self.color
        return {
            "axis_labels": [axis.name for axis in self.axes],
            "units": [axis.unit or NO_UNIT for axis in self.axes],
            "scale": [
                countable(axis.scale or 1.0, size)
                for axis, size in zip(self.axes, self.arrays[0].shape, strict=True)
            ],
            "name": self.name,
            "colormap": _COLORMAPS.get(color) or Colormap(["black", f"#{color}"], name=f"#{color}"),
            "blending": "additive" if self.additive else "translucent",
        }


def channel_looks(channels: Sequence[Channel], title: str) -> list[Look]:
    stored, split = channels[0].snapshot.levels.axes, channels[0].split
    axes = [axis for n, axis in enumerate(stored) if n != split]
    if split is None:
        return [Look(channels[0].arrays(), axes, title)]
    colors, looks = stored[split].colors, []
    for n, channel in enumerate(channels):
        name = f"{channel_name(stored[split], n)} ({title})"
        look = Look(channel.arrays(), axes, name, additive=n > 0)
        looks.append(replace(look, color=colors[n]) if colors else look)
    return looks


def channel_name(axis: Axis, index: int) -> str:
    return axis.labels[index] if axis.labels else f"{axis.name} {index}"


def countable(step: float, size: int) -> float:
    """`step`, give or take its last bits: napari's slider rounds down, and may lose the end."""
    while int((size - 1) * step / step) < size - 1:
        step = math.nextafter(step, math.inf)
    return step


def contrast_of(plane: NDArray[Any]) -> tuple[float, float] | None:
    """`None` for a blank frame, such as one from before the shutter opened."""
    # An odd stride, so that it does not sample the same few columns of every row.
    samples = plane.ravel()[:: plane.size // CONTRAST_SAMPLES | 1].astype(np.float64)
    samples = samples[np.isfinite(samples)]
    if samples.size:
        for percentiles in (CONTRAST_PERCENTILES, (0, 100)):
            low, high = np.percentile(samples, percentiles)
            if low < high:
                return float(low), float(high)
    return None
