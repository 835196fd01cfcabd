"""Where the encoded pieces of a deep chunk wait for the rest."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue

import numpy as np
from numpy.typing import NDArray

from napari_chucky._writer.backends.base import Packed
from napari_chucky._writer.buffers import Bytes, aligned
from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.sizes import ceil_div
from napari_chucky._writer.tiers import Tier
from napari_chucky._writer.workers import Failure, Workers, when_all

HELD = np.dtype([("address", np.int64), ("size", np.int64), ("copy", object)])
"""A piece. `copy` is the `Copy` that puts it there."""

Held = NDArray[np.void]


class Copy:
    """Says when pieces have reached their slab, and keeps that from being reused.

    The collector cannot see into an array, so a cycle through one is never freed. The job's own
    future would close one: it leads to the pipeline's error, and so to frames that hold pieces.
    """

    def __init__(self, slab: Bytes, job: Future[None]) -> None:
        self._slab, self.ended = slab, threading.Event()
        job.add_done_callback(lambda _: self.ended.set())


class OpenChunks:
    """The pieces so far of one shard's unfinished chunks. One that has not come has no size."""

    def __init__(self, tier: Tier) -> None:
        self._table = np.zeros((1, tier.chunk_pieces), HELD)  # the first row stays blank
        self._free: list[int] = []
        self.rows: dict[int, int] = {}
        """By slot."""

    def put(self, slots: list[int], numbers: Ints, pieces: Held) -> None:
        new = set(slots).difference(self.rows)
        if (short := len(new) - len(self._free)) > 0:
            before = len(self._table)
            more = np.zeros((max(short, before // 2), self._table.shape[1]), HELD)
            self._table = np.concatenate([self._table, more])
            self._free += range(before, len(self._table))
        self.rows.update((slot, self._free.pop()) for slot in new)
        rows = np.fromiter(map(self.rows.__getitem__, slots), np.intp, len(slots))
        self._table[rows, numbers] = pieces

    def get(self, slots: Sequence[int]) -> Held:
        """A row of pieces for each chunk."""
        return self._table.take([self.rows.get(slot, 0) for slot in slots], axis=0)

    def pop(self, slots: Sequence[int]) -> Held:
        pieces, rows = self.get(slots), list(map(self.rows.pop, slots))
        self._table["size"][rows] = self._table["copy"][rows] = 0
        self._free += rows
        return pieces


class Shelf:
    """Fills one slab after another, and reuses each once no piece refers to it.

    The allocator's heap would do the same, but it faults in fresh pages and seldom returns them.
    """

    def __init__(
        self,
        tier: Tier,
        slab_bytes: int,
        copiers: Workers,
        failure: Failure,
        freeing: Callable[[], bool],
    ) -> None:
        """`freeing` says whether finished chunks are on their way to the disk."""
        self._slab_bytes, self._failure, self._freeing = slab_bytes, failure, freeing
        self._planned = ceil_div(tier.open_chunks * tier.worst_chunk_bytes, slab_bytes) + 1
        self._copiers = copiers
        self._made = self._needed = 0
        self._free: SimpleQueue[Bytes] = SimpleQueue()
        self._slab: Bytes | None = None
        self._used = slab_bytes

    def put(self, packed: Packed) -> Held:
        """Start to copy the pieces out of their pooled buffer, which is then released."""
        bounds, first, copies = np.append(0, packed.ends), 0, []
        held = np.zeros(len(packed.ends), HELD)  # `np.empty` is slow with an object field.
        held["size"] = bounds[1:] - bounds[:-1]
        while first < len(held):
            start = int(bounds[first])
            last = int(bounds.searchsorted(start + self._slab_bytes - self._used, "right")) - 1
            if self._slab is None or last == first:
                self._next_slab()
                continue
            source = packed.memory[start : bounds[last]]
            copies.append(self._copiers.submit(_copy, source, self._slab, self._used))
            held["address"][first:last] = bounds[first:last] - start + self._used
            held["address"][first:last] += self._slab.ctypes.data
            held["copy"][first:last] = Copy(self._slab, copies[-1])
            self._used, first = self._used + len(source), last
        when_all(copies, packed.release)
        return held

    def _next_slab(self) -> None:
        self._slab = None
        memory = self._take()
        self._slab, self._used = memory[:], 0
        weakref.finalize(self._slab, self._free.put, memory).atexit = False

    def _take(self) -> Bytes:
        """Wait for the disk once a quarter more slabs are in use than unfinished chunks need."""
        while True:
            self._failure.check()
            freeing = self._freeing()
            wait = freeing and self._made >= min(self._planned, self._needed * 5 // 4 + 2)
            with suppress(Empty):
                return self._free.get(wait, timeout=0.002)
            if not wait:
                self._made += 1
                self._needed = self._needed if freeing else self._made
                return aligned(self._slab_bytes)

    def clear(self) -> None:
        self._slab, self._free = None, SimpleQueue()


def _copy(source: Bytes, slab: Bytes, at: int) -> None:
    slab[at : at + len(source)] = source
