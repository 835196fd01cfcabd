"""One level's shards: takes encoded pieces in arrival order, and commits them on request."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from math import inf, prod

import numpy as np

from napari_chucky._writer.backends.base import Packed
from napari_chucky._writer.coverage import Mask
from napari_chucky._writer.decoding import ShardIndex
from napari_chucky._writer.holding import OpenChunks
from napari_chucky._writer.images import Images
from napari_chucky._writer.joining import Joiner
from napari_chucky._writer.pieces import Run, places_in_chunks
from napari_chucky._writer.shards import Shard
from napari_chucky._writer.tiers import Tier
from napari_chucky._writer.uploaded_shards import UploadedShard

AnyShard = Shard | UploadedShard


@dataclass(frozen=True)
class KeptShard:
    """What a resumed recording keeps of a stored shard."""

    tier: int
    shard: tuple[int, ...]
    final: Mask
    """The chunks that have all their frames, by slot."""
    index: ShardIndex | None
    """None if there is no file, since every frame was skipped."""


@dataclass
class _Open:
    """A shard in progress, with the pieces of its unfinished chunks."""

    shard: AnyShard
    held: OpenChunks
    provisional: OpenChunks
    """Pieces that are not full yet, for the next commit only."""


class ShardedArray:
    """Belongs to one thread."""

    def __init__(
        self,
        tier: Tier,
        images: Images,
        new_shard: Callable[[Tier, str, int], AnyShard],
        joiner: Joiner,
    ) -> None:
        self._tier, self._images, self._new_shard = tier, images, new_shard
        self._joiner = joiner
        self._open: dict[tuple[int, ...], _Open] = {}
        self._kept: dict[tuple[int, ...], Mask] = {}
        self._sealing: list[Future[None]] = []
        self.pixel_bytes = self.encoded_bytes = 0
        self.postponed = False
        """Whether nothing has come since `postpone`, so that `commit` can still follow it."""

    def adopt(self, kept: KeptShard) -> None:
        """Reopen a stored shard. Its final chunks stay as they are, even if they come again."""
        self._kept[kept.shard] = kept.final
        shard = self._opened(kept.shard).shard
        shard.chunks_to_come -= int(np.count_nonzero(kept.final))
        if not shard.chunks_to_come:
            del self._open[kept.shard]
        elif kept.index is not None:
            shard.adopt(kept.index, kept.final)

    def add(self, run: Run, packed: Packed | None) -> None:
        """Take the pieces of `run`; `packed` is None if all their frames were skipped."""
        self._move_on()
        if run.shard in self._kept and (again := self._kept[run.shard][run.slots]).any():
            packed = packed and _without(again, packed)
            if again.all():
                return
            run = replace(run, slots=run.slots[~again], rows=run.rows[~again])
        state, finished = self._opened(run.shard), len(run.slots)
        if packed is not None:
            self.pixel_bytes += run.pixel_bytes
            self.encoded_bytes += packed.size
        if self._tier.chunk_pieces > 1:
            numbers, last = places_in_chunks(self._tier, run)
            if packed is not None:
                self._joiner.keep(state.held, run.slots, numbers, packed, final=True)
                state.shard.dirty = True
            self._write_held(state, run.slots[last].tolist())
            finished = int(np.count_nonzero(last))
        elif packed is not None:
            state.shard.add(run.slots, packed)
        state.shard.chunks_to_come -= finished
        if not state.shard.chunks_to_come:
            self._finish(run.shard)

    def add_provisional(self, run: Run, packed: Packed) -> None:
        self._move_on()
        state = self._opened(run.shard)
        numbers = places_in_chunks(self._tier, run)[0]
        self._joiner.keep(state.provisional, run.slots, numbers, packed, final=False)
        state.shard.dirty = True

    def commit(self) -> list[Future[None]]:
        """Once the returned jobs are done, all pieces so far are durable and readable."""
        for state in self._open.values():
            if state.shard.dirty:
                slots = sorted(state.held.rows.keys() | state.provisional.rows.keys())
                write = partial(self._write_provisional, state, slots)
                self._sealing.append(state.shard.commit(write))
        sealing, self._sealing = self._sealing, []
        return sealing

    def postpone(self) -> list[Future[None]]:
        """Like `commit`, but uploads go on. The jobs are done whenever those come to be closed."""
        self.postponed = True
        sealing, self._sealing = self._sealing, []
        return sealing + [shard.next_commit() for shard in self._uploading() if shard.dirty]

    @property
    def awaited_since(self) -> float:
        return min((shard.awaited_since for shard in self._uploading()), default=inf)

    def _uploading(self) -> list[UploadedShard]:
        return [s.shard for s in self._open.values() if isinstance(s.shard, UploadedShard)]

    def _move_on(self) -> None:
        if self.postponed:
            self.postponed = False
            for state in self._open.values():
                state.provisional = OpenChunks(self._tier)

    def close(self) -> list[Future[None]]:
        """Like `commit`, but pads what is unfinished for good."""
        for shard, state in list(self._open.items()):
            state.shard.chunks_to_come = len(state.held.rows)
            self._write_held(state, list(state.held.rows))
            self._finish(shard)
        return self.commit()

    def free(self) -> None:
        """Let go of the memory, once all threads have ended."""
        self._open.clear()
        self._joiner.free()

    def _opened(self, shard: tuple[int, ...]) -> _Open:
        if shard not in self._open:
            tier = self._tier
            along = zip(shard, tier.chunks_per_shard, tier.grid, strict=True)
            chunks = prod(min(count, total - index * count) for index, count, total in along)
            key = self._images.shard_key(tier, shard)
            self._open[shard] = _Open(
                self._new_shard(tier, key, chunks), OpenChunks(tier), OpenChunks(tier)
            )
        return self._open[shard]

    def _write_held(self, state: _Open, slots: list[int]) -> None:
        if slots := sorted(state.held.rows.keys() & slots):
            for written, packed in self._joiner.pack(slots, state.held.pop(slots)):
                state.shard.add(written, packed)

    def _write_provisional(self, state: _Open, slots: list[int]) -> None:
        if slots:
            pieces, newer = state.held.get(slots), state.provisional.get(slots)
            np.copyto(pieces, newer, where=newer["size"] > 0)
            state.provisional = OpenChunks(self._tier)
            for written, packed in self._joiner.pack(slots, pieces):
                state.shard.add_provisional(written, packed)

    def _finish(self, position: tuple[int, ...]) -> None:
        if (sealed := self._open.pop(position).shard.finish()) is not None:
            self._sealing.append(sealed)


def _without(unwanted: Mask, packed: Packed) -> Packed | None:
    """Close up the other pieces in place. If there are none, give the buffer back."""
    starts, ends = [0, *packed.ends], [0]
    for i in np.flatnonzero(~unwanted).tolist():
        ends.append(ends[-1] + starts[i + 1] - starts[i])
        packed.memory[ends[-2] : ends[-1]] = packed.memory[starts[i] : starts[i + 1]]
    if len(ends) > 1:
        return replace(packed, ends=np.array(ends[1:]))
    packed.release()
    return None
