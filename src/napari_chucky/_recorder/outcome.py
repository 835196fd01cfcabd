"""Why a recording ends, which any of its threads may find out."""

from __future__ import annotations

import threading

from napari_chucky._sources.base import SourceEnded
from napari_chucky._sources.hardware import one_line
from napari_chucky._writer.errors import WriteError

STOP_REQUESTED = "A stop was requested."


class FrameChangedError(ValueError):
    """The source changed the shape or the type of its frames."""


class Outcome:
    def __init__(self, source_name: str) -> None:
        self._source_name = source_name
        self._lock = threading.RLock()  # A host's signal handler may call `Recorder.stop`.
        self.stopping = threading.Event()
        self.error: Exception | None = None
        self.stop_reason = ""
        self.stop_cause = ""
        """Who asked for the stop. It becomes `stop_reason` if a limit is not reached."""
        self.writer_failed = False

    def reading_ended(self, cause: Exception, frames: int) -> None:
        """The first `frames` will still be saved."""
        with self._lock:
            if isinstance(cause, SourceEnded):
                self.stop_reason = self.stop_reason or str(cause)
            elif self.error is None and isinstance(cause, FrameChangedError | WriteError):
                self.error = cause
            elif self.error is None:
                self.error = RuntimeError(
                    f"Reading from {self._source_name} failed: {one_line(cause)}. "
                    f"{saved_text(frames)}"
                )
                self.error.__cause__ = cause
        self.stopping.set()

    def request_stop(self, cause: str) -> None:
        """`cause` is a sentence. It counts only if nothing else has ended the recording."""
        with self._lock:
            if not self.stopping.is_set():
                self.stop_cause = self.stop_cause or cause
        self.stopping.set()

    def writing_failed(self, error: Exception) -> None:
        with self._lock:
            # This replaces any earlier reason, which promised that every frame would be saved.
            if not self.writer_failed:
                self.writer_failed, self.error = True, error
        self.stopping.set()


def saved_text(frames: int) -> str:
    if frames < 2:
        return "The first frame is saved." if frames else "No frame came before it."
    return f"The first {frames:,} frames are saved."
