"""Act when Qt deletes a widget, or at exit if the widget is still there."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable

from qtpy.QtWidgets import QWidget

# If only its widget held such a slot, the collector could empty it and Qt then call it: a crash.
waiting_slots: set[Callable[..., None]] = set()
_exit_actions: dict[Callable[..., None], tuple[int, Callable[[], None]]] = {}
"""For each slot that has yet to act, the ID of its process and its action at exit."""


def when_destroyed(
    widget: QWidget, action: Callable[[], None], exit_action: Callable[[], None] | None = None
) -> None:
    """Call `action` when `widget` is deleted, or else `exit_action` (by default `action`) at exit.

    Neither may refer to `widget`, which would then never be collected.
    """

    def slot(*_: object) -> None:
        waiting_slots.discard(slot)
        if _exit_actions.pop(slot, None):
            action()

    waiting_slots.add(slot)
    _exit_actions[slot] = os.getpid(), exit_action or action
    widget.destroyed.connect(slot)


@atexit.register
def _run_exit_actions() -> None:
    """This precedes Qt's exit handler, which deletes all objects in no particular order.

    An action that ran during that could disconnect a signal of a deleted object, and crash.
    """
    while _exit_actions:
        process_id, action = _exit_actions.popitem()[1]
        if process_id == os.getpid():
            action()
