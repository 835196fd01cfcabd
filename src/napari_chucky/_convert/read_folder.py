"""A folder of numbered TIFFs as one image."""

from __future__ import annotations

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import accumulate
from math import isclose
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._convert.blocks import stacked
from napari_chucky._convert.data import Box, Image
from napari_chucky._convert.folder_names import axes_in_names, tiff_files
from napari_chucky._convert.guards import InputError
from napari_chucky._convert.read_tiff import open_tiff
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.sizes import format_shape


@contextmanager
def open_folder(folder: Path, series: int | None) -> Iterator[Image]:
    if not (files := tiff_files(folder)):
        raise InputError(
            f"{folder} holds no TIFF files and is not a Zarr store. "
            "Give the folder that has the images, or a store's top folder."
        )
    with open_tiff(files[0], series) as first:
        # Micro-Manager and OME-TIFF spread one image over files that name each other.
        linked = {file.name for file in first.files}
        if stray := [file.name for file in files if file.name not in linked]:
            if len(linked) > 1:
                raise InputError(
                    f"{folder} holds a set of files that begins with {files[0].name}, and others "
                    f"such as {stray[0]}. Give one file of the set that you want."
                )
            with closing(_Files(files, series)) as opened:
                yield _joined(opened, first)
        else:
            yield first


class _Files:
    """Each thread keeps its last file open, since opening a stack lists all its pages."""

    def __init__(self, paths: Sequence[Path], series: int | None) -> None:
        self.paths, self._series = paths, series
        self._last: dict[int, tuple[int, Image, ExitStack]] = {}

    def __getitem__(self, number: int) -> Image:
        last = self._last.get(thread := threading.get_ident())
        if last is None or last[0] != number:
            if last is not None:
                self._last.pop(thread)[2].close()
            file = ExitStack()
            image = file.enter_context(open_tiff(self.paths[number], self._series, metadata=False))
            last = self._last[thread] = number, image, file
        return last[1]

    def close(self) -> None:
        while self._last:
            self._last.popitem()[1][2].close()


def _joined(files: _Files, first: Image) -> Image:
    axes = axes_in_names(files.paths)
    if axes is None and first.names[0] == "t":
        return _in_parts(files, first)
    if axes is None:
        axes = [Axis("t", len(files.paths))]
    names = [axis.name for axis in axes]
    inner = list(first.axes)
    if "t" in names and first.names[0] == "t":  # a plain stack for each time point
        if "z" not in (*names, *first.names) and not inner[0].scale:
            inner[0] = Axis("z", inner[0].size)
        elif names == ["t"]:
            return _in_parts(files, first)
    taken = {axis.name for axis in inner}
    axes = [Axis(f"file{i}", a.size) if a.name in taken else a for i, a in enumerate(axes)]
    outer = tuple(axis.size or 0 for axis in axes)

    def read_file(number: int, inside: Box) -> NDArray[Any]:
        image = files[number]
        _check_like(image, first)
        return image.read(inside)

    return replace(first, axes=(*axes, *inner), read=lambda box: stacked(box, outer, read_file))


def _in_parts(files: _Files, first: Image) -> Image:
    """A long time-lapse, saved in several files. The last is often shorter, or one frame."""

    def length(image: Image) -> int:
        _check_like(image, first, apart_from="t")
        return image.shape[0] if "t" in image.names else 1

    starts = [0, *accumulate(length(files[number]) for number in range(len(files.paths)))]

    def read(box: Box) -> NDArray[Any]:
        parts, wanted = [], box[0]
        for n in range(bisect_right(starts, wanted.start) - 1, bisect_left(starts, wanted.stop)):
            image, (start, stop) = files[n], starts[n : n + 2]
            inside = slice(max(wanted.start, start) - start, min(wanted.stop, stop) - start)
            timed = "t" in image.names
            parts.append(image.read((inside, *box[1:])) if timed else image.read(box[1:])[None])
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    return replace(
        first, axes=(replace(first.axes[0], size=starts[-1]), *first.axes[1:]), read=read
    )


def _check_like(image: Image, first: Image, apart_from: str | None = None) -> None:
    axes, wanted = ([a for a in each.axes if a.name != apart_from] for each in (image, first))
    same = len(axes) == len(wanted) and all(map(_is_like, axes, wanted))
    if not same or image.dtype != first.dtype:
        raise InputError(
            f"{image.files[0]} is {_described(image)}, but {first.files[0].name} is "
            f"{_described(first)}. Move the files that do not belong to another folder."
        )


def _is_like(axis: Axis, other: Axis) -> bool:
    """A file that gives no pixel size is taken to have the first one's."""
    same = (axis.name, axis.size) == (other.name, other.size)
    if axis.name in ("y", "x") and axis.scale and other.scale:
        return same and axis.unit == other.unit and isclose(axis.scale, other.scale, rel_tol=1e-3)
    return same


def _described(image: Image) -> str:
    text = f"{format_shape(image.shape)} ({', '.join(image.names)}) {image.dtype}"
    x = next(axis for axis in image.axes if axis.name == "x")
    return f"{text} at {x.scale:g} {x.unit or 'units'} a pixel" if x.scale else text
