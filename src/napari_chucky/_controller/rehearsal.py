"""The pyramid of one frame, made by the real writer with each reducer."""

from __future__ import annotations

import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._controller.interpreter_tuning import frozen_gc, short_switch_interval
from napari_chucky._controller.looks import contrast_of
from napari_chucky._store.levels import Levels
from napari_chucky._tuner.sample import Sample
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.settings import Reducer, Settings
from napari_chucky._writer.writer import Writer

CROP_PIXELS = 56
LEAST_LEVELS = 3  # reducers are hard to tell apart before the second halving


@dataclass(frozen=True, eq=False)
class Pyramid:
    levels: list[NDArray[Any]]
    contrast: tuple[float, float] | None

    def crop(self, level: int, around: tuple[float, float]) -> NDArray[np.uint8]:
        """A square for the eye, in the contrast of full resolution. `around` is in shares."""
        pixels = self.levels[level]
        top, left = (
            max(min(round(share * size) - CROP_PIXELS // 2, size - CROP_PIXELS), 0)
            for share, size in zip(around, pixels.shape, strict=True)
        )
        low, high = self.contrast or (0, 1)
        part = pixels[top : top + CROP_PIXELS, left : left + CROP_PIXELS].astype(np.float64)
        return np.asarray(np.nan_to_num((part - low) / (high - low)).clip(0, 1) * 255, np.uint8)

    def brightest(self) -> tuple[float, float]:
        coarse = np.nan_to_num(self.levels[-1].astype(np.float64))
        y, x = np.unravel_index(coarse.argmax(), coarse.shape)
        return float(y / coarse.shape[0]), float(x / coarse.shape[1])


def rehearse(
    sample: Sample, levels: int, reducers: list[Reducer], cancel: threading.Event
) -> dict[Reducer, Pyramid]:
    """Of the middle plane of the sample's first frame."""
    plane = sample.frames[0]
    if sample.description.axes[-1].kind == "channel":
        plane = plane[..., plane.shape[-1] // 2]
    while plane.ndim > 2:
        plane = plane[len(plane) // 2]
    axes, contrast = [Axis("t"), *map(Axis, "yx", plane.shape)], contrast_of(plane)
    pyramids = {}
    # The first time, this compiles each reducer.
    with frozen_gc, short_switch_interval, tempfile.TemporaryDirectory(prefix="chucky-") as scratch:
        for reducer in reducers:
            if cancel.is_set():
                break
            path = Path(scratch, f"{reducer}.zarr")
            settings = Settings(codec="none", levels=levels, reducer=reducer, backend="cpu")
            with Writer(path, axes, plane.dtype, settings) as writer:
                writer.append(plane)
            stored = Levels.open(path)
            coarser = [stored.read(level, (0,)) for level in range(1, levels)]
            pyramids[reducer] = Pyramid([plane, *coarser], contrast)
    return pyramids
