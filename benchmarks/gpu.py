"""Time the GPU backend beside its goals, a bare upload, the CPU backend and acquire-zarr.

    pip install ".[cuda13]" --group bench
    python benchmarks/gpu.py [--image cells.tif] [--folder /fast/disk]

Frames are 2048×2304 uint16, with the default chunks. A run is timed from its first frame until all
frames are committed; acquire-zarr's includes opening and closing. The median run counts.
"""

import argparse
import os
import sys
import tempfile
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from time import perf_counter

import contenders
import numpy as np
import zarr
from contenders import Task
from measuring import Row
from racing import bare_disk_seconds

from napari_chucky import Axis, plan
from napari_chucky._writer.backends.gpu.device import allocate_pinned, get_free_bytes
from napari_chucky._writer.calibration import measure_upload
from napari_chucky._writer.doctor import doctor
from napari_chucky._writer.sinks.discard import DiscardSink

GIB = 1 << 30
CODECS = ("blosc-zstd", "blosc-lz4")
SHARD_FRAMES = 192


@dataclass(frozen=True)
class Result:
    rate: float
    """GiB/s of input."""
    ratio: float
    device_bytes: int
    slowest_stage: str

    def __str__(self):
        return f"{self.rate:.1f} GiB/s ({self.slowest_stage})"


def append_frames(writer, frames, task):
    for frame in contenders.stream_of(frames, task):
        writer.append(frame)


def reserve_frames(writer, frames, task):
    """Fill each buffer once. After that it stands for a camera's DMA, which takes no CPU time."""
    filled_addresses = set()
    for frame in contenders.stream_of(frames, task):
        with writer.reserve_frame() as pixels:
            if (address := pixels.ctypes.data) not in filled_addresses:
                filled_addresses.add(address)
                pixels[:] = frame


def time_discarded(frames, task, run_count, backend="gpu", feed=append_frames):
    results = []
    for _ in range(run_count):
        free_bytes = get_free_bytes()
        path = Path(tempfile.gettempdir()) / "discarded.zarr"
        with contenders.open_chucky(path, task, backend, DiscardSink()) as writer:
            device_bytes, start_time = free_bytes - get_free_bytes(), perf_counter()
            feed(writer, frames, task)
            writer.flush()
            rate = task.total_bytes / GIB / (perf_counter() - start_time)
        stats = writer.stats
        results.append(Result(rate, stats.compression_ratio, device_bytes, stats.slowest_stage))
    return sorted(results, key=lambda result: result.rate)[run_count // 2]


def time_on_disk(writer_name, frames, task, directory):
    """Return the GiB/s of input, and the fraction of a bare write's rate for the stored bytes."""
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        store = Path(scratch) / "run.zarr"
        if writer_name == "acquire-zarr":
            start_time = perf_counter()
            contenders.acquire_zarr(store, frames, task)
            getattr(os, "sync", lambda: None)()  # Ours syncs its own files.
            seconds = perf_counter() - start_time
        else:
            with contenders.open_chucky(store, task, writer_name) as writer:
                append_frames(writer, frames, task)
                writer.flush()
                seconds = writer.stats.seconds
        last_frame = zarr.open_array(store / "0", mode="r")[task.count - 1]
        np.testing.assert_array_equal(last_frame, frames[(task.count - 1) % len(frames)])
        stored_bytes = contenders.stored_bytes(store)
        bare_seconds = bare_disk_seconds(Path(scratch) / "bare", stored_bytes)
        return task.total_bytes / GIB / seconds, bare_seconds / seconds


def measure_discarded(frames, task, default_levels, upload_rate, run_count):
    flat = time_discarded(frames, task, run_count)
    cpu = time_discarded(frames, replace(task, count=task.count // 2), run_count, "cpu")
    speedup, relative_ratio = flat.rate / cpu.rate, flat.ratio / cpu.ratio
    yield Row("append", str(flat), "25 GiB/s", flat.rate >= 25)
    yield Row("  over the CPU backend", f"{speedup:.2f}× {cpu}", "2×", speedup >= 2)
    figure = f"{flat.ratio:.3f}, {relative_ratio:.1%} of the CPU's"
    yield Row("compression ratio", figure, "97%", relative_ratio >= 0.97)

    def compare_with_upload(name, result):
        fraction = result.rate / upload_rate
        return Row(name, f"{result}, {fraction:.0%} of the upload", "80%", fraction >= 0.8)

    reserved = time_discarded(frames, task, run_count, feed=reserve_frames)
    yield compare_with_upload("reserve_frame", reserved)
    with allocate_pinned(frames.nbytes) as memory:
        pinned_frames = memory.view(frames.dtype).reshape(frames.shape)
        pinned_frames[:] = frames
        yield compare_with_upload("pinned frames", time_discarded(pinned_frames, task, run_count))
    pyramid = time_discarded(frames, replace(task, levels=default_levels), run_count)
    extra_time = flat.rate / pyramid.rate - 1
    yield Row("default pyramid", f"{pyramid}, {extra_time:+.0%} time", "+20%", extra_time < 0.2)
    cubes = time_discarded(frames, replace(task, chunk=(64, 64, 64)), run_count)
    fraction = cubes.rate / flat.rate
    yield Row("64×64×64 chunks", f"{cubes}, {fraction:.0%} of flat", "70%", fraction >= 0.7)
    device_bytes = max(result.device_bytes for result in (flat, pyramid, cubes))
    yield Row("device memory", f"{device_bytes >> 20} MiB", "1024 MiB", device_bytes < GIB)


def measure_on_disk(frames, task, directory, run_count):
    for name in ("gpu", "cpu", *["acquire-zarr"] * bool(find_spec("acquire_zarr"))):
        runs = [time_on_disk(name, frames, task, directory) for _ in range(run_count)]
        rate, fraction = map(median, zip(*runs, strict=True))
        figure = f"{rate:.2f} GiB/s, {fraction:.2f} of the disk"
        yield Row(f"to disk, {name}", figure, *(("0.9", fraction >= 0.9) if name == "gpu" else ()))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--image", help="a TIFF; by default the demo camera")
    parser.add_argument("--folder", help="where to write; by default the temporary directory")
    parser.add_argument("--frames", type=int, default=3072, help="with the output discarded")
    parser.add_argument("--disk-frames", type=int, default=768, help="0 leaves out the disk")
    parser.add_argument("--size", type=int, nargs=2, default=(2048, 2304))
    parser.add_argument("--block-bytes", type=int, help="the Blosc block size, to tune it")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args(arguments)
    found = doctor(options.folder or tempfile.gettempdir())
    if found.self_test != "passed":
        sys.exit(f"There is no GPU to time. {found.backend_reason}")
    size = tuple(options.size)
    levels = plan([Axis("t"), *map(Axis, "yx", size)], "uint16").levels
    frames, upload_rate = contenders.make_frames(size, options.image), measure_upload() / GIB
    print(f"{found.device}, {found.driver}, nvCOMP {found.nvcomp}, {found.cpu_threads} CPU threads")
    print(f"Bare pinned upload: {upload_rate:.1f} GiB/s. The slowest stage is in parentheses.")
    for codec in CODECS:
        task = Task(size, levels[0].chunks, options.frames, SHARD_FRAMES, codec)
        task = replace(task, block_bytes=options.block_bytes)
        rows = list(measure_discarded(frames, task, len(levels), upload_rate, options.runs))
        if options.disk_frames:
            task = replace(task, count=options.disk_frames)
            rows += measure_on_disk(frames, task, options.folder, options.runs)
        print(codec)
        for name, figure, goal, is_met in rows:
            verdict = f"goal {goal}: {'met' if is_met else 'MISSED'}" if goal else ""
            print(f"  {name:24}{figure:48}{verdict}".rstrip())


if __name__ == "__main__":
    main()
