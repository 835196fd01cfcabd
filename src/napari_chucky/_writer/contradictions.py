"""Refuse to resume a store with axes, a type or settings that are not its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_chucky._writer.axes import Axis
from napari_chucky._writer.corrections import read_corrected_layout
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.planner import plan_on
from napari_chucky._writer.settings import Settings, get_explicit_values
from napari_chucky._writer.sinks.places import Place

FREE_TO_CHANGE = ("backend", "memory_bytes", "frame_rate")
# For these fields, None or an empty mapping requests the geometry that the planner chooses.
_GEOMETRY_FIELDS = (
    *("chunks", "chunks_per_shard", "chunk_bytes", "chunk_proportions"),
    *("levels", "downsample", "order"),
)

Difference = tuple[str, object, object]


def check_agreement(
    root: Place,
    layout: Layout,
    axes: Sequence[Axis] | None,
    dtype: np.dtype[Any] | None,
    settings: Settings,
) -> None:
    """Raise `ValueError` if an explicit argument differs from `layout`, which `root` stores."""
    differences = [*_compare_axes(root, layout, axes), *_compare_settings(layout, settings)]
    if dtype is not None and dtype != layout.dtype:
        differences.append(("dtype", layout.dtype.name, dtype.name))
    if differences:
        listed = "; ".join(f"{what} is {own!r}, not {given!r}" for what, own, given in differences)
        raise ValueError(
            f"{root} cannot be resumed that way: in the store, {listed}. "
            "Leave that out to use the store's own, or record to a new path."
        )


def _compare_axes(root: Place, layout: Layout, axes: Sequence[Axis] | None) -> Iterator[Difference]:
    """A field of `axes` may have the value that was recorded, or the user's correction of it."""
    if axes is None:
        return
    if not isinstance(axes, Sequence) or not all(isinstance(axis, Axis) for axis in axes):
        raise TypeError(f"axes must be a list of Axis, or left out to resume, not {axes!r}.")
    own_names, names = (", ".join(axis.name for axis in each) for each in (layout.axes, axes))
    if own_names != names:
        yield "the list of axes", own_names, names
        return
    corrected_axes = read_corrected_layout(root, layout).axes
    for recorded, corrected, given in zip(layout.axes, corrected_axes, axes, strict=True):
        # A scale has a meaning only with its unit, so the two must match the same version.
        for group in (("scale", "unit"), *zip(sorted(vars(given).keys() - {"scale", "unit"}))):
            if _find_differing_fields(recorded, given, group):
                for name in _find_differing_fields(corrected, given, group):
                    description = f"the {name} of axis {given.name!r}"
                    yield description, getattr(corrected, name), getattr(given, name)


def _find_differing_fields(stored: Axis, given: Axis, names: Sequence[str]) -> list[str]:
    return [name for name in names if getattr(given, name) not in (None, getattr(stored, name))]


def _compare_settings(layout: Layout, given: Settings) -> Iterator[Difference]:
    names, full, last = [a.name for a in layout.stored_axes], layout.levels[0], layout.levels[-1]
    planned: dict[str, Any] = {
        "levels": len(layout.levels),
        "order": tuple(names),
        "downsample": {name for name, f in zip(names, last.factors, strict=True) if f > 1},
    }
    for name, value in get_explicit_values(given).items():
        stored = getattr(layout.settings, name)
        if name in FREE_TO_CHANGE or value == stored:
            continue
        if name in _GEOMETRY_FIELDS and value in (None, {}):
            if not _has_same_geometry(layout, replace(layout.settings, **{name: value})):
                yield name, stored, value
        elif name in ("chunks", "chunks_per_shard"):
            counts = dict(zip(names, getattr(full, name), strict=True))
            for axis, count in value.items():
                if count not in (stored.get(axis), counts.get(axis)):
                    yield f"{name} for {axis!r}", counts.get(axis), count
        elif name == "max_error":
            if value or stored:  # None and 0 are both lossless.
                yield name, stored, value
        elif (set(value) if name == "downsample" else value) != planned.get(name, stored):
            yield name, planned.get(name, stored), value


def _has_same_geometry(layout: Layout, settings: Settings) -> bool:
    """Return whether `settings` plan the same arrays as the settings of `layout` do."""
    stored, requested = (
        plan_on("cpu", layout.axes, layout.dtype, each, to_read=True)
        for each in (layout.settings, settings)
    )
    return (stored.levels, stored.stored_axes) == (requested.levels, requested.stored_axes)
