"""Cut arrays into boxes and chunks. Pure geometry."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import isqrt, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._convert.data import Box, Variable
from napari_chucky._writer.sizes import ceil_div


def whole(shape: Sequence[int]) -> Box:
    return tuple(slice(0, n) for n in shape)


def extent(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def boxes(within: Box, step: Sequence[int]) -> Iterator[Box]:
    """In C order. Those at the far edges are cut short."""
    starts = [range(part.start, part.stop, n) for part, n in zip(within, step, strict=True)]
    for corner in product(*starts):
        along = zip(corner, step, within, strict=True)
        yield tuple(slice(at, min(at + n, part.stop)) for at, n, part in along)


def grown(unit: Sequence[int], shape: Sequence[int], items: int) -> tuple[int, ...]:
    """The most whole units within `items`, taken along the fastest axes first."""
    size = list(unit)
    for i in reversed(range(len(size))):
        units = max(1, ceil_div(shape[i], unit[i]))
        count = min(units, max(1, items // prod(size)))
        size[i] *= count
        if count < units:
            break
    return tuple(size)


def padded(values: NDArray[Any], shape: Sequence[int]) -> NDArray[Any]:
    """A chunk at the far edge, filled out by repeating that edge, which compresses best."""
    if values.shape == tuple(shape):
        return np.asarray(values, order="C")
    widths = [(0, n - have) for n, have in zip(shape, values.shape, strict=True)]
    return np.pad(values, widths, "edge")


def even(size: int, most: int) -> int:
    """The step of at most `most` that cuts `size` into equal parts."""
    size = max(size, 1)
    return ceil_div(size, ceil_div(size, max(most, 1)))


def fitted_chunks(variable: Variable, items: int) -> tuple[int, ...]:
    """At most `items`: near-square tiles of the picture, then as deep as there is room for."""
    shape, chunks = variable.shape, [1] * len(variable.shape)
    plane = variable.plane or tuple(range(len(shape)))[-2:]
    if len(plane) == 2:
        y, x = plane
        chunks[x] = even(shape[x], max(isqrt(items), items // max(shape[y], 1)))
    for i in [*plane[:1], *reversed(range(len(shape)))]:
        if chunks[i] == 1 and i not in variable.thin:
            chunks[i] = even(shape[i], items // prod(chunks))
    return tuple(chunks)
