"""Counts the steps of `useq` plans by arithmetic, since iterating a plan builds all of them."""

from __future__ import annotations

import math
from typing import Any

from napari_chucky._limits import LimitError
from napari_chucky._writer.arguments import MAX_POSITIONS


def get_phases(time_plan: Any) -> list[Any]:
    return list(getattr(time_plan, "phases", [time_plan])) if time_plan else []


def count_time_points(time_plan: Any) -> int:
    """Consecutive phases share a time point."""
    return 1 + sum(int(phase.loops) - 1 for phase in get_phases(time_plan))


def count_slices(z_plan: Any) -> float:
    try:
        return max(int(z_plan.num_positions()), 1) if z_plan else 1
    except OverflowError:
        return math.inf


def count_tiles(grid: Any) -> float:
    """A polygon counts as its bounding box. Like useq, assume 1 µm for an unknown field of view."""
    if not grid:
        return 1
    fov = {"fov_width": grid.fov_width or 1, "fov_height": grid.fov_height or 1}
    try:
        if not hasattr(grid, "vertices"):
            return max(int(grid.model_copy(update=fov).num_positions()), 1)
        extents = (max(values) - min(values) for values in zip(*grid.vertices, strict=True))
        steps = (n * (1 - cut / 100) for n, cut in zip(fov.values(), grid.overlap, strict=True))
        return math.prod(math.ceil(a / b) for a, b in zip(extents, steps, strict=True))
    except (OverflowError, ZeroDivisionError):
        return math.inf


def check_count(what: str, count: float, limit: int, remedy: str) -> None:
    if count > limit:
        amount = f"{count:,}" if count < math.inf else "countless"
        raise LimitError(f"The sequence has {amount} {what}, and the limit is {limit:,}. {remedy}")


def check_position_count(positions: Any) -> None:
    """`positions` is a sequence's `stage_positions`: a tuple or a `WellPlatePlan`."""
    if hasattr(positions, "well_points_plan"):
        count = len(positions.selected_well_indices) * count_tiles(positions.well_points_plan)
    else:
        count = len(positions)
    check_count("stage positions", count, MAX_POSITIONS, "Split the run.")
