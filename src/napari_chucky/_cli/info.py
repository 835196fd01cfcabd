"""`napari-chucky info`: what a store holds."""

from __future__ import annotations

from typing import Annotated

import typer

import napari_chucky
from napari_chucky._cli.endpoint_flag import EndpointFlag
from napari_chucky._cli.output import JsonFlag, ranges_text, say_json, say_rows
from napari_chucky._writer.sizes import format_bytes, format_shape


def info(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A recording, or an export.")],
    exact_size: Annotated[
        bool, typer.Option("--exact-size", help="Count every file, even of a large plate.")
    ] = False,
    endpoint: EndpointFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what a recording holds."""
    from napari_chucky._writer.sinks.places import locate

    found = napari_chucky.info(locate(path, endpoint), exact_size=exact_size)
    if as_json:
        say_json(found.as_dict())
        return
    for name, array in found.arrays.items():
        _say(f"{path}/{name}", array)
    if not found.arrays:
        _say(path, found)


def _say(path: str, found: napari_chucky.Info) -> None:
    dropped = f" (frames {ranges_text(found.dropped_ranges)})" if found.dropped else ""
    unfinished = "false (still recording, or cut off; `record --resume` continues it)"
    codec, size = found.settings.get("codec"), format_bytes(found.stored_bytes)
    if bound := found.settings.get("max_error"):
        codec = f"{codec} (lossy: max_error={bound})"
    elif sperr := found.settings.get("sperr"):
        codec = f"{codec} (lossy: {sperr})"
    rows = {
        "complete:": "true" if found.complete else unfinished,
        "frames:": f"{found.frames:,}",
        "dropped:": f"{found.dropped:,}{dropped}",
        "skipped:": f"{found.skipped:,}",
        "shape:": f"{format_shape(found.shape)} ({', '.join(found.axes)})",
        "dtype:": found.dtype,
        "levels:": found.levels,
        "codec:": codec,
        "on disk:": size if found.size_is_exact else f"about {size} (--exact-size counts it)",
    }
    if found.images:
        rows["positions:"] = f"{len(found.images):,}"
    if len(found.parts) > 1:
        ranges = ranges_text([part["frame_range"] for part in found.parts])
        rows["parts:"] = f"{len(found.parts):,} (frames {ranges}; --json describes each)"
    say_rows(f"{path} (an export)" if found.export else path, rows)
