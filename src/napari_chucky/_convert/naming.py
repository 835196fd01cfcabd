"""Axes for arrays that describe themselves loosely, or not at all."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._convert.blocks import stacked
from napari_chucky._convert.data import Box, Image
from napari_chucky._convert.guards import InputError
from napari_chucky._sources.base import color_axis
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.sizes import format_shape

log = logging.getLogger("napari_chucky")

NAMES = {
    **{name: name for name in "ptczyx"},
    **dict.fromkeys(["time", "frame", "timepoint"], "t"),
    **dict.fromkeys(["channel", "channels", "ch"], "c"),
    **dict.fromkeys(["position", "pos"], "p"),
    **dict.fromkeys(["slice", "plane"], "z"),
}
_GUESSES = {1: "x", 2: "yx", 3: "tyx", 4: "tzyx", 5: "tczyx"}


def guessed_axes(
    shape: Sequence[int], dtype: np.dtype[Any], names: Sequence[str | None] = ()
) -> list[Axis]:
    """With no names: t, y, x; then z, then c. Three or four bytes at the end are a colour."""
    if len(set(names)) == len(shape) and all(names):
        short = [NAMES.get(str(name).lower(), str(name)) for name in names]
        found = short if len(set(short)) == len(short) else [str(name) for name in names]
        if not {"y", "x"} & set(found) and not set(found[-2:]) & set("ptcz"):
            found[-2:] = "yx"[-len(found[-2:]) :]
    elif 3 <= len(shape) <= 5 and shape[-1] in (3, 4) and dtype == np.uint8:
        return [*guessed_axes(shape[:-1], np.dtype(float)), color_axis(shape[-1])]
    else:
        found = [*(f"dim{i}" for i in range(len(shape) - 5)), *_GUESSES[min(len(shape), 5)]]
    return [Axis(name, size) for name, size in zip(found, shape, strict=True)]


def renamed(image: Image, given: Sequence[Axis]) -> Image:
    """The user's word on what the axes are."""
    if len(given) > len(image.axes) > 2:
        image = _split(image, given[: len(given) - len(image.axes) + 1])
    sizes = zip(given, image.shape, strict=False)
    if len(given) != len(image.axes) or any(a.size not in (None, n) for a, n in sizes):
        raise InputError(
            f"The axes {', '.join(axis.name for axis in given)} do not fit the input, which is "
            f"{format_shape(image.shape)} ({', '.join(image.names)}). Give one for each, in order. "
            "To split the first, give sizes that divide it, like t,z=10,y,x."
        )
    if len({axis.name for axis in given}) < len(given):
        raise InputError("Two axes have the same name. Give each a name of its own.")
    return replace(image, axes=tuple(map(_merged, image.axes, given)))


def _merged(old: Axis, new: Axis) -> Axis:
    """An axis that stays what it was, such as space, keeps what is known of it."""
    only_named = new in (Axis(new.name), Axis(new.name, old.size))
    if only_named and (new.name == old.name or new.kind == old.kind):
        return replace(old, name=new.name)
    return replace(new, size=old.size)


def _split(image: Image, given: Sequence[Axis]) -> Image:
    """The first axis as several, of which one may go without a size. Unchanged if none fit."""
    first, known = image.axes[0], prod(axis.size or 1 for axis in given)
    sizes = [axis.size or image.shape[0] // known for axis in given]
    if prod(sizes) != image.shape[0] or sum(axis.size is None for axis in given) > 1:
        return image
    axes = [Axis(axis.name, size) for axis, size in zip(given, sizes, strict=True)]
    for i, axis in enumerate(axes):
        if axis.name == first.name and first.scale:
            axes[i] = replace(axis, scale=first.scale * prod(sizes[i + 1 :]), unit=first.unit)

    def read_run(number: int, inside: Box) -> NDArray[Any]:
        at = number * sizes[-1]
        return image.read((slice(at + inside[0].start, at + inside[0].stop), *inside[1:]))

    return replace(
        image,
        axes=(*axes, *image.axes[1:]),
        read=lambda box: stacked(box, tuple(sizes[:-1]), read_run),
        chunks=image.chunks and (1,) * (len(sizes) - 1) + image.chunks,
    )


def chosen(path: Path, shapes: Mapping[str, Sequence[int]], wanted: str | None) -> str:
    """The array that the user named, or else the only one that could be an image."""
    images = [name for name, shape in shapes.items() if len(shape) >= 2]
    if wanted is None and len(images) == 1:
        wanted = images[0]
        if others := [name for name in shapes if name != wanted]:
            log.warning("Converting %s. These arrays are left out: %s.", wanted, _listed(others))
    if wanted is not None and (name := wanted.strip("/")) in shapes:
        check_pixels(path, shapes[name])
        return name
    listed = [f"{name} ({format_shape(shapes[name])})" for name in images or shapes]
    if not listed:
        raise InputError(f"{path} holds no array. Check that it is the right file.")
    problem = f"holds {len(images)} images" if wanted is None else f"has no array {wanted!r}"
    raise InputError(
        f"{path} {problem}. Choose with dataset= or --dataset from: {_listed(listed)}."
    )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + ", …" * (len(names) > 12)


def check_pixels(path: Path, shape: Sequence[int]) -> None:
    if len(shape) < 2 or not prod(shape):
        raise InputError(
            f"The array in {path} is {format_shape(shape)}, which is no image. "
            "Give one that has two axes or more, and is not empty."
        )


def checked_series(path: Path, series: int, count: int) -> int:
    if series >= count:
        raise InputError(f"{path} has no series {series}. Choose from 0 to {count - 1}.")
    return series
