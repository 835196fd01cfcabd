"""Experiments on the user's own frames, before recording: trials, auto-tune and the reducers."""

from __future__ import annotations

import threading
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from napari_chucky._controller.background import Latest
from napari_chucky._controller.interpreter_tuning import frozen_gc
from napari_chucky._controller.live import Glimpse, Live
from napari_chucky._controller.output import place_of, typed_path
from napari_chucky._controller.pace import LayerRate
from napari_chucky._controller.rehearsal import LEAST_LEVELS, Pyramid, rehearse
from napari_chucky._controller.setup import Setup
from napari_chucky._controller.sources import SourcePicker
from napari_chucky._recorder.disk import free_bytes
from napari_chucky._recorder.job import Job
from napari_chucky._tuner.result import Candidate, Tuning
from napari_chucky._tuner.sample import Sample, take_sample
from napari_chucky._tuner.trial import Trial, run_trial
from napari_chucky._tuner.tuning import tune
from napari_chucky._writer.settings import REDUCERS, Reducer, Settings
from napari_chucky._writer.sinks.s3_path import S3Path

TRIAL_SECONDS = 0.5

_TUNED = "codec", "level", "shuffle", "chunks", "frame_rate"


class Bench:
    """Works only for what is `watching`: "chunks", "pyramid" or both. One thing runs at a time.

    A real camera gives frames only during live view, or for `ask` and `start_tuning`.
    """

    def __init__(self, sources: SourcePicker, setup: Setup, live: Live) -> None:
        self._sources, self._setup, self._live = sources, setup, live
        self._asked = False
        self._cropped_for: object = None
        self.cropped: Sample | None = None
        """What the job keeps of `sample`."""
        self._layer_rate = LayerRate()
        self._ticks_at_sample = 0
        self._tuned_from = Settings()
        self.watching: set[str] = set()
        self.sample = Latest[Sample]("sample")
        self.trial = Latest[Trial]("trial")
        self.tuning = Latest[Tuning]("tune")
        self.pyramids = Latest[dict[Reducer, Pyramid]]("rehearsal")
        self.free = Latest[int | None]("free-space")
        self.tuning_share = 0.0

    @property
    def busy(self) -> bool:
        return any(work.busy for work in (*self._heavy(), self.free))

    @property
    def frame_rate(self) -> float | None:
        """Of the frames that are kept: as typed, as the source says, or as it is seen to run."""
        seen = self._layer_rate.frames_per_second or self._live.frames_per_second
        if (job := self._setup.job) is None:
            return seen
        if job.layout.settings.frame_rate or job.description.scheduled:
            return job.layout.settings.frame_rate
        if seen is None and job.selection.interval:
            return job.frames_per_time_point / job.selection.interval
        return job.selection.applied_to(replace(job.description, frame_rate=seen)).frame_rate

    @property
    def needs_asking(self) -> bool:
        """Whether there is no sample, and none will come by itself."""
        return self._exposes() and self.sample.key is None and not self._asked

    @property
    def applied(self) -> Candidate | None:
        """The candidate that has the present settings."""
        candidates = self.tuning.result.candidates if self.tuning.result else ()
        return next((c for c in candidates if self._own(c) == self._setup.settings), None)

    def ask(self) -> None:
        """Take a new sample, even if that exposes the specimen."""
        self.sample.clear()
        self._asked = self._sources.description is not None

    def watch(self, topic: str, on: bool) -> None:
        running = self._sources.choice.layer is not None or self._live.on
        if on and topic not in self.watching and running:
            self.sample.clear()  # the specimen may have changed
        self.watching = self.watching | {topic} if on else self.watching - {topic}

    def start_tuning(self, output: str) -> None:
        if (job := self._setup.job) is None:
            return
        if self.applied is None:  # or its chunks would count as the user's own, and stay
            self._tuned_from = self._setup.settings
        subject = (self._exposes() and self.sample.result) or self._subject()
        settings, after = self._tuned_from, self._live.pending
        timed = partial(
            tune,
            axes=job.layout.axes,
            fps=self.frame_rate,
            progress=partial(setattr, self, "tuning_share"),
        )

        def work(cancel: threading.Event) -> Tuning:
            if isinstance(place := place_of(output), S3Path):
                raise ValueError(
                    "Auto-tune times the output's disk. Choose a folder, tune, and go back."
                )
            wait(after)
            sample = _cropped(take_sample(subject, None, cancel), job)
            with frozen_gc:
                return timed(sample, place, settings, cancel=cancel)

        self.rest()
        self.tuning.clear()
        self.tuning_share = 0.0
        self.tuning.want(self._tuning_key(output), work)

    def choose(self, candidate: Candidate) -> None:
        """Take its codec and chunks, and leave what else has been changed since."""
        self._setup.apply(self._own(candidate))

    def rest(self) -> list[Future[Any]]:
        """Call off what is under way, and return what has yet to notice."""
        for work in self._heavy():
            work.abandon()
        self._asked = False
        self.free.clear()
        return [work.running for work in self._heavy() if work.running]

    def close(self) -> list[Future[Any]]:
        self._layer_rate.watch(None)
        return self.rest()

    def poll(self, output: str, idle: bool) -> None:
        for work in self._heavy():
            work.poll(may_start=False)
        if idle:
            self._layer_rate.watch(self._sources.choice.layer)
            self._request(output)
        self.free.poll()
        for work in self._heavy():
            work.poll(
                may_start=not any(other.running for other in self._heavy() if other is not work)
            )

    def _heavy(self) -> list[Latest[Any]]:
        return [self.tuning, self.sample, self.trial, self.pyramids]

    def _own(self, candidate: Candidate) -> Settings:
        values = {name: getattr(candidate.settings, name) for name in _TUNED}
        job = self._setup.job
        # Chunks were planned for a rate, which a layer does not state by itself.
        if job is None or job.layout.settings.frame_rate:
            del values["frame_rate"]
        return replace(self._setup.settings, **values)

    def _exposes(self) -> bool:
        return self._sources.choice.hardware and not self._live.on

    def _subject(self) -> object:
        if (layer := self._sources.choice.layer) is not None:
            return layer
        return self._sources.source if self._live.view is None else Glimpse(self._live.view)

    def _source_key(self) -> object:
        """Not all of the description, whose metadata changes as a shutter opens."""
        sources, found = self._sources, self._sources.description
        pixels = found and (found.name, found.frame_shape, found.dtype)
        return id(sources.source), sources.choice.label, sources.file, sources.exposure_ms, pixels

    def _tuning_key(self, output: str) -> object:
        """Changes with whatever would make the measurements stale."""
        untuned = {k: v for k, v in self._setup.settings.as_dict().items() if k not in _TUNED}
        names = [row[0].text for row in self._setup.rows]
        kept = self._setup.value("region"), self._sources.sequence
        return self._source_key(), kept, names, untuned, typed_path(output).parent

    def _request(self, output: str) -> None:
        if self.tuning.key is not None and self.tuning.key != self._tuning_key(output):
            self.tuning.clear()
        if (tuning := self.tuning.result) and self._setup.job and self.frame_rate:
            needed = self.frame_rate * self._setup.job.frame_bytes
            if needed != tuning.needed_bytes_per_second:
                self.tuning.result = replace(tuning, needed_bytes_per_second=needed)
        if self.sample.key != self._source_key() or self._blank_is_over():
            self.sample.clear()
        wanted = self._asked or (self.watching and not self._exposes())
        free = self._sources.description is not None and not self._live.busy
        if wanted and free and self.sample.key is None:
            self._asked = False
            self._ticks_at_sample = self._layer_rate.ticks
            self.sample.want(self._source_key(), partial(take_sample, self._subject(), None))
        job, sample = self._setup.job, self._crop()
        if "chunks" in self.watching:
            self.free.want(output, partial(_free_bytes, output))
        if job is None or sample is None or sample.blank or "chunks" not in self.watching:
            self.trial.clear()
        else:
            axes, settings = job.layout.axes, job.layout.settings
            work = partial(run_trial, sample, axes, settings, TRIAL_SECONDS)
            self.trial.want((sample, axes, settings), work)
        if sample is None or not self.watching:
            self.pyramids.clear()
        elif job is not None:
            levels = max(len(job.layout.levels), LEAST_LEVELS)
            reducers = (
                list(REDUCERS) if "pyramid" in self.watching else [job.layout.settings.reducer]
            )
            # The grid needs a picture to lie on, but not a new one for each chunk size.
            key = (sample, reducers, levels if "pyramid" in self.watching else None)
            self.pyramids.want(key, partial(rehearse, sample, levels, reducers))

    def _crop(self) -> Sample | None:
        job, sample = self._setup.job, self.sample.result
        if (wanted := (sample, job and job.selection.region)) != self._cropped_for:
            self._cropped_for = wanted
            self.cropped = _cropped(sample, job) if sample and job else sample
        return self.cropped

    def _blank_is_over(self) -> bool:
        sample = self.sample.result
        return bool(sample and sample.blank and self._layer_rate.ticks != self._ticks_at_sample)


def _cropped(sample: Sample, job: Job) -> Sample:
    if not job.selection.region:
        return sample
    window = slice(None), *job.selection.window(job.description).values()
    return Sample(job.kept, np.ascontiguousarray(sample.frames[window]))


def _free_bytes(output: str, _cancel: threading.Event) -> int | None:
    return None if isinstance(place := place_of(output), S3Path) else free_bytes(place)
