"""Any Python iterable of arrays as a camera."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from time import time
from typing import Any

import numpy as np

from napari_chucky._sources.base import Description, Frame
from napari_chucky._sources.pacing import checked_rate, frame_numbers, time_axis
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.sizes import format_shape


class IterableSource:
    """Each item is an array or a `Frame`. The first is read at once, for its shape and type.

    Items of more than two dimensions need `axes`, which end with the sizes of one item.
    """

    def __init__(
        self, items: Iterable[Any], *, fps: float | None = None, axes: Sequence[Axis] | None = None
    ) -> None:
        self._items, self._fps = items, checked_rate(fps)
        rest = iter(items)
        if (item := next(rest, None)) is None:
            raise ValueError(f"The {type(items).__name__} is empty, so there is nothing to record.")
        first = _as_frame(item)
        if first.time is None and rest is items and self._fps is None:
            first = replace(first, time=time())  # a generator took it now, and not at the start
        self._begun: Iterator[Any] | None = chain([first], rest)
        shape = first.pixels.shape
        if len(shape) < 2:
            raise TypeError(
                f"The {type(items).__name__} must hold images, but its first item has the shape "
                f"{shape}. For a single image, give [image]."
            )
        if len(shape) == 2:
            axes = [time_axis(self._fps), Axis("y", shape[0]), Axis("x", shape[1])]
        elif axes is None or tuple(axis.size for axis in axes[-len(shape) :]) != shape:
            raise ValueError(
                f"Each item is {format_shape(shape)}, which could be a stack or a colour image. "
                "Pass axes that end with those sizes, such as "
                "[Axis('t'), Axis('z', 40), Axis('y', 512), Axis('x', 512)]."
            )
        self._description = Description(
            f"the {type(items).__name__}",
            axes,
            first.pixels.dtype,
            frame_rate=self._fps,
            can_wait=True,
            frame_ndim=len(shape),
        )

    def describe(self) -> Description:
        return self._description

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        items, self._begun = self._begun or iter(self._items), None
        for _, item in zip(frame_numbers(self._fps, stop), items, strict=False):
            yield _as_frame(item)


def _as_frame(item: object) -> Frame:
    return item if isinstance(item, Frame) else Frame(np.asarray(item))
