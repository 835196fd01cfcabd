"""Keep each chunk once."""

from __future__ import annotations

import struct
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import accumulate, chain, pairwise
from typing import Literal

from napari_chucky._archive.chunking import Block, fine_chunks
from napari_chucky._archive.index import Index
from napari_chucky._archive.packs import EXTENT, PACK_ADDRESSES, PackWriter, joined_extents
from napari_chucky._writer.sizes import ceil_div

_KEY = struct.Struct(">q").unpack_from
LEAST_MATCH_BYTES = 32


@dataclass(slots=True)
class _Part:
    """A fine chunk: the extents that hold its start and its end, and the bytes between them."""

    key: int
    rest: memoryview
    head: list[tuple[int, int]] = field(default_factory=list)
    tail: list[tuple[int, int]] = field(default_factory=list)


class ChunkStore:
    """Adds to `staged` and to `packs` what neither they nor `index` have.

    A chunk counts as stored only if the stored bytes equal it. So a push never leans on a damaged
    chunk but replaces it, and fine chunks need only eight bytes of their hash as a key.
    """

    def __init__(self, index: Index, staged: Index, packs: PackWriter) -> None:
        self._index, self._staged, self._packs = index, staged, packs
        self.repaired = 0

    def add(self, block: Block, split: bool) -> None:
        new = dict(zip(block.digests, block.chunks, strict=True))
        for digest in self._staged.extents(list(new)):
            del new[digest]
        for digest, extents in self._index.extents(list(new)).items():
            if self._packs.read_extents(extents) == bytes(new[digest]):
                del new[digest]
            else:
                self.repaired += 1
        if not new:
            return
        if split:
            places = self._add_fine(list(new.values()))
        else:
            places = [EXTENT.pack(self._packs.append(chunk), len(chunk)) for chunk in new.values()]
        self._staged.db.execute(
            f"INSERT INTO chunk VALUES {','.join(['(?, ?)'] * len(new))}",
            [value for row in zip(new, places, strict=True) for value in row],
        )

    def _add_fine(self, chunks: list[memoryview]) -> list[bytes]:
        """Returns the extents of each coarse chunk."""
        parts = list(map(fine_chunks, chunks))
        keys = [[_KEY(sha256(part).digest())[0] for part in fine] for fine in parts]
        asked = list(chain.from_iterable(keys))
        known = self._index.addresses(asked) | self._staged.addresses(asked)
        if not known and len(set(asked)) == len(asked):
            # The usual case for new data, and worth sparing a step for each fine chunk.
            starts = list(map(self._packs.append, chunks))
            addresses = chain.from_iterable(
                accumulate(map(len, fine[:-1]), initial=start)
                for start, fine in zip(starts, parts, strict=True)
            )
            self._staged.add_addresses(dict(zip(asked, addresses, strict=True)))
            return list(map(EXTENT.pack, starts, map(len, chunks)))
        placed = [list(map(_Part, *fine)) for fine in zip(keys, parts, strict=True)]
        self._place(list(chain.from_iterable(placed)), known)
        return [
            joined_extents(e for part in fine for e in part.head + part.tail) for fine in placed
        ]

    def _place(self, parts: list[_Part], known: dict[int, int]) -> None:
        for part in parts:
            self._find(part, known)
        # Where data was moved, the fine chunks at each seam are new as chunks, but their bytes
        # mostly continue what a neighbour matched.
        for before, part in pairwise(parts):
            if part.rest and not before.rest:
                self._match_start(part, sum(before.head[-1]))
        for after, part in pairwise(reversed(parts)):
            if part.rest and not after.rest:
                self._match_end(part, (after.head + after.tail)[0][0])
        added: dict[int, int] = {}
        for part in parts:
            if is_whole := not (part.head or part.tail):
                self._find(part, added)
            if part.rest:
                part.head.append((address := self._packs.append(part.rest), len(part.rest)))
                if is_whole:
                    added[part.key] = address
        self._staged.add_addresses(added)

    def _find(self, part: _Part, addresses: dict[int, int]) -> None:
        address, size = addresses.get(part.key), len(part.rest)
        if address is not None and self._packs.read(address, size) == bytes(part.rest):
            part.head, part.rest = [(address, size)], part.rest[size:]

    def _match_start(self, part: _Part, address: int) -> None:
        stored = self._packs.read(address, len(part.rest))
        if size := _common_bytes(stored, part.rest[: len(stored)], "big"):
            part.head, part.rest = [(address, size)], part.rest[size:]

    def _match_end(self, part: _Part, end: int) -> None:
        most = min(len(part.rest), end % PACK_ADDRESSES)
        stored = self._packs.read(end - most, most)
        if size := _common_bytes(stored, part.rest[len(part.rest) - most :], "little"):
            part.tail, part.rest = [(end - size, size)], part.rest[:-size]


def _common_bytes(stored: bytes, new: memoryview, order: Literal["big", "little"]) -> int:
    """How many are equal from the start (big) or from the end (little), if worth an extent."""
    if len(stored) != len(new):
        return 0
    difference = int.from_bytes(stored, order) ^ int.from_bytes(new, order)
    size = len(new) - ceil_div(difference.bit_length(), 8)
    return size if size >= LEAST_MATCH_BYTES else 0
