"""Round pixels in place, for `Settings.max_error`. `docs/settings.md` gives the rule."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from napari_chucky._writer.backends.cpu.jit import kernel, same_type


@kernel
def round_in_place(items: NDArray[Any], step_bits: int, unsigned: bool) -> None:
    """`items` are the pixels' bits. Narrowing each result keeps the vectors wide."""
    rest = same_type(items, (1 << step_bits) - 1)
    step, half = same_type(items, rest + 1), same_type(items, rest // 2)
    one, two, zero = same_type(items, 1), same_type(items, 2), same_type(items, 0)
    for i in range(len(items)):
        value = items[i]
        down = same_type(items, value & ~rest)
        odd = one if same_type(items, value & step) else zero
        if same_type(items, (value & rest) + odd) <= same_type(items, half + one):
            items[i] = down
            continue
        up = same_type(items, down + step)
        top = same_type(items, up - one)
        # One below a power of two is where a sensor saturates, whatever its bit depth.
        ceiling = same_type(items, up & top) == zero and top >= 127 and (unsigned or up != zero)
        items[i] = up if not ceiling else top if value == top else same_type(items, up - two)
