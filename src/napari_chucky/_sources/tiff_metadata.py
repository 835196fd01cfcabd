"""Pixel size, interval and channel names from OME, ImageJ or plain TIFF tags."""

from __future__ import annotations

from dataclasses import replace
from xml.etree import ElementTree

from tifffile import PHOTOMETRIC, RESUNIT, TiffFile

from napari_chucky._sources.base import color_axis
from napari_chucky._sources.tiff_planes import Planes
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.ome_axes import calibrated

Scales = dict[str, tuple[float | None, str | None]]

# Plain resolution tags mostly hold a screen's 72 dpi or a printer's 300. Finer ones are meant.
COARSEST_PIXEL_MICROMETERS = 20
_MICROMETERS: dict[int, float] = {
    RESUNIT.INCH: 25400,
    RESUNIT.CENTIMETER: 10000,
    RESUNIT.MILLIMETER: 1000,
    RESUNIT.MICROMETER: 1,
}


def described_axes(tiff: TiffFile, planes: Planes) -> list[Axis]:
    """The axes of a replay, starting with a growing `t`."""
    if tiff.ome_metadata:
        scales, labels = _from_ome(tiff.ome_metadata, planes)
    elif tiff.imagej_metadata:
        scales, labels = _from_imagej(tiff, planes)
    else:
        scales, labels = _from_tags(planes), []
    sizes = {"t": None, **planes.sizes, **dict(zip("yxc", planes.shape, strict=False))}
    axes = {
        name: calibrated(Axis(name, size), *scales.get(name, (None, None)))
        for name, size in sizes.items()
    }
    is_rgb = planes.page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)  # as JPEG keeps it
    if planes.shape[2:] in ((3,), (4,)) and is_rgb:
        axes["c"] = color_axis(planes.shape[-1])
    elif "c" in axes and len(labels) == axes["c"].size and all(labels):
        axes["c"] = replace(axes["c"], labels=labels)
    return list(axes.values())


def _from_ome(xml: str, planes: Planes) -> tuple[Scales, list[str]]:
    images = ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels")
    if planes.series_index >= len(images):
        return {}, []
    pixels = images[planes.series_index]
    keys = {"t": "TimeIncrement", **{name: f"PhysicalSize{name.upper()}" for name in "zyx"}}
    scales: Scales = {
        name: (float(pixels.get(key, 0)), pixels.get(f"{key}Unit", "s" if name == "t" else "um"))
        for name, key in keys.items()
    }
    return scales, [channel.get("Name", "") for channel in pixels.findall("{*}Channel")]


def _from_imagej(tiff: TiffFile, planes: Planes) -> tuple[Scales, list[str]]:
    imagej = tiff.imagej_metadata or {}

    def unit(key: str) -> str | None:
        text = imagej.get(key, imagej.get("unit"))
        return text and str(text).replace("\\u00B5", "µ")

    scales: Scales = {
        "t": (imagej.get("finterval"), imagej.get("tunit", "s")),
        "z": (imagej.get("spacing"), unit("zunit")),
    }
    if unit("unit"):
        across, down = planes.page.resolution
        scales["y"] = (down and 1 / down, unit("yunit"))
        scales["x"] = (across and 1 / across, unit("unit"))
    # Labels name planes, so they name channels only where the two are the same.
    labels = imagej.get("Labels", [])
    return scales, labels if isinstance(labels, list) and len(labels) == len(planes) else []


def _from_tags(planes: Planes) -> Scales:
    unit_micrometers = _MICROMETERS.get(planes.page.resolutionunit, 0)
    return {
        name: (unit_micrometers / resolution, "um")
        for name, resolution in zip("xy", planes.page.resolution, strict=True)
        if 0 < unit_micrometers <= COARSEST_PIXEL_MICROMETERS * resolution
    }
