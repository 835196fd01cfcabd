"""`napari-chucky plan`: the layout that a recording would get."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

import typer

import napari_chucky
from napari_chucky._cli.output import JsonFlag, counted, say, say_json
from napari_chucky._cli.settings_flags import with_settings_flags
from napari_chucky._cli.source_flags import (
    SOURCE_HELP,
    AxesFlag,
    FpsFlag,
    SeriesFlag,
    axes_from_flag,
    opened_source,
)
from napari_chucky._writer.checks import count
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sizes import format_bytes


@with_settings_flags
def plan(
    source: Annotated[str | None, typer.Argument(metavar="[SOURCE]", help=SOURCE_HELP)] = None,
    *,
    axes: AxesFlag = None,
    dtype: Annotated[
        str | None, typer.Option(metavar="TYPE", help="Default: the source's, or uint16.")
    ] = None,
    frames: Annotated[
        int | None, typer.Option(metavar="N", help="Also count the files and bytes of N frames.")
    ] = None,
    fps: FpsFlag = None,
    series: SeriesFlag = None,
    out: Annotated[
        str | None, typer.Option(metavar="PATH", help="Where it would go. s3:// changes the plan.")
    ] = None,
    as_json: JsonFlag = False,
    settings: Settings | None,
) -> None:
    """Show chunks, shards, levels and memory, and write nothing."""
    described = None
    if source is not None:
        with opened_source(source, fps, series) as camera:
            described = camera.describe()
    planned_axes = axes_from_flag(axes, described) or (described.axes if described else None)
    if planned_axes is None:
        raise ValueError("Give a SOURCE such as demo, or axes such as --axes t,y=2048,x=2048.")
    settings = settings or Settings()
    layout = napari_chucky.plan(
        planned_axes,
        dtype or (described.dtype if described else "uint16"),
        replace(settings, frame_rate=settings.frame_rate or fps),
        out,
    )
    report, lines = layout.as_dict(), [str(layout)]
    if frames is not None:
        count("--frames", frames, most=layout.frame_limit)
        files, most = layout.file_count(frames), layout.stored_bytes_at_most(frames)
        report |= {"frames": frames, "file_count": files, "stored_bytes_at_most": most}
        lines.append(
            f"After {counted(frames, 'frame')}: {counted(files, 'shard file')}, "
            f"and {format_bytes(most)} if nothing compresses"
        )
    if as_json:
        say_json(report)
    else:
        say("\n".join(lines))
