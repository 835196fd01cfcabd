"""Record a napari layer that a camera keeps updating.

python examples/live_layer.py          # records 40 frames to live.ome.zarr, and exits
python examples/live_layer.py --dock   # stays open: pick "camera" in the dock, click Record
"""

import itertools
import sys

import napari
import numpy as np
from qtpy.QtCore import QTimer

from napari_chucky import Recorder, info

rng = np.random.default_rng(0)
y, x = np.mgrid[:256, :256]
phases = itertools.count(step=0.2)


def expose() -> np.ndarray:
    light = 300 + 200 * np.sin(np.hypot(y - 128, x - 128) / 8 - next(phases))
    return rng.poisson(light).astype(np.uint16)


viewer = napari.Viewer()
layer = viewer.add_image(expose(), name="camera", scale=(0.325, 0.325), units=("um", "um"))


def show_next_frame() -> None:
    layer.data = expose()  # each assignment is one frame of the recording


camera = QTimer(interval=50)
camera.timeout.connect(show_next_frame)
camera.start()

if "--dock" in sys.argv:
    viewer.window.add_plugin_dock_widget("napari-chucky")
    napari.run()
else:
    with Recorder(layer, "live.ome.zarr", frames=40) as recorder:

        def close_when_done() -> None:
            if not recorder.running:
                camera.stop()
                viewer.close()

        camera.timeout.connect(close_when_done)
        napari.run()
    print("Recorded", info("live.ome.zarr").shape)
