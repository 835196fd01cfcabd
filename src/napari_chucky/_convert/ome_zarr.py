"""What the metadata of an OME-Zarr image says, from version 0.1 on."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from napari_chucky._writer.axes import Axis
from napari_chucky._writer.ome_axes import axes_and_place

log = logging.getLogger("napari_chucky")


def ome_of(group: Any) -> Mapping[str, Any]:
    found: Mapping[str, Any] = group.attrs.get("ome", group.attrs)
    return found


def level_paths(group: Any) -> list[str]:
    multiscales = ome_of(group).get("multiscales")
    return [level["path"] for level in multiscales[0]["datasets"]] if multiscales else []


def warn_of_labels(path: Path, groups: Iterable[Any]) -> None:
    if any("labels" in group for group in groups):
        log.warning("The label images in %s are left out. Convert each with --dataset.", path)


def level_of(group: Any, path: str | None = None) -> tuple[Any, tuple[Axis, ...], dict[str, float]]:
    """The array, by default of full resolution, with its axes and its place."""
    paths = level_paths(group)
    array = group[path or paths[0]]
    return array, *axes_and_place(ome_of(group), array.shape, paths.index(path) if path else 0)
