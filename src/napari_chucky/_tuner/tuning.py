"""`tune`: try codecs, then chunk shapes, check the best on the disk, and recommend one."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from numbers import Real
from time import monotonic

from napari_chucky._tuner import candidates
from napari_chucky._tuner.reading import read_costs
from napari_chucky._tuner.result import Candidate, Tuning
from napari_chucky._tuner.sample import take_sample
from napari_chucky._tuner.trial import measure_disk, run_trial
from napari_chucky._writer.arguments import checked_settings
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.opening import warm_up
from napari_chucky._writer.planner import plan
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sinks.claim import local_path
from napari_chucky._writer.sizes import format_shape

DISK_SHARE = 0.08  # of the time
CHECKING_SHARE = 0.36  # of the time, for the two that matter most: the recommended and the fastest
FEEDING_SHARE = 0.75  # of a trial's time; the rest opens the writer and drains it
LEAST_SHARE = 0.75  # of the time is left for trials, however long the sample took


def tune(
    frames: object,
    folder: str | os.PathLike[str] = ".",
    settings: Settings | None = None,
    *,
    axes: Sequence[Axis] | None = None,
    fps: float | None = None,
    seconds: float = 7.0,
    cancel: threading.Event | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> Tuning:
    """Time candidate settings on `frames`, and on the disk that holds `folder`.

    `frames` is an array, some arrays, or a source as for `Recorder`. `fps` is the camera's rate,
    by default that of `settings` or the source. Only the codec, its level and shuffle, and the
    chunk lengths that `settings` leaves open are varied. It takes about `seconds` and leaves no
    files. Setting `cancel` raises `concurrent.futures.CancelledError`.
    """
    if not (isinstance(seconds, Real) and 0 < seconds < math.inf):
        raise ValueError(f"seconds must be a number above 0, not {seconds!r}.")
    began, stop = monotonic(), cancel or threading.Event()
    start, target = checked_settings(settings), local_path(folder)
    if fps is not None:
        start = replace(start, frame_rate=fps)
    try:
        sample = take_sample(frames, axes, stop)
    finally:
        if stop.is_set():
            raise CancelledError("Tuning was cancelled.")
    source = sample.description
    rate, axes = start.frame_rate or source.frame_rate, axes or source.axes
    first = plan(axes, source.dtype, replace(start, frame_rate=rate))
    if source.frame_shape[-len(first.frame_shape) :] != first.frame_shape:
        raise ValueError(
            f"The axes describe frames of {format_shape(first.frame_shape)}, but {source.name} "
            f"delivers {format_shape(source.frame_shape)}. Give the last axes those sizes."
        )
    if sample.blank:
        raise ValueError(
            f"Every pixel of {source.name} is the same, which says nothing about how real frames "
            "compress. Tune with the specimen in view."
        )
    frame_bytes = sample.frames[0].nbytes

    def compiling_seconds(settings: Settings) -> float:
        """They are not the candidates' to pay."""
        before = monotonic()
        warm_up(axes, source.dtype, settings)
        return monotonic() - before

    began += compiling_seconds(first.settings)
    run_trial(sample, axes, first.settings, 0, stop)  # the first pays for fresh memory
    deadline = max(began + seconds, monotonic() + LEAST_SHARE * seconds)
    disk = measure_disk(target, DISK_SHARE * seconds, stop)
    found: dict[object, Candidate] = {}

    def so_far() -> Tuning:
        return Tuning(tuple(found.values()), rate and rate * frame_bytes, disk.bytes_per_second)

    def variants() -> Iterator[Settings]:
        yield from candidates.codec_variants(start)
        yield from candidates.chunk_variants(so_far().settings, first)
        for higher in candidates.level_variants(so_far().settings):
            yield higher
            if so_far().settings != higher:
                return

    def time_left() -> float:
        progress(min(1 - (deadline - monotonic()) / (deadline - began), 1))
        return deadline - monotonic()

    checking = CHECKING_SHARE * (deadline - monotonic())
    for variant in variants():
        if (left := time_left()) <= 0 and found:
            break
        try:
            layout = plan(axes, source.dtype, replace(variant, frame_rate=rate))
        except ValueError:
            continue  # such as chunks that are too deep for `memory_bytes`
        key = variant.codec, variant.level, variant.shuffle, layout.levels[0].chunks
        if key not in found:
            pause = compiling_seconds(layout.settings)
            began, deadline = began + pause, deadline + pause
            even = (left - checking) / max(candidates.USUAL_COUNT - len(found), 1)
            share = FEEDING_SHARE * max(even, seconds / 40)
            trial = run_trial(sample, axes, layout.settings, share, stop)
            speed = disk.rate_of(trial)
            on_disk = speed >= disk.bytes_per_second / trial.stored_share
            found[key] = Candidate(
                *(variant, layout, speed, speed / frame_bytes, trial.compression_ratio),
                limit="disk" if on_disk else "processor",
                read_costs=read_costs(layout),
            )
    # The best of many short trials was partly lucky, and none of them met the disk.
    unchecked = dict(found)
    while (left := time_left()) > checking / 5 or len(unchecked) == len(found):
        wanted = so_far().recommended, so_far().fastest
        keys = [key for best in wanted for key, each in unchecked.items() if each is best]
        if not keys:
            break
        each = unchecked.pop(keys[0])
        share = FEEDING_SHARE * min(max(left, checking / 4), checking / 2)
        speed = run_trial(sample, axes, each.layout.settings, share, stop, target).bytes_per_second
        found[keys[0]] = replace(
            each, bytes_per_second=speed, frames_per_second=speed / frame_bytes
        )
    progress(1.0)
    return so_far()
