"""What the pipeline asks of storage. Keys are paths within the store, with forward slashes."""

from __future__ import annotations

from typing import Protocol

from napari_chucky._writer.buffers import Bytes
from napari_chucky._writer.workers import Workers

# Inside an array, because Zarr readers warn about unknown files in a group.
LOCK_KEY = "frames/status/writer.lock"


def already_exists(root: object) -> FileExistsError:
    return FileExistsError(
        f"{root} already exists. Choose another name, or ask to overwrite or resume it."
    )


def being_written(root: object) -> FileExistsError:
    return FileExistsError(f"{root} is being written. Stop that recording, or choose another name.")


class InUseError(PermissionError):
    """Another program has a file open, so Windows will not replace it. Trying again is safe."""


class File(Protocol):
    """A shard being written. Readers see nothing of it until `publish`. Thread-safe."""

    def write(self, offset: int, data: Bytes) -> None:
        """The offset, the length and the memory are all page-aligned."""

    def resize(self, size: int) -> None: ...

    def sync(self) -> None:
        """Make the contents and the size survive a power cut."""

    def publish(self) -> None:
        """Move the file to its key in one step, over whatever is there."""


class Upload(Protocol):
    """An object being written from start to end. Readers see nothing of it until `close`."""

    def write(self, data: Bytes | bytes) -> None:
        """The memory is free again when this returns."""

    def close(self, ending: bytes) -> None:
        """Write the last bytes, and put the object at its key, durably and in one step."""


class Sink(Protocol):
    """One store. Thread-safe."""

    def delete(self, key: str) -> None: ...

    def put(self, key: str, data: bytes) -> None:
        """Replace a small file in one step. After a power cut it is whole, old or new."""

    def read(self, key: str, start: int = 0, stop: int | None = None) -> bytes: ...

    def settle(self, threads: Workers | None = None) -> None:
        """Make every `put`, `publish` and `delete` so far survive a power cut.

        `threads` may share the waiting.
        """

    def check(self) -> None:
        """Raise `OSError` if the store is gone. Writes to open files would not notice."""

    def close(self) -> None: ...


class FileSink(Sink, Protocol):
    """One whose shards can be written in place."""

    sparse: bool
    """Whether the unwritten parts of a file cost neither space nor time."""

    def create(self, key: str, size: int) -> File:
        """A file of zeros. Writing past its end makes it longer."""

    def open(self, key: str) -> File:
        """A file that is already published."""


class UploadSink(Sink, Protocol):
    """One whose shards are sent whole. Closing it aborts those that are unfinished."""

    def upload(self, key: str, part_bytes: int, parts_at_once: int) -> Upload: ...
