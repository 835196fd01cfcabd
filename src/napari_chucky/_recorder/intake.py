"""Decides what becomes of each frame that a source delivers."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from time import monotonic, time

import numpy as np

from napari_chucky._recorder.feeder import Feeder
from napari_chucky._recorder.job import Job
from napari_chucky._recorder.outcome import FrameChangedError, saved_text
from napari_chucky._recorder.selection import Thinning
from napari_chucky._sources.base import Frame, Gap, SourceWarning
from napari_chucky._writer.frame_table import STANDARD_COLUMNS
from napari_chucky._writer.sizes import format_shape

log = logging.getLogger("napari_chucky")

# A longer jump is a counter that was set anew, and would take hours to store as blank frames.
LONGEST_GAP_FRAMES = 1 << 20
NO_NUMBER = int(STANDARD_COLUMNS["number"].fill)


class RunClock:
    """Seconds of recording, which stand still during a pause."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Seconds before the last change, and its time if running. One value: readers need no lock.
        self._state: tuple[float, float | None] = (0.0, None)
        self._started = False
        self.paused = False

    @property
    def seconds(self) -> float:
        before, since = self._state
        return before if since is None else before + (monotonic() - since)

    def start(self) -> None:
        with self._lock:
            self._started = True
            self._update()

    def set_paused(self, paused: bool) -> None:
        with self._lock:
            self.paused = paused
            self._update()

    def _update(self) -> None:
        self._state = self.seconds, monotonic() if self._started and not self.paused else None


class Intake:
    """Applies the limits, the selection and the pause, and finds the frames that the camera lost.

    `end` asks for the recording to stop. `held` says that a pause holds the source still, so that
    no frame need be left out.
    """

    def __init__(
        self,
        job: Job,
        limit: int | None,
        clock: RunClock,
        feeder: Feeder,
        *,
        held: bool,
        end: Callable[[], None],
    ) -> None:
        self._job, self._limit, self._clock, self._held = job, limit, clock, held
        self.feeder, self._end = feeder, end
        self._shape = job.description.frame_shape
        self._dtype = np.dtype(np.dtype(job.description.dtype).type)  # native, and the one object
        self._period = job.frames_per_time_point
        window = job.selection.window(job.description)
        self._window = tuple(window.values()) if job.selection.region else None
        self._thinning = Thinning(job.selection) if job.selection.thins else None
        self._frame_by_frame = self._period == 1 and self._thinning is None
        self._asked, self._in_early = limit, False
        # Those of earlier stretches of early frames, and where the present one began.
        self._early_places: tuple[int, int | None] = (0, None)
        self._wanted = True
        self._last_number: int | None = None
        self.lock = threading.Lock()
        self.timed = job.seconds is not None
        self.closed = False
        self.seen = 0
        """Frames that the source has delivered or lost."""
        self.frames = 0
        """Places taken in the recording, by dropped frames too."""
        self.dropped = 0
        self.last_drop_at: float | None = None
        self._warning: tuple[SourceWarning, int] | None = None  # with the value of `seen` then
        self._logged_warnings: set[SourceWarning] = set()
        self.loss_message = ""
        """The source's last report of frames that it could not deliver."""

    @property
    def busy(self) -> bool:
        return self.lock.locked()

    @property
    def early(self) -> int:
        """Places taken before the recording began, by which the limit grows."""
        before, since = self._early_places
        return before if since is None else before + self.frames - since

    @property
    def out_of_time(self) -> bool:
        return self._job.seconds is not None and self._clock.seconds >= self._job.seconds

    @property
    def warning_message(self) -> str:
        """The source's last warning, until its next frame."""
        if self._warning is None:
            return ""
        warning, seen = self._warning
        return warning.message if seen == self.seen else ""

    def add_warning(self, warning: SourceWarning) -> None:
        """Publish `warning` and log it once, unless the recording needs no more frames."""
        if self.closed or self.out_of_time:
            return
        self._warning = warning, self.seen
        if warning.is_loss:
            self.loss_message = warning.message
        if warning not in self._logged_warnings:
            self._logged_warnings.add(warning)
            log.warning("%s", warning.message)

    def accept(self, item: Frame | Gap) -> None:
        """Call it under `lock`. It is one piece, since with small frames each call shows."""
        if self.closed:
            return
        try:
            if isinstance(item, Frame):
                if item.early != self._in_early:
                    self._set_early(item.early)
                pixels, number = item.pixels, item.number
                if number is None:
                    number = NO_NUMBER
                else:
                    number = number if type(number) is int else int(number)
                    before, self._last_number = self._last_number, number
                    # A number that goes back is a counter that restarted, and tells of no loss.
                    if before is not None and number > before + 1:
                        self._lose_between(before, number)
                seconds = time() if item.time is None else float(item.time)
                if self._frame_by_frame and not self._clock.paused and self.frames != self._limit:
                    self.seen += 1
                elif not self._places(1, seconds):
                    return
                if pixels.shape != self._shape or pixels.dtype is not self._dtype:
                    self._check(item)
                if self._window is not None:
                    pixels = pixels[self._window]
                if self.feeder.keep(pixels, seconds, number, item.values, item.early):
                    self.frames += 1
                else:
                    self._blank(1)
            elif isinstance(item, Gap):
                self._blank(self._places(item.count), dropped=item.dropped)
            else:
                raise TypeError(f"it must give each image as a Frame(pixels), not {type(item)}")
        except Exception:
            self.closed = True  # or the next frame would take this one's place
            raise
        finally:
            if self.frames == self._limit:
                self.closed = True
                self._end()

    def close(self) -> None:
        """Wait for the frame in hand, and take no more."""
        with self.lock:
            self.closed = True

    def _set_early(self, early: bool) -> None:
        """Frames from before the recording began are outside its limit, unless the axes set it."""
        self._in_early = early
        if self._job.layout.frame_limit is None:
            self._early_places = self.early, self.frames if early else None
            self._limit = None if early or self._asked is None else self._asked + self.early

    def _lose_between(self, before: int, number: int) -> None:
        missing = number - before - 1
        if missing > LONGEST_GAP_FRAMES:
            log.warning(
                "The camera's count jumped from %s to %s: taken as a reset.", before, number
            )
        else:
            self._blank(self._places(missing))

    def _places(self, count: int, seconds: float | None = None) -> int:
        """How many of the source's next `count` frames belong in the recording."""
        # A free-running source is left out by whole time points, or its channels would shift.
        rest = -self.seen % self._period
        places = min(count, rest) if rest and self._wanted else 0
        if count > rest:
            self._wanted = self._held or not self._clock.paused
            if self._wanted and self._thinning is not None:
                begun = -(-(count - rest) // self._period)
                kept, self._wanted = self._thinning.pick(begun, seconds)
                still_to_come = -(count - rest) % self._period if self._wanted else 0
                places += kept * self._period - still_to_come
            elif self._wanted:
                places += count - rest
        self.seen += count
        return places if self._limit is None else min(places, self._limit - self.frames)

    def _blank(self, count: int, *, dropped: bool = True) -> None:
        if not count:
            return
        self.feeder.leave(Gap(count, dropped))
        self.frames += count
        if not dropped:
            return
        if not self.dropped:
            log.warning("Frames are being dropped. The store lists them, and leaves them blank.")
        self.dropped += count
        self.last_drop_at = monotonic()

    def _check(self, frame: Frame) -> None:
        pixels = frame.pixels
        if pixels.shape != self._shape:
            found, expected = format_shape(pixels.shape), format_shape(self._shape)
            change = "region or binning"
        elif pixels.dtype != self._dtype and pixels.dtype.newbyteorder("=") != self._dtype:
            found, expected, change = pixels.dtype.name, self._dtype.name, "pixel type"
        else:
            return
        raise FrameChangedError(
            f"Frame {self.frames:,} is {found}, but this recording is {expected}. "
            f"{saved_text(self.frames)} Start a new recording after changing the camera's {change}."
        )
