"""Which samples of one tier lie behind each sample of the next."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod

import numpy as np

from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.sizes import ceil_div
from napari_chucky._writer.tiers import Tier

MISSING = -1


@lru_cache(maxsize=32)
def window_table(shape: tuple[int, ...], halved: tuple[bool, ...]) -> Ints:
    """One row of flat indices per sample of the halved box, with `MISSING` past odd edges."""
    table = np.zeros((1, 1), np.int64)
    for size, halve in zip(shape, halved, strict=True):
        step = 1 + halve
        index = np.arange(size + size % step).reshape(1, -1, 1, step)
        outer = table[:, None, :, None]
        table = np.where((outer == MISSING) | (index >= size), MISSING, outer * size + index)
        table = table.reshape(table.shape[0] * table.shape[1], -1)
    return table


@dataclass(frozen=True)
class Halving:
    """How a frame shrinks, seen as lines of `width` samples of `depth` items each."""

    lines: Ints
    """The `window_table` of the lines."""
    width: int
    depth: int
    step: int
    """2 if the width is halved, else 1."""

    @property
    def out_items(self) -> int:
        return ceil_div(self.width, self.step) * self.depth


def halving(source_shape: Sequence[int], target: Tier) -> Halving:
    """How frames of `source_shape` become the frames of `target`."""
    halved = target.halved[target.frame_axis :]
    if not any(halved):
        lines = source_shape[:-1]
        table = window_table(tuple(lines), (False,) * len(lines))
        return Halving(table, prod(source_shape[-1:]), 1, 1)
    last = max(axis for axis, halve in enumerate(halved) if halve)
    table = window_table(tuple(source_shape[:last]), halved[:last])
    return Halving(table, source_shape[last], prod(source_shape[last + 1 :]), 2)


_RANKS = {"max": 1, "max_suppressed": 2, "min": -1, "min_suppressed": -2}


@dataclass(frozen=True)
class Ranking:
    """Lets one kernel per item size pick a sample of any type, by the order of its bits."""

    rank: int
    """The nth highest, the nth lowest if negative, or the median if 0."""
    sign: int
    """The sign bit; 0 for unsigned types."""
    infinity: int
    """The bits of infinity, above which lie the NaNs; 0 for integers."""

    @classmethod
    def of(cls, tier: Tier) -> Ranking:
        kind, size = tier.dtype.kind, tier.dtype.itemsize
        return cls(
            rank=_RANKS.get(tier.reducer, 0),
            sign=1 << (8 * size - 1) if kind in "if" else 0,
            infinity=int(np.array(np.inf, tier.dtype).view(f"u{size}")) if kind == "f" else 0,
        )
