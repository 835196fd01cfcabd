"""Make the pictures in docs/images, or in the folder given, from the demo camera.

xvfb-run -a -s "-screen 0 1600x1000x24" python scripts/screenshot.py

The speeds in them are this machine's, so let nothing else run meanwhile.
"""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import napari
from qtpy.QtCore import QEventLoop, QTimer
from qtpy.QtWidgets import QWidget

DEFAULT_FOLDER = Path(__file__).parents[1] / "docs" / "images"
FRAMES = 900
TIMEOUT_SECONDS = 120


def make_pictures(viewer: napari.Viewer, folder: Path) -> None:
    viewer.window.resize(1320, 780)
    _, dock = viewer.window.add_plugin_dock_widget("napari-chucky")
    controller = dock.controller

    def widget(name: str) -> QWidget:
        return dock.findChild(QWidget, name)

    def run_until(condition: Callable[[], bool] = lambda: not controller.busy) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            loop = QEventLoop()
            QTimer.singleShot(500, loop.quit)
            loop.exec()
            if condition():
                return
        sys.exit(f"The dock did not get there. It says: {controller.status.text}")

    def save_window(name: str) -> None:
        viewer.screenshot(str(folder / name), canvas_only=False, flash=False)

    widget("output").setText("cells.ome.zarr")
    for section in ("tune", "pyramid", "chunks"):
        widget(f"fold_{section}").click()
        if section == "tune":
            widget("auto_tune").click()
        elif section == "chunks":
            widget("chunk_edge").setValue(4)
        run_until()
        run_until()  # once more, for the section to scroll into view
        if section == "chunks":
            save_window("chunks.png")
        else:
            dock.grab().save(str(folder / f"{section}.png"))
        widget(f"fold_{section}").click()

    widget("defaults").click()
    controller.edit(0, "size", str(FRAMES))
    widget("record").click()
    run_until(lambda: controller.deck.stats.frames_in >= 0.8 * FRAMES)
    save_window("dock.png")
    widget("record").click()
    run_until()


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else DEFAULT_FOLDER).absolute()
    # A relative output keeps this machine's folders out of the pictures.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["NAPARI_CHUCKY_CONFIG"] = scratch
        viewer = napari.Viewer()
        try:
            make_pictures(viewer, folder)
        finally:
            viewer.close()
    print(f"Wrote the pictures in {folder}")


if __name__ == "__main__":
    main()
