"""Long runs, which must keep memory, threads, file handles and the cost of a frame flat.

Each is sampled ten times. The first sample includes warming up, so the rest are compared.
"""

import argparse
import gc
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from napari_chucky import Recorder, Writer, verify
from napari_chucky._writer.sinks.discard import DiscardSink

SAMPLES = 10
MOST_GROWTH = {"memory, MB": 32, "threads": 0, "handles": 8}
MOST_SLOWING = 1.3


def camera(frames, edge):
    light = 100 + np.linspace(0, 400, edge)
    return np.random.default_rng(0).poisson(light, (frames, edge, edge)).astype("uint16")


def append_in_steps(writer, frames, count):
    for step in np.array_split(np.arange(count), SAMPLES):
        for number in step.tolist():
            writer.append(frames[number % len(frames)], number=number)
        writer.flush()
        yield


def small_frames(path, scale):
    """1,000,000 frames of 32×32 to the disk"""
    count = int(1_000_000 * scale)
    with Writer(path) as writer:
        yield from append_in_steps(writer, camera(101, 32), count)
    found = verify(path)
    assert (found.ok, found.frames) == (True, count), found


def large_frames(path, scale):
    """100 GB of 2048×2048 to a sink that discards them"""
    frames = camera(4, 2048)
    count = -int(-100e9 * scale // frames[0].nbytes)
    with Writer(path, _sink=DiscardSink()) as writer:
        yield from append_in_steps(writer, frames, count)
    assert writer.stats.frames_committed == count


def cycles(path, scale):
    """200 cycles of Record and Stop with the demo camera"""
    for step in np.array_split(np.arange(int(200 * scale)), SAMPLES):
        for _ in step:
            with Recorder("demo", path, overwrite=True) as recorder:
                while recorder.running and recorder.stats.frames_in < 5:
                    time.sleep(0.01)
            found = verify(path)
            assert (found.ok, found.complete) == (True, True), found
            assert found.frames == recorder.stats.frames_in >= 5
        yield


def measure(steps):
    process, rows = psutil.Process(), []
    handles = process.num_handles if sys.platform == "win32" else process.num_fds
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in steps:
        seconds = {"seconds": time.perf_counter() - wall, "CPU seconds": time.process_time() - cpu}
        gc.collect()
        held = process.memory_info().rss / 1e6, process.num_threads(), handles()
        rows.append(seconds | dict(zip(MOST_GROWTH, held, strict=True)))
        wall, cpu = time.perf_counter(), time.process_time()
    return {name: [row[name] for row in rows] for name in rows[0]}


def faults(columns):
    """CPU time is judged rather than wall time, which depends on what else is running."""
    early, late = ({n: median(c[part]) for n, c in columns.items()} for part in np.s_[1:4, -3:])
    for name, most in MOST_GROWTH.items():
        if late[name] - early[name] > most:
            yield f"{name} grew from {early[name]:.0f} to {late[name]:.0f}"
    if (slowing := late["CPU seconds"] / early["CPU seconds"]) > MOST_SLOWING:
        yield f"the same work took {slowing:.2f} times the CPU time"


def main():
    runs = {run.__name__: run for run in (small_frames, large_frames, cycles)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="on the drive to test")
    parser.add_argument("--only", choices=runs)
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the full runs")
    options = parser.parse_args()
    found = []
    for name in [options.only] if options.only else runs:
        folder = Path(tempfile.mkdtemp(prefix="soak-", dir=options.folder))
        columns = measure(runs[name](folder / "soak.ome.zarr", options.scale))
        shutil.rmtree(folder)
        print(runs[name].__doc__ + ("" if options.scale == 1 else f", times {options.scale}"))
        for label, values in columns.items():
            print(f"  {label:12}" + "".join(f"{value:8.4g}" for value in values), flush=True)
        found += [f"{name}: {fault}" for fault in faults(columns)]
    print("\n".join(found) or "Flat.")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
