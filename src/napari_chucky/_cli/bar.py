"""Progress through long work: a bar in a terminal, and a line now and then in a log."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from napari_chucky._cli.output import say
from napari_chucky._writer.sizes import format_bytes

LOG_SECONDS = 5.0


def log_timer() -> Callable[[], bool]:
    """A function that says when the next line is due."""
    logged_at = monotonic()

    def is_due() -> bool:
        nonlocal logged_at
        if due := monotonic() - logged_at >= LOG_SECONDS:
            logged_at = monotonic()
        return due

    return is_due


@contextmanager
def progress_bar(verb: str, in_bytes: bool = True) -> Iterator[Callable[[float, float], None]]:
    """Yield the function that takes how much is done, and of how much."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    is_due = log_timer()

    def log(done: float, total: float) -> None:
        if is_due():
            sizes = f"{format_bytes(done)} of {format_bytes(total)}"
            say(f"{verb}: {sizes if in_bytes else f'{done / total:.0%}'}", err=True)

    if not console.is_interactive:
        yield log
        return
    columns = (*progress.Progress.get_default_columns(), *[progress.DownloadColumn()] * in_bytes)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(verb, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
