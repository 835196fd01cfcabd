"""The recorder that users and the dock hold."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from time import monotonic
from typing import Self

from napari_chucky._recorder.intake import RunClock
from napari_chucky._recorder.job import Job, WhenFull, default_backlog_bytes
from napari_chucky._recorder.naming import numbered_path
from napari_chucky._recorder.outcome import STOP_REQUESTED
from napari_chucky._recorder.run import Run, State
from napari_chucky._recorder.selection import Region, Selection
from napari_chucky._recorder.target import Target, plan_target
from napari_chucky._sources.base import Frame
from napari_chucky._sources.hardware import close_source, prepare_source, set_exposure
from napari_chucky._sources.live import LiveView
from napari_chucky._sources.opening import is_name, open_source
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.checks import count
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.shutdown import check_can_start_recording, check_process
from napari_chucky._writer.sinks.places import GivenPath, Place, locate
from napari_chucky._writer.stats import Stats

WAIT_SECONDS = 0.2


class Recorder:
    """Records a source to a store on background threads. `with` starts and stops it.

    `source` is whatever `open_source` takes, and `sequence` runs on a Micro-Manager one. The
    recording ends after `frames` or `seconds`, before its chunks outgrow `max_bytes`, when the
    source ends, or on `stop`. It keeps `region` of one time point in `every`, or of one per
    `interval` seconds. `fps` paces the demo and files, or reads a layer on a timer. `axes` replaces
    the source's own. `when_full` says what happens once `backlog_bytes` of frames wait for the
    writer; by default a source that can wait does, and any other drops frames. With `numbered`, a
    path that is taken gives way to `name_002`, and so on.

    Making one loads or compiles the writer's kernels, so that `start` is quick.
    """

    def __init__(
        self,
        source: object,
        path: GivenPath,
        settings: Settings | None = None,
        *,
        frames: int | None = None,
        seconds: float | None = None,
        max_bytes: int | None = None,
        every: int = 1,
        interval: float | None = None,
        region: Region | None = None,
        sequence: object = None,
        fps: float | None = None,
        exposure_ms: float | None = None,
        when_full: WhenFull | None = None,
        axes: Sequence[Axis] | None = None,
        overwrite: bool = False,
        resume: bool = False,
        numbered: bool = False,
        backlog_bytes: int | None = None,
        metadata: Mapping[str, object] | None = None,
    ) -> None:
        if numbered and (overwrite or resume):
            raise ValueError("numbered always starts a new store. Leave out overwrite and resume.")
        self._path = locate(path)
        if numbered:
            self._path = numbered_path(self._path, self)
        self._backlog_bytes = (
            None if backlog_bytes is None else count("backlog_bytes", backlog_bytes)
        )
        self._plan = partial(
            plan_target,
            self._path,
            settings,
            selection=Selection(region, every, interval),
            axes=axes,
            overwrite=overwrite,
            resume=resume,
            metadata=metadata,
            frames=frames,
            seconds=seconds,
            when_full=when_full,
            max_bytes=max_bytes,
        )
        self._source = open_source(source, fps, sequence=sequence, axes=axes)
        self._owns_source = is_name(source)
        with self._closing_source_on_error():
            if exposure_ms is not None:
                set_exposure(self._source, exposure_ms)
            self._target = self._plan(self._source.describe())
            prepare_source(self._source)
            # A ring would forget, meanwhile, the moment that this recording is for.
            if not (isinstance(source, LiveView) and source.pretrigger):
                self._target.load_kernels()
        self._clock = RunClock()
        self._run: Run | None = None
        self._started = threading.Event()
        self._stop_asked = self._error_raised = False

    def __enter__(self) -> Self:
        if self._run is None:
            self.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._run is None or self._run.process_id != os.getpid():
            return  # A forked child leaves the block too, but the recording is its parent's.
        self._error_raised |= error_type is not None
        cause = "ended" if error_type is None else f"raised {error_type.__name__}"
        self._run.outcome.request_stop(f"The `with` block {cause}.")
        self.stop()

    def start(self) -> Self:
        """Check the path and the disk, and begin. The writer opens in the background."""
        if self._run is not None:
            raise RuntimeError("A Recorder records once. Make a new one for the next recording.")
        with self._closing_source_on_error():
            check_can_start_recording(self._path)
            self._start(self._target.checked())
        self._started.set()
        return self

    @contextmanager
    def _closing_source_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if self._owns_source:
                close_source(self._source)
            raise

    def _start(self, target: Target, first: Frame | None = None) -> None:
        self._run = Run(
            self._source,
            target,
            self._clock,
            backlog_bytes=self._backlog_bytes or default_backlog_bytes(target.job),
            owns_source=self._owns_source,
            refit=self._refit,
            replaces=self._run,
            first=first,
        )
        self._target = target

    def _refit(self, first: Frame) -> bool:
        """Start again if the source was described by a placeholder, as a layer often is."""
        described = self._source.describe()
        fits = (described.frame_shape, described.dtype) == (first.pixels.shape, first.pixels.dtype)
        # A camera's thread may get here before `start` has returned.
        before = fits and not self._target.resume and self._started.wait(1) and self._run
        if not before:
            return False
        target = self._plan(described, overwrite=True)  # the store that was opened for it
        target.load_kernels()
        self._start(target.checked(), first)
        before.outcome.stopping.set()
        if self._stop_asked:
            self.stop(wait=False)
        return True

    def pause(self) -> None:
        """Hold a sequence or a source that can wait, and leave out the frames of any other."""
        self._check_process()
        self._clock.set_paused(True)

    def resume(self) -> None:
        self._check_process()
        self._clock.set_paused(False)

    def stop(self, wait: bool = True) -> None:
        """Take no more frames, write those in hand, and close the store.

        With `wait`, this returns when that is done, and raises `error` unless `wait()` has.
        """
        if self._run is None:
            return
        self._check_process()
        self._stop_asked = True
        self._run.outcome.request_stop(STOP_REQUESTED)
        if wait:
            self._join(None)
            if not self._error_raised:
                self.wait()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until the store is closed, and raise `error`. Return False on a timeout."""
        if not self._join(timeout):
            return False
        if self.error is not None:
            self._error_raised = True
            raise self.error
        return True

    @property
    def path(self) -> Place:
        return self._path

    @property
    def running(self) -> bool:
        """True from `start` until the store is closed."""
        self._check_process()
        return self._run is not None and not self._run.done.is_set()

    @property
    def paused(self) -> bool:
        return self._clock.paused

    @property
    def error(self) -> Exception | None:
        """Why the recording ended early, if it did."""
        return self._run.outcome.error if self._run else None

    @property
    def stop_reason(self) -> str:
        """Why the recording ended before its limit, or by itself, if there is no `error`."""
        return self._run.outcome.stop_reason if self._run else ""

    @property
    def job(self) -> Job:
        """What will be recorded, as planned before the start."""
        return self._target.job

    @property
    def layout(self) -> Layout | None:
        """None until the writer is open."""
        writer = self._run and self._run.feeder.writer
        return writer.layout if writer else None

    @property
    def frames_expected(self) -> int | None:
        """What `stats.frames_in` will reach, if that is known."""
        job = self.job
        if (expected := job.expected_frames) is None:
            return None if job.seconds else job.layout.frame_limit
        expected += self._run.intake.early if self._run else 0
        return self._target.images_before + expected * job.images_per_frame

    @property
    def dropped_before(self) -> int:
        """How many of `stats.frames_dropped` a resumed store had already."""
        return self._target.dropped_before

    @property
    def stats(self) -> Stats:
        """The writer's, with the frames that are still in the backlog counted in."""
        self._check_process()
        return self._run.stats if self._run else Stats()

    @property
    def state(self) -> State:
        """It is "falling behind" while frames wait over a second, block the source or drop."""
        self._check_process()
        return self._run.state if self._run else "ready"

    @property
    def message(self) -> str:
        """The text of an error, a stall, backpressure or a source's warning, or else empty."""
        if self._run is None or self.error is not None:
            return str(self.error or "")
        return self._run.message

    def _join(self, timeout: float | None) -> bool:
        if self._run is None:
            raise RuntimeError("This Recorder has not started. Call start(), or use it in `with`.")
        # In short waits, because Ctrl-C does not interrupt a long one on Windows.
        deadline = monotonic() + (math.inf if timeout is None else timeout)
        while self.running:
            if (left := deadline - monotonic()) <= 0:
                return False
            self._run.done.wait(min(left, WAIT_SECONDS))
        return True

    def _check_process(self) -> None:
        """A forked child would wait forever for a recording that was running at the fork."""
        if self._run is not None and not self._run.done.is_set():
            check_process(self._run.process_id, "Recorder", self._path)
