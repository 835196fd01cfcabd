"""One recording's parts, and the thread that opens, watches and closes them."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Literal

from napari_chucky._recorder.feeder import Feeder
from napari_chucky._recorder.intake import Intake, RunClock
from napari_chucky._recorder.outcome import Outcome
from napari_chucky._recorder.reader import Reader, is_held
from napari_chucky._recorder.stall import StallWatch
from napari_chucky._recorder.target import Target
from napari_chucky._sources.base import Frame, Source
from napari_chucky._sources.hardware import close_source
from napari_chucky._writer.shutdown import get_exit_reason, start_recorder_thread
from napari_chucky._writer.stats import Stats
from napari_chucky._writer.workers import detach_traceback
from napari_chucky._writer.writer import Writer

log = logging.getLogger("napari_chucky")

State = Literal[
    "ready",
    "starting",
    "keeping up",
    "falling behind",
    "stalled",
    "paused",
    "finishing",
    "done",
    "failed",
]

BEHIND_SECONDS = 1.0
TICK_SECONDS = 0.05


class Run:
    """Starts when made. Frames go from a reader through the intake to the feeder.

    It takes over the store and the `first` frame of the run that it `replaces`, if any.
    """

    def __init__(
        self,
        source: Source,
        target: Target,
        clock: RunClock,
        *,
        backlog_bytes: int,
        owns_source: bool,
        refit: Callable[[Frame], bool],
        replaces: Run | None = None,
        first: Frame | None = None,
    ) -> None:
        job, described = target.job, target.job.description
        held = is_held(source, described)
        self.target, self._replaces, self._owns_source = target, replaces, owns_source
        self._clock = clock
        self.process_id = os.getpid()
        self.done = threading.Event()
        self.outcome = Outcome(described.name)
        self.feeder = Feeder(job, target.path, backlog_bytes, self.outcome, held=held)
        self.intake = Intake(
            job,
            target.limit,
            clock,
            self.feeder,
            held=held or described.scheduled,
            end=self.outcome.stopping.set,
        )
        self.stall = StallWatch(described, self.intake, clock)
        reader = Reader(source, described, self.intake, clock, self.outcome, refit)
        if first is not None:
            reader.deliver(first)
        if reader.runs_already:
            reader.start()  # now: its frames wait in the backlog while the writer opens
        if replaces is not None:
            replaces._owns_source = False
        # The source goes to the thread alone, so that a finished run does not keep it alive.
        start_recorder_thread(partial(self._supervise, source, reader), self.done)

    @property
    def stats(self) -> Stats:
        target, writer, images = self.target, self.feeder.writer, self.target.job.images_per_frame
        return replace(
            writer.stats if writer else Stats(),
            frames_in=target.images_before + self.intake.frames * images,
            frames_dropped=target.dropped_before + self.intake.dropped * images,
            backlog_fill=self.feeder.backlog_fill,
        )

    @property
    def state(self) -> State:
        if self.done.is_set():
            return "failed" if self.outcome.error else "done"
        if self.outcome.stopping.is_set():
            return "finishing"
        if self.feeder.writer is None:
            return "starting"
        if self._clock.paused:
            return "paused"
        dropped_at = self.intake.last_drop_at
        just_dropped = dropped_at is not None and monotonic() - dropped_at < 2 * BEHIND_SECONDS
        is_delayed = self.feeder.delay_seconds > BEHIND_SECONDS
        if just_dropped or is_delayed or self.feeder.backpressure_message:
            return "falling behind"
        return "stalled" if self.stall.message else "keeping up"

    @property
    def message(self) -> str:
        state, intake = self.state, self.intake
        if state == "stalled":
            return self.stall.message
        backpressure = "" if self.done.is_set() else self.feeder.backpressure_message
        return " ".join(filter(None, [backpressure, intake.loss_message or intake.warning_message]))

    def _supervise(self, source: Source, reader: Reader) -> None:
        outcome, is_out_of_time = self.outcome, False
        try:
            with self.feeder.writing(self._open_writer):
                try:
                    self._watch(reader)
                except Exception as error:  # the frames in hand can still be written
                    outcome.reading_ended(error, self.intake.frames)
                is_out_of_time = self.intake.out_of_time  # The clock runs on during the close.
                reader.close()
        except Exception:  # the feeder has told the outcome
            reader.close()
        try:
            if self._owns_source:
                close_source(source)
        except Exception as error:
            outcome.reading_ended(error, self.intake.frames)
        if outcome.error is None:
            if not (outcome.stop_reason or is_out_of_time):
                self._explain_early_end()
            return
        if get_exit_reason():
            log.error("%s", outcome.error)  # nobody is left to raise it to
        if outcome.writer_failed:
            detach_traceback(outcome.error)

    def _explain_early_end(self) -> None:
        """Set `stop_reason`, unless the recording has all the frames that were requested."""
        outcome, job, frame_count = self.outcome, self.target.job, self.intake.frames
        cause = outcome.stop_cause or "The source has no more frames."
        if (limit := self.target.limit) is not None:
            if job.layout.frame_limit is None:
                limit += self.intake.early
            if frame_count >= limit:
                return
            progress = f"{frame_count:,} of {limit:,} frames"
        elif job.seconds is not None:
            progress = f"{frame_count:,} frames, before its {job.seconds:g} s had passed"
        elif job.max_bytes is not None:
            progress = f"{frame_count:,} frames, before it reached max_bytes"
        else:  # With no limit, only an exit is an end that the program did not choose.
            outcome.stop_reason = cause if cause == get_exit_reason() else ""
            return
        outcome.stop_reason = f"{cause} The recording ended after {progress}."
        if cause == get_exit_reason():
            log.warning("%s: %s", self.target.path, outcome.stop_reason)

    def _open_writer(self) -> Writer:
        if (before := self._replaces) is not None:
            before.done.wait()
            if before.outcome.error is not None:  # the store may be someone else's
                raise before.outcome.error
        return self.target.open_writer()

    def _watch(self, reader: Reader) -> None:
        reader.relay_pause()
        if not reader.runs_already:
            reader.start()
        while not self.outcome.stopping.wait(TICK_SECONDS):
            if self.intake.out_of_time:
                return
            if exit_reason := get_exit_reason():
                self.outcome.request_stop(exit_reason)
                return
            reader.relay_pause()
            self.feeder.check()
            self.stall.check()
