"""Time the commands that work on stored data, on inputs that nothing was tuned to.

Inputs are in the system's cache, and outputs are timed until they are synced.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter
from unittest import mock

import archive
import numpy as np
import tifffile
import zarr
from measuring import Row, in_new_process, resident_bytes

from napari_chucky import Axis, Settings, Writer, convert, verify
from napari_chucky._archive.pull import pull
from napari_chucky._archive.push import push
from napari_chucky._archive.report import dedup_report
from napari_chucky._writer.sinks import system

START_SECONDS = 0.5
TIMES = 11  # ten, and a tenth for noise, since work in proportion lands on ten exactly
SAME_MEMORY_MB = 32  # what the allocator and the caches of fixed size move by
CPU = Settings(backend="cpu")


def seconds(function, *arguments, **options):
    start = perf_counter()
    function(*arguments, **options)
    return perf_counter() - start


def poisson(*shape):
    return np.random.default_rng(0).poisson(100, shape).astype("uint16")


def record(path, outer, blocks, **settings):
    """Make an input. Nothing is synced, since that is most of the time for many small files."""
    axes = [Axis("t"), *outer, *map(Axis, "yx", blocks[0].shape[-2:])]
    with (
        mock.patch.multiple(system, sync=lambda _: None, sync_folder=lambda _: None),
        Writer(path, axes, "uint16", Settings(backend="cpu", **settings)) as writer,
    ):
        for block in blocks:
            writer.append(block)
        writer.skip()


def startup(folder):
    """Whole processes, best of three, with Python's bytecode cached as after any first run."""
    wells = [f"{row}{column + 1}" for row in "ABCDEFGHIJKLMNOP" for column in range(24)]
    record(folder / "small.zarr", [], [poisson(3, 31, 33)])
    record(folder / "plate.zarr", [Axis("p", wells=sorted(wells * 9))], [poisson(3456, 8, 8)])
    record(folder / "million.zarr", [], [poisson(1000, 8, 8)] * 1000)
    push(folder / "store", folder / "small.zarr")
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    if sys.dont_write_bytecode:
        environment.setdefault("PYTHONPYCACHEPREFIX", str(folder / "bytecode"))

    def run(arguments):
        command = [sys.executable, *arguments]
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)

    def best(*arguments):
        return min(seconds(run, arguments) for _ in range(3))

    def of_command(line):
        return best("-m", "napari_chucky", *line.split())

    quick = {
        "import napari_chucky": best("-c", "import napari_chucky"),
        "--help": of_command("--help"),
        "info": of_command("info small.zarr"),
        "info, 384×9 plate": of_command("info plate.zarr"),
        "info, a million frames": of_command("info million.zarr"),
    }
    goal = f"under {START_SECONDS} s"
    others = [
        "plan demo",
        "doctor",
        "verify small.zarr",
        "archive ls store",
        "cd-values decode 268651725",
    ]
    return [
        *(Row(what, f"{s:.2f} s", goal, s < START_SECONDS) for what, s in quick.items()),
        *(Row(line, f"{of_command(line):.2f} s") for line in others),
    ]


def pixels(folder):
    """Sixteen frames of 1203×1531 uint16."""
    shape, rows = (16, 1203, 1531), []
    frame = poisson(*shape[1:])
    camera = np.stack([np.roll(frame, 7 * n, 1) for n in range(shape[0])])
    stacks = {
        "shot noise": camera,
        "dark": np.zeros(shape, "uint16"),
        "saturated": np.full(shape, 65535, "uint16"),
        "pure noise": np.random.default_rng(0).integers(0, 1 << 16, shape, "uint16"),
    }

    def add(what, function, *arguments, **options):
        rate = camera.nbytes / seconds(function, *arguments, **options)
        rows.append(Row(what, f"{rate / 1e6:.0f} MB/s"))

    tifffile.imwrite(folder / "warm.tif", camera[0])
    for name in ("warm.zarr", "warm.h5", "warm.ome.tif"):
        convert(convert(folder / "warm.tif", folder / name).path, folder / f"{name}.zarr", CPU)
    for name, stack in stacks.items():
        tifffile.imwrite(source := folder / f"{name}.tif", stack)
        add(f"convert TIFF to Zarr, {name}", convert, source, folder / f"{name}.zarr", CPU)
        add(f"verify, {name}", verify, folder / f"{name}.zarr")
    tifffile.imwrite(folder / "lzw.tif", camera, compression="lzw")
    zarr.create_array(folder / "v2.zarr", data=camera, chunks=(1, 256, 256), zarr_format=2)
    for what, source, target in [
        ("LZW TIFF to Zarr", "lzw.tif", "a.zarr"),
        ("Zarr to Zarr", "a.zarr", "b.zarr"),
        ("Zarr v2 to Zarr", "v2.zarr", "d.zarr"),
        ("Zarr to OME-TIFF", "a.zarr", "a.ome.tif"),
        ("Zarr to HDF5", "a.zarr", "a.h5"),
        ("HDF5 to Zarr", "a.h5", "c.zarr"),
    ]:
        add(f"convert {what}", convert, folder / source, folder / target)
    return rows


def _tiff_pages(path, count):
    tifffile.imwrite(path, poisson(count, 31, 33), compression="zlib")


def _tiff_files(path, count):
    path.mkdir()
    for number, frame in enumerate(poisson(count, 31, 33)):
        tifffile.imwrite(path / f"{number}.tif", frame)


def _shards(path, count):
    record(path, [], [poisson(count, 31, 33)], chunks={"t": 1}, chunks_per_shard={"t": 1})


def _positions(path, count):
    record(path, [Axis("p", count)], [poisson(count, 31, 33)])


def _convert(path, turn):
    convert(path, f"{path}.{turn}.zarr", CPU)


def _verify(path, _):
    verify(path)


def _push(path, turn):
    push(f"{path}.{turn}.store", path)


def _pull(path, turn):
    pull(f"{path}.0.store", path.name, f"{path}.{turn}.pulled")


def _report(path, _):
    dedup_report([path])


SCALED = {
    "TIFF pages": (_tiff_pages, 1500, {"convert": _convert}),
    "files": (
        _tiff_files,
        150,
        {
            "convert": _convert,
            "archive push": _push,
            "archive pull": _pull,
            "dedup-report": _report,
        },
    ),
    "shards": (_shards, 100, {"verify": _verify}),
    "positions": (_positions, 20, {"verify": _verify, "convert": _convert}),
}


def _measured(function, path, turn):
    """Seconds, and the peak of resident memory in MB."""
    with resident_bytes() as sizes:
        taken = seconds(function, path, turn)
    return taken, max(sizes) / 1e6


def _scale(folder, things):
    _, count, functions = SCALED[things]
    rows = []
    for name, function in functions.items():
        function(folder / "warm", 0)
        turns, start = [], perf_counter()
        while len(turns) < 3 and perf_counter() - start < 1:
            turns.append([_measured(function, folder / size, len(turns)) for size in ("1", "10")])
        small, large = np.min(turns, axis=0).tolist()
        times, more = large[0] / small[0], turns[0][1][1] - turns[0][0][1]
        rows.append(
            Row(
                f"{name}, {count:,} and {10 * count:,} {things}",
                f"{times:.1f}× the time ({large[0]:.2f} s), {more:+.0f} MB",
                f"{TIMES}×, +{SAME_MEMORY_MB} MB",
                times <= TIMES and more <= SAME_MEMORY_MB,
            )
        )
    return rows


def scaling(folder):
    """Ten times the input. Each kind has a new process, whose memory its making has not touched."""
    rows = []
    for things, (make, count, _) in SCALED.items():
        (inputs := folder / things).mkdir()
        for name, size in {"warm": 5, "1": count, "10": 10 * count}.items():
            make(inputs / name, size)
        os.sync()
        rows += in_new_process(_scale, inputs, things)
    return rows


def archiving(folder):
    return archive.speed(folder, gb=0.25)


def commands(_, folder):
    for measure in (startup, pixels, scaling, archiving):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            yield from measure(Path(scratch).absolute())
