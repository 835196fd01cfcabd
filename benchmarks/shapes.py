"""Time each type and reducer against uint16 with `mean`, and compare planned and measured memory.

    python benchmarks/shapes.py speed     # no case may be 3 times slower per byte
    python benchmarks/shapes.py memory    # the plan should be within 20% of the peak

The output is discarded. The plan is for the worst case, so memory is measured on a sink that stalls
once, with pure noise as well as with the demo camera.
"""

import argparse
import gc
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice, product
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter

import contenders
import numpy as np
from measuring import resident_bytes

from napari_chucky import Axis, Settings, Writer
from napari_chucky._writer.settings import CODECS, REDUCERS
from napari_chucky._writer.sinks.discard import DiscardSink

TYPES = ["bool", *(f"{kind}int{bits}" for kind in ("u", "") for bits in (8, 16, 32, 64))]
TYPES += ["float16", "float32", "float64"]
T, PICTURE = Axis("t"), [Axis("y", 2048), Axis("x", 2048)]
WELLS = [f"{row}{column + 1}" for row in "ABCDEFGHIJKLMNOP" for column in range(24)]
RECORDINGS = {
    "camera": ([T, *PICTURE], {}, 300),
    "1,024 planes, 16 deep": ([T, Axis("z", 1024), *PICTURE], {"chunks": {"z": 16}}, 300),
    "interleaved channels": ([T, Axis("z", 64), Axis("c", 2), *PICTURE], {"chunks": {"z": 8}}, 300),
    "small frames": ([T, Axis("y", 128), Axis("x", 128)], {}, 30000),
    "4 positions": ([T, Axis("p", 4), Axis("y", 512), Axis("x", 512)], {}, 6912),
    "384 wells × 9 fields": (
        [T, Axis("p", wells=np.repeat(WELLS, 9)), Axis("y", 512), Axis("x", 512)],
        {},
        6912,
    ),
}


def write(path, axes, frames, count, settings, sink):
    with Writer(
        path, axes, frames.dtype, Settings(backend="cpu", **settings), _sink=sink
    ) as writer:
        start = perf_counter()
        for frame in islice(cycle(frames), count):
            writer.append(frame)
    return writer.layout, perf_counter() - start


def speed(path):
    scene = contenders.make_frames((2048, 2048))[:4]
    cases = [
        ("uint16", "mean"),
        *product(TYPES, ["mean", "median"]),
        *product(["uint16"], REDUCERS),
    ]
    print("Seconds per byte with 3 levels, relative to the first row, which is in GB/s")
    print(f"{'':24}" + "".join(f"{codec:>12}" for codec in CODECS))
    usual = None
    for dtype, reducer in dict.fromkeys(cases):
        frames, rates = contenders.converted(scene, dtype), []
        count = (256 << 20) // frames[0].nbytes
        for codec in CODECS:
            settings = {"codec": codec, "reducer": reducer}
            runs = [
                write(path, [T, *PICTURE], frames, count, settings, DiscardSink()) for _ in "12"
            ]
            rates.append(count * frames[0].nbytes / min(seconds for _, seconds in runs) / 1e9)
        shown, usual = (rates, rates) if usual is None else (np.divide(usual, rates), usual)
        print(f"{dtype:9}{reducer:15}" + "".join(f"{value:12.2f}" for value in shown), flush=True)


class StallingSink(DiscardSink):
    def __init__(self):
        self._recovered = threading.Event()

    def write(self, offset, data):
        self._recovered.wait(1.5)
        self._recovered.set()


def peak_of(name, noisy, path):
    axes, settings, count = RECORDINGS[name]
    frames = contenders.make_frames((axes[-2].size, axes[-1].size))
    if noisy:
        frames = np.random.default_rng(0).integers(0, 1 << 16, frames.shape, "uint16")
    tiny = [T, Axis("y", 8), Axis("x", 8)]
    write(path, tiny, frames[:1, :8, :8], 1, {"levels": 2}, DiscardSink())  # loads the kernels
    gc.collect()
    with resident_bytes() as resident:
        layout, _ = write(path, axes, frames, count, settings, StallingSink())
    return layout.memory_bytes, max(resident) - resident[0]


def memory(path):
    print(f"{'MB':24}{'planned':>9}{'noise':>9}{'camera':>9}")
    for name in RECORDINGS:
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as process:
            (planned, noise), (_, camera) = process.map(peak_of, [name] * 2, [1, 0], [path] * 2)
        print(f"{name:24}{planned / 1e6:9.0f}{noise / 1e6:9.0f}{camera / 1e6:9.0f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["speed", "memory"])
    with tempfile.TemporaryDirectory() as folder:
        {"speed": speed, "memory": memory}[parser.parse_args().what](Path(folder) / "run.zarr")
