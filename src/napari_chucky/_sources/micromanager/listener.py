"""Carries images from the thread that runs a sequence to the thread that records it."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import time
from typing import Any

import numpy as np
import psutil

from napari_chucky._sources.base import STOP_POLL_SECONDS, Frame
from napari_chucky._sources.micromanager.core import Core, connect_directly, pixel_type, typed

# With more than this in hand the recorder is not taking frames, so its backlog must be full.
IMAGES_IN_HAND = 4


@dataclass(frozen=True)
class Taken:
    frame: Frame
    event: Any
    camera: str | None


class Listener:
    """Yields each image until the sequence ends or `stop` is set, then those still in hand.

    It holds the sequence up between events: within one, a triggered camera cannot wait. Only a
    burst that would fill the memory is left to the core's buffer, whose overflow ends the run.
    `ended` stands in for the runner's own word that it has finished.
    """

    def __init__(
        self,
        core: Core,
        stop: threading.Event,
        before_event: Callable[[], None],
        ended: threading.Event | None = None,
    ) -> None:
        self._runner, self._stop, self._dtype = core.mda, stop, pixel_type(core)
        self._before_event = before_event
        self._finished = threading.Event()
        self._ended = ended or self._finished
        self._images: deque[Taken] = deque()
        self._changed = threading.Condition()
        self._closed = self._cancelled = self.failed = False
        self.count = 0
        burst_bytes = psutil.virtual_memory().available // 4
        self._most_in_burst = max(burst_bytes // core.getImageBufferSize(), IMAGES_IN_HAND)
        events = core.mda.events
        self._disconnects = [
            connect_directly(events.eventStarted, self._wait_for_room),
            connect_directly(events.frameReady, self._take),
            connect_directly(events.sequenceCanceled, self._note_cancel),
            connect_directly(events.sequenceFinished, self._note_finish),
        ]

    @property
    def completed(self) -> bool:
        return self._finished.is_set() and not (self._cancelled or self.failed)

    def __iter__(self) -> Iterator[Taken]:
        while True:
            with self._changed:
                if self._ended.is_set() or self._stop.is_set():
                    self._closed = True
                if self._images:
                    taken = self._images.popleft()
                    self._changed.notify_all()
                elif self._closed:
                    return
                else:
                    self._changed.wait(STOP_POLL_SECONDS)
                    continue
            yield taken

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for disconnect in self._disconnects:
            disconnect()

    def _wait_for_room(self, _event: Any) -> None:
        self._before_event()
        self._wait_until_holding(IMAGES_IN_HAND)

    def _wait_until_holding(self, most: int) -> None:
        with self._changed:
            while len(self._images) > most and not (self._closed or self._stop.is_set()):
                self._changed.wait(STOP_POLL_SECONDS)

    def _take(self, image: Any, event: Any, facts: Any) -> None:
        asked = {"x": event.x_pos, "y": event.y_pos, "z": event.z_pos}
        values = {f"stage_{n}": at for n, at in (asked | facts.get("position", {})).items()}
        # In a triggered burst the core knows only the latest exposure.
        burst = facts.get("hardware_triggered") and event.exposure
        values["exposure_ms"] = burst or facts.get("exposure_ms", event.exposure)
        known = {name: float(value) for name, value in values.items() if value is not None}
        taken_at = time()
        if (milliseconds := facts.get("runner_time_ms", -1)) >= 0:
            taken_at = min(
                taken_at - self._runner.seconds_elapsed() + milliseconds / 1000, taken_at
            )
        pixels = typed(np.require(image, requirements="O"), self._dtype)
        with self._changed:
            if self._closed or self._finished.is_set():  # the next sequence is not ours
                self._cancelled |= not self._finished.is_set()
                return
            frame = Frame(pixels, taken_at, values=known)
            self._images.append(Taken(frame, event, facts.get("camera_device")))
            self.count += 1
            self._changed.notify_all()
        self._wait_until_holding(self._most_in_burst)

    def _note_cancel(self, _sequence: Any) -> None:
        self._cancelled |= not self._finished.is_set()

    def _note_finish(self, _sequence: Any) -> None:
        with self._changed:
            if not self._finished.is_set():
                status = getattr(self._runner, "status", None)  # from pymmcore-plus 0.18
                self.failed = status is not None and status.finish_reason == "errored"
                self._finished.set()
            self._changed.notify_all()
