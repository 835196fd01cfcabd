"""Find a version in a store, and restore it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from unicodedata import normalize

from napari_chucky._archive.index import (
    INDEX_NAME,
    Damaged,
    Version,
    digest_of,
    open_index,
)
from napari_chucky._archive.policy import Progress, unwatched
from napari_chucky._archive.restoring import Restore
from napari_chucky._archive.walking import existing, given_path


@dataclass(frozen=True)
class Pulled:
    version: Version
    path: Path
    damaged: list[str]
    """The files that a salvage left out."""


def pull(
    store: str | os.PathLike[str],
    name: str,
    out: str | os.PathLike[str],
    *,
    number: int | None = None,
    salvage: bool = False,
    progress: Progress = unwatched,
) -> Pulled:
    root, target = existing(store), given_path(out)
    with open_index(root) as index:
        version = _find(root, index.versions(), name, number)
        if digest_of(index.entries(version.id)) != version.digest:
            raise Damaged(
                f"The list of files of {name} in {root} is damaged. Restore {INDEX_NAME} from a "
                "copy, or pull another --version."
            )
        if target.resolve().is_relative_to(root.resolve()):
            raise ValueError(f"{target} is inside the store. Give a path outside it as OUT.")
        restore = Restore(root, index, version, salvage, progress)
        try:
            is_folder = os.fspath(out).endswith(("/", os.sep))
            return Pulled(version, restore.to(target, is_folder), restore.damaged)
        except OSError as error:
            if error.errno is None:
                raise
            raise OSError(
                f"Cannot pull to {target}: {error}. Check the free space and your permissions, "
                "or choose another OUT."
            ) from error


def _find(store: Path, versions: list[Version], name: str, number: int | None) -> Version:
    bare = name.rstrip("/\\")  # a shell completes a folder with a slash
    # An accent is one character as typed, and often two in the name of a file from a Mac.
    for spelling in (name, bare, normalize("NFC", bare), normalize("NFD", bare)):
        if named := {v.number: v for v in versions if v.name == os.fsencode(spelling)}:
            if number is None or number in named:
                return named[max(named) if number is None else number]
            raise ValueError(f"{name} has no version {number}. Choose from 1 to {max(named)}.")
    near = get_close_matches(name, {os.fsdecode(version.name) for version in versions}, 1)
    hint = f"Did you mean {near[0]}?" if near else "`archive ls` lists the names."
    raise ValueError(f"{store} holds nothing named {name}. {hint}")
