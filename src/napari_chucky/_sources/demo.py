"""A camera with no hardware: cells that creep and drift under an sCMOS sensor."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from functools import lru_cache
from time import time

import numpy as np
from numpy.typing import NDArray

from napari_chucky._sources.base import Description, Frame, frozen
from napari_chucky._sources.pacing import checked_rate, frame_numbers, time_axis
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.checks import count

PIXEL_MICROMETERS = 0.325  # 6.5 µm pixels behind a 20× objective
OFFSET_COUNTS = 100
COUNTS_PER_ELECTRON = 2.2
READ_NOISE_ELECTRONS = 1.6
BACKGROUND_ELECTRONS = 8.0

LOOP_BYTES = 16 << 20
DRIFT_PIXELS = 24
CELL_SPACING_PIXELS = 110
CELL_SHAPES = 16
BAND_PIXELS = 1 << 15  # rendered at a time, within the processor's cache
NOISE_SHIFTS = 1 << 16


class DemoCamera:
    """Delivers `size` uint16 frames, `fps` times a second or as fast as they are taken.

    A short loop of exposures is rendered once. Each frame is a window that drifts over one of
    them, so it costs no copy and leaves the processor to the writer.
    """

    def __init__(
        self, size: int | tuple[int, int] = 1024, *, fps: float | None = None, seed: int = 0
    ) -> None:
        height, width = size if isinstance(size, tuple | list) else (size, size)
        self._shape = count("The demo's height", height), count("The demo's width", width)
        self._fps = checked_rate(fps)
        self._seed = seed

    def describe(self) -> Description:
        t = time_axis(self._fps)
        y, x = (
            Axis(name, size, scale=PIXEL_MICROMETERS, unit="micrometer")
            for name, size in zip("yx", self._shape, strict=True)
        )
        return Description(
            "the demo camera", [t, y, x], np.dtype("uint16"), frame_rate=self._fps, can_wait=True
        )

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        loop = _loop(self._shape, self._seed)  # now, before the frame clock starts
        return (
            Frame(self._window(loop[number % loop.steps], number), time(), number)
            for number in frame_numbers(self._fps, stop)
        )

    def _window(self, exposure: NDArray[np.uint16], number: int) -> NDArray[np.uint16]:
        height, width = self._shape
        down = round(DRIFT_PIXELS * (1 + math.sin(number / 61)))
        right = round(min(DRIFT_PIXELS, width // 2) * (1 + math.sin(number / 47)))
        # What leaves on the left returns on the right, a row up, so the frame stays contiguous.
        start = down * width + right
        return exposure[start : start + height * width].reshape(height, width)


class _Loop:
    """Each exposure is rendered when it is first asked for, so that the first frame comes soon."""

    def __init__(self, view: tuple[int, int], seed: int) -> None:
        self._shape = (view[0] + 2 * DRIFT_PIXELS + 1, view[1])
        pixels = math.prod(self._shape)
        self.steps = min(max(LOOP_BYTES // (2 * pixels), 3), 48)
        rng = np.random.default_rng(seed)
        self._cells = _Cells(self._shape, min(view), rng)
        # Drawing from a table is three times as quick as computing each value.
        table = rng.standard_normal(1 << 16, dtype=np.float32)
        self._noise = table[rng.integers(0, len(table), pixels + NOISE_SHIFTS, np.uint16)]
        self._shifts = rng.choice(NOISE_SHIFTS, self.steps, replace=False)
        self._exposures: dict[int, NDArray[np.uint16]] = {}

    def __getitem__(self, step: int) -> NDArray[np.uint16]:
        """Flat."""
        if step not in self._exposures:
            self._exposures[step] = frozen(self._exposed(step))
        return self._exposures[step]

    def _exposed(self, step: int) -> NDArray[np.uint16]:
        light = np.full(self._shape, BACKGROUND_ELECTRONS, np.float32)
        self._cells.draw(light, step, self.steps)
        counts = np.empty(light.size, np.uint16)
        normal = self._noise[self._shifts[step] :][: light.size]
        for start in range(0, light.size, BAND_PIXELS):
            part = slice(start, start + BAND_PIXELS)
            electrons = light.ravel()[part]
            # Shot noise has the variance of the signal, and read noise adds its own.
            noise = np.sqrt(electrons + READ_NOISE_ELECTRONS**2)
            noise *= normal[part]
            electrons += noise
            electrons *= COUNTS_PER_ELECTRON
            electrons += OFFSET_COUNTS + 0.5
            counts[part] = electrons
        return counts


_loop = lru_cache(maxsize=1)(_Loop)  # one recording after another shares the scene


class _Cells:
    """A field of cells, each on a small closed path of its own."""

    def __init__(self, shape: tuple[int, int], view_pixels: int, rng: np.random.Generator) -> None:
        spacing = min(CELL_SPACING_PIXELS, max(view_pixels // 3, 8))
        self._shapes = [_cell(spacing * rng.uniform(0.3, 0.46), rng) for _ in range(CELL_SHAPES)]
        grid = np.mgrid[0 : shape[0] : spacing, 0 : shape[1] : spacing].reshape(2, -1).T
        grid = rng.permutation(grid)[: math.ceil(0.7 * len(grid))]
        self._corners = grid + rng.uniform(-0.3, 0.3, grid.shape) * spacing
        self._phases = rng.uniform(0, math.tau, grid.shape)

    def draw(self, electrons: NDArray[np.float32], step: int, steps: int) -> None:
        reach = steps / 8  # under a pixel a frame
        corners = self._corners + reach * np.sin(math.tau * step / steps + self._phases)
        height, width = electrons.shape
        for index, (top, left) in enumerate(corners.round().astype(int).tolist()):
            cell = self._shapes[index % CELL_SHAPES][max(-top, 0) :]
            rows = electrons[max(top, 0) : height][: len(cell)]
            left %= width
            inside = cell[: len(rows), : width - left]
            wrapped = cell[: len(rows), width - left : 2 * width - left]
            rows[:, left : left + inside.shape[1]] += inside
            rows[:, : wrapped.shape[1]] += wrapped


def _cell(radius: float, rng: np.random.Generator) -> NDArray[np.float32]:
    """Electrons from one cell: a lobed body, a bright nucleus with nucleoli, and vesicles."""
    half = math.ceil(1.5 * radius)
    line, turn = np.arange(-half, half + 1) / radius, np.exp(1j * rng.uniform(0, math.tau))
    place = ((line + 1j * line[:, None]) * turn).astype(np.complex64)
    angle = np.angle(place)

    def spots(number: int, within: float, width: float) -> NDArray[np.float32]:
        centers = within * np.sqrt(rng.random(number)) * np.exp(math.tau * 1j * rng.random(number))
        centers = centers[:, None] / turn
        down, across = (
            np.exp(-np.minimum(((line - at) / width) ** 2, 30), dtype=np.float32)  # no underflow
            for at in (centers.imag, centers.real)
        )
        return np.asarray(np.einsum("ny,nx->yx", down, across))

    lobes = sum(np.cos(n * angle + rng.uniform(0, math.tau)) * 0.2 / n for n in (2, 3, 5))
    body = np.exp(-((abs(place.real + 1.3j * place.imag) / (1 + lobes)) ** 6))
    nucleus = np.exp(-((abs(place.real + 1.25j * place.imag) / 0.42) ** 8))
    cytoplasm = body * (1 - nucleus) * (70 + 160 * spots(14, 0.9, 0.06))
    chromatin = nucleus * 300 * np.exp(-0.7 * spots(3, 0.28, 0.09))
    return np.asarray(rng.uniform(0.5, 1.6) * (cytoplasm + chromatin), np.float32)
