"""What a recorder will do, worked out and checked before anything starts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import psutil

from napari_chucky._recorder.selection import Selection
from napari_chucky._sources.base import Description
from napari_chucky._sources.pacing import positive
from napari_chucky._writer.arguments import checked_settings
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.checks import count, one_of
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sinks.places import Place
from napari_chucky._writer.sizes import format_shape
from napari_chucky._writer.upload_plan import plan

WhenFull = Literal["wait", "drop", "stop"]
WHEN_FULL: tuple[WhenFull, ...] = get_args(WhenFull)

# A source that waits loses no frame, so its backlog only has to keep the pace through a hiccup.
# One that is under way, such as a layer, gets the full backlog: waiting blocks another's thread.
WAITING_BACKLOG_BYTES = 64 << 20


@dataclass(frozen=True)
class Job:
    """Counts are in the source's frames, each of which may be a volume of several images."""

    description: Description
    settings: Settings | None
    layout: Layout
    frames: int | None
    seconds: float | None
    when_full: WhenFull
    selection: Selection
    kept: Description
    """What `selection` leaves of the source's `description`."""
    max_bytes: int | None

    @property
    def frame_bytes(self) -> int:
        return self.images_per_frame * self.layout.frame_bytes

    @property
    def images_per_frame(self) -> int:
        return math.prod(self.kept.frame_shape) // math.prod(self.layout.frame_shape)

    @property
    def frames_per_time_point(self) -> int:
        pixels = math.prod(axis.size or 1 for axis in self.layout.axes[1:])
        return max(pixels // math.prod(self.kept.frame_shape), 1)

    @property
    def expected_frames(self) -> int | None:
        """How many frames will come, if the limits and the source's pace tell."""
        rate = self.kept.frame_rate
        if self.seconds is None:
            return self.frames
        if not rate:
            return None
        in_time = math.ceil(self.seconds * rate)
        return min(in_time, self.frames or in_time)


def plan_job(
    description: Description,
    settings: Settings | None = None,
    *,
    axes: Sequence[Axis] | None = None,
    frames: int | None = None,
    seconds: float | None = None,
    when_full: WhenFull | None = None,
    stored: Layout | None = None,
    selection: Selection | None = None,
    max_bytes: int | None = None,
    path: Place | None = None,
) -> Job:
    """`axes` describe what `selection` keeps. `stored` is the layout of a store to add to."""
    selection = selection or Selection()
    kept = selection.applied_to(description)
    if kept.categorical and checked_settings(stored.settings if stored else settings).max_error:
        raise ValueError(
            f"The pixels of {kept.name} are labels, and rounding would turn one into another. "
            "Leave out max_error."
        )
    if kept.frame_rate and not (settings and settings.frame_rate):
        settings = replace(settings or Settings(), frame_rate=kept.frame_rate)
    if kept.categorical and not stored:
        settings = _never_averaging(checked_settings(settings))
    layout = stored or plan(kept.axes if axes is None else axes, kept.dtype, settings, path)
    if kept.frame_shape[-len(layout.frame_shape) :] != tuple(layout.frame_shape):
        raise ValueError(
            f"The axes describe frames of {format_shape(layout.frame_shape)}, but "
            f"{description.name} delivers {format_shape(kept.frame_shape)}. "
            "Give the last axes the sizes of the source."
        )
    default: WhenFull = "wait" if kept.can_wait or kept.scheduled else "drop"
    when_full = one_of("when_full", when_full or default, WHEN_FULL)
    if kept.scheduled and when_full == "drop":
        raise ValueError("A sequence never drops a frame. Set when_full to wait or stop.")
    job = Job(
        description,
        settings,
        layout,
        None if frames is None else count("frames", frames),
        None if seconds is None else positive("seconds", seconds),
        when_full,
        selection,
        kept,
        None if max_bytes is None else count("max_bytes", max_bytes),
    )
    one_pass = kept.default_frames
    if one_pass is None or layout.frame_limit is not None:
        return job
    if kept.scheduled:
        return replace(job, frames=min(job.frames or one_pass, one_pass))
    if (frames, seconds, max_bytes) != (None, None, None):
        return job
    if selection.interval is not None:
        raise ValueError(
            f"{kept.name} is replayed in a loop, so an interval needs a limit. "
            "Give frames or seconds, or use every."
        )
    period = job.frames_per_time_point
    rounds, rest = divmod(one_pass, period * selection.every)
    return replace(job, frames=rounds * period + min(rest, period))


def _never_averaging(settings: Settings) -> Settings:
    """The mean of two labels is a third. The median here is always one of the samples."""
    return replace(
        settings,
        reducer="median" if settings.reducer == "mean" else settings.reducer,
        time_reducer="max" if settings.time_reducer == "mean" else settings.time_reducer,
    )


def default_backlog_bytes(job: Job) -> int:
    half_of_free = psutil.virtual_memory().available // 2
    waits = job.description.can_wait and job.when_full == "wait" and not job.description.under_way
    return min(half_of_free, WAITING_BACKLOG_BYTES) if waits else half_of_free
