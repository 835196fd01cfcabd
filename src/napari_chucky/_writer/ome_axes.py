"""Axes from a scale, a unit or OME-Zarr metadata that another program wrote."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from napari_chucky._writer.axes import KINDS, Axis, micrometers

log = logging.getLogger("napari_chucky")


def calibrated(axis: Axis, scale: float | None, unit: str | None) -> Axis:
    """Give `axis` a scale and unit. One that OME-Zarr cannot hold must not stop a recording."""
    if not scale:
        return axis
    try:
        axis = replace(axis, scale=abs(scale) if isinstance(scale, Real) else scale)
        axis = replace(axis, unit=unit)
    except (TypeError, ValueError) as error:
        log.warning("%s It is left out.", error)
    # One pixel per pixel is what layers and files say when they have not been calibrated.
    return replace(axis, scale=None) if axis.scale == 1 and axis.unit is None else axis


def axes_and_place(
    ome: Mapping[str, Any], shape: Sequence[int], level: int = 0
) -> tuple[tuple[Axis, ...], dict[str, float]]:
    """The place is in micrometers."""
    multiscale = ome["multiscales"][0]
    scale, offset = np.ones(len(shape)), np.zeros(len(shape))
    for owner in (multiscale["datasets"][level], multiscale):
        for step in owner.get("coordinateTransformations") or ():
            factor = np.array(step.get("scale", 1))
            scale, offset = scale * factor, offset * factor + np.array(step.get("translation", 0))
    axes, place = [], {}
    # Before version 0.4 an axis is only a name, and before 0.3 there are always five.
    for i, entry in enumerate(multiscale.get("axes") or "tczyx"[-len(shape) :]):
        fields = {"name": entry} if isinstance(entry, str) else entry
        kind: Any = fields.get("type") if fields.get("type") in KINDS else None
        axis = Axis(fields["name"], shape[i], kind=kind)
        axis = calibrated(axis, float(scale[i]), fields.get("unit"))
        if axis.kind == "channel":
            channels = ome.get("omero", {}).get("channels", [])
            for key, field in (("label", "labels"), ("color", "colors")):
                values: Any = [channel.get(key) for channel in channels]
                if len(values) == axis.size and all(values):
                    axis = replace(axis, **{field: values})
        elif axis.name in ("z", "y", "x") and offset.any():
            place[axis.name] = float(offset[i]) * (micrometers(axis) or 1.0)
        axes.append(axis)
    return tuple(axes), place
