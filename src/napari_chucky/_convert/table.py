"""The per-frame table of an input: each frame's time, its number, and whether it was dropped."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from napari_chucky._writer.frame_table import (
    CHUNK_FRAMES,
    DROPPED,
    SKIPPED,
    STANDARD_COLUMNS,
    Column,
    blank_column,
)
from napari_chucky._writer.metadata import Progress
from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.stored import column_chunks, read_column_chunk


@dataclass(frozen=True)
class Table:
    frames: int
    """A run that stopped in the middle of a time point has fewer than its axes have room for."""
    names: Sequence[str]
    chunk: Callable[[str, int], Column]
    """A column's values for the `CHUNK_FRAMES` frames with this number."""
    number_of: Callable[[Ints], Ints] = lambda frames: frames
    """Where each frame is in those chunks."""

    @classmethod
    def blank(cls, frames: int) -> Table:
        """For an input that has none: every frame was written, at no known time."""
        return cls(frames, ["time"], lambda name, _: blank_column(name, CHUNK_FRAMES))

    @classmethod
    def in_store(cls, root: Path, frames: int) -> Table:
        names = list(dict.fromkeys([*STANDARD_COLUMNS, *column_chunks(root)]))
        return cls(frames, names, lru_cache(16)(partial(read_column_chunk, root)))

    def read(self, name: str, start: int, stop: int) -> Column:
        numbers, places = np.divmod(self.number_of(np.arange(start, stop)), CHUNK_FRAMES)
        parts = [self.chunk(name, n)[places[numbers == n]] for n in np.unique(numbers).tolist()]
        return np.concatenate([blank_column(name, 0), *parts])

    def spans(self) -> Iterator[tuple[int, int]]:
        for start in range(0, self.frames, CHUNK_FRAMES):
            yield start, min(start + CHUNK_FRAMES, self.frames)

    def progress(self) -> Progress:
        counts = np.zeros(DROPPED + 1, int)
        for span in self.spans():
            counts += np.bincount(self.read("status", *span), minlength=len(counts))
        return Progress(self.frames, int(counts[DROPPED]), int(counts[SKIPPED]))

    def is_blank(self) -> bool:
        return all(
            np.array_equal(
                self.read(name, *span), blank_column(name, span[1] - span[0]), equal_nan=True
            )
            for span in self.spans()
            for name in self.names
        )

    def at(self, index: int, size: int, run: int) -> Table:
        """The frames at one `index` of an axis of this `size`, whose steps have `run` frames."""
        rounds, rest = divmod(self.frames, size * run)
        return replace(
            self,
            frames=rounds * run + min(max(rest - index * run, 0), run),
            number_of=lambda frames: (frames // run * size + index) * run + frames % run,
        )
