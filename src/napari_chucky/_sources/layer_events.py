"""Distinguishes a producer's updates of a napari layer from changes of the view.

napari's events lack two facts, which are read from the call stack of the emitting thread:

- `set_data` does not say whether a producer called `refresh()` or the user zoomed or slid.
- `data` carries the layer's current array, which another thread may have replaced since the
  assignment that the event reports.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from traceback import walk_stack
from types import FrameType
from typing import Any

# `refresh()` emits `reload` in place of `set_data` when asynchronous slicing is enabled.
_REFRESH_EVENTS = ("set_data", "reload", "labels_update")
_DISPATCH_MODULES = (__name__, "napari.utils.")
_DISPATCH_FUNCTIONS = ("refresh", "_refresh_sync")
# These redraw a layer without changing its pixels. The labels layer is absent: it also paints.
_VIEW_MODULES = (
    "napari._qt.qt_viewer",
    "napari._vispy.",
    "napari.components.",
    "napari.layers._scalar_field.",
    "napari.layers.base.",
    "napari.layers.image.",
    "napari_chucky._controller.",
)


def unwrap_layer(layer: Any) -> Any:
    """Return `layer` without the proxy that napari gives to plugins."""
    return getattr(layer, "__wrapped__", layer)


def find_layer_lists(layer: Any) -> list[Any]:
    """Return the viewers' lists that hold `layer`, each of which listens to its events."""
    methods = (callback for callback in layer.events.callbacks if isinstance(callback, tuple))
    owners: Iterator[Any] = (owner() for owner, _ in methods if isinstance(owner, weakref.ref))
    lists = (o for o in owners if hasattr(getattr(o, "events", None), "removed"))
    return [layers for layers in lists if layer in layers]


def connect_event(connections: ExitStack, emitter: Any, callback: Callable[..., None]) -> None:
    """Connect `callback` to `emitter` until `connections` is closed."""
    emitter.connect(callback)
    connections.callback(emitter.disconnect, callback)


def connect_updates(
    connections: ExitStack,
    layer: Any,
    on_assignment: Callable[[Any], None],
    on_refresh: Callable[[], None],
) -> None:
    """Report the updates of `layer`, on the producer's thread, until `connections` is closed.

    `on_assignment` receives each value that is assigned to `layer.data`. `on_refresh` is called
    for each redraw that may follow a write in place.
    """
    layer = unwrap_layer(layer)

    def handle_data() -> None:
        value = _find_assigned_value(layer, sys._getframe())
        on_assignment(layer.data if value is None else value)

    def handle_redraw() -> None:
        if not _is_view_change(sys._getframe()):
            on_refresh()

    connect_event(connections, layer.events.data, handle_data)
    for name in _REFRESH_EVENTS:
        if name in layer.events:
            connect_event(connections, layer.events[name], handle_redraw)


def is_being_assigned(layer: Any) -> bool:
    """Return whether any thread is executing an assignment to `layer.data`."""
    stacks = sys._current_frames().values()
    return any(_find_assigned_value(layer, stack) is not None for stack in stacks)


def _find_assigned_value(layer: Any, stack: FrameType) -> Any:
    """Return the argument of the innermost call in `stack` to the setter of `layer.data`."""
    properties = (vars(cls).get("data") for cls in type(layer).__mro__)
    setters = [
        each.fset.__code__ for each in properties if isinstance(each, property) and each.fset
    ]
    for frame, _ in walk_stack(stack):
        if any(frame.f_code is setter for setter in setters):
            owner, value = map(frame.f_locals.get, frame.f_code.co_varnames[:2])
            if owner is layer:
                return value
    return None


def _is_view_change(stack: FrameType) -> bool:
    """Return whether the innermost caller in `stack` that requested the redraw only draws."""
    for frame, _ in walk_stack(stack):
        module = frame.f_globals.get("__name__", "")
        is_refresh = module.startswith("napari.") and frame.f_code.co_name in _DISPATCH_FUNCTIONS
        if not (is_refresh or module.startswith(_DISPATCH_MODULES)):
            return bool(module.startswith(_VIEW_MODULES))
    return False
