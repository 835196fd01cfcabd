"""A store in a folder, written past the page cache where the file system allows it."""

from __future__ import annotations

import errno
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from napari_chucky._writer.buffers import Bytes, aligned
from napari_chucky._writer.sinks import system
from napari_chucky._writer.sizes import PAGE_BYTES
from napari_chucky._writer.workers import Workers, batches

PARTIAL_SUFFIX = ".partial"
MAX_IDLE_HANDLES = 32
FOLDERS_PER_JOB = 32
MAX_DIRTY_BYTES = 64 << 20


@contextmanager
def _probe(folder: Path, unbuffered: bool) -> Iterator[int]:
    probe = folder / f"probe-{os.getpid()}{PARTIAL_SUFFIX}"
    probe.touch()
    try:
        fd = system.open_for_writing(probe, unbuffered)
        try:
            yield fd
        finally:
            os.close(fd)
    finally:
        probe.unlink()


def accepts_unbuffered(folder: Path) -> bool:
    """Try it: some shares and memory file systems refuse to open, and others to write."""
    try:
        with _probe(folder, unbuffered=True) as fd:
            os.write(fd, aligned(PAGE_BYTES).data)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
        return False
    return True


def has_sparse_files(folder: Path) -> bool:
    """exFAT, FAT32 and some shares do not: they write out every zero."""
    with _probe(folder, unbuffered=False) as fd:
        return system.keeps_holes(fd)


def write_and_close(file: BinaryIO, data: bytes) -> None:
    """The data is durable when this returns."""
    with file:
        file.write(data)
        file.flush()
        system.sync(file.fileno())


def _sync_folders(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(PermissionError):  # a parent that we may enter but not list
            system.sync_folder(folder)


class FolderSink:
    def __init__(
        self, root: Path, marker: Path | None = None, on_close: Callable[[], None] = lambda: None
    ) -> None:
        """The store counts as gone once `marker`, by default the folder, is not the same file."""
        self.root = root
        self.unbuffered = accepts_unbuffered(root)
        self.sparse = has_sparse_files(root)
        self.handles = _Handles()
        self._marker = marker or root
        self._identity = self._marker.stat()
        self._on_close = on_close
        self._lock = threading.Lock()
        self._settling = threading.Lock()
        self._unsettled = {root.parent, root}
        self._partials: set[Path] = set()

    def create(self, key: str, size: int) -> FolderFile:
        self.handles.close(self.root / key)  # Windows will not replace a file that we hold open
        partial, empty = self._begin(key)
        empty.close()
        file = FolderFile(self, self.root / key, partial)
        self._settle_way_to(key)
        if self.sparse:
            file.reserve(size)
        return file

    def open(self, key: str) -> FolderFile:
        self._settle_way_to(key)
        return FolderFile(self, self.root / key, self.root / key)

    def _settle_way_to(self, key: str) -> None:
        """A killed writer may have made these folders, and never synced them."""
        for folder in Path(key).parents:
            self._changed(self.root / folder)

    def delete(self, key: str) -> None:
        (self.root / key).unlink()
        self._changed((self.root / key).parent)

    def check(self) -> None:
        if not os.path.samestat(self._marker.stat(), self._identity):
            raise FileNotFoundError(errno.ENOENT, "Another store has taken its place")

    def put(self, key: str, data: bytes) -> None:
        partial, file = self._begin(key)
        write_and_close(file, data)
        self.rename(partial, self.root / key)

    def _begin(self, key: str) -> tuple[Path, BinaryIO]:
        """Open an empty file beside the place of `key`."""
        partial = self.root / (key + PARTIAL_SUFFIX)
        self._partials.add(partial)
        try:
            return partial, partial.open("wb")
        except FileNotFoundError:
            self._make_folder(partial.parent)
            return partial, partial.open("wb")

    def _make_folder(self, folder: Path) -> None:
        """Never the root itself: if that has gone, so has the drive, and we must not carry on."""
        if folder != self.root and not folder.is_dir():
            self._make_folder(folder.parent)
            folder.mkdir(exist_ok=True)
            self._changed(folder.parent)

    def rename(self, source: Path, target: Path) -> None:
        system.replace(source, target)
        self._partials.discard(source)
        self._changed(target.parent)

    def _changed(self, folder: Path) -> None:
        with self._lock:
            self._unsettled.add(folder)

    def read(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        with system.open_for_reading(self.root / key) as file:
            file.seek(start)
            return file.read(-1 if stop is None else stop - start)

    def settle(self, threads: Workers | None = None) -> None:
        with self._settling:
            with self._lock:
                folders, self._unsettled = list(self._unsettled), set()
            if threads is None or len(folders) <= FOLDERS_PER_JOB:
                _sync_folders(folders)
            else:
                threads.for_each(_sync_folders, batches(folders, FOLDERS_PER_JOB))

    def close(self) -> None:
        try:
            self.handles.close()
            with suppress(OSError):  # they are left only by a failure, which says more
                self.check()
                for partial in self._partials:
                    partial.unlink(missing_ok=True)
        finally:
            self._on_close()


class _Handles:
    """Idle file handles, so that any number of shards can be in progress with few open."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[tuple[Path, int]] = []

    def take(self, owner: Path) -> int | None:
        with self._lock:
            for i, (holder, _) in enumerate(self._idle):
                if holder == owner:
                    return self._idle.pop(i)[1]
        return None

    def give(self, owner: Path, fd: int) -> None:
        with self._lock:
            self._idle.append((owner, fd))
            oldest = self._idle.pop(0)[1] if len(self._idle) > MAX_IDLE_HANDLES else None
        if oldest is not None:
            os.close(oldest)

    def close(self, owner: Path | None = None) -> None:
        for holder, _ in list(self._idle):
            if owner in (None, holder) and (fd := self.take(holder)) is not None:
                os.close(fd)


class FolderFile:
    """Each thread writes through a handle of its own, since Windows has no `pwrite`."""

    def __init__(self, sink: FolderSink, target: Path, partial: Path) -> None:
        self._sink, self._target, self._path = sink, target, partial
        self._naming = threading.Lock()
        self._dirty_bytes = 0

    @contextmanager
    def _handle(self) -> Iterator[int]:
        fd = self._sink.handles.take(self._target)
        if fd is None:
            with self._naming:
                fd = system.open_for_writing(self._path, self._sink.unbuffered)
        try:
            yield fd
        finally:
            self._sink.handles.give(self._target, fd)

    def reserve(self, size: int) -> None:
        with self._handle() as fd:
            system.make_sparse(fd)
            system.resize(fd, size)

    def write(self, offset: int, data: Bytes) -> None:
        rest = data.data
        with self._handle() as fd:
            os.lseek(fd, offset, os.SEEK_SET)
            while rest:  # a short write comes just before an error, which the next one reports
                rest = rest[os.write(fd, rest) :]
        if not self._sink.unbuffered:
            self._dirty_bytes += len(data)
            if self._dirty_bytes >= MAX_DIRTY_BYTES:
                self.sync()

    def resize(self, size: int) -> None:
        with self._naming:  # buffered, since Windows ends an unbuffered file only on a sector
            fd = system.open_for_writing(self._path, unbuffered=False)
        try:
            system.resize(fd, size)
        finally:
            os.close(fd)

    def sync(self) -> None:
        self._dirty_bytes = 0
        with self._handle() as fd:
            system.sync(fd)
        # Opening it afresh after each commit is how we notice that the file has been deleted.
        self._sink.handles.close(self._target)

    def publish(self) -> None:
        with self._naming:
            self._sink.rename(self._path, self._target)
            self._path = self._target
