"""The file operations that differ between operating systems."""

from __future__ import annotations

import errno
import os
import sys
from pathlib import Path
from typing import BinaryIO

if sys.platform == "win32":
    from napari_chucky._writer.sinks.windows import (
        keeps_holes,
        make_sparse,
        open_for_reading,
        open_for_writing,
        replace,
        resize,
    )

    def sync(fd: int) -> None:
        os.fsync(fd)

    def sync_folder(folder: Path) -> None:
        """NTFS journals names, and `replace` writes that journal through."""

else:
    import fcntl

    def open_for_writing(path: Path, unbuffered: bool) -> int:
        if sys.platform == "darwin":
            fd = os.open(path, os.O_WRONLY)
            fcntl.fcntl(fd, fcntl.F_NOCACHE, unbuffered)
            return fd
        return os.open(path, os.O_WRONLY | (os.O_DIRECT if unbuffered else 0))

    def open_for_reading(path: Path) -> BinaryIO:
        return path.open("rb")

    def make_sparse(fd: int) -> None:
        """Files are sparse wherever the file system allows it."""

    def keeps_holes(fd: int) -> bool:
        """`fd` is an empty file, and need not stay one."""
        try:
            os.ftruncate(fd, size := 1 << 20)
        except OSError as error:  # some FAT drivers grow a file only by writing to it
            if error.errno not in (errno.EPERM, errno.EINVAL, errno.ENOTSUP):
                raise
            return False
        return os.fstat(fd).st_blocks * 512 < size

    def resize(fd: int, size: int) -> None:
        os.ftruncate(fd, size)

    def replace(source: Path, target: Path) -> None:
        source.replace(target)

    def sync(fd: int) -> None:
        if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
            try:
                fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            except OSError:  # network shares do not have it
                os.fsync(fd)
        else:
            os.fdatasync(fd)

    def sync_folder(folder: Path) -> None:
        fd = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(fd)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some shares have no such call
                raise
        finally:
            os.close(fd)


__all__ = [
    "keeps_holes",
    "make_sparse",
    "open_for_reading",
    "open_for_writing",
    "replace",
    "resize",
    "sync",
    "sync_folder",
]
