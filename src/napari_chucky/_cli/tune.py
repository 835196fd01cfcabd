"""`napari-chucky tune`: the best settings for a source and a disk."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

import napari_chucky
from napari_chucky._cli.bar import progress_bar
from napari_chucky._cli.output import JsonFlag, say, say_json
from napari_chucky._cli.settings_flags import with_settings_flags
from napari_chucky._cli.source_flags import (
    SOURCE_HELP,
    AxesFlag,
    SeriesFlag,
    axes_from_flag,
    opened_source,
)
from napari_chucky._paths import expanded
from napari_chucky._presets import as_flags, write_preset
from napari_chucky._writer.settings import Settings


@with_settings_flags
def tune(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP)],
    folder: Annotated[
        str,
        typer.Argument(metavar="[FOLDER]", help="Where you will record. Nothing is left there."),
    ] = ".",
    *,
    fps: Annotated[
        float | None, typer.Option(metavar="F", help="The frame rate to keep up with.")
    ] = None,
    seconds: Annotated[float, typer.Option(metavar="S", help="About how long to take.")] = 7.0,
    save: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Write the recommendation to a new file, for --settings."
        ),
    ] = None,
    series: SeriesFlag = None,
    axes: AxesFlag = None,
    as_json: JsonFlag = False,
    settings: Settings | None,
) -> None:
    """Time codecs and chunks on a source and a disk, and recommend one."""
    from napari_chucky._writer.sinks.claim import local_path

    if save is not None and expanded(save).exists():
        raise FileExistsError(f"{save} exists already. Give --save another name.")
    if (place := local_path(folder)).is_file():
        raise NotADirectoryError(
            f"{place} is a file. Give one SOURCE, and then the folder that you will record to."
        )
    with (
        opened_source(source, None, series) as camera,
        progress_bar("Tuning", in_bytes=False) as progress,
    ):
        tuning = napari_chucky.tune(
            camera,
            folder,
            settings,
            axes=axes_from_flag(axes, camera),
            fps=fps,
            seconds=seconds,
            progress=lambda share: progress(share, 1),
        )
    if as_json:
        say_json(tuning.as_dict())
    else:
        flags = shlex.join(as_flags(tuning.settings))
        say(f"{tuning}\nRecord with: {flags or 'the defaults'}")
    if save is not None:
        write_preset(save, tuning.settings)
