"""Does ahead of time, in the background, what would otherwise delay the first frame."""

from __future__ import annotations

import threading
from functools import partial

from napari_chucky._controller.background import Latest
from napari_chucky._controller.interpreter_tuning import frozen_gc, short_switch_interval
from napari_chucky._recorder.job import Job
from napari_chucky._sources import DemoCamera, Source
from napari_chucky._writer.opening import warm_up


class Warming:
    def __init__(self) -> None:
        self._work = Latest[None]("warm-up")

    @property
    def busy(self) -> bool:
        return self._work.busy

    def want(self, job: Job | None, source: Source | None) -> None:
        if job is not None:
            self._work.want((job.layout, source), partial(_warm, job, source))

    def poll(self) -> None:
        self._work.poll()  # if it failed, so will Record, and that is where the user is told


def _warm(job: Job, source: Source | None, cancel: threading.Event) -> None:
    with frozen_gc, short_switch_interval:
        warm_up(job.layout.axes, job.layout.dtype, job.settings)
        if isinstance(source, DemoCamera):
            source.frames(cancel)  # renders its scene
