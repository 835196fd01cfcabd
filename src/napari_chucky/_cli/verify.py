"""`napari-chucky verify`: decode and check everything in a store."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated

import typer

import napari_chucky
from napari_chucky._cli.bar import progress_bar
from napari_chucky._cli.endpoint_flag import EndpointFlag
from napari_chucky._cli.output import JsonFlag, counted, ranges_text, say, say_json

FILES_SHOWN = 20


def verify(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A recording, or an export.")],
    endpoint: EndpointFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Decode and check a whole recording. Exit 1 names the damaged frames."""
    from napari_chucky._writer.sinks.places import locate

    with progress_bar("Verifying", in_bytes=False) as progress:
        found = napari_chucky.verify(locate(path, endpoint), lambda share: progress(share, 1))
    if as_json:
        say_json(found.as_dict())
    else:
        say("\n".join(_report(path, found)))
    raise typer.Exit(0 if found.ok else 1)


def _report(path: str, found: napari_chucky.Verification) -> Iterator[str]:
    if found.ok:
        frames, chunks = counted(found.frames, "frame"), counted(found.chunks, "chunk")
        yield f"{path} is sound: {frames} in {chunks}."
    else:
        ranges = found.damaged_ranges
        count = counted(sum(stop - start for start, stop in ranges), "damaged frame")
        yield f"{path} has {f'{count}: {ranges_text(ranges)}' if ranges else 'damaged metadata'}."
        for damage in found.damage[:FILES_SHOWN]:
            frames = f" (frames {ranges_text(damage.frame_ranges)})" if damage.frame_ranges else ""
            yield f"  {damage.file}: {damage.reason}{frames}"
        if len(found.damage) > FILES_SHOWN:
            yield f"  and {len(found.damage) - FILES_SHOWN:,} more, which --json lists"
        yield "Restore those files from a copy."
    if not found.complete:
        yield "It is not complete: it is still being written, or was cut off."
    if not found.checksums:
        yield "It has no checksums, so a changed pixel that still decodes goes unnoticed."
