"""OME-Zarr's documents for several images: a series, or a plate."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import product, takewhile
from string import ascii_uppercase
from xml.etree.ElementTree import Element, SubElement, tostring

from napari_chucky._writer.axes import Axis, micrometers, well_place
from napari_chucky._writer.documents import OME_VERSION, Document, group_document
from napari_chucky._writer.images import Images

SERIES_ROOT = {"version": OME_VERSION, "bioformats2raw.layout": 3}
XML_KEY = "OME/METADATA.ome.xml"

_ROWS = [*ascii_uppercase, *map("".join, product(ascii_uppercase, repeat=2))]
# OME-XML has no 64-bit integers and no float16. The arrays state the true type.
_XML_TYPES = {"bool": "bit", "float16": "float", "float32": "float"}
_XML_TYPES |= dict.fromkeys(["float64", "int64", "uint64"], "double")


def position_name(positions: Axis, image: int) -> str:
    if positions.labels:
        return positions.labels[image]
    return positions.wells[image] if positions.wells else f"Position {image}"


def series_document(paths: Sequence[str]) -> Document:
    return group_document({"ome": {"version": OME_VERSION, "series": list(paths)}})


def plate_root(wells: Sequence[str], begun: int, name: str) -> Document:
    """The grid has room for all `wells`, and lists those of the first `begun` positions."""
    places = [well_place(well) for well in wells]
    last_row = max((row for row, _ in places), key=_ROWS.index)
    rows = [*takewhile(last_row.__ne__, _ROWS), last_row]
    plate = {
        "version": OME_VERSION,
        "name": name,
        "rows": [{"name": row} for row in rows],
        "columns": [{"name": str(n + 1)} for n in range(max(column for _, column in places))],
        "wells": [
            {"path": f"{row}/{column}", "rowIndex": rows.index(row), "columnIndex": column - 1}
            for row, column in dict.fromkeys(places[:begun])
        ],
        "field_count": max(Counter(wells).values()),
    }
    return {"version": OME_VERSION, "plate": plate}


def well_documents(wells: Sequence[str], before: int, begun: int) -> dict[str, Document]:
    """The rows and wells that the positions from `before` to `begun` add to."""
    fields, documents = Counter(wells[:begun]), dict[str, Document]()
    for well in wells[before:begun]:
        row, column = well_place(well)
        images = [{"path": str(field)} for field in range(fields[well])]
        ome = {"version": OME_VERSION, "well": {"images": images}}
        documents |= {row: group_document({}), f"{row}/{column}": group_document({"ome": ome})}
    return documents


def series_xml(images: Images, dtype: str, shapes: Sequence[Sequence[int]]) -> bytes:
    """What Bio-Formats reads first. `shapes` are at full resolution."""
    positions = images.positions
    assert positions is not None
    space = [i for i, axis in enumerate(images.axes) if axis.kind == "space"]
    letters = [
        "ZYX"[space.index(i) - len(space)] if i in space else "T" if axis.kind == "time" else "C"
        for i, axis in enumerate(images.axes)
    ]
    pixels = {"DimensionOrder": "XYZCT", "Type": _XML_TYPES.get(dtype, dtype)}
    for i in space:
        if (axis := images.axes[i]).scale and (unit := micrometers(axis)):
            pixels[f"PhysicalSize{letters[i]}"] = repr(axis.scale * unit)
    channels = next((axis.labels for axis in images.axes if axis.kind == "channel"), None) or ()
    root = Element("OME", xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06")
    for number, shape in enumerate(shapes):
        name = _xml_text(position_name(positions, number))
        image = SubElement(root, "Image", ID=f"Image:{number}", Name=name)
        if positions.coordinates:
            place: dict[str, str] = {}
            for letter, value in positions.coordinates[number].items():
                place |= {letter.upper(): repr(value), f"{letter.upper()}Unit": "µm"}
            SubElement(image, "StageLabel", place, Name=name)
        sizes = dict.fromkeys("XYZCT", 1) | dict(zip(letters, shape, strict=True))
        extent = {f"Size{letter}": str(max(size, 1)) for letter, size in sizes.items()}
        element = SubElement(image, "Pixels", pixels | extent, ID=f"Pixels:{number}")
        for i, label in enumerate(channels[: sizes["C"]]):
            SubElement(element, "Channel", ID=f"Channel:{number}:{i}", Name=_xml_text(label))
        SubElement(element, "MetadataOnly")
    return bytes(tostring(root, "utf-8", xml_declaration=True))


def _xml_text(text: str) -> str:
    """XML cannot hold most control characters, even escaped."""
    return re.sub("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)
