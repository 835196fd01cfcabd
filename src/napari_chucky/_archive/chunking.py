"""Content-defined chunks at two sizes, so that an insertion moves no boundary far from it."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

from napari_chucky._archive.policy import COARSE_BYTES, FINE_BYTES
from napari_chucky._extras import library
from napari_chucky._store.threads import threaded
from napari_chucky._writer.budget import usable_cores

FastCDC = library("pyfastcdc", "archive").FastCDC

T = TypeVar("T")

BLOCK_BYTES = 4 << 20
THREADED_BYTES = 256 << 10  # a smaller file takes longer to hand over than to hash
HASH_THREADS = 4  # as many as one thread that cuts can feed


def _cutter(size: int) -> Any:
    # Spelled out, because other boundaries would match nothing that a store already holds.
    return FastCDC(size, min_size=size // 4, max_size=size * 4, normalized_chunking=1, seed=0)


_COARSE, _FINE = _cutter(COARSE_BYTES), _cutter(FINE_BYTES)


@dataclass
class Block:
    """Consecutive coarse chunks of one file. Every file has at least one block."""

    file: int
    """The file's position among those given."""
    chunks: list[memoryview]
    last: bool
    error: OSError | None = None
    """Why the file ends here, if it could not be read."""
    digests: list[bytes] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(map(len, self.chunks))


def fine_chunks(coarse: memoryview) -> list[memoryview]:
    return [chunk.data for chunk in _FINE.cut_buf(coarse)]


def read_blocks(files: Iterable[tuple[Path, int]]) -> closing[Generator[Block]]:
    """Takes each file's path and size. A large one is cut on one thread and hashed on others."""
    threads = min(max(usable_cores() - 1, 1), HASH_THREADS)

    def blocks() -> Generator[Block]:
        for large, run in groupby(enumerate(files), lambda file: file[1][1] >= THREADED_BYTES):
            cut = _cut([(number, path) for number, (path, _) in run])
            if large:
                with closing(_ahead(cut)) as ahead, threaded(_hashed, ahead, threads) as results:
                    yield from (block for _, block in results)
            else:
                with closing(cut):
                    yield from map(_hashed, cut)

    return closing(blocks())


def _cut(files: Iterable[tuple[int, Path]]) -> Generator[Block]:
    for number, path in files:
        try:
            for chunks, last in _cut_file(path):
                yield Block(number, chunks, last)
        except OSError as error:
            yield Block(number, [], True, error)


def _cut_file(path: Path) -> Iterator[tuple[list[memoryview], bool]]:
    # Not mapped: a file that shrinks under a map kills the process.
    with path.open("rb") as file:
        while len(data := file.read(BLOCK_BYTES)) == BLOCK_BYTES:
            chunks = [chunk.data for chunk in _COARSE.cut_buf(data)]
            file.seek(-len(chunks.pop()), 1)  # the block ended that one, not its content
            yield chunks, False
        yield [chunk.data for chunk in _COARSE.cut_buf(data)] if data else [], True


def _hashed(block: Block) -> Block:
    block.digests = [sha256(chunk).digest() for chunk in block.chunks]
    return block


def _ahead(items: Generator[T]) -> Generator[T]:
    def take() -> T | None:
        return next(items, None)

    with closing(items), ThreadPoolExecutor(1, "chucky-archive") as thread:
        coming = [thread.submit(take), thread.submit(take)]
        while (item := coming.pop(0).result()) is not None:
            coming.append(thread.submit(take))
            yield item
