"""`napari-chucky record`: a source to a store, with progress and a summary."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

import napari_chucky
from napari_chucky._cli.endpoint_flag import EndpointFlag
from napari_chucky._cli.output import JsonFlag, counted, say, say_json, say_rows
from napari_chucky._cli.settings_flags import with_settings_flags
from napari_chucky._cli.signals import caught_signals
from napari_chucky._cli.source_flags import (
    SOURCE_HELP,
    AxesFlag,
    FpsFlag,
    SeriesFlag,
    axes_from_flag,
    source_from_flags,
)
from napari_chucky._paths import check_apart, expanded
from napari_chucky._presets import parse_bytes, parse_region
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sizes import format_bytes

if TYPE_CHECKING:
    from napari_chucky._recorder import Recorder, WhenFull
    from napari_chucky._sources import LiveView

REFRESH_SECONDS = 0.2
EXIT_DROPPED = 3


@with_settings_flags
def record(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP)],
    out: Annotated[
        str, typer.Argument(metavar="OUT", help="The store, like run.ome.zarr or s3://…")
    ],
    *,
    frames: Annotated[
        int | None, typer.Option(metavar="N", help="Stop after N frames. A file loops to reach it.")
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(metavar="S", help="Stop after S seconds.")
    ] = None,
    max_bytes: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Stop before the store outgrows SIZE.")
    ] = None,
    every: Annotated[int, typer.Option(metavar="N", help="Keep one time point in N.")] = 1,
    interval: Annotated[
        float | None, typer.Option(metavar="S", help="Keep one time point every S seconds.")
    ] = None,
    region: Annotated[
        str | None, typer.Option(metavar="AXIS=A:B,...", help="Crop, like y=0:512,x=100:612.")
    ] = None,
    pretrigger: Annotated[
        float | None,
        typer.Option(metavar="S", help="Wait for Enter, and also save the S seconds before it."),
    ] = None,
    sequence: Annotated[
        str | None, typer.Option(metavar="FILE", help="Run a useq sequence on an mm: source.")
    ] = None,
    exposure_ms: Annotated[
        float | None, typer.Option("--exposure", metavar="MS", help="In milliseconds.")
    ] = None,
    fps: FpsFlag = None,
    series: SeriesFlag = None,
    axes: AxesFlag = None,
    when_full: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Once the backlog is full: wait, drop or stop. Default: wait if the source can.",
        ),
    ] = None,
    backlog_bytes: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE", help="Memory for frames that wait. Default: up to half of what is free."
        ),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a store at OUT.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the store at OUT.")] = False,
    numbered: Annotated[
        bool, typer.Option("--numbered", help="If OUT exists, use OUT_002, and so on.")
    ] = False,
    endpoint: EndpointFlag = None,
    as_json: JsonFlag = False,
    settings: Settings | None,
) -> None:
    """Record a source to OME-Zarr.

    It runs until a limit, the end of the file or Ctrl-C. Exit status 3 means dropped frames.
    """
    from napari_chucky._cli.progress import preparing
    from napari_chucky._recorder import Selection
    from napari_chucky._sources import LiveView, close_source, set_exposure
    from napari_chucky._store.formats import check_recording_name
    from napari_chucky._writer.sinks.claim import check_target
    from napari_chucky._writer.sinks.places import locate

    path = locate(out, endpoint)
    if not numbered:
        check_target(path, overwrite, resume)  # before the wait for a camera, or for Enter
    check_recording_name(path, resume=resume)
    if overwrite and isinstance(path, Path):
        # The recorder looks after a source's pixels, but knows of no mm:scope.cfg or sequence file.
        named = map(expanded, filter(None, (source.partition(":")[2], sequence)))
        check_apart(path, filter(os.path.isfile, named))
    selection = Selection(None if region is None else parse_region(region), every, interval)
    with ExitStack() as hardware:
        camera = source_from_flags(source, fps, series, sequence)
        hardware.callback(close_source, camera)
        if exposure_ms is not None:
            set_exposure(camera, exposure_ms)
        with preparing():
            if pretrigger is not None:
                camera = hardware.enter_context(LiveView(camera, pretrigger=pretrigger))
            recorder = napari_chucky.Recorder(
                camera,
                path,
                settings,
                frames=frames,
                seconds=seconds,
                max_bytes=None if max_bytes is None else parse_bytes(max_bytes),
                every=every,
                interval=interval,
                region=selection.region,
                when_full=cast("WhenFull | None", when_full),
                axes=axes_from_flag(axes, selection.applied_to(camera.describe())),
                overwrite=overwrite,
                resume=resume,
                numbered=numbered,
                backlog_bytes=None if backlog_bytes is None else parse_bytes(backlog_bytes),
            )
        if isinstance(camera, LiveView):
            _wait_for_enter(camera)
        signals = _run(recorder)
    _report(recorder, str(recorder.path) if numbered else out, signals, as_json=as_json)


def _wait_for_enter(live: LiveView) -> None:
    say(f"Keeping the last {live.pretrigger:g} s. Press Enter to record.", err=True)
    if not sys.stdin.readline():
        raise ValueError("--pretrigger waits for Enter, but the input is closed. Use a terminal.")


def _run(recorder: Recorder) -> list[int]:
    """Record to the end. Return the signals that came."""
    from napari_chucky._cli.progress import progress_display

    with caught_signals() as signals, recorder, progress_display(recorder) as show:
        while recorder.running:
            with suppress(Exception):  # raised below, after the summary of what was saved
                recorder.wait(REFRESH_SECONDS)
            if signals:
                recorder.stop(wait=False)
            show()
    return signals


def _report(recorder: Recorder, out: str, signals: list[int], *, as_json: bool) -> None:
    stats, job = recorder.stats, recorder.job
    if as_json:
        error = recorder.error and str(recorder.error)
        say_json({"path": str(recorder.path), "error": error, **asdict(stats)})
    elif stats.frames_committed or not recorder.error:
        _summarise(recorder, out)
    if recorder.error:
        raise recorder.error
    if recorder.stop_reason:
        say(recorder.stop_reason, err=True)
    if dropped := stats.frames_dropped - recorder.dropped_before:
        say(
            f"{counted(dropped, 'frame')} dropped; `napari-chucky info` lists them. "
            "Lower the frame rate, or use a faster codec or disk.",
            err=True,
        )
        raise typer.Exit(EXIT_DROPPED)
    if signals and (
        job.seconds or job.max_bytes or stats.frames_in < (recorder.frames_expected or 0)
    ):
        more = "" if job.description.scheduled else ", and --resume adds more"
        say(f"Stopped early. Every frame taken is saved{more}.", err=True)
        raise typer.Exit(128 + signals[0])


def _summarise(recorder: Recorder, out: str) -> None:
    stats = recorder.stats
    rows = {
        "time:": f"{stats.seconds:.2f} s, {stats.frames_per_second:,.1f} frames/s",
        "in:": f"{format_bytes(stats.bytes_in)}, {format_bytes(stats.bytes_in_per_second)}/s",
        "out:": f"{format_bytes(stats.bytes_out)}, {format_bytes(stats.bytes_out_per_second)}/s",
        "compression:": f"{stats.compression_ratio:.2f}× at full resolution",
        "dropped:": f"{stats.frames_dropped:,}",
        "back end:": stats.backend_reason,
    }
    say_rows(f"{out} holds {counted(stats.frames_committed, 'frame')}.", rows)
