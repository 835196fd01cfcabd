"""A recording's progress: a live line in a terminal, and a line every few seconds in a log."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from napari_chucky._cli.bar import log_timer
from napari_chucky._cli.output import say
from napari_chucky._recorder import Recorder
from napari_chucky._writer.sizes import format_bytes


@contextmanager
def preparing() -> Iterator[None]:
    text = Text("Preparing the writer. The first run compiles its kernels.")
    if not (console := Console(stderr=True)).is_interactive:
        yield
        return
    with Live(text, console=console, transient=True, auto_refresh=False, redirect_stdout=False):
        yield


@contextmanager
def progress_display(recorder: Recorder) -> Iterator[Callable[[], None]]:
    """Yield the function that brings the display up to date."""
    console = Console(stderr=True)
    is_due = log_timer()

    def log() -> None:
        if recorder.running and is_due():
            say(_status(recorder), err=True)

    def draw() -> None:
        bar = ProgressBar(recorder.frames_expected, recorder.stats.frames_in, width=60)
        live.update(Group(Text(_status(recorder)), bar), refresh=True)

    if not console.is_interactive:
        yield log
        return
    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:
        yield draw


def _status(recorder: Recorder) -> str:
    stats, state, expected = recorder.stats, recorder.state, recorder.frames_expected
    parts = [
        f"{stats.frames_in:,}{f' of {expected:,}' if expected else ''} frames",
        f"{stats.frames_per_second:,.0f}/s",
        f"{format_bytes(stats.bytes_in_per_second)}/s in",
        f"{format_bytes(stats.bytes_out_per_second)}/s out",
    ]
    if stats.backlog_fill >= 0.01:
        parts.append(f"backlog {stats.backlog_fill:.0%}")
    if stats.frames_dropped:
        parts.append(f"{stats.frames_dropped:,} dropped")
    return f"{', '.join(parts)}: {state}"
