"""Sets of frame numbers as half-open `[start, stop]` pairs."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from napari_chucky._writer.pieces import Ints

Ranges = list[list[int]]


def ranges_of(numbers: Ints) -> Ranges:
    """`numbers` are in rising order."""
    starts = numbers[np.diff(numbers, prepend=-2) > 1]
    stops = numbers[np.diff(numbers, append=numbers[-1:] + 2) > 1] + 1
    return list(map(list, zip(starts.tolist(), stops.tolist(), strict=True)))


def merged(ranges: Iterable[list[int]]) -> Ranges:
    union: Ranges = []
    for start, stop in sorted(ranges):
        if union and start <= union[-1][1]:
            union[-1][1] = max(union[-1][1], stop)
        else:
            union.append([start, stop])
    return union
