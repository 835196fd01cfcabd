"""The order and the axes that the names of a folder's files spell out."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from napari_chucky._convert.guards import InputError
from napari_chucky._convert.naming import NAMES
from napari_chucky._store.formats import get_format
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.sizes import format_shape

log = logging.getLogger("napari_chucky")

_WORDS = NAMES | {"w": "c", "s": "p", "xy": "p"}  # as MetaMorph and NIS-Elements name their files
_WAVELENGTH = re.compile(r"(?<=_w)(\d+)([^_\d][^_]*)")  # MetaMorph's `_w1DAPI`


def tiff_files(folder: Path) -> list[Path]:
    """In natural order. Hidden files, such as macOS's `._1.tif`, are not images."""
    entries = [entry for entry in folder.iterdir() if entry.name[0] != "."]
    files = [entry for entry in entries if _is_tiff(entry)]
    for inner in sorted(filter(Path.is_dir, entries)) if files else ():
        if any(map(_is_tiff, inner.glob("[!.]*"))):
            log.warning("The TIFFs in folders such as %s are left out. Convert each folder.", inner)
            break
    if measures := _measures(files):
        return [file for _, file in sorted(zip(measures, files, strict=True))]
    return sorted(files, key=lambda file: (_parts(file), file.name))


def _is_tiff(file: Path) -> bool:
    """A link to a file that is gone counts, so that it is missed."""
    return get_format(file) in ("OME-TIFF", "BigTIFF") and (file.is_file() or not file.exists())


def axes_in_names(files: Sequence[Path]) -> list[Axis] | None:
    """The axes that names such as `t003_c1_z12` spell out. None for one plain series."""
    if len(files) == 1:
        return None
    if measures := _measures(files):
        steps = np.diff(measures)
        if steps.max() > 1.5 * steps.min():  # names are rounded
            gap = int(np.argmax(steps > 1.5 * steps.min()))
            log.warning("The files' numbers jump from %g to %g.", *measures[gap : gap + 2])
        return None
    parts = [_parts(file) for file in files]
    varying = _varying(parts) if len(set(map(len, parts))) == 1 else {0: set()}
    axes: dict[int, Axis] = {}
    for at in reversed(varying):  # for as long as the word before a number names an axis
        words = re.findall("[a-z]+", parts[0][at - 1]) if at % 2 else []
        name = _WORDS.get(words[-1], "") if words else ""
        if name not in set("ptcz") - {axis.name for axis in axes.values()}:
            break
        axes = {at: Axis(name, len(varying[at])), **axes}
    names = [axis.name for axis in axes.values()]
    if not axes or (len(axes) < len(varying) and "c" not in names):
        _warn_of_one_series(files, varying)
        return None
    found = [_labelled(axis, files) for axis in axes.values()]
    if len(axes) < len(varying):  # such as wells, which must not be mixed up with the channels
        count = len({tuple(part[: min(axes)]) for part in parts})
        found.insert(0, Axis("file" if "t" in names else "t", count))
        log.warning(
            "The names, from %s to %s, are taken as the axes %s. --axes gives them other names.",
            files[0].name,
            files[-1].name,
            ", ".join(axis.name for axis in found),
        )
    if prod(axis.size or 0 for axis in found) != len(files):
        raise InputError(
            f"The names in {files[0].parent} count {format_shape(a.size for a in found)} "
            f"({', '.join(a.name for a in found)}), but there are {len(files)} files. Restore the "
            "missing ones, or move an unfinished time point to another folder."
        )
    for (file, part), (other, following) in pairwise(zip(files, parts, strict=True)):
        if part == following:
            raise InputError(
                f"{file} and {other.name} have the same numbers. Move one to another folder."
            )
    for at in axes:
        _warn_of_a_gap(varying[at])
    return found


def _parts(file: Path) -> list[Any]:
    """Words and numbers by turns, beginning with a word."""
    parts = re.split(r"(\d+)", _WAVELENGTH.sub(r"\1", file.stem).casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)]


def _varying(parts: Sequence[Sequence[Any]]) -> dict[int, set[Any]]:
    columns = enumerate(map(set, zip(*parts, strict=True)))
    return {at: values for at, values in columns if len(values) > 1}


def _measures(files: Sequence[Path]) -> list[float] | None:
    """Each file's number, if the names differ only in one like -0.5, 0 and 0.25."""
    if not any(re.search(r"\d\.\d|-\d", file.stem) for file in files):
        return None
    for pattern in (r"(\d+(?:\.\d+)?)", r"(-?\d+(?:\.\d+)?)"):
        parts = [re.split(pattern, file.stem.casefold()) for file in files]
        varying = _varying(parts) if len(set(map(len, parts))) == 1 else {}
        if len(varying) == 1 and (at := min(varying)) % 2:
            counted = all(map(str.isdecimal, varying[at])) or _are_versions(varying[at])
            return None if counted else [float(part[at]) for part in parts]
    return None


def _are_versions(numbers: set[str]) -> bool:
    """1.10 beside 1.9 is a count after a dot, since a measure would be 1.1, or beside 1.90."""
    tails = [number.partition(".")[2] for number in numbers if "." in number]
    shortest = min(map(len, tails), default=0)
    return any(len(tail) > shortest and tail.endswith("0") for tail in tails)


def _labelled(axis: Axis, files: Sequence[Path]) -> Axis:
    pairs = {(int(n), label) for file in files for n, label in _WAVELENGTH.findall(file.stem)}
    named = axis.name == "c" and len(pairs) == axis.size
    return replace(axis, labels=[label for _, label in sorted(pairs)]) if named else axis


def _warn_of_one_series(files: Sequence[Path], varying: dict[int, set[Any]]) -> None:
    if len(varying) == 1 and min(varying) % 2:
        _warn_of_a_gap(*varying.values())
        return
    log.warning(
        "The files differ in more than one number. They are joined as one series in the order of "
        "their names, from %s to %s. To group them, give --axes like t,z=10,y,x.",
        files[0].name,
        files[-1].name,
    )


def _warn_of_a_gap(values: set[int]) -> None:
    steps = np.diff(numbers := sorted(values))
    if steps.max() > steps.min():
        gap = int(np.argmax(steps > steps.min()))
        log.warning("The files' numbers jump from %d to %d.", *numbers[gap : gap + 2])
