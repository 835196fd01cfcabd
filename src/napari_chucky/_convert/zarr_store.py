"""Open a Zarr folder so that a file which was cut short is an error."""

from __future__ import annotations

import json
from pathlib import Path, PurePosixPath
from typing import Any

import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest
from zarr.storage import LocalStore

from napari_chucky._store.formats import ZARR_DOCUMENTS

_BLOSC_SIZE = slice(12, 16)


def open_node(path: Path) -> Any:
    # Consolidated metadata is a copy, which is not updated when an array grows.
    return zarr.open(WholeFiles(path), mode="r", use_consolidated=False)


def check_whole(key: str, data: bytes | memoryview, blosc: bool) -> None:
    """zarr-python reads an empty shard as zeros, and Blosc reads on past the end of a chunk."""
    size = len(data)
    if not size or (blosc and size < max(int.from_bytes(data[_BLOSC_SIZE], "little"), 16)):
        raise ValueError(f"{key} is cut short at {size:,} bytes")


class WholeFiles(LocalStore):
    def __init__(self, root: Path, *, read_only: bool = True) -> None:
        super().__init__(root, read_only=read_only)
        self._blosc_arrays: set[PurePosixPath] = set()

    async def get(
        self,
        key: str,
        prototype: BufferPrototype | None = None,
        byte_range: ByteRequest | None = None,
    ) -> Buffer | None:
        found, path = await super().get(key, prototype, byte_range), PurePosixPath(key)
        if found is None or path.name == ".zattrs":
            return found
        if path.name not in ZARR_DOCUMENTS:
            blosc = not self._blosc_arrays.isdisjoint(path.parents)
            check_whole(key, found.as_numpy_array().data, blosc)
        elif _is_blosc(json.loads(found.to_bytes())):
            self._blosc_arrays.add(path.parent)
        return found


def _is_blosc(array: dict[str, Any]) -> bool:
    """Whether each of its files is one Blosc frame."""
    last = array.get("compressor") or array.get("codecs", [{}])[-1]
    return (last.get("id") or last.get("name")) in ("blosc", "numcodecs.blosc")
