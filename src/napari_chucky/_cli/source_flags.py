"""The arguments that name a source, shared by the commands that take one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile
from math import prod
from typing import TYPE_CHECKING, Annotated

import typer

from napari_chucky._presets import parsed_axes
from napari_chucky._writer.axes import Axis

if TYPE_CHECKING:
    from napari_chucky._sources.base import Description, Source

SOURCE_HELP = "'demo', a TIFF or video file, mm:CONFIG (mm:demo), opencv:INDEX or genicam:FILE.cti."

FpsFlag = Annotated[
    float | None,
    typer.Option(metavar="F", help="Pace the demo, a file, a webcam or a GenICam camera."),
]
SeriesFlag = Annotated[
    int | None, typer.Option(metavar="N", help="Which image of a file that holds several, from 0.")
]
AxesFlag = Annotated[
    str | None,
    typer.Option(
        metavar="AXIS[=N],...",
        help="The axes as frames arrive, like t,z=40,y=2048,x=2048. Default: the source's.",
    ),
]


def source_from_flags(
    spec: str, fps: float | None, series: int | None, sequence: str | None = None
) -> Source:
    from napari_chucky._sources import TiffReplay, open_source

    if series is None:
        return open_source(spec, fps, sequence=sequence)
    if spec == "demo" or re.match(r"\w{2,}:", spec):
        kind = "demo" if spec == "demo" else "camera"
        raise ValueError(f"--series picks an image in a TIFF file. Leave it out for the {kind}.")
    return open_source(TiffReplay(spec, fps=fps, series=series), sequence=sequence)


@contextmanager
def opened_source(spec: str, fps: float | None, series: int | None) -> Iterator[Source]:
    from napari_chucky._sources import close_source

    source = source_from_flags(spec, fps, series)
    try:
        yield source
    finally:
        close_source(source)


def axes_from_flag(
    text: str | None, source: Source | Description | None = None
) -> list[Axis] | None:
    """An axis that the source has too keeps its scale, and its size if none is given."""
    if text is None:
        return None
    from napari_chucky._sources import Source

    described = source.describe() if isinstance(source, Source) else source
    own = {axis.name: axis for axis in described.axes} if described else {}
    axes = []
    for given in parsed_axes(text):
        like = own.get(given.name, Axis(given.name))
        same = given.size in (None, like.size)
        axes.append(like if same else replace(given, scale=like.scale, unit=like.unit))
    if "t" in own and own["t"].scale:
        # Frames keep their pace, so a time point lasts longer if it takes more of them.
        stretch = _pixels_per_time_point(axes) / _pixels_per_time_point(list(own.values()))
        scale = own["t"].scale * stretch
        axes = [replace(axis, scale=scale) if axis.name == "t" else axis for axis in axes]
    return axes


def _pixels_per_time_point(axes: list[Axis]) -> int:
    return prod(axis.size or 1 for axis in takewhile(lambda a: a.name != "t", reversed(axes)))
