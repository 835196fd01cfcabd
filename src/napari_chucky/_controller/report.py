"""A plan and a recording, in plain words."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from napari_chucky._controller.pace import HISTORY_SECONDS, History
from napari_chucky._controller.take import Take
from napari_chucky._writer.sizes import format_bytes
from napari_chucky._writer.stats import Stats

Tone = Literal["plain", "good", "warning", "error"]

GETTING_READY = "Getting ready: preparing the writer, which takes longest the first time…"
FILLING, FULL = 0.25, 0.9  # of the buffer
BUSY = 0.6  # of a thread's time
_WORK = {
    "compress": "compression",
    "shuffle": "compression",
    "reduce": "the pyramid",
    "round": "rounding",
    "pack": "compression",
    "checksum": "compression",
    "upload": "the link to the GPU",
    "download": "the link to the GPU",
}


@dataclass(frozen=True)
class Status:
    """`text` says it all. `tone` only adds emphasis."""

    text: str
    tone: Tone = "plain"


def readings(stats: Stats, expected: int | None) -> dict[str, str]:
    """The figures on show while recording, by their captions."""
    return {
        "Frames": f"{stats.frames_in:,}" + (f" of {expected:,}" if expected else ""),
        "Dropped": f"{stats.frames_dropped:,}",
        "Rate": f"{stats.frames_per_second:,.1f} frames/s",
        "Ratio": f"{stats.compression_ratio:,.2f}×" if stats.compression_ratio else "–",
        "In": f"{stats.bytes_in_per_second / 1e6:,.1f} MB/s",
        "Out": f"{stats.bytes_out_per_second / 1e6:,.1f} MB/s",
        "Written": format_bytes(stats.bytes_out),
        "Back end": stats.backend.upper() or "–",
    }


def stage_times(stats: Stats) -> dict[str, str]:
    """By stage, summed over its threads."""
    images = max(stats.frames_in - stats.frames_dropped - stats.frames_skipped, 1)
    return {
        stage.capitalize(): f"{1000 * seconds / images:,.2f} ms a frame"
        + (", the busiest" if stage == stats.slowest_stage else "")
        for stage, seconds in stats.stage_seconds.items()
    }


def completion(take: Take, stats: Stats, history: History) -> tuple[float, str] | None:
    """The share that is done and the time left, for a recording that ends by itself."""
    expected = take.recorder.frames_expected if take.recorder else None
    if not expected:
        return _completion_without_a_count(take, stats)
    text = f"{stats.frames_in:,} of {counted(expected, 'frame')}"
    rate = history.moments[-1].frames_per_second if history.moments else 0
    if not rate and stats.seconds:  # a time-lapse, between its frames
        rate = stats.frames_in / stats.seconds
    if rate and stats.frames_in < expected:
        text += f", {format_duration((expected - stats.frames_in) / rate)} left"
    return stats.frames_in / expected, text


def _completion_without_a_count(take: Take, stats: Stats) -> tuple[float, str] | None:
    seconds, most, found = take.job.seconds, take.job.max_bytes, []
    if seconds:
        left = seconds - take.clock.seconds
        found.append((1 - left / seconds, f"{format_duration(left)} left"))
    if most:
        written = f"{format_bytes(stats.bytes_out)} of {format_bytes(most)}"
        found.append((stats.bytes_out / most, written))
    return max(found, default=None)


def progress(take: Take, stats: Stats, history: History, warming: bool = False) -> Status:
    """One line on whether the writer is keeping up."""
    recorder = take.recorder
    if recorder is None or (state := recorder.state) == "starting":
        return Status(GETTING_READY if warming else "Starting…")
    name = recorder.path.name
    if state == "stalled":
        return _with_dropped(Status(recorder.message, "warning"), stats)
    if state == "falling behind" or (state == "keeping up" and _filling(take, history)):
        status = Status(_falling_behind(take, stats, history), "warning")
    elif state == "paused":
        status = Status(f"Paused. {name} is still open.")
    elif state != "keeping up":
        status = Status(f"Finishing {name}: writing the last frames…")
    elif not stats.frames_in:
        status = Status(f"Waiting for the first frame from {take.job.description.name}.")
    else:
        status = Status(f"Keeping up. Recording to {name}", "good")
    return _with_dropped(_add_warning(status, recorder.message), stats)


def _add_warning(status: Status, message: str) -> Status:
    return Status(f"{status.text}\n{message}", "warning") if message else status


def _filling(take: Take, history: History) -> bool:
    """A source with no pace of its own fills the buffer by design."""
    source = take.job.description
    paced = source.frame_rate or (source.can_wait and source.under_way)
    paced = paced or take.job.when_full != "wait"
    recent, left = list(history.moments)[-4:], history.seconds_until_full
    least = min(moment.fill for moment in recent) if paced and len(recent) == 4 else 0
    return least >= FULL or (least >= FILLING and left is not None and left < HISTORY_SECONDS)


def load(take: Take, stats: Stats, history: History) -> float:
    """How near the writer has lately been to what the processor can do, from 0 to 1."""
    if _filling(take, history) or (stats.frames_in and not history.stage_shares):  # or unknown
        return 1
    return max(_working(take, stats, history), history.stage_shares.get("copy", 0))


def _working(take: Take, stats: Stats, history: History) -> float:
    threads = take.job.layout.budget.workers if stats.backend == "cpu" else 1
    return sum(share for stage, share in history.stage_shares.items() if stage in _WORK) / threads


def _limit(take: Take, stats: Stats, history: History) -> str:
    """Going by the last seconds. If the processor has time to spare, it waits for the disk."""
    shares = history.stage_shares
    if _working(take, stats, history) > BUSY:
        return _WORK[max(_WORK, key=lambda stage: shares.get(stage, 0))]
    return "copying frames" if shares.get("copy", 0) > BUSY else "the disk"


def _falling_behind(take: Take, stats: Stats, history: History) -> str:
    limit = _limit(take, stats, history)
    if stats.backlog_fill >= FULL:
        waits = take.job.when_full == "wait"
        outlook = "the source has to wait" if waits else "the buffer is full"
    elif (seconds := history.seconds_until_full) is not None:
        outlook = f"buffer full in {format_duration(seconds)}"
    else:
        outlook = f"buffer {stats.backlog_fill:.0%} full"
    return f"Falling behind: {limit} is the limit, {outlook}."


def outcome(take: Take, stats: Stats) -> Status:
    """How a recording ended."""
    recorder, error = take.recorder, take.error
    if recorder is None or recorder.layout is None:
        return Status(f"Could not start. {_refusal(error)}", "error")
    if error is not None:
        return _with_dropped(Status(f"Recording stopped. {_text(error)}", "error"), stats)
    if not stats.frames_in:
        source = take.job.description.name
        status = Status(f"No frame came from {source}, so {recorder.path} is empty.", "warning")
    else:
        saved = counted(stats.frames_in - stats.frames_dropped - stats.frames_skipped, "frame")
        size = f"{format_bytes(stats.bytes_out)} in {format_duration(stats.seconds)}"
        if stats.compression_ratio:
            size += f", {stats.compression_ratio:,.2f}× smaller"
        if most := take.job.layout.settings.max_error:
            size += f", lossy to within {most:,}"
        status = Status(f"Saved {saved} ({size}) to {recorder.path}", "good")
    if reason := take.stop_reason:
        status = Status(f"{reason} {status.text}", "warning")
    return _with_dropped(_add_warning(status, recorder.message), stats)


def _refusal(error: Exception | None) -> str:
    """The system's own words if it has any: there is nothing to resume yet."""
    for cause in (error, error and error.__cause__):
        if isinstance(cause, OSError) and cause.strerror:
            where = f": {cause.filename}" if cause.filename else ""
            return f"{cause.strerror}{where}. Choose another output."
    return _text(error)


def _text(error: Exception | None) -> str:
    return str(error) or type(error).__name__


def _with_dropped(status: Status, stats: Stats) -> Status:
    if not stats.frames_dropped:
        return status
    text = f"Dropped {counted(stats.frames_dropped, 'frame')}. {status.text}"
    return Status(text, "error" if status.tone == "error" else "warning")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_duration(seconds: float) -> str:
    whole = max(round(seconds), 1)
    if whole < 100:
        return f"{whole} s"
    minutes = round(whole / 60)
    if minutes < 100:
        return f"{minutes} min"
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours < 48 else f"{round(hours / 24):,} days"
