"""Time auto-tune, the trial, the click on Record, and what the dock costs at full rate.

The demo camera runs as fast as the writer takes it. The peer is a `Recorder` with no dock. The two
take turns, and each figure is the median of its rounds. Under Xvfb, napari paints with the
processor, which a real screen does not.
"""

import os
import shutil
from pathlib import Path
from statistics import median
from time import perf_counter, time
from unittest.mock import patch

import numpy as np
from docked import (
    hold_row,
    open_dock,
    run_for,
    run_until,
    scratch,
    stop,
    timed,
    wait_until_ready,
)
from measuring import Row, in_new_process

from napari_chucky import Recorder, Writer, tune
from napari_chucky._controller import sources

SECONDS = 5
ROUNDS = 7
TUNING_ROUNDS = 5
TUNED_SECONDS = 3


def alone(path, settings=None, seconds=SECONDS):
    with Recorder("demo", path, settings, seconds=seconds) as recorder:
        recorder.wait()
    shutil.rmtree(path)
    return recorder.stats.bytes_in_per_second


def docked(controller, path, meanwhile=lambda: None):
    controller.set_output(str(path))
    controller.record()
    run_until(lambda: meanwhile() or controller.deck.stats.seconds >= SECONDS, 10 * SECONDS)
    stop(controller)
    controller.scene.close()  # so that nothing reads the store once it is gone
    shutil.rmtree(path)
    return controller.deck.stats.bytes_in_per_second


def tuning_rows(folder):
    took, counts, errors = [], [], {"recommended": [], "fastest": []}
    with scratch(folder) as place:
        for _ in range(TUNING_ROUNDS):
            began = perf_counter()
            tuning = tune("demo", place, fps=30)
            took.append(perf_counter() - began)
            counts.append(len(tuning.candidates))
            for name, found in errors.items():
                candidate = getattr(tuning, name)
                real = alone(place / "a.zarr", candidate.settings, TUNED_SECONDS)
                found.append(candidate.bytes_per_second / real - 1)
    figure = f"{max(took):.1f} s at most, for {min(counts)} candidates or more"
    rows = [Row("Auto-tune", figure, "under 10 s", max(took) < 10)]
    for name, found in errors.items():
        off = median(map(abs, found))
        figure = f"{off:.0%} off a recording ({min(found):+.0%} to {max(found):+.0%})"
        rows.append(Row(f"Its prediction for the {name}", figure, "within 25%", off <= 0.25))
    return rows


def trial_rows(folder):
    waits = []
    with open_dock(folder) as (_, controller):
        controller.unfold("chunks", True)
        run_until(lambda: controller.bench.trial.result and not controller.busy)
        for edge in (3, 4, 5):
            began = perf_counter()
            controller.turn("chunk_edge", edge)
            controller.poll()
            run_until(lambda: controller.bench.trial.result)
            waits.append(perf_counter() - began)
    wait = median(waits)
    return [Row("From a slider to its trial", f"{wait:.2f} s", "about 1 s", wait < 1.25)]


def cost_rows(folder):
    polls, slides, rates = [], [], []
    unpaced = patch.object(sources, "DEMO_FPS", None)
    with unpaced, scratch(folder) as place, open_dock(folder) as (viewer, controller):
        wait_until_ready(controller)
        controller.poll = timed(controller.poll, polls)
        for _ in range(ROUNDS):
            rates.append((docked(controller, place / "b.zarr"), alone(place / "a.zarr")))
        slide = timed(lambda: viewer.dims.set_current_step(0, len(slides) * 7 % 100), slides)
        docked(controller, place / "b.zarr", slide)
    cost = 1 - median(with_dock / without for with_dock, without in rates)
    with_dock, without = (median(side) / 1e6 for side in zip(*rates, strict=True))
    figure = f"{cost:.0%} ({with_dock:.0f} MB/s, and {without:.0f} alone)"
    return [
        Row("The dock and preview cost the writer", figure, "under 10%", cost < 0.1),
        hold_row("Longest poll on the GUI thread", polls),
        hold_row("Longest move of the slider", slides),
    ]


def start_rows(folder):
    """Each in a new process: with no compiled kernels, and then with those that it left."""
    rows = []
    with scratch(folder) as place, patch.dict(os.environ, NUMBA_CACHE_DIR=str(place / "cache")):
        for cache in ("cold", "warm"):
            rows += in_new_process(first_click, place, cache)
    return rows


def first_click(place: Path, cache: str):
    accepted, append, beats, clicks = [], Writer.append, [], []

    def noted(*args, **kwargs):
        append(*args, **kwargs)
        accepted.append(time())

    with open_dock(place) as (_, controller):
        opened = perf_counter()
        run_until(lambda: beats.append(perf_counter()) or not controller.warming.busy)
        from numba.core import event  # only now, since the dock has to import numba too

        controller.set_output(str(place / f"{cache}.zarr"))
        run_for(0.5)
        with patch.object(Writer, "append", noted), event.install_recorder("numba:compile") as jit:
            clicked = time()
            timed(controller.record, clicks)()
            run_for(1)
            stop(controller)
    wait, frozen = accepted[0] - clicked, np.diff(beats).max(initial=0)
    figure = f"{wait:.2f} s, and {len(jit.buffer) // 2} kernels compiled after it"
    ready = f"{beats[-1] - opened:.1f} s, and the GUI's longest pause {frozen:.2f} s"
    return [
        Row(f"Getting ready as the dock opens, {cache} cache", ready, "no freeze", frozen < 0.5),
        Row(
            f"Record to first frame, {cache} cache",
            figure,
            "under 0.3 s",
            wait < 0.3 and not jit.buffer,
        ),
        hold_row(f"The first click, as napari adds a layer, {cache} cache", clicks),
    ]


def dock(_, folder):
    for measure in (tuning_rows, trial_rows, cost_rows, start_rows):
        yield from measure(folder)
