"""What a conversion keeps of a TIFF, beyond the scales and names that a replay needs too."""

from __future__ import annotations

import json
import logging
import math
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tifffile import TiffFile, TiffPageSeries

from napari_chucky._convert.data import plain
from napari_chucky._convert.guards import InputError
from napari_chucky._store.formats import EXPORT_ATTRIBUTE
from napari_chucky._writer.axes import Axis, micrometers
from napari_chucky._writer.sizes import format_bytes

log = logging.getLogger("napari_chucky")

MAX_METADATA_BYTES = 4 << 20  # it goes into the document that every reader fetches first
_ONLY_A_SHAPE = r'\{"shape": \[[\d, ]*\]\}'  # which tifffile writes by itself
_OF_IMAGEJ_DISPLAY = ("LUTs", "ROI", "Overlays", "Plot")


def metadata_of(path: Path, tiff: TiffFile) -> dict[str, Any]:
    """The microscope's own account of the run, as it stands in the file."""
    found: dict[str, Any] = {}
    if xml := tiff.ome_metadata:
        if EXPORT_ATTRIBUTE in xml:
            with suppress(ValueError, LookupError, TypeError):  # another program has edited it
                text = ElementTree.fromstring(xml).findtext("{*}Image/{*}Description", "")
                return {**json.loads(text)[EXPORT_ATTRIBUTE]}
        found["ome_xml"] = xml
    elif imagej := tiff.imagej_metadata:
        found["imagej"] = {k: v for k, v in imagej.items() if k not in _OF_IMAGEJ_DISPLAY}
    elif (text := tiff.pages.first.description) and not re.fullmatch(_ONLY_A_SHAPE, text):
        found["tiff_description"] = text
    if tiff.is_micromanager and (summary := (tiff.micromanager_metadata or {}).get("Summary")):
        found["micro_manager"] = summary
    found = dict(plain(found, finite=True))
    for key in list(found):
        if (size := len(json.dumps(found[key]))) > MAX_METADATA_BYTES:
            log.warning("The %s of %s is left out: it takes %s.", key, path, format_bytes(size))
            del found[key]
    return found


def completed(path: Path, tiff: TiffFile, axis: Axis, series: int) -> Axis:
    """With the channels' colours, or the positions' names and places."""
    if tiff.ome_metadata:
        return _from_ome(path, tiff.ome_metadata, axis, series)
    tables = (tiff.imagej_metadata or {}).get("LUTs", ())
    if axis.name == "c" and isinstance(tables, list) and len(tables) == axis.size:
        return replace(axis, colors=[table[:, -1].tobytes().hex() for table in tables])
    return axis


def as_declared(series: TiffPageSeries, axes: list[Axis]) -> list[Axis]:
    """tifffile saves an array such as YXC as it lies, so its pages are not pictures."""
    letters = series.axes.lower()
    if letters.endswith("yx") or not set("yx") <= set(letters) <= set("tczyx"):
        return axes
    declared = list(map(Axis, letters, series.shape))
    declared[:-2] = sorted(declared[:-2], key=lambda axis: axis.name != "t")  # as it is read
    return declared if [a.size for a in declared] == [a.size for a in axes] else axes


def _from_ome(path: Path, xml: str, axis: Axis, series: int) -> Axis:
    if axis.name not in ("c", "p"):
        return axis
    images = ElementTree.fromstring(xml).findall("{*}Image")
    if axis.name == "c" and series < len(images):
        colors = [channel.get("Color") for channel in images[series].findall(".//{*}Channel")]
        if len(colors) == axis.size and all(colors):
            return replace(axis, colors=[f"{int(c or 0) >> 8 & 0xFFFFFF:06X}" for c in colors])
    if axis.name == "c" or len(images) != axis.size:
        return axis
    first, *others = _first(images, "Pixels")
    if difference := next(filter(None, (_difference(first, other) for other in others)), None):
        raise InputError(
            f"The images in {path} have different {difference}, so they are not positions of one "
            "run. Convert each by its number, with series= or --series."
        )
    stages, firsts = _first(images, "StageLabel"), _first(images, "Plane")
    places = [_place(s, "") or _place(p, "Position") for s, p in zip(stages, firsts, strict=True)]
    for named in (stages, images):
        labels = [element.get("Name", "") for element in named]
        if all(labels) and len(set(labels)) == len(labels):
            axis = replace(axis, labels=labels)
            break
    return replace(axis, coordinates=places) if all(places) else axis


def _difference(*pair: ElementTree.Element) -> str | None:
    """What two images of one shape disagree on."""

    def differ(*keys: str) -> bool:
        return any(pair[0].get(key) != pair[1].get(key) for key in keys)

    names = [[channel.get("Name") for channel in each.findall("{*}Channel")] for each in pair]
    intervals = [float(each.get("TimeIncrement", 0)) for each in pair]
    found = {
        "pixel sizes": differ("PhysicalSizeX", "PhysicalSizeXUnit", "PhysicalSizeZ"),
        "axes": differ("SizeC", "SizeZ", "DimensionOrder"),
        "channels": all(map(any, names)) and names[0] != names[1],
        # Some microscopes give each position the interval that they measured.
        "intervals": all(intervals) and not math.isclose(*intervals, rel_tol=0.1),
    }
    return next(filter(found.get, found), None)


def _first(images: list[ElementTree.Element], tag: str) -> list[ElementTree.Element]:
    blank = ElementTree.Element(tag)
    return [next(image.iterfind(f".//{{*}}{tag}"), blank) for image in images]


def _place(element: ElementTree.Element, prefix: str) -> dict[str, float]:
    """In micrometers, which is what microscopes mean when they give no unit."""
    keys = {name: prefix + name.upper() for name in "xyz"}
    return {
        name: float(element.attrib[key]) * _micrometers(element.get(f"{key}Unit"))
        for name, key in keys.items()
        if key in element.attrib
    }


def _micrometers(unit: str | None) -> float:
    with suppress(ValueError):  # such as OME's "reference frame"
        return micrometers(Axis("x", unit=unit)) or 1.0
    return 1.0
