"""What the present settings would cost, in plain words."""

from __future__ import annotations

from dataclasses import replace
from math import ceil, prod

from napari_chucky._controller.bench import Bench
from napari_chucky._controller.report import Status, counted, format_duration
from napari_chucky._recorder.job import Job
from napari_chucky._tuner.reading import OPEN_LENGTH, read_costs
from napari_chucky._tuner.result import HEADROOM, Candidate
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.sizes import format_bytes

UNKNOWN = "–"
ASK_FOR_FRAMES = "Take a sample, or turn on live view."


def plan_costs(job: Job | None, bench: Bench) -> dict[str, str]:
    """By their captions. Until the trial is in, disk use is that of frames that do not compress."""
    captions = "Chunk", "Shard", "Files", "Memory", "At risk", "Disk use", "In all", "Room for"
    if job is None:
        return dict.fromkeys(captions, UNKNOWN)
    layout, rate, trial, free = job.layout, bench.frame_rate, bench.trial.result, bench.free.result
    images_per_frame = job.images_per_frame
    uncompressed = sum(1 / _voxels(layout, level) for level in range(len(layout.levels)))
    frame_bytes = job.frame_bytes * (trial.stored_share if trial else uncompressed)
    if total := _length(job, rate, frame_bytes):
        files = f"{layout.file_count(total * images_per_frame):,} in all"
    elif rate:
        files = f"{layout.file_count(max(round(3600 * rate), 1) * images_per_frame):,} an hour"
    else:
        files = f"{layout.file_count(10_000 * images_per_frame):,} for 10,000 frames"
    memory = format_bytes(layout.memory_bytes)
    if layout.gpu_memory_bytes:
        memory += f", and {format_bytes(layout.gpu_memory_bytes)} on the GPU"
    at_risk = layout.frames_at_risk
    if rate and not layout.settings.frame_rate:  # the rate was only observed
        at_risk = replace(layout, settings=replace(layout.settings, frame_rate=rate)).frames_at_risk
    most, least = ("", "") if trial else ("up to ", "at least ")
    if rate:
        use = f"{format_bytes(frame_bytes * rate * 60)} a minute"
        room = format_duration((free or 0) / (frame_bytes * rate))
    else:
        use = f"{format_bytes(frame_bytes)} a frame"
        room = counted(int((free or 0) / frame_bytes), "frame")
    values = (
        f"{format_bytes(layout.chunk_bytes)} before compression",
        f"{format_bytes(layout.shard_bytes)} before compression",
        files,
        memory,
        f"{counted(at_risk, 'frame')} in a crash",
        most + use,
        f"{most}{format_bytes(total * frame_bytes)}, {counted(total, 'frame')}"
        if total
        else UNKNOWN,
        UNKNOWN if free is None else f"{least}{room} ({format_bytes(free)} free)",
    )
    return dict(zip(captions, values, strict=True))


def _length(job: Job, rate: float | None, frame_bytes: float) -> int:
    """In frames, at the first limit. 0 if none is known."""
    room = job.layout.frame_limit
    limits = (
        job.frames,
        room and room // job.images_per_frame,
        job.seconds and rate and ceil(job.seconds * rate),
        job.max_bytes and max(job.max_bytes // frame_bytes, 1),
    )
    return int(min(filter(None, limits), default=0))


def _voxels(layout: Layout, level: int) -> int:
    return prod(layout.levels[level].factors)


def reading_costs(layout: Layout | None) -> dict[str, str]:
    costs = read_costs(layout) if layout else {}
    return {f"Read a {name}": str(cost) for name, cost in costs.items()}


READING_TIP = (
    "What a reader decompresses for one plane, or for one pixel along z or time. "
    f"An axis that grows counts as {OPEN_LENGTH:,} long."
)


def trial_verdict(job: Job | None, bench: Bench) -> Status:
    sample, trial = bench.cropped, bench.trial.result
    if error := bench.sample.error or bench.trial.error:
        return Status(f"No trial. {error}", "error")
    if job is None:
        return Status("No trial until the source is open and the settings are valid.")
    if bench.needs_asking:
        return Status(f"No trial yet. {ASK_FOR_FRAMES}")
    if sample and sample.blank:
        return Status("No trial while the frame is blank. Put the specimen in view.")
    if trial is None:
        return Status("Trying these settings on your frames…")
    speed = trial.bytes_per_second
    found = f"{trial.compression_ratio:,.2f}× smaller, at {format_bytes(speed)}/s"
    if not bench.frame_rate:
        return Status(f"{found}: {speed / job.frame_bytes:,.0f} frames/s, if the disk keeps up.")
    needed = bench.frame_rate * job.frame_bytes
    times = f"{speed / needed:,.2f}× the camera's {format_bytes(needed)}/s"
    if speed >= HEADROOM * needed:
        return Status(f"{found}. Fast enough: {times}.", "good")
    if speed >= needed:
        return Status(f"{found}. Barely enough: {times}.", "warning")
    return Status(f"{found}. Too slow: {times}.", "error")


def tuning_verdict(bench: Bench) -> Status:
    if bench.tuning.error:
        return Status(str(bench.tuning.error), "error")
    if (tuning := bench.tuning.result) is None:
        return Status("Timing your disk and your frames…" if bench.tuning.pending else "")
    text = f"{tuning.advice} The disk takes {format_bytes(tuning.disk_bytes_per_second)}/s."
    return Status(text, "warning" if tuning.keeps_up is False else "good")


def candidate_costs(candidate: Candidate) -> dict[str, str]:
    speed = f"{format_bytes(candidate.bytes_per_second)}/s"
    return {
        "Speed": f"{speed}, {candidate.frames_per_second:,.0f} frames/s",
        "Ratio": f"{candidate.compression_ratio:,.2f}×",
        **reading_costs(candidate.layout),
    }
