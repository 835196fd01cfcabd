"""Checks on what a writer is given to store: frames, the facts about them, and metadata."""

from __future__ import annotations

import json
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._writer.documents import encode_document
from napari_chucky._writer.frame_table import check_column_name
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.sizes import format_shape


def count_frames(frames: NDArray[Any], layout: Layout, index: int) -> int:
    """How many the array holds, if it suits the recording. The first would be frame `index`."""
    kept = f"The first {index} frames are kept. " if index else ""
    if frames.dtype.newbyteorder("=") != layout.dtype:
        raise TypeError(
            f"Frame {index} is {frames.dtype.name}, but this recording is {layout.dtype}. "
            f"{kept}Convert it yourself, or start a new recording after changing the type."
        )
    tier, leading = layout.tiers[0], frames.ndim - len(layout.frame_shape)
    if leading < 0 or frames.shape[leading:] != layout.frame_shape:
        raise ValueError(
            f"Frame {index} is {format_shape(frames.shape)}, but this recording is "
            f"{format_shape(layout.frame_shape)}. {kept}"
            "Start a new recording after changing the camera's region or binning."
        )
    # Beyond its first axis a block must match ours, or z and c could be swapped unnoticed.
    inner = frames.shape[1:leading]
    if inner and inner != tier.shape[: tier.frame_axis][-len(inner) :]:
        names = ", ".join(axis.name for axis in layout.axes)
        sizes = format_shape(axis.size for axis in layout.axes)
        raise ValueError(
            f"A block of {format_shape(frames.shape)} does not fit the axes {names}, which are "
            f"{sizes}. {kept}Put its axes in that order."
        )
    return prod(frames.shape[:leading])


def facts(
    count: int, time: object, number: object, values: Mapping[str, object] | None
) -> dict[str, Any]:
    """By the name of its column: one number for all `count` frames, or an array of them."""
    for name in values or ():
        check_column_name(name)
    columns = {"time": time, **(values or {})} | ({} if number is None else {"number": number})
    for name, value in columns.items():
        whole = name == "number"
        if (type(value) is float and not whole) or (type(value) is int and abs(value) < 1 << 63):
            continue
        given = np.asarray(value)
        if given.dtype.kind not in ("iu" if whole else "biuf") or given.size not in (1, count):
            raise TypeError(
                f"{name} must be a {'whole ' * whole}number, or a list with one for each of the "
                f"{count} frames, not {value!r}."
            )
        given = given.astype(np.int64 if whole else float)
        columns[name] = given.item() if given.size == 1 else given.ravel()
    return columns


def checked_metadata(metadata: Mapping[str, object] | None) -> dict[str, object]:
    """A copy, so that later changes by the caller cannot break a commit."""
    try:
        return dict(json.loads(encode_document(dict(metadata or {}))))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"metadata must be a dict of text, finite numbers, lists and dicts: {error}."
        ) from None
