"""Frames that wait in memory while the writer is busy."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_chucky._sources.base import ENTRY_BYTES, Description, Gap, is_frozen
from napari_chucky._writer.buffers import Bytes, aligned
from napari_chucky._writer.copying import FrameCopier
from napari_chucky._writer.intake import Trade
from napari_chucky._writer.sizes import ceil_div

IDLE_BYTES = 40 << 20  # kept while the writer keeps up, since fresh memory is slow to touch
PINNED_BYTES = 128 << 20
# From this size on, a copy costs more than a call to the writer.
LARGE_BYTES = 128 << 10
LINGER_SECONDS = 0.05  # the longest that a frame waits for others to join it

Pixels = NDArray[Any]


class Frames(NamedTuple):
    """The arguments of one `Writer.append`."""

    pixels: Pixels
    time: float | list[float]
    number: int | list[int]
    values: Mapping[str, float] | None
    trade: Trade | None = None
    """For frames that fill a slot, which the writer may then keep."""


@dataclass(slots=True)
class _Block:
    """Frames that lie one after another. The consumer may take those that have a time."""

    rows: Pixels
    values: Mapping[str, float] | None
    shared: bool
    """True for a large frame that is the source's own array, and not a copy."""
    slot: Bytes | None = None
    """What is free for other frames once these are written."""
    since: float = field(default_factory=monotonic)
    numbers: list[int] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    taken: int = 0


class Backlog:
    """A bounded queue from one producer to one consumer, whose memory follows its length.

    Frames are copied into slots of `slot_bytes`. Those of one slot leave as a block, which shares
    one call to the writer and one wake-up, unless they must leave `singly`. Each counter has one
    thread that changes it, so only a block's ends take the lock.
    """

    def __init__(
        self,
        frames: Description,
        limit_bytes: int,
        slot_bytes: int,
        copier: FrameCopier,
        *,
        singly: bool = False,
    ) -> None:
        self._dtype = np.dtype(frames.dtype).newbyteorder("=")
        self._frame_shape, self._frame_bytes = frames.frame_shape, frames.frame_bytes
        cost = max(self._frame_bytes, ENTRY_BYTES)
        self.capacity = max(limit_bytes // cost, 1)
        self._slot_rows = max(min(slot_bytes // cost, self.capacity // 4), 1)
        self._block_rows = 1 if singly else self._slot_rows
        self._idle_slots = max(IDLE_BYTES // (self._slot_rows * cost), 2)
        self._large = self._frame_bytes >= LARGE_BYTES
        self._free_slots: list[Bytes] = []  # last in, first out, so that few pages are touched
        self._free_pinned_slots: list[Bytes] = []
        self._pinned_addresses = range(0)
        self._copier = copier
        self._slot: Bytes | None = None
        self._row = 0
        self.gathering: _Block | None = None
        """The block in which the last frame waits for others."""
        self._entries: deque[_Block | Gap] = deque()
        self._added = self._released = self._blank = 0
        self._oldest_since: float | None = None
        self._blocked_until = -math.inf
        self._unbounded_thread: int | None = None
        self._closed = False
        self._changed = threading.Condition()

    @property
    def held(self) -> int:
        return max(self._added - self._released, 0)

    @property
    def held_bytes(self) -> int:
        return self.held * self._frame_bytes

    @property
    def delay_seconds(self) -> float:
        """How long the frame now being written has been here."""
        since = self._oldest_since
        return 0.0 if since is None else monotonic() - since

    @property
    def seconds_since_blocked(self) -> float:
        """The time since `put` waited for room: 0 while it does, and infinite if it never has."""
        return max(monotonic() - self._blocked_until, 0.0)

    @contextmanager
    def exceed_capacity(self) -> Iterator[None]:
        """Accept the calling thread's frames meanwhile, where it would otherwise wait for room."""
        self._unbounded_thread = threading.get_ident()
        try:
            yield
        finally:
            self._unbounded_thread = None

    @contextmanager
    def pin_slots(self) -> Iterator[None]:
        """Prefer pinned slots meanwhile, from which a GPU reads frames with no second copy."""
        from napari_chucky._writer.backends.gpu.device import allocate_pinned

        slot_bytes = self._slot_rows * self._frame_bytes
        slot_count = min(
            max(PINNED_BYTES // slot_bytes, 2), ceil_div(self.capacity, self._slot_rows)
        )
        with allocate_pinned(slot_count * slot_bytes) as memory:
            with self._changed:
                self._pinned_addresses = range(memory.ctypes.data, memory.ctypes.data + len(memory))
                self._free_pinned_slots = list(memory.reshape(slot_count, slot_bytes))
            yield

    def put(
        self,
        pixels: Pixels,
        time: float,
        number: int,
        values: Mapping[str, float] | None,
        wait: bool,
    ) -> bool:
        """Take a frame in. Return False if there is no room."""
        if self._added - self._released >= self.capacity:
            if not wait:
                return False
            if threading.get_ident() != self._unbounded_thread:
                self._wait_for_room()
        block, shared = self.gathering, self._large and is_frozen(pixels)
        if block is None or values or shared:
            block = self._begin(pixels[None] if shared else None, values)
            if block is None:
                return False
        times = block.times
        if not self._large:
            block.rows[len(times)] = pixels
        elif not shared:
            self._copier.copy_frames(block.rows[len(times)], pixels)
        block.numbers.append(number)
        self._added += 1
        times.append(time)
        if values or len(times) == len(block.rows):
            self._seal()
        return True

    def _wait_for_room(self) -> None:
        self._blocked_until = math.inf
        try:
            with self._changed:
                self._changed.wait_for(lambda: self.held < self.capacity or self._closed)
        finally:
            self._blocked_until = monotonic()

    def put_gap(self, gap: Gap) -> None:
        with self._changed:
            self._seal()
            self._blank += gap.count
            last = self._entries[-1] if self._entries else None
            if isinstance(last, Gap) and last.dropped == gap.dropped:
                self._entries[-1] = Gap(last.count + gap.count, gap.dropped)
            else:
                self._entries.append(gap)

    def _begin(self, shared: Pixels | None, values: Mapping[str, float] | None) -> _Block | None:
        with self._changed:
            if self.gathering is not None:
                self._seal()
            if self._closed:
                return None
            try:
                rows = self._rest_of_slot() if shared is None else shared
            except (MemoryError, OSError):
                return None
            self.gathering = _Block(rows, dict(values) if values else None, shared is not None)
            self._entries.append(self.gathering)
            return self.gathering

    def _rest_of_slot(self) -> Pixels:
        if self._slot is None:
            free = self._free_pinned_slots or self._free_slots
            self._slot = free.pop() if free else aligned(self._slot_rows * self._frame_bytes)
            # After a gap, end with the writer's batch again, but waste no rows while frames wait.
            self._row = 0 if self._entries else (self._added + self._blank) % self._slot_rows
        rows = self._slot.view(self._dtype).reshape(-1, *self._frame_shape)
        return rows[self._row : self._row + self._block_rows]

    def _seal(self) -> None:
        with self._changed:
            block, self.gathering = self.gathering, None
            if block is not None and not block.shared and self._slot is not None:
                self._row += len(block.times)
                if self._row == self._slot_rows:
                    block.slot, self._slot = self._slot, None
            self._changed.notify_all()

    def wait(self) -> bool:
        """Until a block is whole, or a moment has passed. False once it is closed and empty."""
        with self._changed:
            self._changed.wait_for(self._is_ready, LINGER_SECONDS)
            return bool(self._entries) or not self._closed

    @contextmanager
    def oldest(self) -> Iterator[Frames | Gap | None]:
        """Take what there is of the first block. Its pixels are valid until the `with` ends."""
        with self._changed:
            entry = self._entries[0] if self._entries else None
            if whole := entry is not None and entry is not self.gathering:
                self._entries.popleft()
        if not isinstance(entry, _Block):
            yield entry
            return
        start, stop = entry.taken, len(entry.times)
        self._oldest_since, entry.since, entry.taken = entry.since, monotonic(), stop
        if stop > start:
            part = slice(start, stop) if stop > start + 1 else start
            fills_slot = whole and entry.slot is not None and stop - start == self._slot_rows
            trade = partial(setattr, entry, "slot") if fills_slot else None
            times, numbers = entry.times[part], entry.numbers[part]
            yield Frames(entry.rows[part], times, numbers, entry.values, trade)
        else:
            yield None
        self._release(stop - start, entry.slot if whole else None)

    def _is_ready(self) -> bool:
        return self._closed or (bool(self._entries) and self._entries[0] is not self.gathering)

    def _release(self, frames: int, slot: Bytes | None) -> None:
        spare: list[Bytes] = []
        with self._changed:
            self._released += frames
            if slot is not None:
                is_pinned = self._pinned_addresses and slot.ctypes.data in self._pinned_addresses
                (self._free_pinned_slots if is_pinned else self._free_slots).append(slot)
            if not self._is_ready():  # it has caught up
                self._oldest_since = None
                spare, keep = self._free_slots, self._idle_slots
                self._free_slots = spare[-keep:]
            self._changed.notify_all()
        del spare  # outside the lock, since unmapping gigabytes would hold up the camera

    def close(self) -> None:
        """Take no more frames. Those already here can still be taken."""
        with self._changed:
            self._closed = True
            self._seal()

    def discard(self) -> None:
        """Close, and free the memory, with any frames that a failed writer will never take."""
        with self._changed:
            self.close()
            self._entries.clear()
            self._free_slots.clear()
            self._free_pinned_slots.clear()
            self._slot = self._oldest_since = None
            self._released = self._added
        self._copier.close()
