"""Checks a `useq` sequence and fits it to the microscope, before anything moves."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from napari_chucky._sources.micromanager.core import Core
from napari_chucky._sources.micromanager.counting import (
    check_count,
    count_slices,
    count_tiles,
    count_time_points,
    get_phases,
)
from napari_chucky._sources.micromanager.sequence_file import useq
from napari_chucky._writer.arguments import MAX_POSITIONS

MAX_TIME_POINTS = 10**10
MAX_EVENTS_IN_MEMORY = 1_000_000

_PLANS = {
    "t": "time_plan",
    "p": "stage_positions",
    "g": "grid_plan",
    "c": "channels",
    "z": "z_plan",
}


def sequences_in(sequence: Any) -> list[Any]:
    """The sequence, and those of its positions."""
    inner = (position.sequence for position in sequence.stage_positions)
    return [sequence, *(each for each in inner if each is not None)]


def channel_presets(core: Core) -> list[str]:
    groups = core.getAvailableConfigGroups()
    return [f"{group}/{name}" for group in groups for name in core.getAvailableConfigs(group)]


def check_plans(sequence: Any) -> None:
    """useq leaves these plans out without a word, or trips over them."""
    for part in sequences_in(sequence):
        for axis, name in _PLANS.items():
            if getattr(part, name) and axis not in part.axis_order:
                raise ValueError(
                    f"The sequence has {name}, but no {axis!r} in its axis_order, so that would "
                    "be ignored. Add the letter, or leave axis_order out."
                )
        if part.z_plan:
            _check_depths(part.z_plan)
        for phase in get_phases(part.time_plan):
            _check_times(phase)


def _check_depths(plan: Any) -> None:
    check_count("z slices", count_slices(plan), MAX_EVENTS_IN_MEMORY, "Increase the step.")
    stands_still = getattr(plan, "step", None) == 0 and count_slices(plan.replace(step=2e-3)) > 1
    if stands_still or not list(plan):
        raise ValueError(
            f"The sequence's z_plan gives no stack: {plan!r}. Give a step above 0, and a top "
            "above the bottom. To move downwards, add `go_up: false`."
        )


def _check_times(plan: Any) -> None:
    try:
        sound = plan.interval >= timedelta(0) and plan.loops > 0
    except ZeroDivisionError:
        sound = False
    if not sound:
        raise ValueError(
            "The sequence's time_plan gives no time points. Give `loops` and an `interval` of 0 "
            "or more, or a `duration` with an interval above 0 or with 2 loops or more."
        )


def check_time_plans(sequence: Any, *, has_bursts: bool) -> None:
    """With `has_bursts`, the engine collects all events that have one start time before it runs."""
    for part in sequences_in(sequence):
        count = count_time_points(part.time_plan)
        check_count("time points", count, MAX_TIME_POINTS, "Shorten the time_plan.")
        for phase in get_phases(part.time_plan):
            if has_bursts and not phase.interval:
                remedy = "Give an interval above 0, or record the camera without a sequence."
                check_count("loops with interval 0", phase.loops, MAX_EVENTS_IN_MEMORY, remedy)


def check_event_count(template: Any) -> None:
    """Refuse a `template` whose events are too many to enumerate, without enumerating them."""

    def count_events(part: Any, inner: Any) -> float:
        # A position's own z plan or grid replaces the outer one.
        slice_count = count_slices(None if inner and inner.z_plan else part.z_plan)
        tile_count = count_tiles(None if inner and inner.grid_plan else part.grid_plan)
        count = count_time_points(part.time_plan) * (len(part.channels) or 1)
        return count * slice_count * tile_count * (count_events(inner, None) if inner else 1)

    inners = [position.sequence for position in template.stage_positions] or [None]
    grids = [(inner and inner.grid_plan) or template.grid_plan for inner in inners]
    remedy = "Check the grid's size and overlap, or split the run."
    check_count("fields of view", sum(map(count_tiles, grids)), MAX_POSITIONS, remedy)
    check_count(
        "events to plan in advance",
        sum(count_events(template, inner) for inner in inners),
        MAX_EVENTS_IN_MEMORY,
        "Use fewer positions, channels or slices, lower acquire_every, or move the time_plan from "
        "the positions to the top level.",
    )


def reset_autofocus(sequence: Any) -> None:
    """A plan remembers the last event that it saw, and would skip the run's first autofocus."""
    for part in sequences_in(sequence):
        if part.autofocus_plan:
            part.autofocus_plan.should_autofocus(useq().MDAEvent())


def check_devices(core: Core, sequence: Any) -> None:
    """The engine only warns of these, and then records the wrong channel or place."""
    parts, places = sequences_in(sequence), list(sequence.stage_positions)
    for channel in (channel for part in parts for channel in part.channels):
        if not core.isConfigDefined(channel.group, channel.config):
            names = core.getAvailableConfigs(channel.group)
            remedy = (
                f"Use one of {', '.join(names)}."
                if names
                else f"Give it a `group`: {', '.join(core.getAvailableConfigGroups()) or 'none'}."
            )
            raise ValueError(
                f"Micro-Manager has no channel {channel.config!r} in the group "
                f"{channel.group!r}. {remedy}"
            )
    grids = [part.grid_plan for part in parts if part.grid_plan]
    in_xy = grids or any((place.x, place.y) != (None, None) for place in places)
    in_z = any(part.z_plan for part in parts) or any(place.z is not None for place in places)
    for needed, device, what in (
        (in_xy, core.getXYStageDevice(), "an XY stage"),
        (in_z, core.getFocusDevice(), "a focus drive"),
    ):
        if needed and not device:
            raise ValueError(
                f"The sequence needs {what}, but Micro-Manager has none selected. "
                "Add one to the configuration, or take those moves out."
            )
    if not (core.getPixelSizeUm() or all(grid.fov_width for grid in grids)):
        raise ValueError(
            "A grid needs the pixel size, which Micro-Manager does not know. "
            "Calibrate it, or give the grid fov_width and fov_height."
        )


def fitted(core: Core, sequence: Any) -> tuple[Any, dict[str, float]]:
    """A copy to run, and the stage coordinates that its relative plans were anchored to.

    Left alone, a relative plan with no position would send the stage to its zero.
    """
    anchor: dict[str, float] = {}
    places = []
    for place in list(sequence.stage_positions) or [useq().Position()]:
        inner = place.sequence and place.sequence.replace()
        z_plan = (inner and inner.z_plan) or sequence.z_plan
        grid = (inner and inner.grid_plan) or sequence.grid_plan
        here = {"z": core.getZPosition()} if z_plan and z_plan.is_relative else {}
        if grid and grid.is_relative:
            here |= zip("xy", core.getXYPosition(), strict=True)
        missing = {name: value for name, value in here.items() if getattr(place, name) is None}
        places.append(place.model_copy(update={**missing, "sequence": inner}))
        anchor |= missing
    changes: dict[str, object] = {}
    if anchor or len(sequences_in(sequence)) > 1:
        order = sequence.axis_order  # without p, it would ignore the position
        changes = {
            "stage_positions": tuple(places),
            "axis_order": order if "p" in order else ("p", *order),
        }
    # Always a new one, because useq remembers the tiles of any sequence that it has iterated.
    sequence = sequence.replace(**changes)
    if size := core.getPixelSizeUm():  # as the engine will, which changes the number of tiles
        *_, width, height = core.getROI()
        for grid in (part.grid_plan for part in sequences_in(sequence) if part.grid_plan):
            grid.fov_width, grid.fov_height = width * size, height * size
    return sequence, anchor
