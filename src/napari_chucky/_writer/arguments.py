"""Refuse axes, a type and settings that make no recording together."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from napari_chucky._writer import chunking
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.settings import Settings

MAX_AXES = 32
MAX_POSITIONS = 100_000
MAX_CHANNELS = 100_000
MAX_DOWNSAMPLED_AXES = 5


def checked_settings(settings: object) -> Settings:
    if settings is None:
        return Settings()
    if not isinstance(settings, Settings):
        raise TypeError(f"settings must be a Settings, like Settings(levels=3), not {settings!r}.")
    return settings


def checked_dtype(dtype: DTypeLike) -> np.dtype[np.generic]:
    """The type as stored: in this machine's byte order."""
    remedy = "Use bool, uint8 to uint64, int8 to int64, float16, float32 or float64."
    try:
        pixel = np.dtype(dtype if dtype is not None else "no type")
    except (TypeError, SyntaxError):
        raise TypeError(f"{dtype!r} is not a pixel type. {remedy}") from None
    if pixel.kind not in "buif" or pixel.itemsize > 8:
        raise TypeError(f"Pixels of type {pixel} cannot be stored. {remedy}")
    return np.dtype(pixel.name)


def checked_axes(
    axes: Sequence[Axis], dtype: np.dtype[np.generic], settings: Settings
) -> tuple[Axis, ...]:
    """Also that the settings suit them."""
    checked = _well_formed(axes)
    _check_names(checked, settings)
    _check_positions(checked, settings)
    _check_rounding(dtype, settings)
    return checked


def check_channel_count(axes: Sequence[Axis]) -> None:
    """Each channel has an entry in the metadata, which is rewritten at each commit."""
    count = prod(axis.size or 1 for axis in axes if axis.kind == "channel")
    if count > MAX_CHANNELS:
        raise ValueError(
            f"The axes have {count:,} channels, and the limit is {MAX_CHANNELS:,}. Check their "
            "sizes, or give the axis a name and a kind that do not mean a channel."
        )


def _well_formed(axes: Sequence[Axis]) -> tuple[Axis, ...]:
    if not isinstance(axes, Sequence) or not all(isinstance(axis, Axis) for axis in axes):
        raise TypeError(
            f"axes must be a list like [Axis('t'), Axis('y', 512), Axis('x', 512)], not {axes!r}."
        )
    if not 1 <= len(axes) <= MAX_AXES:
        raise ValueError(f"A recording has 1 to {MAX_AXES} axes, not {len(axes)}.")
    names = [axis.name for axis in axes]
    for i, axis in enumerate(axes):
        if axis.name in names[:i]:
            raise ValueError(f"Two axes are named {axis.name!r}. Give each a name of its own.")
        if i and axis.size is None:
            raise ValueError(f"Only the first axis can grow. Give axis {axis.name!r} a size.")
    if prod(axis.size or 1 for axis in axes) >= 1 << 62:
        raise ValueError("These axes hold more than 2^62 pixels. Check their sizes.")
    return tuple(axes)


def _check_names(axes: Sequence[Axis], settings: Settings) -> None:
    names = [axis.name for axis in axes]
    for setting in ("chunks", "chunks_per_shard", "chunk_proportions", "downsample", "order"):
        for name in getattr(settings, setting) or ():
            if name not in names:
                raise ValueError(
                    f"{setting} names the axis {name!r}, but the axes are {', '.join(names)}."
                )
    own = [axis.name for axis in axes if axis.kind != "position"]
    if settings.order is not None and set(own) - set(settings.order):
        raise ValueError(f"order must list all of {', '.join(own)}, not {settings.order}.")
    if len(settings.downsample or ()) > MAX_DOWNSAMPLED_AXES:
        raise ValueError(f"downsample takes at most {MAX_DOWNSAMPLED_AXES} axes. List fewer.")
    for axis in axes:
        if axis.kind in ("channel", "position") and axis.name in (settings.downsample or ()):
            raise ValueError(
                f"Halving {axis.name!r} would mix {axis.kind}s. Take it out of downsample."
            )


def _check_positions(axes: Sequence[Axis], settings: Settings) -> None:
    places = [i for i, axis in enumerate(axes) if axis.kind == "position"]
    if not places:
        return
    name = axes[places[0]].name
    if len(places) > 1 or places[0] >= chunking.frame_axis(axes) or len(axes) == 1:
        raise ValueError(
            "Stage positions must be one axis, which comes before the picture's, as in t, p, y, x."
        )
    if (axes[places[0]].size or 1) > MAX_POSITIONS:
        raise ValueError(
            f"Axis {name!r} is over the limit of {MAX_POSITIONS:,} positions. Split the run."
        )
    counts = settings.chunks.get(name, 1), settings.chunks_per_shard.get(name, 1)
    if counts != (1, 1) or name in settings.chunk_proportions:
        raise ValueError(
            f"Each stage position is an image of its own, so no chunk or shard spans {name!r}. "
            "Leave it out of chunks, chunks_per_shard and chunk_proportions."
        )


def _check_rounding(dtype: np.dtype[np.generic], settings: Settings) -> None:
    if settings.max_error and dtype.kind not in "iu":
        raise ValueError(f"max_error rounds integers, and these pixels are {dtype}. Leave it out.")
    if settings.rounding_bits > 8 * dtype.itemsize - 2:
        raise ValueError(
            f"max_error is {settings.max_error}, which would leave nothing of {dtype} pixels. "
            "Use about the noise of the camera, in counts."
        )
