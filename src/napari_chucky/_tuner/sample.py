"""A few of the user's own frames, to stand for a recording."""

from __future__ import annotations

import os
import threading
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._sources import Description, Source, open_source
from napari_chucky._sources.hardware import close_source
from napari_chucky._sources.layer import is_image_layer
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.sizes import format_shape

MAX_FRAMES = 32
MAX_BYTES = 64 << 20
SAMPLE_SECONDS = 0.3
FIRST_FRAME_SECONDS = 5.0
LAYER_FPS = 30


@dataclass(frozen=True, eq=False)
class Sample:
    description: Description
    frames: NDArray[Any]
    """The source's frames along the first axis."""
    blank: bool = field(init=False)
    """A placeholder, or a closed shutter: it says nothing about how real frames compress."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "blank", bool(self.frames.min() == self.frames.max()))

    def images(self, shape: tuple[int, ...], least: int) -> NDArray[Any]:
        """A multiple of `least` images of `shape`, no two of them copies.

        A codec would find the copies, and promise too much. So the extra images have neighbouring
        pixels swapped at random, which keeps their noise and their structure.
        """
        own = self.frames.reshape(-1, *shape)
        if len(own) >= least:
            return own[: len(own) // least * least]  # or the last and the first would share a chunk
        images = own[np.arange(least) % len(own)]
        extra = images[len(own) :].view(f"u{images.itemsize}")
        if self.description.axes[-1].kind == "channel":
            extra = np.moveaxis(extra, -1, 1)
        random = np.random.default_rng(0)
        for start in (0, 1):
            across = extra[..., start:-1:2], extra[..., start + 1 :: 2]
            down = extra[..., start:-1:2, :], extra[..., start + 1 :: 2, :]
            for left, right in (across, down):
                bits = np.unpackbits(random.integers(256, size=left.size // 8 + 1, dtype=np.uint8))
                change = np.bitwise_xor(left, right)
                change *= bits[: left.size].reshape(left.shape)
                left ^= change
                right ^= change
        return images


def take_sample(given: object, axes: Sequence[Axis] | None, cancel: threading.Event) -> Sample:
    """From an array, some arrays, or anything that `open_source` opens."""
    if isinstance(given, Sample):
        return given
    if is_image_layer(given):  # on a timer, since nobody may be setting its data
        description = open_source(given).describe()
        return replace(_of_source(open_source(given, LAYER_FPS), cancel), description=description)
    if isinstance(given, str | os.PathLike | Source):
        source = open_source(given)
        try:
            return _of_source(source, cancel)
        finally:
            if source is not given:
                close_source(source)
    return _of_arrays(given, axes)


def _of_source(source: Source, cancel: threading.Event) -> Sample:
    description, stop = source.describe(), threading.Event()
    arriving, kept = source.frames(stop), list[NDArray[Any]]()
    seen: set[int] = set()
    deadline = monotonic() + FIRST_FRAME_SECONDS

    def watch() -> None:
        while not stop.wait(0.02):
            if cancel.is_set() or monotonic() > deadline:
                stop.set()

    watcher = threading.Thread(target=watch, name="chucky-sample")
    watcher.start()
    try:
        for count, frame in enumerate(arriving, 1):  # to its end, so that the camera is stopped
            if not kept:
                deadline = monotonic() + SAMPLE_SECONDS
            elif stop.is_set():
                continue
            pixels = np.array(frame.pixels, order="C")
            # A file loops, and a layer may stand still.
            if (digest := zlib.crc32(pixels.data)) not in seen:
                seen.add(digest)
                kept.append(pixels)
            if _enough(kept) or count == description.default_frames:
                stop.set()
    finally:
        stop.set()
        watcher.join()
    if not kept:
        raise TimeoutError(
            f"No frame came from {description.name} in {FIRST_FRAME_SECONDS:g} s. "
            "Start it, or use a file of its frames."
        )
    return Sample(description, _stacked(kept))


def _of_arrays(given: Any, axes: Sequence[Axis] | None) -> Sample:
    shape = getattr(given, "shape", None)
    frame_shape = Description("the frames", axes, "uint8").frame_shape if axes else None
    if shape is not None and len(shape) == len(frame_shape or "yx"):
        given = [given]
    if not isinstance(given, Iterable) and not shape:
        raise TypeError(
            f"A {type(given).__name__} holds no frames. Give an array, a list of arrays, 'demo', "
            "a TIFF file, a napari image layer or a Source."
        )
    kept: list[NDArray[Any]] = []
    for frame in given:
        kept.append(np.array(frame))
        if _enough(kept):
            break
    if not kept or not kept[0].size:
        raise ValueError("There are no frames to tune on. Give at least one.")
    frames = _stacked(kept)
    if frame_shape is None:
        if frames.ndim != 3:
            raise ValueError(
                f"Each frame is {format_shape(frames.shape[1:])}, and without axes it must be 2-D. "
                "Pass axes, such as [Axis('t'), Axis('z', 40), Axis('y', 512), Axis('x', 512)]."
            )
        axes = [Axis("t"), Axis("y", frames.shape[1]), Axis("x", frames.shape[2])]
    elif frames.shape[-len(frame_shape) :] != frame_shape:
        raise ValueError(
            f"The axes describe frames of {format_shape(frame_shape)}, but these are "
            f"{format_shape(frames.shape[1:])}. Give the last axes the sizes of the frames."
        )
    description = Description("the frames", axes or (), frames.dtype)
    return Sample(description, frames.reshape(-1, *description.frame_shape))


def _enough(kept: Sequence[NDArray[Any]]) -> bool:
    return len(kept) >= MAX_FRAMES or len(kept) * kept[0].nbytes >= MAX_BYTES


def _stacked(frames: Sequence[NDArray[Any]]) -> NDArray[Any]:
    if len({(frame.shape, frame.dtype) for frame in frames}) > 1:
        raise ValueError("The frames differ in shape or type. Give frames of one recording.")
    return np.stack(frames)
