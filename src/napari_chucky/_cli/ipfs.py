"""`napari-chucky ipfs`: publish a store, and look at its blocks."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from napari_chucky._cli.output import JsonFlag, counted, say, say_json
from napari_chucky._paths import expanded
from napari_chucky._writer.sizes import format_bytes

if TYPE_CHECKING:
    from napari_chucky._convert.ipfs import Block

ipfs = typer.Typer(
    name="ipfs", help="Publish a store with Kubo, and inspect its blocks.", no_args_is_help=True
)

Cid = Annotated[str, typer.Argument(metavar="CID", help="What `ipfs add` printed.")]
Offline = Annotated[bool, typer.Option("--offline", help="Run Kubo with --offline.")]


@ipfs.command()
def add(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A store, best after convert -O2.")],
    only_hash: Annotated[
        bool, typer.Option("--only-hash", help="Print the CID, and add nothing.")
    ] = False,
    offline: Offline = False,
    as_json: JsonFlag = False,
) -> None:
    """Add a store to IPFS, where it may become public, and print its CID."""
    from napari_chucky._convert import ipfs as kubo
    from napari_chucky._writer.sinks.claim import local_path

    _check_no_links(local_path(path))
    if not only_hash:
        say(kubo.NOTICE, err=True)
    cid = kubo.add(path, offline=offline, only_hash=only_hash)
    if as_json:
        say_json({"cid": cid})
    else:
        say(cid)


@ipfs.command()
def tree(cid: Cid, offline: Offline = False, as_json: JsonFlag = False) -> None:
    """List the blocks: the CID, the size in bytes and the file of each."""
    from napari_chucky._convert.ipfs import blocks

    found = blocks(cid, offline=offline)
    if as_json:
        say_json({"blocks": [asdict(block) for block in found]})
        return
    for block in found:
        name = (block.path or ".") + "/" * (block.kind == "folder")
        say(f"{block.cid} {block.size:>9} {'  ' * block.depth}{name}")
    say(_summary(found), err=True)


@ipfs.command()
def histogram(
    cid: Cid,
    png: Annotated[
        Path | None, typer.Option("--png", "--output", "-o", metavar="FILE", help="Draw to a PNG.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the PNG.")] = False,
    offline: Offline = False,
    as_json: JsonFlag = False,
) -> None:
    """Draw the sizes of the blocks that hold data."""
    from napari_chucky._convert import histogram as bars
    from napari_chucky._convert.ipfs import blocks
    from napari_chucky._convert.staging import check_output

    if png is not None:
        check_output(png := expanded(png), (), folder=False, overwrite=overwrite)
    found = blocks(cid, offline=offline)
    if not (sizes := _data_sizes(found)):
        raise ValueError(f"{cid} holds only empty folders. Check the CID.")
    bins = bars.histogram(sizes)
    if png is not None:
        bars.save_png(bins, _summary(found), png)
    if as_json:
        counts = [{"up_to_bytes": size, "blocks": count} for size, count in bins.items()]
        say_json({"blocks": len(sizes), "largest_bytes": max(sizes), "bins": counts})
    else:
        say(f"{_summary(found)}\n{bars.as_text(bins) if png is None else f'Drawn to {png}.'}")


def _check_no_links(root: Path) -> None:
    """Following one instead could publish something that was never meant to be."""
    if link := next(filter(Path.is_symlink, root.rglob("*")), None):
        raise ValueError(
            f"{link} is a symbolic link, so IPFS would get the path that it leads to and none of "
            "the data. Add a copy with real files, such as `cp -RL` or `convert -O2` makes."
        )


def _data_sizes(found: list[Block]) -> list[int]:
    return list({block.cid: block.size for block in found if block.kind == "data"}.values())


def _summary(found: list[Block]) -> str:
    sizes, split = _data_sizes(found), {block.path for block in found if block.kind == "file"}
    return (
        f"{counted(len(sizes), 'data block')}, {format_bytes(sum(sizes))} in all, the largest "
        f"{max(sizes, default=0):,} bytes; {counted(len(split), 'file')} split"
    )
