"""Merge the documents that a commit generates with the stored ones, which a user may have edited.

The writer owns only what changes as frames arrive. Every other stored value is preserved.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import Any
from xml.dom import minidom
from xml.parsers.expat import ExpatError

from napari_chucky._writer.documents import Document
from napari_chucky._writer.metadata import ATTRIBUTE, SAMPLED_WINDOWS

_XML_SIZES = [f"Size{letter}" for letter in "XYZCT"]


def merge_attributes(
    stored: Mapping[str, Any], generated: Mapping[str, Any], default_window: Document | None = None
) -> Document:
    """Return the attributes of one node. `default_window` is that of a channel with no frame."""
    merged = {**stored, **generated}
    if "position" in stored:
        merged["position"] = stored["position"]
    if "ome" in generated:
        merged["ome"] = _merge_ome(_get_dict(stored, "ome"), generated["ome"], default_window)
    stored_settings = _get_dict(_get_dict(stored, ATTRIBUTE), "settings")
    if stored_settings and ATTRIBUTE in generated:
        # The chunks were planned for the stored `frame_rate`, whatever the rate of this part is.
        settings = {k: v for k, v in generated[ATTRIBUTE]["settings"].items() if k != "frame_rate"}
        settings |= {k: v for k, v in stored_settings.items() if k == "frame_rate"}
        merged[ATTRIBUTE] = generated[ATTRIBUTE] | {"settings": settings}
    return merged


def _merge_ome(stored: Document, generated: Document, default_window: Document | None) -> Document:
    merged = generated | stored
    if "series" in generated:
        merged["series"] = generated["series"]
    for name, list_name in (("plate", "wells"), ("well", "images")):
        if name in generated:
            container = _get_dict(stored, name)
            by_path = {str(entry.get("path")): entry for entry in _get_dicts(container, list_name)}
            entries = [by_path.get(entry["path"], entry) for entry in generated[name][list_name]]
            merged[name] = generated[name] | container | {list_name: entries}
    if "omero" in generated:
        merged["omero"] = _merge_omero(
            _get_dict(stored, "omero"), generated["omero"], default_window
        )
    return merged


def _merge_omero(
    stored: Document, generated: Document, default_window: Document | None
) -> Document:
    """A contrast window follows the new frames only while it is the one that the writer sampled."""
    channels, sampled_windows = _get_dicts(stored, "channels"), _get_dicts(stored, SAMPLED_WINDOWS)
    sampled_windows += [default_window or {}] * (len(channels) - len(sampled_windows))
    for index, channel in enumerate(generated["channels"]):
        if index == len(channels):
            channels.append(channel)
        elif channels[index].get("window") == sampled_windows[index]:
            channels[index] = channels[index] | {"window": channel["window"]}
        else:
            continue
        sampled_windows[index : index + 1] = [channel["window"]]
    return stored | {"channels": channels, SAMPLED_WINDOWS: sampled_windows}


def _get_dict(container: Mapping[str, Any], key: str) -> Document:
    """A malformed value counts as absent, so that it cannot fail a commit."""
    return value if isinstance(value := container.get(key), dict) else {}


def _get_dicts(container: Mapping[str, Any], key: str) -> list[Document]:
    values = container.get(key)
    return [v for v in values if isinstance(v, dict)] if isinstance(values, list) else []


def differs_beyond_sizes(stored_xml: bytes, generated_xml: bytes) -> bool:
    pattern = re.compile(rb' Size[XYZCT]="\d+"')
    return pattern.sub(b"", stored_xml) != pattern.sub(b"", generated_xml)


def parse_series_xml(xml: bytes) -> tuple[minidom.Document, list[minidom.Element]]:
    """Return the OME-XML document and its `Pixels` elements, one for each image."""
    try:
        document = minidom.parseString(xml)
    except ExpatError as error:
        raise ValueError(f"it is not XML: {error}") from error
    if not (pixels := list(document.getElementsByTagNameNS("*", "Pixels"))):
        raise ValueError("it has no Pixels element")
    return document, pixels


def merge_series_xml(stored_xml: bytes, generated_xml: bytes) -> bytes:
    """Return `stored_xml` with the images and the sizes of `generated_xml`.

    A new image takes its pixel size and its channels from the first stored one.
    """
    document, stored_pixels = parse_series_xml(stored_xml)
    previous_image: Any = None
    pairs: Iterable[tuple[Any, Any]] = zip_longest(
        stored_pixels, parse_series_xml(generated_xml)[1]
    )
    for stored, generated in pairs:
        if generated is None:  # The frames of this image were never committed.
            stored.parentNode.parentNode.removeChild(stored.parentNode)
        elif stored is None:
            _copy_calibration(stored_pixels[0], generated)
            image = document.importNode(generated.parentNode, True)
            if previous_image.prefix:
                image.setAttribute("xmlns", image.namespaceURI)
            previous_image.parentNode.insertBefore(image, previous_image.nextSibling)
            previous_image = image
        else:
            for name in _XML_SIZES:
                stored.setAttribute(name, generated.getAttribute(name))
            previous_image = stored.parentNode
    return document.toxml("utf-8")


def _copy_calibration(source: minidom.Element, target: minidom.Element) -> None:
    """Copy attributes from one `Pixels` element, and from its channels, to another."""
    sources, targets = ([e, *e.getElementsByTagNameNS("*", "Channel")] for e in (source, target))
    for source_element, target_element in zip(sources, targets, strict=False):
        for name, value in source_element.attributes.items():
            if name not in ("ID", *_XML_SIZES):
                target_element.setAttribute(name, value)
