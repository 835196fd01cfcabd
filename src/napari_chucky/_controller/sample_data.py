"""File ▸ Open Sample: images to try the dock on."""

from __future__ import annotations

import threading
from itertools import islice
from typing import Any

import numpy as np

from napari_chucky._controller.looks import Look
from napari_chucky._sources import DemoCamera

FRAMES = 48


def cells() -> list[tuple[Any, dict[str, Any], str]]:
    """A short time-lapse from the demo camera."""
    camera = DemoCamera(512)
    movie = np.stack([frame.pixels for frame in islice(camera.frames(threading.Event()), FRAMES)])
    return [(movie, Look([movie], camera.describe().axes, "Demo cells").properties(), "image")]
