"""A sink that keeps nothing, to time everything but the disk."""

from __future__ import annotations

from napari_chucky._writer.buffers import Bytes
from napari_chucky._writer.checksum import with_checksum


class DiscardSink:
    """It is its own `File`."""

    sparse = True

    def create(self, key: str, size: int) -> DiscardSink:
        return self

    def open(self, key: str) -> DiscardSink:
        return self

    def delete(self, key: str) -> None: ...

    def check(self) -> None: ...

    def put(self, key: str, data: bytes) -> None: ...

    def read(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        """Zeros, which pass for a shard's index."""
        return with_checksum(bytes(max(0, (stop or start) - start - 4)))

    def settle(self, threads: object = None) -> None: ...

    def close(self) -> None: ...

    def write(self, offset: int, data: Bytes) -> None: ...

    def resize(self, size: int) -> None: ...

    def sync(self) -> None: ...

    def publish(self) -> None: ...
