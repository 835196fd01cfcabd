"""Decode every chunk that a store should hold, and name the frames behind those that fail."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from os import SEEK_END
from typing import NamedTuple

import numpy as np

from napari_chucky._store.damage import ABSENCES, MISSING_CHUNK, Damage, reason_for
from napari_chucky._store.opening import StoredExport
from napari_chucky._store.ranges import Ranges, merged, ranges_of
from napari_chucky._store.threads import threaded
from napari_chucky._writer.budget import usable_cores
from napari_chucky._writer.checksum import without_checksum
from napari_chucky._writer.coverage import Coverage, ShardChunks
from napari_chucky._writer.decoding import read_chunk, read_index
from napari_chucky._writer.frame_table import WRITTEN
from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.sinks.places import Place, open_for_reading, version_of
from napari_chucky._writer.sinks.s3_path import S3Path
from napari_chucky._writer.sizes import ceil_div
from napari_chucky._writer.stored import Statuses, StoredRecording

JOB_BYTES = 32 << 20
THREADED_BYTES = 512 << 10
DECODING_BYTES = 1 << 30  # at once, over all threads
S3_REQUESTS = 16  # at once, since each is mostly waiting

Faults = dict[int, str]
"""What is wrong, by slot."""


class _Part(NamedTuple):
    """Some chunks of one shard."""

    level: Coverage
    chunks: ShardChunks
    slots: Ints
    size: int


class PixelCheck:
    def __init__(self, root: Place, stored: StoredRecording) -> None:
        layout, claimed = stored.layout, stored.progress
        assert layout is not None
        self._faults: Callable[[Place, Coverage, Ints], Faults] = _faults_in_shard
        if isinstance(stored, StoredExport):
            self._faults = partial(_faults_in_chunk, decode=stored.sperr is None)
        self._root, self._complete, self._statuses = root, claimed.complete, Statuses(root)
        self._levels = [Coverage(layout, tier, claimed.frames) for tier in layout.stored_tiers]
        wanted = max(usable_cores(), S3_REQUESTS if isinstance(root, S3Path) else 0)
        self._threads = min(wanted, ceil_div(DECODING_BYTES, 3 * layout.chunk_bytes))
        self._found: dict[tuple[str, int | None, str], Ranges] = {}
        self.sound = 0

    def check(self, progress: Callable[[float], None]) -> None:
        def examine(part: _Part) -> Faults:
            return self._faults(self._root / part.chunks.key, part.level, part.slots)

        def is_light(part: _Part) -> bool:
            return part.size < THREADED_BYTES and not isinstance(self._root, S3Path)

        total, done = sum(level.most_chunks() for level in self._levels), 0
        with threaded(examine, self._parts(), self._threads, is_light) as results:
            for part, faults in results:
                self._note(part.level, part.chunks, faults)
                self.sound += len(part.slots) - len(faults)
                progress((done := done + len(part.slots)) / total)

    def _parts(self) -> Iterator[_Part]:
        for level in self._levels:
            chunk_bytes = prod(level.tier.chunks) * level.tier.dtype.itemsize
            count = ceil_div(JOB_BYTES, chunk_bytes)
            for chunks in level.shards():
                slots = np.flatnonzero(chunks.begun)
                for at in range(0, len(slots), count):
                    some = slots[at : at + count]
                    yield _Part(level, chunks, some, len(some) * chunk_bytes)

    def _note(self, level: Coverage, chunks: ShardChunks, faults: Faults) -> None:
        # A coarser level owes only its whole windows until the recording is complete.
        owes_all = self._complete or not level.tier.index
        places = {
            (reason, tuple(chunks.positions[slot, : level.tier.frame_axis].tolist()))
            for slot, reason in faults.items()
            if owes_all or chunks.final[slot] or reason not in ABSENCES
        }
        for reason, position in places:
            frames = level.frames_behind(position)
            written = self._written(frames)
            if len(written) or reason not in ABSENCES:
                ranges = self._found.setdefault((chunks.key, level.tier.level, reason), [])
                ranges += ranges_of(written if len(written) else frames)

    def _written(self, frames: Ints) -> Ints:
        try:
            written: Ints = frames[self._statuses[frames] == WRITTEN]
        except (ValueError, OSError):  # reported with the table
            return frames
        return written

    def damage(self) -> list[Damage]:
        return [Damage(*what, merged(ranges)) for what, ranges in self._found.items()]


def _faults_in_shard(file: Place, level: Coverage, slots: Ints) -> Faults:
    """What is wrong with each slot. A writer's commit can fail a read, so that is tried again."""
    waiting = slots.tolist()
    while True:
        version, faults = version_of(file), {}
        try:
            with open_for_reading(file) as opened:
                index = read_index(opened, level.tier)
                stored = index.stored
                for slot in waiting:
                    try:
                        if stored[slot]:
                            read_chunk(opened, level.tier, index.entries[slot])
                        else:
                            faults[slot] = MISSING_CHUNK
                    except (ValueError, OSError) as error:
                        faults[slot] = reason_for(error)
        except (ValueError, OSError) as error:
            faults = dict.fromkeys(waiting, reason_for(error))
        if not faults or version_of(file) == version:
            return faults
        waiting = list(faults)


def _faults_in_chunk(file: Place, level: Coverage, slots: Ints, decode: bool) -> Faults:
    """SPERR's chunks were decoded as they were written, so their checksums are proof enough."""
    try:
        with open_for_reading(file) as opened:
            entry = np.array([0, opened.seek(0, SEEK_END)])
            if decode:
                read_chunk(opened, level.tier, entry)
            else:
                opened.seek(0)
                without_checksum(opened.read(int(entry[1])))
    except (ValueError, OSError) as error:
        return {0: reason_for(error)}
    return {}
