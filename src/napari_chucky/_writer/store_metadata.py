"""What a store's documents hold besides the layout and the counts, carried across a resume."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from napari_chucky._writer import collection, frame_table
from napari_chucky._writer.corrections import read_corrected_layout
from napari_chucky._writer.documents import Document
from napari_chucky._writer.images import Images, joined
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.merging import merge_attributes, parse_series_xml
from napari_chucky._writer.metadata import ATTRIBUTE, Progress, describe_window
from napari_chucky._writer.parts import Part, encode_parts
from napari_chucky._writer.sinks.places import Place
from napari_chucky._writer.stored import (
    MAX_DOCUMENT_BYTES,
    StoredRecording,
    column_chunks,
    damage_in,
    read_attributes,
    read_small_file,
)


@dataclass(frozen=True)
class StoreMetadata:
    values: Mapping[str, Any]
    """The `metadata` of the whole recording."""
    parts: Sequence[Part] = ()
    stored_attributes: Mapping[str, str] = field(default_factory=dict)
    """Those of each node of a resumed store. They are JSON text, since a plate has thousands."""
    stored_xml: bytes | None = None
    """The OME-XML of a resumed series."""
    corrected_layout: Layout | None = None
    """That of a resumed store with the user's corrections, which new positions inherit."""
    inherited_attributes: str | None = None
    """The `omero` of a resumed store's first position, as JSON text, for new positions."""

    def merge_into(self, node: str, document: Document) -> Document:
        """Return `document`, as generated for `node`, with the parts and the stored attributes."""
        attributes = document["attributes"]
        if not node and (len(self.parts) > 1 or any(part.source for part in self.parts)):
            parts = encode_parts(self.parts, self.values)
            attributes = attributes | {ATTRIBUTE: attributes[ATTRIBUTE] | {"parts": parts}}
        stored = self.stored_attributes.get(node)
        if stored is None and "position" in attributes:
            stored = self.inherited_attributes
        if stored:
            layout = self.corrected_layout
            default_window = describe_window(layout, None) if layout else None
            attributes = merge_attributes(json.loads(stored), attributes, default_window)
        return document | {"attributes": attributes}


def build_store_metadata(
    root: Place,
    stored: StoredRecording | None,
    user_metadata: Mapping[str, Any],
    source: Mapping[str, Any],
) -> StoreMetadata:
    """Begin a part after the frames of `stored`, which is None for a new recording.

    `source` describes a recorder's source, and has that source's own `metadata`.
    """
    progress = stored.progress if stored else Progress()
    # Blank frames need no description, so a store that has no others is described anew.
    first_frame = progress.frames if progress.frames > progress.dropped + progress.skipped else 0
    part = Part(first_frame, {**source.get("metadata", {}), **user_metadata}, source)
    if stored is None:
        return StoreMetadata(part.metadata, [part])
    if first_frame:
        # The source's metadata describes only this part, so the first part's is not replaced.
        values = {**stored.metadata, **user_metadata}
    else:
        obsolete = stored.parts[0].source.get("metadata", ())
        values = {k: v for k, v in stored.metadata.items() if k not in obsolete} | {**part.metadata}
        part = Part(0, values, source)
    attributes = ((node, read_attributes(root, node)) for node in _list_nodes(root, stored))
    return StoreMetadata(
        values,
        [*(earlier for earlier in stored.parts if earlier.first_frame < first_frame), part],
        {node: json.dumps(each) for node, each in attributes if each},
        _read_series_xml(root),
        stored.layout and read_corrected_layout(root, stored.layout),
        _read_inherited_attributes(root, stored.images[0]) if stored.images else None,
    )


def _read_inherited_attributes(root: Place, first_image: str) -> str | None:
    omero = read_attributes(root, first_image).get("ome", {}).get("omero")
    return json.dumps({"ome": {"omero": omero}}) if omero else None


def _list_nodes(root: Place, stored: StoredRecording) -> Iterator[str]:
    """Yield each existing node whose document a commit can rewrite."""
    yield from ("", "OME", frame_table.GROUP, *stored.images)
    yield from (joined(frame_table.GROUP, name) for name in column_chunks(root))
    if stored.layout is None:
        return
    images = Images(stored.layout)
    if images.positions and images.positions.wells:
        yield from collection.well_documents(images.positions.wells, 0, len(stored.images))
    for image in range(images.count(stored.progress.frames)):
        yield from (images.level_node(tier, image) for tier in stored.layout.stored_tiers)


def _read_series_xml(root: Place) -> bytes | None:
    if not (file := root / collection.XML_KEY).is_file():
        return None
    with damage_in(file):
        xml = read_small_file(file, MAX_DOCUMENT_BYTES)
        parse_series_xml(xml)
    return xml
