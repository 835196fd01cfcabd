"""The files that hold the chunks' bytes, end to end. A finished pack is never changed."""

from __future__ import annotations

import errno
import mmap
import os
import struct
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

from napari_chucky._writer.sinks import system
from napari_chucky._writer.sizes import PAGE_BYTES, round_up

PACKS_NAME = "packs"
PACK_BYTES = 1 << 30
PACK_ADDRESSES = 1 << 32
BUFFER_BYTES = 4 << 20
BUFFERS = 4
OPEN_PACKS = 32
MAX_EXTENT_BYTES = 16 << 20
EXTENT = struct.Struct("<QI")
"""An address and a length. An address is the pack's number × 2³², plus the offset in it."""


def pack_path(store: Path, number: int) -> Path:
    return store / PACKS_NAME / f"{number:08}.pack"


def pack_numbers(store: Path) -> list[int]:
    stems = (file.stem for file in (store / PACKS_NAME).glob("*.pack"))
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def joined_extents(pieces: Iterable[tuple[int, int]]) -> bytes:
    runs: list[list[int]] = []
    end = None
    for address, length in pieces:
        if address == end:
            runs[-1][1] += length
        else:
            runs.append([address, length])
        end = address + length
    return b"".join(EXTENT.pack(*run) for run in runs)


class PackReader:
    """What is missing or unreadable comes back short, for the caller's check to catch."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self._open: dict[int, BinaryIO] = {}

    def read(self, address: int, length: int) -> bytes:
        number, offset = divmod(address, PACK_ADDRESSES)
        try:
            if (file := self._open.get(number)) is None:
                if len(self._open) == OPEN_PACKS:
                    self._open.pop(next(iter(self._open))).close()
                file = self._open[number] = pack_path(self._store, number).open("rb", buffering=0)
            file.seek(offset)
            return file.read(min(length, MAX_EXTENT_BYTES))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EIO):
                raise
            return b""

    def read_extents(self, extents: bytes) -> bytes:
        if len(extents) % EXTENT.size:
            return b""
        return b"".join(self.read(*extent) for extent in EXTENT.iter_unpack(extents))

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


class PackWriter(PackReader):
    """Appends to new packs from number `first`, on a thread and past the system's cache."""

    def __init__(self, store: Path, first: int) -> None:
        super().__init__(store)
        self.sizes: dict[int, int] = {}
        """Of the packs that are finished and on disk."""
        self._address = first * PACK_ADDRESSES  # of the first buffer
        self._filled = 0
        self._buffers = [memoryview(mmap.mmap(-1, BUFFER_BYTES)) for _ in range(BUFFERS)]
        self._writes: list[tuple[int, Future[None]]] = []
        self._thread = ThreadPoolExecutor(1, "chucky-archive")
        self._fd: int | None = None

    def append(self, data: memoryview) -> int:
        """Returns the address."""
        if self._address % PACK_ADDRESSES >= PACK_BYTES:
            self.finish()
        address = self._address + self._filled
        while len(data) >= (room := BUFFER_BYTES - self._filled):
            self._buffers[0][self._filled :], data = data[:room], data[room:]
            self._send(BUFFER_BYTES)
        self._buffers[0][self._filled : self._filled + len(data)] = data
        self._filled += len(data)
        return address

    def read(self, address: int, length: int) -> bytes:
        if self._writes and address + length > self._writes[0][0] and address < self._address:
            self._wait(0)
        start = address - self._address
        held = bytes(self._buffers[0][: self._filled][max(start, 0) : max(start + length, 0)])
        return held if start >= 0 else super().read(address, min(length, -start)) + held

    def finish(self) -> None:
        """Put the current pack on disk. What is appended next starts another."""
        number, size = divmod(self._address + self._filled, PACK_ADDRESSES)
        if not size:
            return
        self._send(round_up(self._filled, PAGE_BYTES))
        self._wait(0)
        assert self._fd is not None
        system.resize(self._fd, size)
        system.sync(self._fd)
        fd, self._fd = self._fd, None
        os.close(fd)
        system.sync_folder(self._store / PACKS_NAME)
        self.sizes[number] = size
        self._address = (number + 1) * PACK_ADDRESSES

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None
        super().close()

    def _send(self, size: int) -> None:
        buffer = self._buffers.pop(0)
        self._buffers.append(buffer)
        write = self._thread.submit(self._write, self._address // PACK_ADDRESSES, buffer[:size])
        self._writes.append((self._address, write))
        self._address, self._filled = self._address + size, 0
        self._wait(BUFFERS - 1)

    def _wait(self, leave: int) -> None:
        while len(self._writes) > leave:
            self._writes.pop(0)[1].result()

    def _write(self, number: int, data: memoryview) -> None:
        path = pack_path(self._store, number)
        if self._fd is None:
            path.touch(exist_ok=False)
        unbuffered = True
        while data:
            try:
                if self._fd is None:
                    self._fd = system.open_for_writing(path, unbuffered)
                    os.lseek(self._fd, 0, os.SEEK_END)
                data = data[os.write(self._fd, data) :]
            except OSError as error:
                if error.errno != errno.EINVAL or not unbuffered:
                    raise
                unbuffered = False  # this drive takes no unbuffered writes
                if self._fd is not None:
                    os.close(self._fd)
                    self._fd = None
