"""Join encoded pieces into chunks. Pieces that never came count as zeros."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from napari_chucky._writer import blosc
from napari_chucky._writer.backends.base import Packed
from napari_chucky._writer.budget import slab_bytes
from napari_chucky._writer.buffers import Bytes, Pool, aligned
from napari_chucky._writer.checksum import CRC_ADDRESS
from napari_chucky._writer.holding import HELD, Held, OpenChunks, Shelf
from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.tiers import BLOSC_HEADER_BYTES, CHECKSUM_BYTES, Tier
from napari_chucky._writer.workers import Failure, Workers


def compile_joining(tier: Tier) -> None:
    if tier.open_chunks:
        _join(tier, np.zeros((0, tier.chunk_pieces), HELD), np.zeros(0, np.uint8))


@dataclass(frozen=True)
class Joined:
    """Chunks that are put together only by the thread that writes them.

    Deep chunks all finish at once. This way the next frames need not wait until they are written.
    """

    ends: Ints
    taken: Callable[[], AbstractContextManager[Bytes]]

    @property
    def size(self) -> int:
        return int(self.ends[-1])


Chunks = Packed | Joined


class Joiner:
    """Belongs to one thread, but for `Joined.taken`."""

    def __init__(
        self, buffers: Pool[Bytes], size: int, copiers: Workers, failure: Failure, tier: Tier
    ) -> None:
        self._tier, self._buffers, self._buffer_bytes = tier, buffers, size
        self._failure = failure
        # The pieces' Blosc headers become one.
        self._extra_bytes = CHECKSUM_BYTES * _needs_checksum(tier)
        self._extra_bytes -= BLOSC_HEADER_BYTES * (tier.chunk_pieces - 1) * tier.settings.blosc
        self._unjoined = unjoined = set[int]()
        shelf = partial(
            Shelf, tier, slab_bytes(tier, size), copiers, failure, lambda: bool(unjoined)
        )
        # Provisional pieces go soon, and would leave holes in the others' slabs.
        self._shelves = shelf(), shelf()
        compile_joining(tier)

    def keep(
        self, chunks: OpenChunks, slots: Ints, numbers: Ints, packed: Packed, final: bool
    ) -> None:
        """Move pieces from their pooled buffer to `chunks`."""
        chunks.put(slots.tolist(), numbers, self._shelves[final].put(packed))

    def free(self) -> None:
        for shelf in self._shelves:
            shelf.clear()

    def pack(self, slots: list[int], pieces: Held) -> Iterator[tuple[Ints, Joined]]:
        """Yield bufferfuls of chunks with their slots. `pieces` has a row for each chunk."""
        if (missing := pieces["size"] == 0).any():
            pieces["address"][missing] = self._zeros.ctypes.data
            pieces["size"][missing] = len(self._zeros)
        bounds, first = np.append(0, np.cumsum(pieces["size"].sum(axis=1) + self._extra_bytes)), 0
        while first < len(slots):
            last = int(bounds.searchsorted(bounds[first] + self._buffer_bytes, "right")) - 1
            # With an object field, `take` is ten times as fast as `copy`.
            parcel = [pieces.take(np.arange(first, last), axis=0)]
            pieces["copy"][first:last] = 0  # so that their slabs are free once they are joined
            self._unjoined.add(id(parcel))
            ends = bounds[first + 1 : last + 1] - bounds[first]
            yield np.array(slots[first:last]), Joined(ends, partial(self._joined, parcel))
            first = last

    @contextmanager
    def _joined(self, parcel: list[Held]) -> Iterator[Bytes]:
        memory = self._buffers.take()
        _join(self._tier, self._copied(parcel.pop()), memory)
        self._unjoined.discard(id(parcel))
        yield memory
        self._buffers.give(memory)

    def _copied(self, pieces: Held) -> Held:
        for copy in filter(None, set(pieces["copy"].flat)):
            copy.ended.wait()
        self._failure.check()  # after a failure, copies end without having run
        return pieces

    @cached_property
    def _zeros(self) -> Bytes:
        tier = self._tier
        if tier.settings.blosc:
            return np.frombuffer(blosc.zeros(tier), np.uint8)
        return aligned(tier.piece_bytes)


def _needs_checksum(tier: Tier) -> bool:
    return tier.settings.checksum and not tier.piece_checksum


def _join(tier: Tier, pieces: Held, out: Bytes) -> None:
    from napari_chucky._writer.backends.cpu.join import join  # numba is slow to import

    places = np.stack([pieces["address"], pieces["size"]], axis=2)
    merged = tier.settings.blosc and tier.chunk_pieces > 1
    header = np.array(
        list(blosc.header_start(tier, tier.chunk_pieces) if merged else b""), np.uint8
    )
    join(places, header, tier.piece_blocks, CRC_ADDRESS * _needs_checksum(tier), out)
