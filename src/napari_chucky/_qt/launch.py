"""Open napari with the dock."""

from __future__ import annotations

import napari

from napari_chucky._controller.interpreter_tuning import enable_interpreter_tuning


def main() -> None:
    enable_interpreter_tuning()
    viewer = napari.Viewer()
    viewer.window.add_plugin_dock_widget("napari-chucky")
    napari.run()
