"""Write out one version's files, so that none has its real name before all are checked."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from napari_chucky._archive.index import Damaged, Entry, Index, Version
from napari_chucky._archive.packs import PackReader
from napari_chucky._archive.policy import Progress
from napari_chucky._store.syncing import sync_tree
from napari_chucky._store.threads import threaded
from napari_chucky._writer.sinks import system
from napari_chucky._writer.workers import batches

HOLE_BYTES = 64 << 10
CHUNKS_AT_ONCE = 32
READ_THREADS = 3
THREADED_BYTES = 4 << 20


def _below(folder: Path, stored: bytes) -> Path:
    """The index may come from anyone, so its paths are checked like any other input."""
    text = os.fsdecode(stored)
    forbidden = "\0\\:" if sys.platform == "win32" else "\0"
    for part in text.split("/"):
        plain = part.rstrip(". ") if sys.platform == "win32" else part
        if plain in ("", ".", "..") or any(letter in part for letter in forbidden):
            raise ValueError(
                f"The store lists {text!r}, which is not a path inside OUT on this system. "
                "Nothing was pulled."
            )
    return folder / text


def _check_free(path: Path) -> None:
    if os.path.lexists(path):
        raise FileExistsError(f"{path} already exists, and is left alone. Choose another OUT.")


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """A private folder in `folder`, so that no file has its real name before it is checked."""
    made = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    folder.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(".partial", "pull-", folder))
    try:
        yield staging
        made = []
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        with suppress(OSError):
            for path in made:
                path.rmdir()


def _move(source: Path, target: Path) -> None:
    _check_free(target)
    if source.is_dir() and not source.is_symlink():
        source.rename(target)
    else:
        target.touch(exist_ok=False)  # a rename would replace a file that has just appeared
        system.replace(source, target)


def _set_attributes(path: Path, entry: Entry) -> None:
    with suppress(OSError):  # FAT drives and some shares keep neither
        os.utime(path, ns=(entry.mtime_ns, entry.mtime_ns))
        path.chmod(entry.mode & 0o777)


class Restore:
    def __init__(
        self, store: Path, index: Index, version: Version, salvage: bool, progress: Progress
    ) -> None:
        self._store, self._index, self._version = store, index, version
        self._salvage, self._progress, self._done = salvage, progress, 0
        self.damaged: list[str] = []

    def to(self, out: Path, is_folder: bool) -> Path:
        """With `is_folder`, a single file goes into `out` even if that is not there yet."""
        [top] = self._entries("length(path) = 0")
        if top.kind == "folder":
            self._folder(top, out)
            return out
        if is_folder and not out.is_dir():
            _check_free(out)
        if is_folder or out.is_dir():
            out = _below(out, self._version.source.rpartition(b"/")[2])
        _check_free(out)
        with _staging(out.parent) as staging:
            if self._file(top, staging / out.name):
                sync_tree(staging / out.name)
                _set_attributes(staging / out.name, top)
                _move(staging / out.name, out)
        system.sync_folder(out.parent)
        return out

    def _entries(self, condition: str) -> Iterator[Entry]:
        return self._index.entries(self._version.id, condition)

    def _folder(self, top: Entry, out: Path) -> None:
        if is_new := not out.is_dir():
            _check_free(out)
        for entry in self._entries("length(path) > 0"):
            _below(out, entry.path)
            if b"/" not in entry.path:
                _check_free(_below(out, entry.path))
        with _staging(out) as staging:
            for entry in self._entries("length(path) > 0 AND kind != 'link'"):
                if entry.kind == "folder":
                    _below(staging, entry.path).mkdir()
                else:
                    self._file(entry, _below(staging, entry.path))
            sync_tree(staging)
            for entry in self._entries("kind = 'file'"):
                _set_attributes(_below(staging, entry.path), entry)
            # Links come last, and never below one another, so nothing is written through one.
            for entry in self._entries("kind = 'link'"):
                link = _below(staging, entry.path)
                if any(map(Path.is_symlink, link.parents[: entry.path.count(b"/")])):
                    raise ValueError(
                        f"The store lists {os.fsdecode(entry.path)!r} below a link, which could "
                        "lead outside OUT. Nothing was pulled."
                    )
                link.symlink_to(os.fsdecode(entry.content))
                system.sync_folder(link.parent)
            for path in list(staging.iterdir()):
                _move(path, out / path.name)
        system.sync_folder(out)
        for entry in self._entries("length(path) > 0 AND kind = 'folder'"):
            _set_attributes(_below(out, entry.path), entry)
        if is_new:
            _set_attributes(out, top)

    def _file(self, entry: Entry, path: Path) -> bool:
        """Returns False for a damaged file that a salvage leaves out."""
        try:
            with path.open("xb") as file:
                for data in self._chunks(entry):
                    if len(data) >= HOLE_BYTES and not data[0] and data == bytes(len(data)):
                        file.seek(len(data), os.SEEK_CUR)  # an unfinished shard is mostly hole
                    else:
                        file.write(data)
                    self._done += len(data)
                    self._progress(self._done, self._version.size)
                if file.tell() != entry.size:
                    raise Damaged
                file.truncate()
        except Damaged:
            shown = os.fsdecode(entry.path or self._version.source)
            if not self._salvage:
                raise Damaged(
                    f"The stored copy of {shown} is damaged: a chunk is missing or fails its hash. "
                    "Nothing was pulled. Push the original again to repair it, or pull the other "
                    "files with --salvage."
                ) from None
            self.damaged.append(shown)
            path.unlink()
            return False
        return True

    def _chunks(self, entry: Entry) -> Iterator[bytes]:
        jobs, small = batches(self._places(entry), CHUNKS_AT_ONCE), entry.size < THREADED_BYTES
        with threaded(self._checked, jobs, READ_THREADS, lambda _: small) as results:
            for _, chunks in results:
                yield from chunks

    def _places(self, entry: Entry) -> Iterator[tuple[bytes, bytes]]:
        """Each chunk's digest and extents."""
        for digests in self._index.chunks_of(entry):
            extents = self._index.extents(digests)
            yield from ((digest, extents.get(digest, b"")) for digest in digests)

    def _checked(self, places: list[tuple[bytes, bytes]]) -> list[bytes]:
        with closing(PackReader(self._store)) as packs:
            chunks = [packs.read_extents(extents) for _, extents in places]
        if [sha256(chunk).digest() for chunk in chunks] != [digest for digest, _ in places]:
            raise Damaged
        return chunks
