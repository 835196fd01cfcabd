"""Find the files that a report covers, each once however many names it has."""

from __future__ import annotations

import errno
import os
import stat
from dataclasses import dataclass
from pathlib import Path

from napari_chucky._archive.walking import Identity, identity, walk
from napari_chucky._store.formats import ZARR_DOCUMENTS


@dataclass
class File:
    number: int
    path: Path
    size: int
    store: Path | None
    """The outermost Zarr store around it. It groups the table's rows, and decides nothing else."""
    asked: bool
    reference: bool = False


@dataclass(frozen=True)
class Name:
    """A path that the report lists. Hard links are several names of one file."""

    path: Path
    store: Path | None
    file: File


class Survey:
    def __init__(self, paths: list[Path], references: list[Path]) -> None:
        self.names: list[Name] = []
        self.skipped: dict[Path, str] = {}
        self.complete = True
        """False if there is data that could not be read."""
        self._files: dict[Identity, File] = {}
        self._listed: set[str] = set()
        for roots, asked in ((paths, True), (references, False)):
            visited: set[Identity] = set()
            for root in roots:
                self._add(root, asked, visited)
        self.files = list(self._files.values())

    def skip(self, path: Path, error: OSError) -> None:
        self.skipped[path] = error.strerror or str(error)
        self.complete &= error.errno in (errno.ENOENT, errno.ELOOP)  # a link to nothing hides none

    def _add(self, root: Path, asked: bool, visited: set[Identity]) -> None:
        def is_new(folder: Identity) -> bool:
            seen = folder in visited
            visited.add(folder)
            return not seen

        store = None
        for path, status in walk(root, self.skip, is_new, follow_links=not asked):
            if store and not path.is_relative_to(store):
                store = None
            if stat.S_ISDIR(status.st_mode):
                if not store and any(os.path.lexists(path / name) for name in ZARR_DOCUMENTS):
                    store = path
            elif stat.S_ISREG(status.st_mode):
                new = File(len(self._files), path, status.st_size, store, asked)
                file = self._files.setdefault(identity(path, status), new)
                if not asked:
                    file.reference = True
                elif (real := os.path.realpath(path)) not in self._listed:
                    self._listed.add(real)
                    self.names.append(Name(path, store, file))
            elif asked:
                is_link = stat.S_ISLNK(status.st_mode)
                self.skipped[path] = "a symbolic link" if is_link else "not a regular file"
