"""The image layers that the dock puts in the viewer, and uses again."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import numpy as np
from napari.layers import Image

from napari_chucky._controller.looks import NO_UNIT, Look, countable

if TYPE_CHECKING:
    from napari.components import ViewerModel

UNUSED = "Preview (unused)"
GAP = 0.03  # between the live layer and the preview, as a share of the live layer's width

# Not a mark on the layer, which a duplicate that the user made to keep would carry too.
_previews: WeakSet[Any] = WeakSet()
live_views: WeakSet[Any] = WeakSet()
overlays: WeakSet[Any] = WeakSet()
"""Flat layers that move with the previews, whose units they would otherwise clash with."""


def is_preview(layer: Any) -> bool:
    return layer in _previews


def is_ours(layer: Any) -> bool:
    return is_preview(layer) or layer in live_views


@cache
def load_napari() -> None:
    """The first image layer loads pint and SciPy, which should not happen in mid-recording."""
    Image(np.zeros((2, 2), np.uint8))


def previews(viewer: ViewerModel) -> list[Any]:
    return [layer for layer in viewer.layers if is_preview(layer)]


def pin_level(layers: Sequence[Any], level: int | None) -> None:
    """`None` lets the zoom choose."""
    for layer in layers:
        wanted = None if level is None else min(level, len(layer.data) - 1)
        if layer.locked_data_level != wanted:
            if wanted is None:
                _show_whole(layer, layer.data[-1].shape)
            layer.locked_data_level = wanted


def reload_data(layer: Any) -> None:
    """Update the extent and the slice of a multiscale `layer` whose arrays changed in place.

    `refresh()` is not sufficient: napari caches the last plane of the coarsest level until `data`
    is assigned. The assignment resets the level and its lock, so both are restored. No `data`
    event is emitted, because a `LayerSource` would record it as a frame. The caller emits
    `scale` to make the viewer update its slider ranges.
    """
    events, visible = layer.events, layer.visible
    level, locked_level = layer.data_level, layer.locked_data_level
    with events.visible.blocker():
        # Each setter below slices a visible layer, some of them at the wrong level.
        if visible:
            layer.visible = False
        try:
            with (
                events.data.blocker(),
                events.locked_data_level.blocker(),
                events.scale.blocker(),
                events.reload.blocker(),  # requests a slice when asynchronous slicing is enabled
            ):
                layer.data = layer.data_raw
                if locked_level is None:
                    layer.data_level = level
                else:
                    layer.locked_data_level = locked_level
                # Setting `scale` clears the cached extent, even that of a hidden layer.
                layer.scale = list(map(countable, layer.scale, layer.data.shape))
        finally:
            if visible:
                layer.visible = True


def take_layers(viewer: ViewerModel, looks: Sequence[Look], live: Any = None) -> list[Any]:
    """A hidden layer for each look, beside the `live` layer if any.

    The layers of the preview before are taken over, because removing a layer can crash napari
    under software OpenGL.
    """
    layers, spares = viewer.layers, previews(viewer)
    selected = list(layers.selection)
    for layer in spares:
        layer.visible = False  # a hidden layer is not sliced, so nothing is read meanwhile
    used = spares[: len(looks)] + [_new_layer(look) for look in looks[len(spares) :]]
    unused = spares[len(looks) :]
    on_top = [layer for layer in layers if layer in overlays]
    with ExitStack() as quiet:  # napari warns while some have the new units and some the old
        for layer in spares + on_top:
            quiet.enter_context(layer.events.units.blocker())
        for layer in unused:
            _replace_data(layer, [np.zeros((1, 1), np.uint8)])
            layer.name = UNUSED
        for layer, look in zip(spares, looks, strict=False):
            _replace_data(layer, look.arrays)
        for layer, look in zip(used, looks, strict=True):
            restyle(layer, look)
            if list(layer.translate) != (translate := _beside(live, layer)):
                layer.translate = translate
        for layer in unused:
            _copy_position(used[0], layer)
        for layer in on_top:
            _copy_position(used[0] if live is None else live, layer)
    for layer in spares + on_top:
        layer.events.units()
    share_units(viewer, *used)
    layers.extend(used[len(spares) :])
    if live in selected:
        layers.selection = selected
    elif layers.selection.active in unused:
        layers.selection.active = used[0]
    return used


def restyle(layer: Any, look: Look, *names: str) -> None:
    """Set those of the look's properties that differ, of all or of the ones named."""
    for name, value in look.properties().items():
        now = getattr(layer, name)
        if isinstance(value, list):
            same = list(map(str, now)) == list(map(str, value))
        else:
            same = getattr(now, "name", now) == value
        if not same and (name in names or not names):
            setattr(layer, name, value)


def share_units(viewer: ViewerModel, *joining: Any) -> None:
    """Drop our layers' units along axes where another layer has none, and keep their scale.

    napari would ignore them all the same, with a warning each time that a layer changes.
    """
    if joining or viewer.layers.units is None:
        layers = [*viewer.layers, *joining]
        bare = {n for layer in layers for n, unit in _from_end(layer) if str(unit) == NO_UNIT}
        for layer in layers:
            units = tuple(NO_UNIT if n in bare else unit for n, unit in _from_end(layer))
            if (is_ours(layer) or layer in overlays) and units != layer.units:
                layer.units = units


def _from_end(layer: Any) -> enumerate[Any]:
    return enumerate(layer.units, -layer.ndim)


def _beside(live: Any, layer: Any) -> list[float]:
    translate = [0.0] * layer.ndim
    if live is not None:
        low, high = live.extent.world
        corner = [*low[:-1], high[-1] + live.extent.step[-1] + GAP * (high[-1] - low[-1])]
        for n in range(-min(layer.ndim, live.ndim), 0):
            translate[n] = _converted(corner[n], live.units[n], layer.units[n])
    return translate


def _new_layer(look: Look) -> Any:
    layer = Image(
        look.arrays,
        multiscale=True,
        rgb=False,
        visible=False,
        cache=False,
        contrast_limits=(0, 1),
        projection_mode="none",
    )
    _previews.add(layer)
    return layer


def _replace_data(layer: Any, arrays: list[Any]) -> None:
    with layer.events.data.blocker():  # until the layer is consistent again
        layer.data = arrays
    _show_whole(layer, arrays[-1].shape)
    layer.scale = layer.scale  # clears the cached extent, which may have another rank
    layer.events.data(value=layer.data)


def _show_whole(layer: Any, coarsest: Sequence[int]) -> None:
    """napari returns to the coarsest level, but keeps the corners of the one it was showing."""
    corners = np.zeros((2, layer.ndim), dtype=int)
    corners[1, -2:] = np.subtract(coarsest[-2:], 1)
    layer.corner_pixels = corners


def _copy_position(model: Any, layer: Any) -> None:
    """Keep a flat layer from widening the view, or from clashing with its units."""
    for name in ("units", "scale", "translate", "axis_labels"):
        setattr(layer, name, getattr(model, name)[-2:])


def set_contrast(layer: Any, limits: tuple[float, float]) -> None:
    low, high = limits
    if layer.dtype.kind in "iu":
        low, high = math.floor(low), math.ceil(high)
        # Most cameras fill a small part of their type, and the slider's handles would overlap.
        reach, kind = 2 << max(-low, high).bit_length(), np.iinfo(layer.dtype)
        least = max(-reach, kind.min) if low < 0 else 0
        layer.contrast_limits_range = least, min(reach - 1, kind.max)
    else:
        layer.contrast_limits_range = 2 * low - high, 2 * high - low
    # Not integers, which napari may find too large for the type of an earlier slice.
    layer.contrast_limits = float(low), float(high)


def to_world(viewer: ViewerModel, layer: Any, axis: int, value: float) -> float:
    """From the layer's unit to the viewer's. `axis` counts from the end."""
    units = viewer.layers.units
    return _converted(value, layer.units[axis], units and units[axis])


def from_world(viewer: ViewerModel, layer: Any, axis: int, value: float) -> float:
    return value / to_world(viewer, layer, axis, 1)


def _converted(value: float, unit: Any, target: Any) -> float:
    """Between pint units. napari ignores units that do not match, and so does this."""
    if target is None or unit == target or not unit.is_compatible_with(target):
        return float(value)
    return float((float(value) * unit).to(target).magnitude)
