"""One recording, from the click on Record until its store is closed."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from time import monotonic, sleep
from typing import Any

import psutil

from napari_chucky._controller.background import in_background
from napari_chucky._controller.hold import HeldSource
from napari_chucky._controller.interpreter_tuning import frozen_gc
from napari_chucky._controller.output import unused_path
from napari_chucky._controller.setup import Setup
from napari_chucky._recorder import Recorder
from napari_chucky._recorder.intake import RunClock
from napari_chucky._recorder.job import Job
from napari_chucky._recorder.outcome import STOP_REQUESTED
from napari_chucky._sources import PushSource, Source, open_source
from napari_chucky._writer.shutdown import Registration
from napari_chucky._writer.stats import Stats

logger = logging.getLogger("napari_chucky")


def start_take(
    source: Source, sequence: str | None, output: str, setup: Setup, after: Iterable[Future[Any]]
) -> Take:
    """It is planned again as it starts: the stage, the objective or the file may have changed."""
    assert setup.job is not None
    plan, limits, held = setup.planner(), setup.limits, None
    if isinstance(source, PushSource):
        limit_bytes = psutil.virtual_memory().available // 4
        source = held = HeldSource(source, setup.job.description, limit_bytes)

    def begin() -> Recorder:
        opened = open_source(source, sequence=sequence)
        job, path = plan(opened.describe()), unused_path(output)
        return Recorder(opened, path, job.settings, axes=job.layout.axes, **limits).start()

    return Take(setup.job, begin, after, held)


class Take:
    """Starts at once, and never blocks: even looking at the output's disk may take long."""

    def __init__(
        self,
        job: Job,
        begin: Callable[[], Recorder],
        after: Iterable[Future[Any]] = (),
        held: HeldSource | None = None,
    ) -> None:
        """It calls `begin` `after` other work has let go of the source and the processor."""
        self.job = job
        self._after, self._held = list(after), held
        self.recorder: Recorder | None = None
        """None until it has started, and for good if it could not."""
        self.error: Exception | None = None
        self.stop_reason = ""
        self.clock = RunClock()
        self._stopping = threading.Event()
        # Frames are kept before the recorder starts, so an exit must wait from now on.
        self._registration = Registration(self, is_recorder=True)
        self.ended = in_background("take", lambda: self._run(begin))

    @property
    def running(self) -> bool:
        return not self.ended.done()

    @property
    def stopping(self) -> bool:
        finishing = self.recorder is not None and self.recorder.state == "finishing"
        return finishing or self._stopping.is_set()

    @property
    def stats(self) -> Stats:
        return self.recorder.stats if self.recorder else Stats()

    def stop(self, reason: str = "") -> None:
        """`reason` is a sentence, for a stop that the user did not ask for."""
        if not self.stopping:
            self.stop_reason = reason
        self._stopping.set()
        if self._held is not None:
            self._held.close()
        if self.recorder is not None:
            self.recorder.stop(wait=False)

    @property
    def can_pause(self) -> bool:
        return self.recorder is not None and not self.stopping

    def pause_or_continue(self) -> None:
        if self.recorder is not None:
            self.clock.set_paused(not self.clock.paused)
            (self.recorder.pause if self.clock.paused else self.recorder.resume)()

    def wait_for_a_frame(self, seconds: float) -> None:
        """Return at once if the source's frames are being kept already."""
        deadline = monotonic() + seconds
        while self.running and not (self._held or self.stats.frames_in) and monotonic() < deadline:
            sleep(0.003)

    def _run(self, begin: Callable[[], Recorder]) -> None:
        try:
            with frozen_gc:
                wait(self._after)
                recorder = begin()
                self.job, self.recorder = recorder.job, recorder
                self.clock.start()
                if self._stopping.is_set():
                    recorder.stop(wait=False)
                recorder.wait()
                # A click on Stop needs no explanation.
                if not recorder.stop_reason.startswith(STOP_REQUESTED):
                    self.stop_reason = self.stop_reason or recorder.stop_reason
        except Exception as error:
            self.error = error
            logger.error("%s", error)  # the dock may be gone by now
        finally:
            if self._held is not None:
                self._held.close()
            self._registration.release()
