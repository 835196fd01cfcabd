"""Time writers on the same frames, chunks and disk.

Each run is a new process that warms up, is timed from opening the store until its bytes are
synced, and then reads its last frame back. The writers take turns, and the median run counts.
"""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from statistics import median
from time import perf_counter, process_time
from typing import NamedTuple

import contenders
import numpy as np
from measuring import in_new_process, resident_bytes

from napari_chucky._writer.buffers import aligned
from napari_chucky._writer.sinks.system import open_for_writing
from napari_chucky._writer.sizes import PAGE_BYTES

WARM_BYTES = 3 << 30
OURS = "napari-chucky"
WRITERS = {
    OURS: contenders.chucky,
    "acquire-zarr": contenders.acquire_zarr,
    "tensorstore": contenders.tensorstore,
}


class Figures(NamedTuple):
    gigabytes_per_second: float
    cpu_seconds_per_gigabyte: float
    peak_megabytes: float
    """Without the frames that are handed in."""
    ratio: float
    """At full resolution."""
    of_disk: float
    """The rate at which bytes were stored, over that of bare unbuffered writes just after."""
    read_seconds: float
    """For tensorstore to read a third of the full resolution back, if that was asked for."""


def bare_disk_seconds(file, size):
    block = aligned(8 << 20).data
    block[:] = os.urandom(len(block))
    offsets = range(0, size, len(block))
    file.touch()
    start, fd = perf_counter(), open_for_writing(file, unbuffered=True)
    os.ftruncate(fd, offsets[-1] + len(block))
    with ThreadPoolExecutor(8) as threads:
        written = sum(threads.map(lambda offset: os.pwrite(fd, block, offset), offsets))
    os.fsync(fd)
    seconds = perf_counter() - start
    os.close(fd)
    file.unlink()
    return seconds * size / written


def opened(store, task):
    """The full resolution of the last position, by a reader that none of the writers made."""
    import tensorstore

    key = f"{task.axes['p'][0] - 1}/0/" if "p" in task.axes else "0/"
    place = {"driver": "file", "path": f"{store}/{key}"}
    if str(store).startswith("s3://"):  # it would not look for the endpoint in the environment
        bucket, path = store.removeprefix("s3://").split("/", 1)
        place = {"driver": "s3", "bucket": bucket, "path": f"{path}/{key}"}
        place |= {"endpoint": os.environ["AWS_ENDPOINT_URL"], "aws_region": "us-east-1"}
        place |= {"aws_credentials": {"type": "environment"}}
    return tensorstore.open({"driver": "zarr3", "kvstore": place}).result()


def read_seconds(array, task):
    """The better of two passes, so that each writer's files are in the page cache."""
    step, passes = max(task.chunk[0], task.count // 48), []
    for _ in range(2):
        start = perf_counter()
        for at in range(0, task.count // 3, step):
            array[at : at + step].read().result()
        passes.append(perf_counter() - start)
    return min(passes)


def run(name, task, folder, read, bucket, fresh_memory):
    frames = np.load(folder / "frames.npy")
    stores = [f"s3://{bucket}/{os.getpid()}-{i}" if bucket else folder / f"{i}" for i in range(2)]
    WRITERS[name](stores[0], frames, replace(task, count=task.chunk[0] * task.step_frames))
    os.sync()
    if not fresh_memory:  # a virtual machine's first touch is slow, which costs the peers most
        aligned(WARM_BYTES)[::PAGE_BYTES] = 1
    with resident_bytes() as sizes:
        wall, cpu = perf_counter(), process_time()
        WRITERS[name](stores[1], frames, task)
        os.sync()
        wall, cpu = perf_counter() - wall, process_time() - cpu
    gigabytes = task.total_bytes / 1e9
    figures = Figures(
        gigabytes / wall, cpu / gigabytes, (max(sizes) - frames.nbytes) / 1e6, 0, 0, 0
    )

    array = opened(stores[1], task)
    last = frames[(task.count - 1) % len(frames)]
    expected = np.moveaxis(last, 2, 0) if task.rgb else last
    index = tuple(size - 1 for size in array.shape[: -expected.ndim])
    np.testing.assert_array_equal(array[index].read().result(), expected)
    if bucket:
        return figures
    assert (stores[1] / str(task.levels - 1)).exists(), f"{name} left out a level"
    full = sum(map(contenders.stored_bytes, stores[1].glob("*/0" if "p" in task.axes else "0")))
    figures = figures._replace(
        ratio=task.total_bytes / full, read_seconds=read and read_seconds(array, task)
    )
    size = contenders.stored_bytes(stores[1])
    for store in stores:
        shutil.rmtree(store)
    os.sync()
    return figures._replace(
        of_disk=name == OURS and bare_disk_seconds(folder / "bare", size) / wall
    )


def race(task, frames, folder, options, read=False, bucket=None):
    """Each writer's figures. tensorstore is given only a plain t, y, x level in a folder."""
    plain = task.levels == 1 and not (task.between or task.rgb or bucket)
    results = {name: [] for name in WRITERS if plain or name != "tensorstore"}
    np.save(folder / "frames.npy", frames)
    for _, name in product(range(options.runs), results):
        results[name].append(
            in_new_process(run, name, task, folder, read, bucket, options.fresh_memory)
        )
    return {name: Figures(*map(median, zip(*rows, strict=True))) for name, rows in results.items()}
