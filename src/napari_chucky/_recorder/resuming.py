"""Whether a source may continue a store, and how the store describes that source's part."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import isclose, prod
from typing import Any

from napari_chucky._recorder.selection import Selection
from napari_chucky._sources.base import Description
from napari_chucky._writer.arguments import checked_dtype, checked_settings
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.contradictions import check_agreement
from napari_chucky._writer.corrections import read_corrected_layout
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.parts import describe_parts
from napari_chucky._writer.resuming import find_recording
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sinks.claim import check_target
from napari_chucky._writer.sinks.places import Place

TIME_STEP_TOLERANCE = 0.01  # A camera may report its frame rate differently on each start.
_SECONDS_PER_UNIT = {"nanosecond": 1e-9, "microsecond": 1e-6, "millisecond": 1e-3, "second": 1.0}
_SECONDS_PER_UNIT |= {"minute": 60.0, "hour": 3600.0, "day": 86400.0}


def describe_source(kept: Description, selection: Selection) -> dict[str, Any]:
    """Return a part's `source`. `kept` is what `selection` leaves, with the region as metadata."""
    values = {
        "name": kept.name,
        "every": int(selection.every),
        "interval": selection.interval and float(selection.interval),
        "frame_rate": kept.frame_rate and float(kept.frame_rate),
        "time_step_seconds": _get_step_seconds(kept.axes[0]),
        "metadata": dict(kept.metadata),
    }
    return {name: value for name, value in values.items() if value is not None}


def read_stored_layout(
    path: Place,
    kept: Description,
    selection: Selection,
    axes: Sequence[Axis] | None,
    settings: Settings | None,
) -> Layout | None:
    """Return the layout at `path`, if it has one yet. Raise `ValueError` for a contradiction."""
    if kept.scheduled:
        raise ValueError(
            "A sequence runs from its start, so it cannot resume a store. Name a new one."
        )
    stored = find_recording(check_target(path, resume=True))
    if stored is None or (layout := stored.layout) is None:
        return None
    check_agreement(
        path,
        layout,
        _get_source_axes(kept, layout) if axes is None else axes,
        checked_dtype(kept.dtype),
        checked_settings(settings),
    )
    if kept.categorical and any(t.reducer == "mean" and any(t.halved) for t in layout.tiers):
        raise ValueError(
            f"{path} cannot be resumed from {kept.name}: its pixels are labels, and the store's "
            "reducer 'mean' would average two labels into a third. Record to a new path."
        )
    if axes is None:
        parts = describe_parts(stored.parts, stored.progress.frames)
        _check_time_step(path, layout, kept, selection, parts[-1]["source"] if parts else {})
    return layout


def _get_source_axes(kept: Description, stored: Layout) -> list[Axis]:
    """Return the source's axes, grouped as in `stored` and without the time step."""
    ndim = len(kept.frame_shape)
    outer = kept.axes[:-ndim]
    if len(outer) == 1:
        outer = stored.axes[:-ndim]
    unpaced = (replace(a, scale=None, unit=None) if a.kind == "time" else a for a in outer)
    return [*unpaced, *kept.axes[-ndim:]]


def _check_time_step(
    path: Place,
    layout: Layout,
    kept: Description,
    selection: Selection,
    previous: Mapping[str, Any],
) -> None:
    """Refuse a pace that the store's one time scale would misdescribe.

    `previous` is the `source` of the last part, whose pace the scale is known to describe.
    """
    index = next((i for i, axis in enumerate(layout.axes) if axis.kind == "time"), None)
    if index is None:
        return
    versions = read_corrected_layout(path, layout), layout
    stored_steps = [step for each in versions if (step := _get_step_seconds(each.axes[index]))]
    if not stored_steps:
        return
    source = describe_source(kept, selection)
    if source_step := source.get("time_step_seconds"):
        # A stored time point may group several of the source's.
        ratio = _count_pixels(layout.axes[index + 1 :]) / _count_pixels(kept.axes[1:])
        step = source_step * ratio
        accepted = [*stored_steps, previous.get("time_step_seconds", 0) * ratio]
        if any(isclose(step, each, rel_tol=TIME_STEP_TOLERANCE) for each in accepted):
            return
        difference = f"the new ones would be {step:g} s apart"
    else:
        before, after = ((s.get("every"), s.get("interval")) for s in (previous, source))
        if not previous or before == after:
            return
        difference = "were selected with every={} and interval={}, not {} and {}".format(
            *before, *after
        )
    raise ValueError(
        f"{path} cannot be resumed at that pace: its time points are {stored_steps[0]:g} s apart, "
        f"and {difference}. Pass the same fps, every, interval and axes as before, "
        "or record to a new path."
    )


def _get_step_seconds(axis: Axis) -> float | None:
    return (axis.scale or 0) * _SECONDS_PER_UNIT.get(axis.unit or "", 0) or None


def _count_pixels(axes: Sequence[Axis]) -> int:
    return prod(axis.size or 1 for axis in axes)
