"""Find the image in a Zarr store: a recording, OME-Zarr of any kind, or a bare array."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import zarr

from napari_chucky._convert.data import Image
from napari_chucky._convert.guards import InputError, reading
from napari_chucky._convert.naming import checked_series, chosen
from napari_chucky._convert.ome_zarr import level_of, level_paths, ome_of, warn_of_labels
from napari_chucky._convert.read_recording import open_recording
from napari_chucky._convert.zarr_arrays import (
    bare_image,
    dimension_names,
    joined_arrays,
    own_attributes,
)
from napari_chucky._convert.zarr_store import open_node
from napari_chucky._limits import check_declared_bytes
from napari_chucky._store.opening import our_attribute
from napari_chucky._suppression import suppress_warnings
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.group import member_names


def open_zarr(path: Path, dataset: str | None, series: int | None) -> Image | None:
    """None for a group of arrays with named dimensions, which is xarray's to read."""
    with reading(path), suppress_warnings(category=UserWarning):
        node: Any = open_node(path)
        ours = our_attribute(node.attrs)
        if dataset is not None and dataset.strip("/") in ours.get("images", ()):
            series = ours["images"].index(dataset.strip("/"))
            dataset = None
        if dataset is not None and isinstance(node, zarr.Group):
            found = node.get(dataset.strip("/"))
            if isinstance(found, zarr.Group):
                return open_zarr(path / dataset.strip("/"), None, series)
            if found is not None and dataset.strip("/") in level_paths(node):
                return _single(path, node, node, dataset.strip("/"))
        if isinstance(node, zarr.Array):
            return bare_image(path, node)
        if dataset is None and "arrays" in ours:
            return open_zarr(path / _member(path, series), None, None)
        if dataset is None and "axes" in ours:
            return open_recording(path, node, series)
        if dataset is None and (images := _images(node)):
            return _collection(path, node, images, series)
        arrays = {k: v for k, v in node.members(max_depth=None) if isinstance(v, zarr.Array)}
        ome = ours or _images(node)
        if arrays and not ome and all(dimension_names(a) or not a.ndim for a in arrays.values()):
            # xarray loads the coordinates as it opens the store.
            check_declared_bytes(path, sum(array.nbytes for array in arrays.values()))
            return None
        return bare_image(
            path, arrays[chosen(path, {k: v.shape for k, v in arrays.items()}, dataset)]
        )


def _member(path: Path, series: int | None) -> str:
    """Recordings that share a store have nothing else in common."""
    names = member_names(path) or []
    if series is None and len(names) != 1:
        raise InputError(
            f"{path} holds {len(names)} recordings. "
            f"Choose with dataset= or --dataset from: {', '.join(names)}."
        )
    return names[checked_series(path, series or 0, len(names))]


def _images(root: Any) -> list[str]:
    """The paths of the images in an OME-Zarr store."""
    ome = ome_of(root)
    if "multiscales" in ome:
        return [""]
    if "plate" in ome:
        wells = [well["path"] for well in ome["plate"]["wells"]]
        return [f"{well}/{field}" for well in wells for field in _images(root[well])]
    if "well" in ome:
        return [field["path"] for field in ome["well"]["images"]]
    if "bioformats2raw.layout" in ome:
        listed = ome_of(root["OME"]).get("series") if "OME" in root else None
        return listed or sorted((key for key in root.group_keys() if key.isdecimal()), key=int)
    return []


def _collection(path: Path, root: Any, names: list[str], series: int | None) -> Image:
    names = names if series is None else [names[checked_series(path, series, len(names))]]
    groups = [root[name] if name else root for name in names]
    warn_of_labels(path, groups)
    if len(names) == 1:
        return _single(path, root, groups[0])
    arrays, all_axes, places = zip(*map(level_of, groups), strict=True)
    if len({(array.dtype, axes) for array, axes in zip(arrays, all_axes, strict=True)}) > 1:
        raise InputError(
            f"The {len(names)} images in {path} differ in size, type or scale. "
            "Choose one by its number, with series= or --series."
        )
    titles = [str(ome_of(group)["multiscales"][0].get("name") or "") for group in groups]
    position = Axis(
        "p",
        len(names),
        labels=titles if all(titles) and len(set(titles)) == len(titles) else None,
        coordinates=places if all(places) else None,
        wells=["".join(name.split("/")[:2]) for name in names] if "plate" in ome_of(root) else None,
    )
    return replace(
        joined_arrays(path, arrays, [position, *all_axes[0]]), metadata=own_attributes(root)
    )


def _single(path: Path, root: Any, group: Any, level: str | None = None) -> Image:
    array, axes, place = level_of(group, level)
    image, own = bare_image(path, array), own_attributes(root) | own_attributes(group)
    own |= {"position": {"coordinates": place}} if place else {}
    labels = "image-label" in ome_of(group)
    return replace(image, axes=axes, metadata={**own, **image.metadata}, categorical=labels)
