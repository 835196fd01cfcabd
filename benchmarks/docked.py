"""What the benchmarks of the dock share."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from time import monotonic, perf_counter, thread_time
from unittest.mock import patch

import napari
from measuring import Row
from qtpy.QtCore import QEventLoop, QTimer


def timed(action, holds):
    """`action`, noting in `holds` how long each call takes."""

    def run(**keywords):
        wall, processor = perf_counter(), thread_time()
        action(**keywords)
        holds.append((perf_counter() - wall, thread_time() - processor))

    return run


def hold_row(what, holds):
    wall, processor = (1000 * max(times) for times in zip(*holds, strict=True))
    return Row(what, f"{wall:.0f} ms ({processor:.0f} ms of processor)", "under 50 ms", wall < 50)


def run_until(condition, seconds=300):
    """Run Qt's event loop. Return whether `condition` came true in time."""
    loop, timer, deadline = QEventLoop(), QTimer(), monotonic() + seconds
    timer.timeout.connect(lambda: (condition() or monotonic() > deadline) and loop.quit())
    timer.start(50)
    loop.exec()
    timer.stop()
    return monotonic() <= deadline


def run_for(seconds):
    run_until(lambda: False, seconds)


@contextmanager
def scratch(folder):
    with tempfile.TemporaryDirectory(dir=folder) as made:
        yield Path(made)


@contextmanager
def open_dock(folder):
    """A viewer, and the controller of a dock that has its defaults and remembers nothing."""
    with scratch(folder) as config, patch.dict(os.environ, NAPARI_CHUCKY_CONFIG=str(config)):
        viewer = napari.Viewer()
        try:
            yield viewer, viewer.window.add_plugin_dock_widget("napari-chucky")[1].controller
        finally:
            viewer.close()


def wait_until_ready(controller):
    run_until(lambda: not (controller.busy or controller.warming.busy))


def stop(controller):
    controller.stop()
    run_until(lambda: not controller.busy)
    if controller.deck.finished is None or controller.status.tone == "error":
        raise RuntimeError(f"The recording failed. The dock says: {controller.status.text}")
