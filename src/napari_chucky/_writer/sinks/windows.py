"""Unbuffered and sparse files on Windows, which `os` does not offer."""

# ruff: noqa: E402
from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import ctypes
import errno
import msvcrt
import os
import time
from ctypes import wintypes
from pathlib import Path
from typing import BinaryIO

from napari_chucky._writer.sinks.base import InUseError

_SHARE_READ_WRITE_DELETE = 0x7  # deleting includes renaming
_NO_BUFFERING = 0x20000000
_END_OF_FILE = 6
_SET_SPARSE = 0x900C4
_REPLACE_AND_WRITE_THROUGH = 0x1 | 0x8
REPLACE_PATIENCE_SECONDS = 0.1
OPEN_PATIENCE_SECONDS = 2.0

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)


def open_for_writing(path: Path, unbuffered: bool) -> int:
    access, flags = _winapi.GENERIC_WRITE, _NO_BUFFERING if unbuffered else 0
    handle = _winapi.CreateFile(
        str(path), access, _SHARE_READ_WRITE_DELETE, 0, _winapi.OPEN_EXISTING, flags, 0
    )
    return msvcrt.open_osfhandle(handle, os.O_WRONLY)


def open_for_reading(path: Path) -> BinaryIO:
    """Windows refuses for the moment that a writer takes to replace the file."""
    deadline = time.monotonic() + OPEN_PATIENCE_SECONDS
    while True:
        try:
            return path.open("rb")
        except PermissionError:
            if time.monotonic() > deadline or path.is_dir():
                raise
        time.sleep(0.005)


def make_sparse(fd: int) -> None:
    """Without this, NTFS writes zeros up to the highest offset."""
    keeps_holes(fd)


def keeps_holes(fd: int) -> bool:
    handle, returned = wintypes.HANDLE(msvcrt.get_osfhandle(fd)), ctypes.byref(wintypes.DWORD())
    return bool(_kernel32.DeviceIoControl(handle, _SET_SPARSE, None, 0, None, 0, returned, None))


def resize(fd: int, size: int) -> None:
    """`os.ftruncate` would grow a file by writing zeros."""
    handle, end = wintypes.HANDLE(msvcrt.get_osfhandle(fd)), ctypes.c_int64(size)
    if not _kernel32.SetFileInformationByHandle(handle, _END_OF_FILE, ctypes.byref(end), 8):
        raise ctypes.WinError(ctypes.get_last_error())


def replace(source: Path, target: Path) -> None:
    """Windows refuses while a reader or a virus scanner has either file open, so keep trying."""
    deadline = time.monotonic() + REPLACE_PATIENCE_SECONDS
    while not _kernel32.MoveFileExW(str(source), str(target), _REPLACE_AND_WRITE_THROUGH):
        error = ctypes.WinError(ctypes.get_last_error())
        if not isinstance(error, PermissionError):
            raise error
        if time.monotonic() > deadline:
            raise InUseError(errno.EACCES, f"another program has {target} open") from error
        time.sleep(0.005)
