"""The real writer, run for a moment on a sample."""

from __future__ import annotations

import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import inf, lcm, prod
from pathlib import Path
from time import perf_counter, process_time
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from napari_chucky._tuner.sample import Sample
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.budget import usable_cores
from napari_chucky._writer.errors import WriteError
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sinks.discard import DiscardSink
from napari_chucky._writer.writer import Writer

WARMING_SHARE = 0.35  # of a trial's time
SPEED_UP = 4  # the most that is expected of one pass over the pass before
MAX_ROW_BYTES = 256 << 20
DISK_TEST_BYTES = 4 << 30
DISK_TEST_SHAPE = (1024, 2048)


@dataclass(frozen=True)
class Trial:
    """What the processor can do: by itself, or with a disk if the trial had a folder."""

    bytes_per_second: float
    """Of pixels."""
    compression_ratio: float
    """At full resolution, as in `Stats`."""
    stored_share: float
    """Bytes stored, at all levels, for each byte of pixels."""


@dataclass(frozen=True)
class Disk:
    bytes_per_second: float
    core_seconds_per_byte: float
    """What writing takes from compression."""

    def rate_of(self, trial: Trial) -> float:
        """Bytes of pixels a second, from the camera to this disk."""
        writing = trial.stored_share * self.core_seconds_per_byte / usable_cores()
        processor = 1 / (1 / trial.bytes_per_second + writing)
        return min(processor, self.bytes_per_second / trial.stored_share)


@dataclass(frozen=True)
class _Timing:
    bytes_in: int
    bytes_out: int
    seconds: float
    core_seconds: float


def run_trial(
    sample: Sample,
    axes: Sequence[Axis],
    settings: Settings,
    seconds: float,
    stop: threading.Event,
    folder: Path | None = None,
) -> Trial:
    """With no `folder`, nothing is stored. Raises `CancelledError` once `stop` is set."""
    with _writer(folder, _endless(axes), sample.frames.dtype, settings) as (writer, most):
        assert writer.layout is not None
        images = sample.images(writer.layout.frame_shape, _images_packed_together(writer.layout))
        timing = _feed(writer, images, seconds, stop, most)
        ratio = writer.stats.compression_ratio
    stored_share = max(timing.bytes_out, 1) / timing.bytes_in
    return Trial(timing.bytes_in / timing.seconds, ratio, stored_share)


def measure_disk(folder: Path, seconds: float, stop: threading.Event) -> Disk:
    """Store noise as a recording would, synced."""
    noise = np.random.default_rng(0).integers(0, 256, (1, *DISK_TEST_SHAPE), np.uint8)
    axes = [Axis("t"), *map(Axis, "yx", DISK_TEST_SHAPE)]
    settings, timings = Settings(codec="none", levels=1, backend="cpu"), []
    for place, share in ((folder, 0.8), (None, 0.2)):
        with _writer(place, axes, noise.dtype, settings) as (writer, most):
            timings.append(_feed(writer, noise, share * seconds, stop, most))
    real, idle = (timing.core_seconds / timing.bytes_out for timing in timings)
    return Disk(timings[0].bytes_out / timings[0].seconds, max(real - idle, 0))


@contextmanager
def _writer(
    folder: Path | None, axes: Sequence[Axis], dtype: np.dtype[Any], settings: Settings
) -> Iterator[tuple[Writer, float]]:
    """One on the disk that holds `folder` or that will, and the most frames to give it."""
    if folder is None:
        nowhere = Path(tempfile.gettempdir(), f"{uuid4().hex}.zarr")
        with Writer(nowhere, axes, dtype, settings, _sink=DiscardSink()) as writer:
            yield writer, inf
        return
    home = next(p for p in (folder, *folder.parents) if p.is_dir() and not _is_store(p))
    try:
        room = min(DISK_TEST_BYTES, shutil.disk_usage(home).free // 4)
        with (
            tempfile.TemporaryDirectory(prefix=".chucky-tune-", dir=home) as scratch,
            Writer(Path(scratch, "test.zarr"), axes, dtype, settings) as writer,
        ):
            assert writer.layout is not None
            yield writer, max(room // writer.layout.frame_bytes, 1)
    except (OSError, WriteError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        raise OSError(
            f"Cannot time the disk at {home}: {getattr(cause, 'strerror', None) or error}. "
            "Choose a folder that you can record to."
        ) from error


def _is_store(folder: Path) -> bool:
    return (folder / "zarr.json").exists()


def _endless(axes: Sequence[Axis]) -> list[Axis]:
    """A short run would be over before it could be timed."""
    first, *rest = axes
    if len(rest) >= 2 and first.kind in ("time", "space", "other") and first.name != "y":
        first = replace(first, size=None, labels=None, colors=None)
    return [first, *rest]


def _images_packed_together(layout: Layout) -> int:
    tier = layout.tiers[0]
    return tier.batch_frames if prod(tier.chunks[: tier.frame_axis]) > 1 else 1


def _feed(
    writer: Writer, images: NDArray[Any], seconds: float, stop: threading.Event, most: float
) -> _Timing:
    """The last of up to three passes.

    The first gives each worker one job, and tells how much the next may put in the buffer, which a
    slow codec or disk takes seconds to empty. In the second, the system maps each buffer as it is
    touched, which can halve the rate.
    """
    layout = writer.layout
    assert layout is not None
    most, batch = min(most, layout.frame_limit or inf), layout.tiers[0].batch_frames
    job = layout.budget.run_buffer_bytes // layout.frame_bytes
    count = min(layout.budget.workers * min(job or 1, batch), most / 3)
    deadline = perf_counter() + 2 * seconds
    timing = _one_pass(writer, images, seconds, stop, count, most)
    touching = min(layout.memory_bytes / layout.frame_bytes, most / 3)
    for share, enough in ((WARMING_SHARE, touching), (1 - WARMING_SHARE, inf)):
        rate = timing.bytes_in / layout.frame_bytes / timing.seconds
        if (room := most - writer.stats.frames_in) and perf_counter() < deadline:
            count = min(enough, SPEED_UP * rate * share * seconds)
            timing = _one_pass(writer, images, share * seconds, stop, count, room)
    return timing


def _one_pass(
    writer: Writer,
    images: NDArray[Any],
    seconds: float,
    stop: threading.Event,
    enough: float,
    most: float,
) -> _Timing:
    """Whole rows of chunks, until `seconds` are up or `enough` frames are in."""
    assert writer.layout is not None
    whole, count, before = _whole_images(writer.layout), 0, writer.stats
    slot = images[0].copy()
    began, cores = perf_counter(), process_time()
    while count < most:
        if count and not count % whole and (count >= enough or perf_counter() - began >= seconds):
            break
        if stop.is_set():
            raise CancelledError("Tuning was cancelled.")
        np.copyto(slot, images[count % len(images)])  # as into a recorder's backlog
        writer.append(slot)
        count += 1
    writer.flush()
    taken, cores, after = perf_counter() - began, process_time() - cores, writer.stats
    return _Timing(
        after.bytes_in - before.bytes_in, after.bytes_out - before.bytes_out, taken, cores
    )


def _whole_images(layout: Layout) -> int:
    """How many fill a row of chunks, or else a batch. A flush before that has to pad them."""
    tier = layout.tiers[0]
    deep = [axis for axis in range(tier.frame_axis) if tier.chunks[axis] > 1]
    row = tier.chunks[deep[0]] * prod(tier.shape[deep[0] + 1 : tier.frame_axis]) if deep else 1
    whole = lcm(row, tier.batch_frames)
    return whole if whole * tier.frame_bytes <= MAX_ROW_BYTES else tier.batch_frames
