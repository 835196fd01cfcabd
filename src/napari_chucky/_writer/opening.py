"""From what a writer is given to its layout and back end, with their kernels loaded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_chucky._writer import resuming
from napari_chucky._writer.arguments import checked_settings
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.backends.choose import Choice, choose
from napari_chucky._writer.copying import FrameCopier
from napari_chucky._writer.errors import WriteError
from napari_chucky._writer.joining import compile_joining
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sinks.places import Place
from napari_chucky._writer.sinks.s3_path import S3Path
from napari_chucky._writer.sizes import format_shape
from napari_chucky._writer.stats import StageClock
from napari_chucky._writer.stored import StoredRecording
from napari_chucky._writer.upload_plan import for_uploads, with_short_shards
from napari_chucky._writer.workers import Failure

# Their kernels serve the signed types too. Each type more adds a quarter to the first compilation.
CAMERA_TYPES = ("uint16", "uint8")


@dataclass(frozen=True)
class Request:
    """What the caller has asked for. The rest comes from a stored recording or the first frame."""

    path: Place
    axes: Sequence[Axis] | None
    dtype: np.dtype[Any] | None
    settings: Settings

    @property
    def is_whole(self) -> bool:
        return self.axes is not None and self.dtype is not None

    def choose(self, found: StoredRecording | None) -> Choice:
        """With something still unknown this is a guess, which refuses what no frame could suit."""
        if found is not None and found.layout is not None:
            own = self.path, found.layout, self.axes, self.dtype
            return self._fitted(partial(resuming.choose_for, *own))
        axes = _plain_axes(1, 1) if self.axes is None else self.axes
        return self._choose_new(axes, "uint8" if self.dtype is None else self.dtype)

    def choose_for(self, first: NDArray[Any]) -> Choice:
        if self.axes is None and (first.ndim != 2 or not first.size):
            raise ValueError(
                f"The first array is {format_shape(first.shape)}, and without axes it must be "
                "one 2-D frame: anything else could be a stack or a colour image. Pass axes, "
                "such as [Axis('t'), Axis('z', 40), Axis('y', 512), Axis('x', 512)]."
            )
        axes = _plain_axes(*first.shape) if self.axes is None else self.axes
        return self._choose_new(axes, first.dtype if self.dtype is None else self.dtype)

    def warm_up(self) -> None:
        """Load what the first frame is likely to need, since by then the camera is running."""
        axes, settings = self.axes, self.settings
        if axes is None:  # tiny frames have deep chunks, and so with two levels use every kernel
            axes, levels = _plain_axes(2, 2), min(settings.levels or 2, 2)
            settings = replace(settings, levels=levels, memory_bytes=None)
        for dtype in CAMERA_TYPES if self.dtype is None else [self.dtype]:
            with suppress(WriteError, ValueError):  # the first frame has the last word
                _warm_up_once(tuple(axes), dtype, settings)

    def _choose_new(self, axes: Sequence[Axis], dtype: DTypeLike) -> Choice:
        def make(settings: Settings) -> Choice:
            choice = choose(axes, dtype, settings)
            if isinstance(self.path, S3Path):
                return replace(choice, layout=with_short_shards(choice.layout))
            return choice

        return self._fitted(make)

    def _fitted(self, make: Callable[[Settings], Choice]) -> Choice:
        """On S3, the uploads take their share of the memory."""
        if not isinstance(self.path, S3Path):
            return make(self.settings)
        made = []

        def layout_for(settings: Settings) -> Layout:
            made.append(make(settings))
            return made[-1].layout

        layout = for_uploads(layout_for, self.settings)
        return replace(made[-1], layout=layout)


def _plain_axes(height: int, width: int) -> list[Axis]:
    return [Axis("t"), Axis("y", height), Axis("x", width)]


def warm_up(axes: Sequence[Axis], dtype: DTypeLike, settings: Settings | None = None) -> None:
    """Compile what such a recording needs, so that opening its writer takes no time."""
    choice = choose(axes, dtype, checked_settings(settings))
    if choice.name == "cpu":  # The GPU's self-test has loaded its kernels, and pinning is slow.
        choice.build(Failure(), StageClock()).close()
    FrameCopier(choice.layout).close()
    for tier in choice.layout.stored_tiers:
        compile_joining(tier)


_warm_up_once = lru_cache(warm_up)
