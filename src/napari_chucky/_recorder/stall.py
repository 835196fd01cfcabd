"""Notices a source that has been silent for longer than it should."""

from __future__ import annotations

import logging

from napari_chucky._recorder.intake import Intake, RunClock
from napari_chucky._recorder.outcome import saved_text
from napari_chucky._sources.base import Description

log = logging.getLogger("napari_chucky")

STALL_SECONDS = 5.0
STALL_INTERVALS = 3


class StallWatch:
    """It looks at the intake now and then, so that a frame pays nothing for it."""

    def __init__(self, source: Description, intake: Intake, clock: RunClock) -> None:
        self._source, self._intake, self._clock = source, intake, clock
        self._usual_seconds = 1 / source.frame_rate if source.frame_rate else 0.0
        self._seen, self._seen_at = 0, clock.seconds
        self._warned = False

    @property
    def message(self) -> str:
        """Empty unless it has stalled. A sequence never has: it waits for its next time point."""
        return self._intake.warning_message or self._describe_silence()

    def _describe_silence(self) -> str:
        quiet = self._clock.seconds - self._seen_at
        in_time = quiet <= max(STALL_SECONDS, STALL_INTERVALS * self._usual_seconds)
        if in_time or self._source.scheduled or self._moved():
            return ""
        saved = f" {saved_text(frames)}" if (frames := self._intake.frames) else ""
        return (
            f"No frame has come from {self._source.name} for {quiet:.0f} s.{saved} "
            "Check that it is running; the recording goes on when it does."
        )

    def check(self) -> None:
        if self._moved():
            now = self._clock.seconds
            if self._seen:
                self._usual_seconds = max(self._usual_seconds, now - self._seen_at)
            self._seen, self._seen_at = self._intake.seen, now
        message = "" if self._intake.warning_message else self._describe_silence()
        if message and not self._warned:
            log.warning("%s", message)
        self._warned = bool(message)

    def _moved(self) -> bool:
        return self._intake.seen != self._seen or self._intake.busy
