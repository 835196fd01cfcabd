"""Keeps a live source's frames from the click on Record until the recorder has started."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

from napari_chucky._sources import Description, Frame, PushSource
from napari_chucky._sources.base import SourceWarning, subscribe_warnings
from napari_chucky._writer.sizes import format_bytes

START_TIMEOUT_SECONDS = 30.0  # the producer may be the GUI thread, and the disk may never answer


class HeldSource:
    """Subscribes at once, and copies up to `limit_bytes` of frames for its own subscriber.

    Beyond `limit_bytes`, a source that can wait is blocked until that subscriber arrives.
    """

    def __init__(self, source: PushSource, description: Description, limit_bytes: int) -> None:
        self._source, self._description, self._limit_bytes = source, description, limit_bytes
        self._lock = threading.Condition()
        self._held: deque[Frame | Exception] = deque()
        self._held_bytes = 0
        self._forward: Callable[[Frame | Exception], None] | None = None
        self._unsubscribe: Callable[[], None] | None = source.subscribe(self._take, self._take)

    def describe(self) -> Description:
        return self._description

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        return self._source.frames(stop)

    def subscribe_warnings(self, warn: Callable[[SourceWarning], None]) -> Callable[[], None]:
        return subscribe_warnings(self._source, warn)

    def subscribe(
        self, deliver: Callable[[Frame], None], fail: Callable[[Exception], None]
    ) -> Callable[[], None]:
        def forward(item: Frame | Exception) -> None:
            if isinstance(item, Frame):
                deliver(item)
            else:
                fail(item)

        while True:  # the source's thread never waits for a frame to be handed on
            with self._lock:
                if not self._held:
                    self._forward = forward
                    self._lock.notify_all()
                    return self.close
                item = self._held.popleft()
            try:
                forward(item)
            except Exception as error:
                fail(error)

    def close(self) -> None:
        """Take no more frames. Those already held still reach the subscriber."""
        with self._lock:
            unsubscribe, self._unsubscribe = self._unsubscribe, None
            self._lock.notify_all()
        if unsubscribe is not None:
            unsubscribe()

    def _take(self, item: Frame | Exception) -> None:
        with self._lock:
            if isinstance(item, Frame) and self._description.can_wait:
                self._wait_for_room(item.pixels.nbytes)
            if (forward := self._forward) is None:
                self._hold(item)
                return
        forward(item)

    def _wait_for_room(self, frame_bytes: int) -> None:
        if self._held_bytes <= self._limit_bytes < self._held_bytes + frame_bytes:
            self._lock.wait_for(
                lambda: self._forward or not self._unsubscribe, START_TIMEOUT_SECONDS
            )

    def _hold(self, item: Frame | Exception) -> None:
        if self._held and isinstance(self._held[-1], Exception):
            return
        if isinstance(item, Frame):
            self._held_bytes += item.pixels.nbytes
            if self._held_bytes <= self._limit_bytes:
                item = replace(item, pixels=item.pixels.copy())
            else:
                item = MemoryError(
                    f"more than {format_bytes(self._limit_bytes)} of frames came before the "
                    "output's disk answered. Check that disk, or choose another"
                )
        self._held.append(item)
