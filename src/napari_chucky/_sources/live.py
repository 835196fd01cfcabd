"""Runs a source before, during and after its recordings, and remembers its last few seconds."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from time import monotonic, time
from typing import NamedTuple, Self

import psutil

from napari_chucky._sources.base import (
    ENTRY_BYTES,
    STOP_POLL_SECONDS,
    Description,
    Frame,
    PushSource,
    SourceEnded,
    SourceWarning,
    detached,
    subscribe_warnings,
)
from napari_chucky._sources.hardware import close_source, exposure_of, set_exposure, stopped_after
from napari_chucky._sources.opening import is_name, open_source
from napari_chucky._sources.pacing import positive
from napari_chucky._writer.checks import count
from napari_chucky._writer.errors import WriteError
from napari_chucky._writer.opening import warm_up

UNPACED_FPS = 30  # for a source that would otherwise spin as fast as it is read
CLOSE_SECONDS = 5.0


class _Held(NamedTuple):
    frame: Frame
    place: int
    """How many frames the source took before this one."""
    since: float


class LiveView:
    """Starts `source` at once, and is itself a source. `latest` is the frame to show.

    A recording of it begins with the `pretrigger` seconds before its start. Those are kept in a
    ring of at most `ring_bytes`, by default an eighth of the free memory. As much again may
    wait for a recorder to take it. Beyond that, a source that can wait is blocked.
    """

    def __init__(
        self,
        source: object,
        *,
        fps: float | None = None,
        pretrigger: float = 0,
        ring_bytes: int | None = None,
    ) -> None:
        self.pretrigger = pretrigger
        default_bytes = psutil.virtual_memory().available // 8
        self._ring_bytes = count("ring_bytes", default_bytes if ring_bytes is None else ring_bytes)
        self.latest: Frame | None = None
        self.error: Exception | None = None
        """Why the source stopped, if it failed."""
        self._ring: deque[_Held] = deque()
        self._changed = threading.Condition()
        self._stopping = threading.Event()
        self._reader: object = None
        self._ended: SourceEnded | None = None
        self._place, self._number = -1, -1
        self.source = open_source(source, fps)
        with ExitStack() as cleanup:
            if is_name(source):
                cleanup.callback(close_source, self.source)
            described = self.source.describe()
            if described.scheduled:
                raise ValueError("A sequence has no live view. Give its camera instead.")
            self._can_wait = described.can_wait
            if self.pretrigger:  # its recorder must start at once, and cannot wait for the kernels
                with suppress(WriteError, ValueError):
                    warm_up(described.axes, described.dtype)
            if isinstance(self.source, PushSource):
                cleanup.callback(self.source.subscribe(self._add, self._end))
            else:
                unpaced = described.can_wait and not described.frame_rate
                rest = 1 / UNPACED_FPS if unpaced else 0
                thread = threading.Thread(
                    target=self._read, args=[rest], name="chucky-live", daemon=True
                )
                thread.start()
                cleanup.callback(thread.join, CLOSE_SECONDS)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the source. A recording of this view ends with the frames in hand."""
        self._stopping.set()
        try:
            self._cleanup.close()
        finally:
            self._end(SourceEnded("The live view was closed."))

    @property
    def running(self) -> bool:
        return self._ended is None

    @property
    def pretrigger(self) -> float:
        return self._pretrigger

    @pretrigger.setter
    def pretrigger(self, seconds: float) -> None:
        self._pretrigger = 0.0 if seconds == 0 else positive("pretrigger", seconds)

    @property
    def held_seconds(self) -> float:
        """How far back a recording that started now would reach."""
        with self._changed:
            self._forget()
            return monotonic() - self._ring[0].since if self._ring and not self._reader else 0.0

    @property
    def exposure_ms(self) -> float | None:
        return exposure_of(self.source)

    @exposure_ms.setter
    def exposure_ms(self, milliseconds: float) -> None:
        set_exposure(self.source, milliseconds)

    def describe(self) -> Description:
        return replace(self.source.describe(), default_frames=None, under_way=True)

    def subscribe_warnings(self, warn: Callable[[SourceWarning], None]) -> Callable[[], None]:
        return subscribe_warnings(self.source, warn)

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        """The recording begins at this call, and not when the first frame is asked for."""
        period = self.describe().frames_per_time_point
        with self._changed:
            if self._reader is not None:
                raise OSError("The live view is being recorded already. Stop that first.")
            self._forget()
            self._reader = stop
            return self._hand_over(stop, period, self._place)

    def _hand_over(self, stop: threading.Event, period: int, last_early: int) -> Iterator[Frame]:
        begun, last = False, None
        try:
            while True:
                with self._changed:
                    if last is None and (stop.is_set() or self._ended):
                        last = self._place
                    if last is not None and not (self._ring and self._ring[0].place <= last):
                        break
                    if not self._ring:
                        self._changed.wait(STOP_POLL_SECONDS)
                        continue
                    frame, place, _ = self._ring.popleft()
                    self._changed.notify_all()
                # Channels and slices would shift if the first frame were not a time point's first.
                if begun := begun or place % period == 0:
                    yield replace(frame, early=True) if place <= last_early else frame
            if self._ended and not stop.is_set():
                raise self.error or self._ended
        finally:
            self._reader = None

    def _read(self, rest_seconds: float) -> None:
        try:
            with stopped_after(self.source.frames(self._stopping)) as frames:
                for frame in frames:
                    self._add(frame)
                    if rest_seconds:
                        self._stopping.wait(rest_seconds)
        except Exception as error:
            self._end(error)
        self._end(SourceEnded())

    def _add(self, frame: Frame) -> None:
        frame = detached(frame)
        pixels = frame.pixels
        with self._changed:
            while self._can_wait and self._reader and len(self._ring) >= self._get_capacity():
                if self._stopping.is_set():
                    return
                self._changed.wait(STOP_POLL_SECONDS)
            # Every frame gets a number, so that any which a full ring loses are stored as dropped.
            number = self._number + 1 if frame.number is None else int(frame.number)
            self._place += max(number - self._number, 1) if self.latest else 1
            self._number = number
            before = self.latest.pixels if self.latest else pixels
            if (before.shape, before.dtype) != (pixels.shape, pixels.dtype) and not self._reader:
                self._ring.clear()
            when = time() if frame.time is None else frame.time
            self.latest = replace(frame, time=when, number=number)
            self._ring.append(_Held(self.latest, self._place, monotonic()))
            self._forget()
            self._changed.notify_all()

    def _get_capacity(self) -> int:
        """Return the number of frames that the ring may hold."""
        frame_bytes = self._ring[-1].frame.pixels.nbytes if self._ring else 0
        capacity = max(self._ring_bytes // max(frame_bytes, ENTRY_BYTES), 1)
        # New frames must not evict those that the recorder has yet to take.
        return 2 * capacity if self._reader else capacity

    def _forget(self) -> None:
        ring, oldest, capacity = self._ring, monotonic() - self._pretrigger, self._get_capacity()
        while len(ring) > capacity or (ring and not self._reader and ring[0].since <= oldest):
            ring.popleft()

    def _end(self, reason: Exception) -> None:
        with self._changed:
            if self._ended is None:
                clean = isinstance(reason, SourceEnded)
                self.error = None if clean else reason
                self._ended = SourceEnded(str(reason))
            self._changed.notify_all()
