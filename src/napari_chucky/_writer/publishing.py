"""Which documents a commit changes, in an order in which none names what is not yet there."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from napari_chucky._writer import collection
from napari_chucky._writer.documents import Document, document_key, encode_document
from napari_chucky._writer.images import Images
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.merging import differs_beyond_sizes, merge_series_xml
from napari_chucky._writer.metadata import (
    ATTRIBUTE,
    Progress,
    image_shape,
    level_document,
    ome_can_describe,
    position_document,
    root_document,
)
from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.store_metadata import StoreMetadata

Files = Iterator[tuple[str, bytes]]


def document_files(
    documents: Mapping[str, Document], metadata: StoreMetadata | None = None
) -> Files:
    """Encode `documents`, each merged with what `metadata` preserves of its node."""
    for node, document in documents.items():
        merged = metadata.merge_into(node, document) if metadata else document
        yield document_key(node), encode_document(merged)


class Publishing:
    """Remembers what was published in a few numbers per image, since a plate has thousands."""

    def __init__(self, layout: Layout, name: str, metadata: StoreMetadata) -> None:
        self._layout, self._images, self._name = layout, Images(layout), name
        self._metadata, self._stored_xml = metadata, metadata.stored_xml
        corrected_layout = metadata.corrected_layout or layout
        self._corrected = corrected_layout, Images(corrected_layout)
        self._lengths = [np.zeros(0, np.int64) for _ in layout.stored_tiers]
        self._small: dict[str, Document] = {}
        self._first_contrast: object = None

    def root(self, progress: Progress) -> Files:
        return self._changed(
            {"": root_document(self._layout, progress, self._name, self._metadata.values)}
        )

    def steps(
        self, progress: Progress, tier_frames: Sequence[int], table: Mapping[str, Document]
    ) -> list[Iterator[tuple[str, bytes]]]:
        """All but the root. Each step must be durable before the next begins."""
        images, tiers = self._images, self._layout.stored_tiers
        before, count = self._lengths, images.count(progress.frames)
        self._lengths = [images.lengths(tier, tier_frames[tier.index], count) for tier in tiers]
        if images.positions is None:
            # The count changes in one step with the shape. The root repeats it a moment later.
            full = level_document(self._layout, images, tiers[0], int(self._lengths[0][0]))
            full["attributes"] = {ATTRIBUTE: progress.counts}
            return [self._levels(table, before, first=1), self._changed({"0": full})]
        known = len(before[0])
        if not known:
            self._first_contrast = progress.contrast
        outdated = progress.complete and progress.contrast != self._first_contrast
        return [
            self._levels(table, before, first=0),
            self._positions(range(0 if outdated else known, count), progress),
            self._collection(known, count, grown=not np.array_equal(before[0], self._lengths[0])),
        ]

    def _changed(self, documents: Mapping[str, Document]) -> Files:
        changed = {node: d for node, d in documents.items() if d != self._small.get(node)}
        self._small |= changed
        return document_files(changed, self._metadata)

    def _levels(self, table: Mapping[str, Document], before: list[Ints], first: int) -> Files:
        yield from self._changed(table)
        levels = zip(self._layout.stored_tiers, before, self._lengths, strict=True)
        for tier, old, new in list(levels)[first:]:
            grown = np.flatnonzero(old != new[: len(old)]).tolist()
            for image in [*grown, *range(len(old), len(new))]:
                document = level_document(self._layout, self._images, tier, int(new[image]))
                yield from document_files(
                    {self._images.level_node(tier, image): document}, self._metadata
                )

    def _positions(self, numbers: range, progress: Progress) -> Files:
        for image in numbers:
            document = position_document(*self._corrected, image, progress)
            yield from document_files({self._images.paths[image]: document}, self._metadata)

    def _collection(self, known: int, count: int, grown: bool) -> Files:
        images, full = self._images, self._layout.tiers[0]
        if images.positions and images.positions.wells:
            yield from document_files(
                collection.well_documents(images.positions.wells, known, count), self._metadata
            )
        elif grown and ome_can_describe(images.axes):
            series = collection.series_document([images.paths[i] for i in range(count)])
            yield from self._changed({"OME": series})
            shapes = [image_shape(images, full, length) for length in self._lengths[0].tolist()]
            xml = collection.series_xml(images, full.dtype.name, shapes)
            if self._stored_xml and not (known or differs_beyond_sizes(self._stored_xml, xml)):
                self._stored_xml = None  # It has no edits, so later commits skip the slow merge.
            yield (
                collection.XML_KEY,
                merge_series_xml(self._stored_xml, xml) if self._stored_xml else xml,
            )
