"""Record a Micro-Manager camera at 60% of the writer's top rate, with the dock and its preview.

It needs the `cameras` extra and Micro-Manager's demo adapters. The camera runs freely into the
core's own buffer, and losses are counted from its frame numbers.
"""

import shutil
from statistics import median
from time import perf_counter

import numpy as np
import zarr
from docked import (
    hold_row,
    open_dock,
    run_for,
    scratch,
    stop,
    timed,
    wait_until_ready,
)
from measuring import Row
from pymmcore_plus import CMMCorePlus

from napari_chucky import MicroManagerCamera, Writer, info
from napari_chucky._controller.choices import CORE

SHARE = 0.6
SECONDS = 60
MARGIN = 1.08  # the camera's clock slips with the load
TOP_RATE_SECONDS = 4
TOP_RATE_ROUNDS = 3
REHEARSAL_SECONDS = 3


def noisy_camera():
    core = CMMCorePlus.instance()  # the one that napari-micromanager would run
    core.loadSystemConfiguration()
    camera = MicroManagerCamera(core)
    for name, value in {
        "OnCameraCCDXSize": 2048,
        "OnCameraCCDYSize": 2048,
        "Mode": "Noise",
    }.items():
        camera.core.setProperty("Camera", name, value)
    image = camera.core.snap()
    camera.core.setProperty("Camera", "FastImage", 1)  # repeats that image, at the cost of a copy
    return camera, image


def top_rate(camera, image, path):
    described = camera.describe()
    with Writer(path, described.axes, described.dtype) as writer:
        began = perf_counter()
        while perf_counter() - began < TOP_RATE_SECONDS:
            writer.append(image)
    rate = writer.stats.frames_in / (perf_counter() - began)
    shutil.rmtree(path)
    return rate


def record(controller, path, seconds):
    """Return the camera's rate, and how long the store took to close after Stop."""
    controller.set_output(str(path))
    wait_until_ready(controller)
    controller.record()
    run_for(seconds)
    stopped = perf_counter()
    stop(controller)
    closing_seconds = perf_counter() - stopped
    times = zarr.open_array(path / "frames/time", mode="r")[:]
    return (len(times) - 1) / (np.nanmax(times) - np.nanmin(times)), closing_seconds


def live(_, folder):
    camera, image = noisy_camera()
    with scratch(folder) as place, open_dock(folder) as (viewer, controller):
        controller.pick(CORE)
        wait_until_ready(controller)
        top = median(top_rate(camera, image, place / "top.zarr") for _ in range(TOP_RATE_ROUNDS))
        period_ms = camera.exposure_ms = 1000 / (MARGIN * SHARE * top)
        for n in range(3):  # the demo camera adds its own work to each exposure
            rate, _ = record(controller, place / f"{n}.zarr", REHEARSAL_SECONDS)
            camera.exposure_ms = max(camera.exposure_ms + period_ms - 1000 / rate, 0.1)
        controller.poll = timed(controller.poll, polls := [])
        rate, closing_seconds = record(controller, path := place / "run.zarr", SECONDS)
        stored, (preview,) = info(path), viewer.layers
        np.testing.assert_array_equal(preview.data[0][0], image)
        assert preview.data.shape[0] == stored.frames
    figure = f"{rate:.0f} frames/s, {rate / top:.0%} of the writer's {top:.0f}"
    lost = f"{stored.dropped:,} of {stored.frames:,} in {SECONDS} s"
    return [
        Row("A 2048×2048 uint16 camera", figure, f"{SHARE:.0%} or more", rate >= SHARE * top),
        Row("Frames lost, with the dock and preview", lost, "none", not stored.dropped),
        Row("Closing after Stop", f"{closing_seconds:.1f} s", "under 2 s", closing_seconds < 2),
        hold_row("Longest poll on the GUI thread, with that camera", polls),
    ]
