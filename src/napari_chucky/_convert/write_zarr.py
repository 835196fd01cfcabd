"""An image as OME-Zarr: a recording like any other, or an export for IPFS or an archive."""

from __future__ import annotations

import shutil
import tempfile
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import replace
from itertools import product, starmap
from math import prod
from operator import mul
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._convert import pyramid
from napari_chucky._convert.boxes import extent, whole
from napari_chucky._convert.data import Image
from napari_chucky._convert.job import Job
from napari_chucky._convert.sizing import Chunks, write_as_blocks
from napari_chucky._convert.sperr import Sperr
from napari_chucky._convert.table import Table
from napari_chucky._store.formats import EXPORT_ATTRIBUTE
from napari_chucky._writer.coverage import tier_factors
from napari_chucky._writer.documents import document_key
from napari_chucky._writer.frame_table import FrameTable
from napari_chucky._writer.images import Images, joined
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.metadata import ATTRIBUTE
from napari_chucky._writer.publishing import Publishing, document_files
from napari_chucky._writer.store_metadata import StoreMetadata
from napari_chucky._writer.stored import read_document
from napari_chucky._writer.tiers import Tier


def write_image(job: Job, image: Image) -> None:
    if job.sperr is not None:
        _write_lossy(job, image)
    elif job.optimize is None:
        _write_pyramid(job, image, pyramid.planned(image, job.settings))
    else:
        from napari_chucky._convert.zarr_codecs import Encoding

        def encoded_bytes(values: NDArray[Any]) -> int:
            return len(Encoding(image.dtype, values.shape, None, job.settings)(values)[0])

        def write(chunks: Chunks) -> int:
            along = zip(image.axes, chunks, strict=True)
            settings = replace(
                job.settings, chunks={a.name: n for a, n in along if a.kind != "position"}
            )
            return _write_pyramid(job, image, pyramid.planned(image, settings))

        write_as_blocks(job, image.as_variable("the image"), encoded_bytes, write)
        _mark_as_export(job.output, job.sperr)


def _write_pyramid(job: Job, image: Image, layout: Layout) -> int:
    """Return the size of the largest file."""
    shutil.rmtree(job.output, ignore_errors=True)
    # A cluster may still be repeating a task of an earlier attempt, so each has its own folder.
    folder = Path(tempfile.mkdtemp(dir=job.output.parent), "attempt")
    folder.mkdir()
    job.meter.begin("Writing", image.nbytes)
    writer = pyramid.PartWriter(job.source, folder, layout.settings, job.optimize is None)
    if job.workers.cluster:
        ranges, largest = pyramid.Ranges(), 0
        boxes = ((box, box) for box in pyramid.parts(layout))
        for box, (seen, size) in job.workers.map(writer, boxes, ahead=1 << 10):
            ranges, largest = pyramid.widened(ranges, seen), max(largest, size)
            job.meter.add(prod(extent(box)) * image.dtype.itemsize)
    else:
        ranges, largest = writer.write(image, whole(image.shape), job.meter.add)
    folder.rename(job.output)
    _describe(job, image, layout, ranges)
    return largest


def _write_lossy(job: Job, image: Image) -> None:
    """Full resolution only: coarser levels would cost more than they save in an archive."""
    from napari_chucky._convert.write_variables import write_variable

    layout = pyramid.planned(image, replace(job.settings, levels=1, chunks={}))
    images, stored = Images(layout), image.ordered([axis.name for axis in layout.stored_axes])
    arrays = {}
    for index in range(images.count(_table(image, layout).frames)):
        node = images.level_node(layout.tiers[0], index)
        write_variable(
            job, (stored.at(index) if images.positions else stored).as_variable(node), lossy=True
        )
        arrays[node] = (job.output / document_key(node)).read_bytes()
    _describe(job, image, layout, pyramid.sampled_ranges(image, layout))
    for node, document in arrays.items():
        (job.output / document_key(node)).write_bytes(document)
    _mark_as_export(job.output, job.sperr)


def _table(image: Image, layout: Layout) -> Table:
    return image.table or Table.blank(layout.frame_limit or 1)


def _describe(job: Job, image: Image, layout: Layout, ranges: pyramid.Ranges) -> None:
    """Write the per-frame table and the documents, as the writer's last commit does."""

    def put(files: Iterable[tuple[str, bytes]]) -> None:
        for key, data in files:
            (job.output / key).parent.mkdir(parents=True, exist_ok=True)
            (job.output / key).write_bytes(data)

    source, table = _table(image, layout), FrameTable()
    progress = replace(source.progress(), complete=True, contrast=ranges)
    for start, stop in source.spans():
        table.extend(stop - start, {name: source.read(name, start, stop) for name in source.names})
        put(table.take_chunks())
    frames = [_begun(layout, tier, progress.frames) for tier in layout.tiers]
    publishing = Publishing(layout, job.name, StoreMetadata(image.metadata))
    for step in (*publishing.steps(progress, frames, table.documents()), publishing.root(progress)):
        put(step)


def _begun(layout: Layout, tier: Tier, frames: int) -> int:
    """How many frames of `tier` have any of the first `frames` frames behind them."""
    outer, factors = layout.tiers[0].shape[: tier.frame_axis], tier_factors(layout, tier)

    def first_behind(frame: int) -> int:
        return int(
            np.ravel_multi_index(tuple(map(mul, tier.frame_position(frame), factors)), outer)
        )

    return bisect_left(range(prod(tier.shape[: tier.frame_axis])), frames, key=first_behind)


def _mark_as_export(root: Path, sperr: Sperr | None) -> None:
    """Its arrays are not sharded, so it must not pass for a recording."""
    top = read_document(root, "")
    ours = top["attributes"].pop(ATTRIBUTE)
    top["attributes"][EXPORT_ATTRIBUTE] = ours | ({"sperr": str(sperr)} if sperr else {})
    documents = {"": top}
    for node in starmap(joined, product(ours.get("images", [""]), range(ours["levels"]))):
        documents[node] = array = read_document(root, node)
        array["attributes"] = {}
        if array["codecs"][0]["name"] == "sharding_indexed":
            sharding = array["codecs"][0]["configuration"]
            array["chunk_grid"]["configuration"]["chunk_shape"] = sharding["chunk_shape"]
            array["codecs"] = sharding["codecs"]
    for key, data in document_files(documents):
        (root / key).write_bytes(data)
