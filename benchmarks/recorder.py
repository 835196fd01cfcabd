"""Time a `Recorder` and `napari-chucky record` against a bare `Writer`."""

import json
import shutil
import subprocess
import sys
import tempfile
import threading
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from statistics import median
from time import perf_counter, time

import numpy as np
import tifffile

from napari_chucky import Axis, DemoCamera, Description, Frame, Recorder, Writer

SHARE = 0.9
START_SECONDS = 0.3
ROUNDS = 3
FRAMES = {(8, 8): 40_000, (128, 128): 8000, (333, 517): 700, (512, 512): 500, (2048, 2048): 32}
FILES = {
    "one 512×512 page": ((512, 512), 1, None),
    "20,000 pages of 32×32": ((32, 32), 20_000, None),
    "5,000 deflated pages of 64×64": ((64, 64), 5000, "zlib"),
    "32 pages of 2048×2048": ((2048, 2048), 32, None),
    "64 deflated pages of 1024×1024": ((1024, 1024), 64, "zlib"),
}

BARE_FILE = """
import sys, tifffile
from napari_chucky import Writer
with tifffile.TiffFile(sys.argv[1]) as tiff, Writer(sys.argv[2]) as writer:
    for page in tiff.pages:
        writer.append(page.asarray())
"""
FIRST_FRAME = """
import json, sys, time
from napari_chucky import Recorder
for n in range(2):
    began = time.perf_counter()
    recorder = Recorder("demo", f"{sys.argv[1]}/{n}.zarr", frames=5)
    made = time.perf_counter()
    with recorder:
        while recorder.running and not recorder.stats.frames_in:
            time.sleep(0.002)
        print(json.dumps([time.perf_counter() - began, time.perf_counter() - made]))
"""
FIRST_APPEND = """
import sys, time, numpy
from napari_chucky import Writer
with Writer(f"{sys.argv[1]}/bare.zarr") as writer:
    began = time.perf_counter()
    writer.append(numpy.ones((2048, 2048), "uint16"))
    print(time.perf_counter() - began)
"""
MANY_FRAMES = """
import json, sys, time, psutil
from napari_chucky import DemoCamera, Recorder
began, peak = time.perf_counter(), 0
with Recorder(DemoCamera(32), sys.argv[1], frames=int(sys.argv[2])) as recorder:
    while not recorder.wait(0.02):
        peak = max(peak, psutil.Process().memory_info().rss)
print(json.dumps([time.perf_counter() - began, peak]))
"""


class Camera:
    """Frames that cost nothing to make, so that both sides time only their own work."""

    def __init__(self, images, can_wait):
        axes = [Axis("t"), Axis("y", images[0].shape[0]), Axis("x", images[0].shape[1])]
        self.images, self.description = images, Description("it", axes, "u2", can_wait=can_wait)

    def describe(self):
        return self.description

    def frames(self, stop):
        return (Frame(image, time(), n) for n, image in enumerate(cycle(self.images)))


def demo_images(shape):
    return [frame.pixels for frame in islice(DemoCamera(shape).frames(threading.Event()), 32)]


def bare(images, frames, path):
    with Writer(path) as writer:
        for image in islice(cycle(images), frames):
            writer.append(image)


def recorded(source, frames, path, **options):
    with Recorder(source(), path, frames=frames, **options) as recorder:
        recorder.wait()


def python(*arguments):
    """Run it in a new process, and return what it prints."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def interleaved(sides, path, rounds):
    """The median seconds that each of `sides` takes to write `path`."""
    seconds = [[] for _ in sides]
    for _ in range(rounds):
        for write, taken in zip(sides, seconds, strict=True):
            began = perf_counter()
            write(path)
            taken.append(perf_counter() - began)
            shutil.rmtree(path)
    return [median(taken) for taken in seconds]


def share_row(what, figure, share):
    return what, f"{figure}, {share:.0%} of a Writer", f"{SHARE:.0%}", share >= SHARE


def rates(folder, rounds=ROUNDS):
    """A free-running camera's frames go through the backlog, here of 64 MiB."""
    path, rows = Path(folder, "rate.zarr"), []
    for shape, frames in FRAMES.items():
        images = demo_images(shape)
        free = {"when_full": "wait", "backlog_bytes": 64 << 20}
        doors = {
            "a Source": partial(recorded, partial(Camera, images, True), frames),
            "a free-running Source": partial(
                recorded, partial(Camera, images, False), frames, **free
            ),
            "an iterable": partial(recorded, partial(cycle, images), frames),
        }
        interleaved([partial(bare, images, 1)], path, 1)  # compiles
        sides = [partial(bare, images, frames), *doors.values()]
        best, *others = interleaved(sides, path, rounds)
        for door, seconds in zip(doors, others, strict=True):
            what = f"Recorder, {shape[0]}×{shape[1]} from {door}"
            rows.append(share_row(what, f"{frames / seconds:,.0f} frames/s", best / seconds))
    return rows


def demo(folder, rounds=ROUNDS):
    """Each round has a new scene, so that its rendering counts."""
    frames, seeds = 250, count(1)
    sides = [
        partial(bare, demo_images(1024), frames),
        partial(recorded, lambda: DemoCamera(seed=next(seeds)), frames),
    ]
    best, seconds = interleaved(sides, Path(folder, "demo.zarr"), rounds)
    figure = f"{frames / seconds:,.0f} frames/s"
    return [share_row(f"Recorder, {frames} frames of the demo", figure, best / seconds)]


def files(folder, rounds=1):
    """Whole processes. The other side is a script that reads pages and appends them."""
    file, path, rows = Path(folder, "in.tif"), Path(folder, "file.zarr"), []
    sides = [
        partial(python, "-c", BARE_FILE, file),
        partial(python, "-m", "napari_chucky", "record", file),
    ]
    for name, (shape, pages, codec) in FILES.items():
        planes = np.stack(list(islice(cycle(demo_images(shape)), pages)))
        tifffile.imwrite(file, planes, compression=codec, compressionargs=codec and {"level": 1})
        best, seconds = interleaved(sides, path, rounds)
        rows.append(share_row(f"record, a TIFF of {name}", f"{seconds:.2f} s", best / seconds))
    file.unlink()
    return rows


def starts(folder):
    with tempfile.TemporaryDirectory(dir=folder) as stores:
        first, second = map(json.loads, python("-c", FIRST_FRAME, stores).splitlines())
        first_append = float(python("-c", FIRST_APPEND, stores))
    figures = {
        "Writer(path), the first append in a new process": first_append,
        "start() to the first frame, in a new process": first[1],
        "Recorder() to the first frame, in a new process": first[0],
        "Recorder() to the first frame, the second time": second[0],
    }
    return [
        (what, f"{seconds:.2f} s", f"{START_SECONDS} s", seconds < START_SECONDS)
        for what, seconds in figures.items()
    ]


def scaling(folder):
    runs, path = [], Path(folder, "many.zarr")
    for frames in (60_000, 600_000):
        runs.append(json.loads(python("-c", MANY_FRAMES, path, frames)))
        shutil.rmtree(path)
    longer, larger = (many / few for few, many in zip(*runs, strict=True))
    return [
        ("Recorder, ten times the frames: time", f"{longer:.1f}×", "10×", longer <= 10),
        ("Recorder, ten times the frames: memory", f"{larger:.2f}×", "1.1×", larger <= 1.1),
    ]


def recorder(_, folder):
    for measure in (rates, demo, files, starts, scaling):
        yield from measure(folder)
