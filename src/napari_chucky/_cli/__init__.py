"""The `napari-chucky` command. Each subcommand is a file, and imports what it needs when run."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

from napari_chucky._cli.archive import archive
from napari_chucky._cli.cd_values import cd_values
from napari_chucky._cli.convert import convert
from napari_chucky._cli.dedup_report import dedup_report
from napari_chucky._cli.dock import open_dock
from napari_chucky._cli.doctor import doctor
from napari_chucky._cli.info import info
from napari_chucky._cli.ipfs import ipfs
from napari_chucky._cli.output import prepare_terminal, say
from napari_chucky._cli.plan import plan
from napari_chucky._cli.record import record
from napari_chucky._cli.tune import tune
from napari_chucky._cli.verify import verify
from napari_chucky._writer.errors import WriteError

_REFUSALS = OSError, ValueError, TypeError, RuntimeError, MemoryError, OverflowError, WriteError

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (record, plan, tune, info, verify, doctor):
    app.command()(command)
app.command("dedup-report")(dedup_report)
app.add_typer(archive, name="archive")
app.command()(convert)
app.add_typer(cd_values)
app.add_typer(ipfs)


@app.callback(invoke_without_command=True)
def top_level(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Record a camera to compressed, sharded, multiscale OME-Zarr.

    With no command, opens napari with the recording dock.
    """
    if version:
        from importlib import metadata

        say(f"napari-chucky {metadata.version('napari-chucky')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        open_dock()


def main() -> None:
    atexit.register(gc.freeze)  # the last collection would walk all of numba's objects
    # One error message stands for those of FFmpeg and of each of OpenCV's back ends.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    prepare_terminal()
    try:
        app(prog_name="napari-chucky")
    except _REFUSALS as error:
        say(f"Error: {str(error) or type(error).__name__}", err=True)
        sys.exit(1)
