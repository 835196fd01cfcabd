"""Where a store is, on this computer or in a bucket, and what reading differs in between them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias, cast

from napari_chucky._paths import expanded
from napari_chucky._writer.sinks import system
from napari_chucky._writer.sinks.s3_path import S3_SCHEME, ObjectReader, S3Path

Place: TypeAlias = Path | S3Path
GivenPath: TypeAlias = str | os.PathLike[str] | S3Path


def locate(path: GivenPath, endpoint: str | None = None) -> Place:
    if isinstance(path, S3Path):
        return path
    text = os.fspath(path)
    if S3_SCHEME.match(text):
        return S3Path(text, endpoint)
    if "://" in text:  # the rest may hold a password
        raise ValueError(
            f"{text.partition('://')[0]}://… is a URL that cannot be used. "
            "Give a folder on this computer, or s3://bucket/key."
        )
    if endpoint is not None:
        raise ValueError(f"An endpoint is for s3:// paths, and {text} is a folder. Leave it out.")
    if not text.strip():
        raise ValueError("The path is empty. Give one such as run.ome.zarr.")
    return expanded(text).absolute()


def is_taken(place: Place) -> bool:
    return place.exists() if isinstance(place, S3Path) else os.path.lexists(place)


def open_for_reading(file: Place) -> BinaryIO:
    if isinstance(file, S3Path):
        return cast(BinaryIO, ObjectReader(file))
    return system.open_for_reading(file)


def read_start(file: Place, most_bytes: int) -> bytes:
    """All of a file, or one byte more than `most_bytes`."""
    if isinstance(file, S3Path):
        return file.read_bytes(most_bytes)
    with system.open_for_reading(file) as opened:
        return opened.read(min(os.fstat(opened.fileno()).st_size, most_bytes) + 1)


def children(folder: Place) -> list[Place]:
    """In order of their names. A folder that is not there has none."""
    return [*folder.iterdir()] if isinstance(folder, S3Path) else [*sorted(folder.glob("*"))]


def files_in(folder: Place) -> Iterator[tuple[str, int]]:
    """The key of each file at any depth, and its room, which if it is sparse is under its size."""
    if isinstance(folder, S3Path):
        yield from folder.files()
        return
    for file in folder.rglob("*"):
        with suppress(FileNotFoundError):  # the writer has just renamed it
            if file.is_file():
                status = file.stat()
                room = min(status.st_size, getattr(status, "st_blocks", status.st_size) * 512)
                yield file.relative_to(folder).as_posix(), room


def version_of(file: Place) -> object:
    """Something that a commit to the file changes."""
    try:
        if isinstance(file, S3Path):
            return file.head()["e_tag"]
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size
