"""The plan of a recording: its arrays, and what the writer will allocate to fill them."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from math import prod
from operator import mul
from typing import Any

import numpy as np

from napari_chucky._writer.axes import Axis
from napari_chucky._writer.budget import Budget
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sizes import PAGE_BYTES, ceil_div, format_bytes, format_shape
from napari_chucky._writer.tiers import Tier

COMMIT_SECONDS = 2.0


@dataclass(frozen=True)
class Level:
    """One array of the pyramid, with axes in stored order."""

    shape: tuple[int | None, ...]
    """None stands for the axis that grows."""
    chunks: tuple[int, ...]
    chunks_per_shard: tuple[int, ...]
    factors: tuple[int, ...]
    """How many full-resolution samples lie behind each one here."""

    @property
    def shards(self) -> tuple[int, ...]:
        return tuple(map(mul, self.chunks, self.chunks_per_shard))


@dataclass(frozen=True, repr=False)
class Layout:
    """What `plan` returns. The writer allocates from this same object."""

    axes: tuple[Axis, ...]
    """In the order that the data arrives."""
    stored_axes: tuple[Axis, ...]
    dtype: np.dtype[np.generic]
    settings: Settings
    levels: tuple[Level, ...]
    tiers: tuple[Tier, ...]
    budget: Budget

    @property
    def stored_order(self) -> tuple[int, ...]:
        """For each stored axis, its place among the axes of a tier."""
        added = len(self.tiers[0].shape) - len(self.axes)
        return tuple(self.axes.index(axis) + added for axis in self.stored_axes)

    @property
    def stored_tiers(self) -> list[Tier]:
        return [tier for tier in self.tiers if tier.level is not None]

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return self.tiers[0].frame_shape

    @property
    def frame_bytes(self) -> int:
        return self.tiers[0].frame_bytes

    @property
    def frame_limit(self) -> int | None:
        """How many frames fill the axes; None if the first axis grows."""
        tier = self.tiers[0]
        return None if self.axes[0].size is None else prod(tier.shape[: tier.frame_axis])

    @property
    def chunk_bytes(self) -> int:
        """Before compression, at full resolution."""
        return prod(self.levels[0].chunks) * self.dtype.itemsize

    @property
    def shard_bytes(self) -> int:
        """Before compression, at full resolution."""
        return prod(self.levels[0].shards) * self.dtype.itemsize

    @property
    def memory_bytes(self) -> int:
        """The most host memory that the writer holds."""
        return self.budget.host_bytes

    @property
    def gpu_memory_bytes(self) -> int:
        return self.budget.device_bytes

    @property
    def pinned_memory_bytes(self) -> int:
        """The part of `memory_bytes` that is locked for the GPU."""
        return self.budget.pinned_bytes

    @property
    def frames_at_risk(self) -> int:
        """Frames that a crash could lose.

        With a `frame_rate`, those of the 3 s within which a disk that keeps up commits a frame.
        Without one, those that fit the buffer, which is the loss on top of those 3 s when the
        disk does not keep up.
        """
        if self.settings.frame_rate:
            frames = int(np.ceil((COMMIT_SECONDS + 1) * self.settings.frame_rate))
        else:
            frames = self.budget.batches[0] * self.tiers[0].batch_frames
        return min(frames, self.frame_limit or frames)

    def file_count(self, frames: int | None = None) -> int:
        """Shard files after `frames` frames; by default all that fit, or the first shards."""
        return sum(
            prod(map(ceil_div, grid, tier.chunks_per_shard)) for tier, grid in self._grids(frames)
        )

    def stored_bytes_at_most(self, frames: int | None = None) -> int:
        """The size of the chunks and their indexes if nothing compresses."""
        chunks = sum(prod(grid) * tier.worst_chunk_bytes for tier, grid in self._grids(frames))
        return chunks + self.file_count(frames) * (self.tiers[0].shard_index_bytes + PAGE_BYTES)

    def _grids(self, frames: int | None) -> list[tuple[Tier, tuple[int, ...]]]:
        first = self.tiers[0]
        frames = (self.frame_limit or 1) if frames is None else frames
        length = ceil_div(frames, first.step_frames(0))
        grids = []
        for tier in self.tiers:
            length = min(ceil_div(length, 1 + tier.halved[0]), tier.shape[0])
            if tier.level is not None:
                grids.append((tier, (ceil_div(length, tier.chunks[0]), *tier.grid[1:])))
        return grids

    def as_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        return {
            "axes": [axis.name for axis in self.stored_axes],
            "dtype": self.dtype.name,
            "settings": self.settings.as_dict(),
            "levels": [{**asdict(level), "shards": level.shards} for level in self.levels],
            "chunk_bytes": self.chunk_bytes,
            "shard_bytes": self.shard_bytes,
            "memory_bytes": self.memory_bytes,
            "gpu_memory_bytes": self.gpu_memory_bytes,
            "pinned_memory_bytes": self.pinned_memory_bytes,
            "frames_at_risk": self.frames_at_risk,
            "file_count": self.file_count() if self.frame_limit else None,
        }

    def __repr__(self) -> str:
        rows = [("level", "shape", "chunk", "shard")] + [
            (str(i), *map(format_shape, (level.shape, level.chunks, level.shards)))
            for i, level in enumerate(self.levels)
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        memory = format_bytes(self.memory_bytes)
        if self.gpu_memory_bytes:
            memory += f" ({format_bytes(self.pinned_memory_bytes)} pinned)"
            memory += f", and up to {format_bytes(self.gpu_memory_bytes)} on the GPU"
        lines = [
            f"{', '.join(axis.name for axis in self.stored_axes)}; "
            f"{self.dtype.name}; {self.settings.codec}"
            + (f"; lossy, to within {error}" if (error := self.settings.max_error) else ""),
            *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
            f"Before compression: {format_bytes(self.chunk_bytes)} a chunk, "
            f"{format_bytes(self.shard_bytes)} a shard",
            f"Memory: {memory}",
            f"Frames at risk in a crash: {self.frames_at_risk}",
        ]
        if self.frame_limit:
            lines.append(f"Shard files: {self.file_count()}")
        return "\n".join(lines)
