"""`napari-chucky` with no command: napari with the dock."""

from __future__ import annotations

import os
import sys
from importlib import import_module

_WITHOUT_A_WINDOW = "napari-chucky record demo demo.ome.zarr --frames 100"


def open_dock() -> None:
    # Qt aborts the process when it finds no display, so look first.
    screens = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    if sys.platform == "linux" and not any(map(os.environ.get, screens)):
        raise RuntimeError(
            "There is no screen to open napari on: DISPLAY is not set. Run this on a desktop, "
            f"or record with no window: {_WITHOUT_A_WINDOW}"
        )
    try:
        import_module("qtpy.QtWidgets")
    except ImportError as error:
        raise RuntimeError(
            f"napari needs Qt, which did not load ({error}). Install it with: pip install "
            f'"napari-chucky[qt]", or record with no window: {_WITHOUT_A_WINDOW}'
        ) from error
    from napari_chucky._qt.launch import main

    main()
