"""Scales in the units that Fiji expects."""

from __future__ import annotations

from collections.abc import Iterable

from napari_chucky._writer.axes import Axis


def in_unit(axis: Axis, unit: str) -> float | None:
    """The step along `axis`, or None if it is not known in such a unit."""
    if axis.scale is None or axis.unit is None or axis.kind not in ("space", "time"):
        return None
    if axis.unit == unit:
        return axis.scale
    import pint  # slow to load, and seldom needed

    quantity = pint.Quantity(axis.scale, axis.unit)
    return (
        float(f"{quantity.to(unit).magnitude:.15g}") if quantity.is_compatible_with(unit) else None
    )


def element_size_um(axes: Iterable[Axis]) -> dict[str, float]:
    """For z, y and x, as Fiji and ilastik read it from HDF5. Empty if y or x has none."""
    sizes = {axis.name: in_unit(axis, "micrometer") for axis in axes}
    known = sizes.get("y") and sizes.get("x")
    return {name: sizes.get(name) or 1.0 for name in "zyx"} if known else {}
