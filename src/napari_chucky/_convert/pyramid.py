"""An image through the streaming writer, whole or in parts that share no shard.

Each part is written as if it came first, into a store of its own with the axes and settings of the
whole. Its shards then move to their true keys. Doing a part twice is therefore harmless.
"""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from math import nan, prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._convert.blocks import frame_blocks
from napari_chucky._convert.boxes import boxes, even, whole
from napari_chucky._convert.data import Box, Image
from napari_chucky._convert.inputs import Input
from napari_chucky._convert.table import Table
from napari_chucky._writer import chunking
from napari_chucky._writer.contrast import Contrast
from napari_chucky._writer.coverage import tier_factors
from napari_chucky._writer.decoding import read_index
from napari_chucky._writer.frame_table import DROPPED, WRITTEN
from napari_chucky._writer.images import Images
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.planner import plan_on
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sinks import system
from napari_chucky._writer.sizes import ceil_div
from napari_chucky._writer.tiers import Tier
from napari_chucky._writer.writer import Writer

SHARD_BYTES = 512 << 20  # also about one task of a cluster
LOOKS = 16

Ranges = dict[int, tuple[float, float]]


def planned(image: Image, settings: Settings) -> Layout:
    """With as many frames in a shard at every level, so that parts can share none."""
    layout = plan_on("cpu", image.axes, image.dtype, settings)
    stored = [axis.name for axis in layout.stored_axes]
    counts = dict(zip(stored, layout.levels[0].chunks_per_shard, strict=True))
    for name in image.names[: chunking.frame_axis(image.axes)]:
        if name not in settings.chunks_per_shard:
            others = layout.chunk_bytes * prod(counts.values()) // counts[name]
            counts[name] = even(counts[name], SHARD_BYTES // others)
    return plan_on("cpu", image.axes, image.dtype, replace(settings, chunks_per_shard=counts))


def parts(layout: Layout) -> list[Box]:
    """The smallest runs of frames that fill whole shards at every level."""
    shape, first = [axis.size or 0 for axis in layout.axes], chunking.frame_axis(layout.axes)
    step = list(shape)
    for i, axis in enumerate(layout.axes[:first]):
        at = layout.stored_axes.index(axis)
        step[i] = max(level.shards[at] * level.factors[at] for level in layout.levels)
        if min(step[i], shape[i]) > 1:
            break
    return list(boxes(whole(shape), step))


@dataclass(frozen=True)
class PartWriter:
    """Picklable. Called with a box on a worker, it opens the source for itself."""

    source: Input
    output: Path
    settings: Settings
    sharded: bool

    def __call__(self, box: Box) -> tuple[Ranges, int]:
        if not self.output.is_dir():
            raise FileNotFoundError(
                f"A worker cannot see {self.output}. Every worker needs the input and the output's "
                "folder at the same paths, on a shared file system."
            )
        with self.source.open() as image:
            assert isinstance(image, Image)
            return self.write(image, box, lambda _: None)

    def write(self, image: Image, box: Box, done: Callable[[int], None]) -> tuple[Ranges, int]:
        """Return the range of each channel's values, and the size of the largest file."""
        scratch = Path(tempfile.mkdtemp(prefix="part-", dir=self.output.parent))
        try:
            with Writer(scratch / "store", image.axes, image.dtype, self.settings) as writer:
                ranges = _feed(writer, image, box, done)
            assert writer.layout is not None
            return ranges, max(self._move(scratch / "store", writer.layout, box), default=0)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _move(self, store: Path, layout: Layout, box: Box) -> Iterator[int]:
        images = Images(layout)
        for tier in layout.stored_tiers:
            factors, counts, shifts = tier_factors(layout, tier), [], []
            lone = (slice(0, 1),) * (len(tier.shape) - len(box))
            for i, part in enumerate((*lone, *box)):
                span = tier.chunks[i] * tier.chunks_per_shard[i]
                factor = factors[i] if i < tier.frame_axis else 1
                size = part.stop - part.start if i < tier.frame_axis else tier.shape[i]
                counts.append(ceil_div(size, span * factor))
                shifts.append(part.start // (span * factor))
            for here in np.ndindex(*counts):
                file, there = store / images.shard_key(tier, here), np.add(here, shifts)
                if not file.exists():  # all its frames were skipped
                    continue
                if self.sharded:
                    yield self._put(file, images.shard_key(tier, there.tolist()))
                else:
                    yield from self._unshard(file, images, tier, there * tier.chunks_per_shard)

    def _put(self, file: Path, key: str) -> int:
        target, size = self.output / key, file.stat().st_size
        for folder in reversed(Path(key).parents[:-1]):  # never the output, if that has moved on
            (self.output / folder).mkdir(exist_ok=True)
        system.replace(file, target)
        return size

    def _unshard(
        self, file: Path, images: Images, tier: Tier, corner: NDArray[Any]
    ) -> Iterator[int]:
        """A shard's chunks are already what an unsharded array keeps in its files."""
        chunk, order = file.with_suffix(".chunk"), list(images.order)
        with file.open("rb") as shard:
            index = read_index(shard, tier)
            for slot in np.flatnonzero(index.stored):
                offset, length = index.entries[slot].tolist()
                shard.seek(offset)
                chunk.write_bytes(shard.read(length))
                place = corner.copy()
                place[order] += np.unravel_index(slot, [tier.chunks_per_shard[i] for i in order])
                yield self._put(chunk, images.shard_key(tier, place.tolist()))
        file.unlink()


def _feed(writer: Writer, image: Image, box: Box, done: Callable[[int], None]) -> Ranges:
    layout, first = writer.layout, chunking.frame_axis(image.axes)
    assert layout is not None
    outer, ranges = image.shape[:first], Ranges()
    table = image.table or Table.blank(prod(outer))
    looked = _looked_at(image, first)
    for block, values in frame_blocks(image.as_variable(""), first, box):
        start = (
            int(np.ravel_multi_index([part.start for part in block[:first]], outer)) if first else 0
        )
        frames = values.reshape(-1, *image.shape[first:])[: max(0, table.frames - start)]
        numbers = np.arange(start, start + len(frames))
        status = table.read("status", start, start + len(frames))
        at = 0
        for kind, run in groupby(status.tolist()):
            count = len(list(run))
            if kind == WRITTEN:
                writer.append(frames[at : at + count], time=nan)
            else:
                writer.skip(count, dropped=kind == DROPPED)
            at += count
        for i in np.flatnonzero(np.isin(numbers, looked) & (status == WRITTEN)).tolist():
            ranges = _seen(layout, ranges, frames[i], start + i)
        done(frames.nbytes)
    return ranges


def _looked_at(image: Image, frame_axis: int) -> NDArray[Any]:
    """The frames that set the contrast: the same ones however the work is cut, so the same CID."""
    outer = image.shape[:frame_axis]
    if not outer:
        return np.zeros(1, int)
    places = np.array(np.unravel_index(np.linspace(0, prod(outer) - 1, LOOKS).astype(int), outer))
    for i, axis in enumerate(image.axes[:frame_axis]):
        if axis.kind == "channel":
            places = np.repeat(places, outer[i], axis=1)
            places[i] = np.arange(places.shape[1]) % outer[i]
            break
    return np.unique(np.ravel_multi_index(tuple(places), outer))


def sampled_ranges(image: Image, layout: Layout) -> Ranges:
    """For an image that does not pass through the writer."""
    first, ranges = chunking.frame_axis(image.axes), Ranges()
    for number in _looked_at(image, first).tolist():
        corner = map(int, np.unravel_index(number, image.shape[:first]))
        frame = image.read((*(slice(i, i + 1) for i in corner), *whole(image.shape[first:])))
        ranges = _seen(layout, ranges, frame.reshape(image.shape[first:]), number)
    return ranges


def _seen(layout: Layout, ranges: Ranges, frame: NDArray[Any], number: int) -> Ranges:
    contrast = Contrast(layout, ranges)
    contrast.look(lambda _: frame, number, np.zeros(1, np.int64))
    return contrast.ranges


def widened(ranges: Ranges, more: Mapping[int, tuple[float, float]]) -> Ranges:
    both = ranges.keys() & more.keys()
    joined = {c: (min(ranges[c][0], more[c][0]), max(ranges[c][1], more[c][1])) for c in both}
    return {**ranges, **more, **joined}
