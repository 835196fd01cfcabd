"""Takes a source's frames to the intake: on a thread of its own, or in the source's callbacks."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

from napari_chucky._recorder.intake import Intake, RunClock
from napari_chucky._recorder.outcome import FrameChangedError, Outcome
from napari_chucky._sources.base import (
    STOP_POLL_SECONDS,
    Description,
    Frame,
    Gap,
    PushSource,
    ScheduledSource,
    Source,
    subscribe_warnings,
)
from napari_chucky._sources.hardware import stopped_after
from napari_chucky._sources.live import LiveView
from napari_chucky._writer.shutdown import check_process

log = logging.getLogger("napari_chucky")

# How long a source may take to hand over its last frames before the store closes without it.
GRACE_SECONDS = 2.0


def is_held(source: Source, described: Description) -> bool:
    """Whether it stands still while nobody asks for a frame."""
    return described.can_wait and not isinstance(source, PushSource | LiveView)


class Reader:
    """`refit` is offered a first pushed frame that is not as described. True if it takes it."""

    def __init__(
        self,
        source: Source,
        described: Description,
        intake: Intake,
        clock: RunClock,
        outcome: Outcome,
        refit: Callable[[Frame], bool],
    ) -> None:
        self._source, self._described, self._refit = source, described, refit
        self._intake, self._clock, self._outcome = intake, clock, outcome
        self._held = is_held(source, described)
        self._reading = ExitStack()
        self._refitting = threading.Lock()
        self._told_to_pause = False
        self._process_id = os.getpid()
        self.runs_already = isinstance(source, PushSource) or described.under_way

    def start(self) -> None:
        self._reading.callback(subscribe_warnings(self._source, self._intake.add_warning))
        if isinstance(self._source, PushSource):
            # Nothing drains the backlog yet, so frames that `subscribe` delivers must not wait.
            with self._intake.feeder.backlog.exceed_capacity():
                self._reading.callback(self._source.subscribe(self.deliver, self._ended))
            self._clock.start()
            return
        # A source that runs already marks its first frame at this call. Any other may take long.
        begin = partial(iter, self._items()) if self.runs_already else self._items
        thread = threading.Thread(target=self._read, args=[begin], name="chucky-source")
        thread.daemon = True  # a camera driver that hangs must not keep the process alive
        thread.start()
        self._reading.callback(self._join, thread)

    def close(self) -> None:
        self._outcome.stopping.set()
        try:
            with self._reading, self._refitting:
                self.relay_pause(ending=True)
        except Exception as error:
            self._ended(error)
        self._intake.close()

    def relay_pause(self, *, ending: bool = False) -> None:
        """Tell a sequence of any pause or resume since the last call."""
        paused = self._clock.paused and not ending
        if paused != self._told_to_pause and isinstance(self._source, ScheduledSource):
            self._told_to_pause = paused
            self._source.set_paused(paused)

    def deliver(self, frame: Frame) -> None:
        """No exception may land in the camera's own thread, except in a forked child."""
        check_process(self._process_id, "Recorder", self._described.name)
        try:
            if self._intake.out_of_time:
                self._outcome.stopping.set()
            if not self._outcome.stopping.is_set():
                self._accept_or_refit(frame)
        except Exception as error:
            self._ended(error)

    def _accept_or_refit(self, frame: Frame) -> None:
        try:
            with self._intake.lock:
                self._intake.accept(frame)
        except FrameChangedError:
            with self._refitting:
                late = self._outcome.stopping.is_set()
                if self._intake.frames or late or not self._refit(frame):
                    raise

    def _items(self) -> Iterator[Frame | Gap]:
        if isinstance(self._source, ScheduledSource):
            return self._source.places(self._outcome.stopping)
        return self._source.frames(self._outcome.stopping)

    def _read(self, begin: Callable[[], Iterator[Frame | Gap]]) -> None:
        intake, clock, stopping = self._intake, self._clock, self._outcome.stopping
        try:
            with stopped_after(begin()) as items:
                clock.start()
                self._hold_while_paused()
                for item in items:
                    if intake.timed and intake.out_of_time and not stopping.is_set():
                        stopping.set()
                        if self._held:
                            break
                    intake.lock.acquire()  # quicker than `with`, and safe off the main thread
                    try:
                        intake.accept(item)
                    finally:
                        intake.lock.release()
                    if clock.paused:
                        self._hold_while_paused()
                    # A free-running source may still hold frames from before the stop.
                    if intake.closed or (self._held and stopping.is_set()):
                        break
        except Exception as error:
            self._ended(error)
        finally:
            stopping.set()

    def _hold_while_paused(self) -> None:
        while self._clock.paused and self._held:
            if self._outcome.stopping.wait(STOP_POLL_SECONDS):
                return

    def _join(self, thread: threading.Thread) -> None:
        thread.join(GRACE_SECONDS)
        described, intake = self._described, self._intake
        # What a sequence or a ring has in hand is finite, and may be waiting for a slow disk.
        while thread.is_alive() and (described.scheduled or described.under_way):
            before = intake.frames
            thread.join(GRACE_SECONDS)
            if intake.frames == before and not intake.busy:
                break
        if thread.is_alive() and not self._held:
            log.warning("Closing without waiting for %s, which has not stopped.", described.name)

    def _ended(self, cause: Exception) -> None:
        self._outcome.reading_ended(cause, self._intake.frames)
