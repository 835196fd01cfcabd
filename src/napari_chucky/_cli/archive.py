"""`napari-chucky archive`: keep each byte once."""

from __future__ import annotations

import os
from typing import Annotated

import typer

from napari_chucky._archive.policy import NEVER, describe_sub_min_file
from napari_chucky._cli.bar import progress_bar
from napari_chucky._cli.output import JsonFlag, counted, say, say_json, say_rows
from napari_chucky._cli.table import say_table
from napari_chucky._presets import parse_bytes
from napari_chucky._writer.sizes import format_bytes

archive = typer.Typer(
    help="Keep files in a store that holds each byte once.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Store = Annotated[str, typer.Argument(metavar="STORE", help="The archive's folder.")]
SubMinFile = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE", help="The smallest file that gets fine chunks, or never. Default: 1MiB."
    ),
]


def parse_sub_min_file(text: str | None) -> int | None:
    if text is None:
        return None
    try:
        return NEVER if text.strip().lower() == "never" else min(parse_bytes(text), NEVER)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"--sub-min-file: {error}") from None


@archive.command()
def push(
    store: Store,
    path: Annotated[str, typer.Argument(metavar="PATH", help="A file or a folder.")],
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Default: the path's last part.")
    ] = None,
    sub_min_file: SubMinFile = None,
    as_json: JsonFlag = False,
) -> None:
    """Add a version of PATH, creating STORE if need be."""
    from napari_chucky._archive.push import push

    smallest = parse_sub_min_file(sub_min_file)
    with progress_bar("Pushing") as progress:
        pushed = push(store, path, name=name, sub_min_file=smallest, progress=progress)
    version = pushed.version
    for skipped in pushed.skipped:
        say(f"Left out {skipped}: it is a pipe, a socket or a device.", err=True)
    if pushed.links:
        links = counted(pushed.links, "symbolic link")
        say(f"Stored {links} as such, without the data that a link leads to.", err=True)
    if pushed.repaired_chunks:
        chunks = counted(pushed.repaired_chunks, "damaged chunk")
        say(f"Replaced {chunks} in {store}. Check its drive.", err=True)
    if as_json:
        say_json({**vars(pushed), **version.as_dict()})
        return
    rows = {
        "read:": f"{format_bytes(version.size)} in {counted(version.files, 'file')}",
        "new:": f"{format_bytes(version.new_bytes)} ({counted(version.new_bytes, 'byte')}, "
        f"{version.new_bytes / max(version.size, 1):.1%})",
    }
    say_rows(f"Pushed {os.fsdecode(version.name)}, version {version.number}", rows)


@archive.command()
def pull(
    store: Store,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A name that `ls` shows.")],
    out: Annotated[str, typer.Argument(metavar="OUT", help="The file or folder to create.")],
    number: Annotated[
        int | None, typer.Option("--version", metavar="N", help="Default: the newest.")
    ] = None,
    salvage: Annotated[
        bool, typer.Option("--salvage", help="From a damaged store, keep the intact files.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Restore NAME as OUT, checking every hash."""
    from napari_chucky._archive.pull import pull

    with progress_bar("Pulling") as progress:
        pulled = pull(store, name, out, number=number, salvage=salvage, progress=progress)
    version = pulled.version
    if as_json:
        say_json({**version.as_dict(), "path": str(pulled.path), "damaged": pulled.damaged})
    if pulled.damaged:
        raise ValueError(
            f"{pulled.path} is incomplete. Push the originals again to repair these damaged files:"
            + "".join(f"\n  {file}" for file in pulled.damaged)
        )
    if not as_json:
        say(
            f"Pulled {name}, version {version.number}, to {pulled.path}: "
            f"{format_bytes(version.size)} in {counted(version.files, 'file')}"
        )


@archive.command()
def ls(store: Store, as_json: JsonFlag = False) -> None:
    """Show a store's policy, and every version in it."""
    from napari_chucky._archive.listing import listing

    found = listing(store)
    if as_json:
        say_json({**vars(found), "versions": [version.as_dict() for version in found.versions]})
        return
    policy = found.policy
    pushed = format_bytes(sum(version.size for version in found.versions))
    rows = {
        "format version:": found.format_version,
        "policy:": f"{policy['coarse_bytes'] >> 10} KiB coarse chunks, "
        f"{policy['fine_bytes'] >> 10} KiB fine chunks, "
        f"--sub-min-file {describe_sub_min_file(policy['sub_min_file'])}",
        "stored:": f"{format_bytes(found.data_bytes)} of data and "
        f"{format_bytes(found.metadata_bytes)} of index, for {pushed} pushed",
    }
    say_rows(store, rows)
    table = [("version", "pushed", "files", "size", "new", "name")]
    for v in found.versions:
        sizes = format_bytes(v.size), format_bytes(v.new_bytes)
        table.append((str(v.number), v.pushed, f"{v.files:,}", *sizes, os.fsdecode(v.name)))
    say("")
    say_table(table)
