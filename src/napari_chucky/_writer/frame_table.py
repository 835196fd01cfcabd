"""Facts about each frame, as Zarr arrays in the `frames` group."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from napari_chucky._writer.checksum import with_checksum, without_checksum
from napari_chucky._writer.documents import Document, array_document, group_document
from napari_chucky._writer.zstd import decompress

GROUP = "frames"
CHUNK_FRAMES = 1 << 14
CHUNK_RANGES_ATTRIBUTE = "chunk_ranges"
MAX_LISTED_CHUNKS = 1 << 22
WRITTEN, SKIPPED, DROPPED = range(3)

Column = NDArray[Any]
ChunkRanges = dict[str, list[range]]
"""The indexes of the chunks that were written, by column, in ascending order."""


@dataclass(frozen=True)
class ColumnType:
    dtype: str
    fill: float
    attributes: Mapping[str, object]


STANDARD_COLUMNS = {
    "status": ColumnType("u1", WRITTEN, {"meanings": ["written", "skipped", "dropped"]}),
    "time": ColumnType("<f8", np.nan, {"unit": "second", "since": "1970-01-01T00:00:00Z"}),
    "number": ColumnType("<i8", -1, {}),
}
_USER_COLUMN = ColumnType("<f8", np.nan, {})


def is_column_name(name: object) -> bool:
    """A name becomes a folder, on any operating system."""
    pattern = r"(?!(con|prn|aux|nul|(com|lpt)\d)$)[a-z][a-z0-9_]{0,63}"
    return isinstance(name, str) and re.fullmatch(pattern, name) is not None


def check_column_name(name: object) -> None:
    if not is_column_name(name) or name in STANDARD_COLUMNS:
        raise ValueError(
            f"{name!r} cannot name a per-frame value. Use lower-case letters, digits and "
            f"underscores, like 'stage_z', and none of {', '.join(STANDARD_COLUMNS)}."
        )


def blank_column(name: str, frames: int) -> Column:
    kind = STANDARD_COLUMNS.get(name, _USER_COLUMN)
    return np.full(frames, kind.fill, kind.dtype)


def chunk_key(name: str, number: int) -> str:
    return f"{GROUP}/{name}/c/{number}"


def decode_chunk(name: str, data: bytes) -> Column:
    raw = decompress(without_checksum(data), 8 * CHUNK_FRAMES)
    return np.frombuffer(raw, blank_column(name, 0).dtype).reshape(CHUNK_FRAMES).copy()


def parse_chunk_ranges(group: Document) -> ChunkRanges:
    """Return the chunks that the table's `group` document lists. It need not list any."""
    listed = group.get("attributes", {}).get(CHUNK_RANGES_ATTRIBUTE, {})
    if not all(map(is_column_name, listed)):
        raise ValueError(f"{CHUNK_RANGES_ATTRIBUTE} has an invalid column name")
    parsed = {name: [range(start, stop) for start, stop in pairs] for name, pairs in listed.items()}
    if sum(len(each) for ranges in parsed.values() for each in ranges) > MAX_LISTED_CHUNKS:
        raise ValueError(f"{CHUNK_RANGES_ATTRIBUTE} lists over {MAX_LISTED_CHUNKS:,} chunks")
    return parsed


def column_document(name: str, frames: int) -> Document:
    kind = STANDARD_COLUMNS.get(name, _USER_COLUMN)
    codecs: list[Document] = [
        {"name": "bytes", "configuration": {"endian": "little"}},
        {"name": "zstd", "configuration": {"level": 1, "checksum": False}},
        {"name": "crc32c"},
    ]
    document = array_document([frames], np.dtype(kind.dtype), [CHUNK_FRAMES], codecs, ["frame"])
    fill = "NaN" if np.isnan(kind.fill) else kind.fill
    return document | {"fill_value": fill, "attributes": kind.attributes}


class FrameTable:
    """Holds only the chunks that the next commit must write."""

    def __init__(
        self,
        frames: int = 0,
        last_chunks: Mapping[str, Column] | None = None,
        stored_chunks: Mapping[str, Iterable[int]] | None = None,
    ) -> None:
        """To resume, give each column's chunk in which frame number `frames` lies.

        `stored_chunks` has the indexes of each column's existing chunks, in ascending order.
        """
        self.frames = frames
        self._names = dict.fromkeys([*STANDARD_COLUMNS, *(last_chunks or ())])
        self._chunks = {
            (name, frames // CHUNK_FRAMES): values for name, values in (last_chunks or {}).items()
        }
        self._chunk_ranges: ChunkRanges = {}
        for name, indexes in (stored_chunks or {}).items():
            for index in indexes:
                if index * CHUNK_FRAMES < frames:
                    self._list_chunk(name, index)

    def _list_chunk(self, name: str, index: int) -> None:
        ranges = self._chunk_ranges.setdefault(name, [])
        start = ranges.pop().start if ranges and ranges[-1].stop >= index else index
        ranges.append(range(start, index + 1))

    def extend(self, count: int, columns: Mapping[str, Column]) -> None:
        self._names |= dict.fromkeys(columns if count else ())
        done = 0
        while done < count:
            number, at = divmod(self.frames + done, CHUNK_FRAMES)
            length = min(count - done, CHUNK_FRAMES - at)
            for name, values in columns.items():
                if (name, number) not in self._chunks:
                    self._chunks[name, number] = blank_column(name, CHUNK_FRAMES)
                self._chunks[name, number][at : at + length] = values[done : done + length]
                self._list_chunk(name, number)
            done += length
        self.frames += count

    def take_chunks(self) -> Iterator[tuple[str, bytes]]:
        """The files to write, as they are now. The encoding is left to whoever iterates."""
        raw = {key: values.tobytes() for key, values in self._chunks.items()}
        current = self.frames // CHUNK_FRAMES
        self._chunks = {key: values for key, values in self._chunks.items() if key[1] == current}
        return (
            (chunk_key(*key), with_checksum(zstandard.compress(data, 1)))
            for key, data in raw.items()
        )

    def documents(self) -> dict[str, Document]:
        """Publish these after the chunks, since they list every chunk so far."""
        chunk_ranges = {
            name: [[each.start, each.stop] for each in ranges]
            for name, ranges in self._chunk_ranges.items()
        }
        attributes = {"columns": list(self._names), CHUNK_RANGES_ATTRIBUTE: chunk_ranges}
        return {GROUP: group_document(attributes)} | {
            f"{GROUP}/{name}": column_document(name, self.frames) for name in self._names
        }
