"""`napari-chucky dedup-report`: what is found elsewhere, and what is really new."""

from __future__ import annotations

from math import floor
from typing import Annotated, Any

import typer

from napari_chucky._archive.policy import SUB_MIN_FILE, Thresholds
from napari_chucky._cli.archive import SubMinFile, parse_sub_min_file
from napari_chucky._cli.bar import progress_bar
from napari_chucky._cli.output import JsonFlag, counted, say, say_json
from napari_chucky._cli.table import one_line, say_table
from napari_chucky._writer.sizes import format_bytes

SKIPPED_SHOWN = 10
MATCHES_SHOWN = 5


def _threshold(meaning: str) -> Any:
    return typer.Option(metavar="SHARE", help=f"For --classify: the least {meaning}.")


def dedup_report(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files and folders.")],
    classify: Annotated[bool, typer.Option("--classify", help="Give each file a class.")] = False,
    references: Annotated[
        list[str] | None,
        typer.Option("--reference", metavar="PATH", help="Also look here. May be repeated."),
    ] = None,
    pixels: Annotated[
        bool, typer.Option("--pixels", help="Also compare the frames of TIFFs and recordings.")
    ] = False,
    referenced_threshold: Annotated[
        float, _threshold("coarse share in the references")
    ] = Thresholds.referenced,
    rearranged_threshold: Annotated[
        float, _threshold("lead of the fine share over the coarse")
    ] = Thresholds.rearranged,
    shifted_threshold: Annotated[float, _threshold("coarse share")] = Thresholds.shifted,
    sub_min_file: SubMinFile = None,
    as_json: JsonFlag = False,
) -> None:
    """Show how much of each file is found elsewhere. Only reads."""
    from napari_chucky._archive.report import dedup_report

    thresholds = Thresholds(referenced_threshold, rearranged_threshold, shifted_threshold)
    smallest = parse_sub_min_file(sub_min_file)
    with progress_bar("Reading") as progress:
        report = dedup_report(
            paths,
            references or (),
            thresholds=thresholds if classify or thresholds != Thresholds() else None,
            sub_min_file=SUB_MIN_FILE if smallest is None else smallest,
            pixels=pixels,
            progress=progress,
        )
    if as_json:
        say_json(report)
    else:
        _say_shares(report, ["coarse", "fine", *(["reference"] if references else [])])
        if pixels:
            _say_frames(report["pixels"])
    for skipped in report["skipped"][:SKIPPED_SHOWN]:
        say(f"Skipped {skipped['path']}: {skipped['reason']}.", err=True)
    if (more := len(report["skipped"]) - SKIPPED_SHOWN) > 0:
        say(f"Skipped {more:,} more, which --json lists.", err=True)
    if not report["complete"]:
        raise OSError("The report leaves out what could not be read. Check the permissions.")


def _say_shares(report: dict[str, Any], columns: list[str]) -> None:
    def row(item: dict[str, Any], name: str) -> list[str]:
        # Rounded down, so that 100% means every byte.
        shares = [f"{floor(item['shares'][column] * 1000) / 10:.1f}%" for column in columns]
        placed = [item.get("class", "")] if report["classify"] else []
        return [format_bytes(item["size"]), *shares, *placed, name]

    rows = [["size", *columns, *(["class"] if report["classify"] else []), "path"]]
    stores = {store["path"]: store for store in report["stores"]}
    for file in report["files"]:
        if not file["store"]:
            link = f" (a link to {file['same_file_as']})" if file["same_file_as"] else ""
            rows.append(row(file, file["path"] + link))
        elif store := stores.pop(file["store"], None):
            rows.append(row(store, f"{store['path']} (Zarr, {counted(store['files'], 'file')})"))
    total = report["total"]
    say_table([*rows, row(total, f"total ({counted(total['files'], 'file')})")])
    say(
        "\nA share is the part found in other rows or in the references, constant runs aside. "
        "Two copies each count the other.\nWith every repeat counted once, these "
        f"{format_bytes(total['size'])} come to {format_bytes(total['distinct_bytes'])}."
    )


def _say_frames(images: list[dict[str, Any]]) -> None:
    say("\nFrames with the same pixels:" if images else "\nNo TIFF or recording was decoded.")
    for image in images:
        found = f"{image['frames_found']:,} of {counted(image['frames'], 'frame')}"
        say(f"  {one_line(image['path'])}: {found} found elsewhere")
        for match in image["matches"][:MATCHES_SHOWN]:
            say(f"    {match['frames']:,} in {one_line(match['path'])}")
        if (more := len(image["matches"]) - MATCHES_SHOWN) > 0:
            say(f"    and in {more:,} more, which --json lists")
