"""List everything under a path."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from napari_chucky._paths import expanded

Identity = tuple[int, int] | str


def identity(path: Path, status: os.stat_result) -> Identity:
    """The same for every link to one file. Some network drives number all their files 0."""
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def existing(path: str | os.PathLike[str]) -> Path:
    found = given_path(path)
    if not found.exists():
        raise FileNotFoundError(f"{found} does not exist. Check the path.")
    return found


def given_path(path: str | os.PathLike[str]) -> Path:
    text = os.fspath(path)
    if not text.strip() or "://" in text:
        raise ValueError(f"{text!r} is not a path. Give a file or a folder on this computer.")
    return expanded(text)


def walk(
    root: Path,
    on_error: Callable[[Path, OSError], None],
    enter: Callable[[Identity], bool],
    *,
    follow_links: bool = False,
) -> Iterator[tuple[Path, os.stat_result]]:
    """A folder comes before what it holds, if `enter` agrees. `root` is followed if a link."""
    waiting = [root]
    while waiting:
        path = waiting.pop()
        try:
            status = path.stat(follow_symlinks=follow_links or path is root)
            if stat.S_ISDIR(status.st_mode):
                if not enter(identity(path, status)):
                    continue
                waiting += sorted(path.iterdir(), key=lambda entry: entry.name, reverse=True)
        except OSError as error:
            on_error(path, error)
        else:
            yield path, status
