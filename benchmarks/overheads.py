"""What the writer costs apart from its pixels: per frame, per file, to start, and on one thread."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections import Counter
from dataclasses import replace
from statistics import median
from time import clock_gettime, perf_counter, pthread_getcpuclockid, thread_time

import contenders
from contenders import Task, make_frames, open_chucky, stream_of
from measuring import in_new_process, resident_bytes
from writers import CAMERA, WORKLOADS

from napari_chucky import Writer
from napari_chucky._writer import budget
from napari_chucky._writer.workers import THREAD_PREFIX

CORES = 16
WITHOUT_THE_GIL = r"\[kernel|\[JIT|libc\.|libcrc32c|_cffi\.|_block\."  # the last two: zstd, LZ4
SMALL = Task((128, 128), (1, 128, 128), 0)
GROWTH = {
    "frames": lambda n: replace(SMALL, chunk=(16, 128, 128), shard_steps=4096, count=16384 * n),
    "positions, one visit each": lambda n: replace(
        SMALL, between={"p": (250 * n, 1)}, count=250 * n
    ),
    "positions, four visits": lambda n: replace(SMALL, between={"p": (250 * n, 1)}, count=1000 * n),
    "shards": lambda n: replace(SMALL, shard_steps=4, count=1000 * n),
}


def overheads(options, folder):
    rate = median(tiny_frames(folder / "tiny") for _ in range(3))
    yield "8×8 frames, one append each", f"{rate:,.0f} frames/s", "100,000", rate >= 100_000

    for what, task_of in GROWTH.items():
        (time, memory), (time_10, memory_10) = (
            in_new_process(seconds_and_bytes, task_of(n), folder / what) for n in (1, 10)
        )
        figure = f"{time_10 / time:.1f}× the time, in {memory_10 / memory:.2f}× the memory"
        yield (
            f"Ten times the {what}",
            figure,
            "10×, 1.1×",
            time_10 <= 10 * time and memory_10 < 1.1 * memory,
        )

    cache = folder / "kernels"
    for case in ("after installing", "later"):
        opening, first = map(float, first_frame(folder / "first", cache).split())
        figure = f"{opening:.2f} s to open, then {1000 * first:.0f} ms"
        yield f"A new process's first frame, {case}", figure, "0.3 s", opening + first < 0.3

    frames = make_frames(CAMERA.frame, options.image)
    alone, beside = (beside_python(frames, folder / "busy", busy) for busy in (False, True))
    yield "Beside a busy Python thread", f"{beside:.2f} GB/s, and {alone:.2f} without", "", None
    if not shutil.which("perf"):
        yield "Serial share", "not measured: it needs Linux's perf", "", None
        return
    for name, task in WORKLOADS.items():
        yield serial_row(name, in_new_process(serial_share, task, options.image, folder / name))


def tiny_frames(path, count=500_000):
    frames = list(make_frames((8, 8)))
    start = perf_counter()
    with Writer(path, overwrite=True) as writer:
        for frame in stream_of(frames, replace(SMALL, count=count)):
            writer.append(frame)
    return count / (perf_counter() - start)


def seconds_and_bytes(task, path):
    frames = make_frames(task.frame)
    contenders.chucky(path, frames, replace(task, count=1))
    shutil.rmtree(path)
    with resident_bytes() as sizes:
        start = perf_counter()
        contenders.chucky(path, frames, task)
        seconds = perf_counter() - start
    shutil.rmtree(path)
    return seconds, max(sizes)


def first_frame(path, cache):
    script = """if True:
        import sys, time, numpy
        from napari_chucky import Axis, Writer
        axes, start = [Axis("t"), Axis("y", 2048), Axis("x", 2048)], time.perf_counter()
        with Writer(sys.argv[1], axes, "uint16", overwrite=True) as writer:
            opened = time.perf_counter()
            writer.append(numpy.ones((2048, 2048), "uint16"))
            print(opened - start, time.perf_counter() - opened)
    """
    variables = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    return subprocess.check_output([sys.executable, "-c", script, path], env=variables)


def beside_python(frames, path, busy):
    done, task = threading.Event(), replace(CAMERA, count=96)

    def spin():
        while busy and not done.is_set():
            sum(range(1000))

    with open_chucky(path, task) as writer:
        threading.Thread(target=spin).start()
        start = perf_counter()
        try:
            for frame in stream_of(frames, task):
                writer.append(frame)
            writer.flush()
        finally:
            done.set()
        rate = task.total_bytes / (perf_counter() - start) / 1e9
    shutil.rmtree(path)
    return rate


def serial_share(task, image, path):
    """Plan as for `CORES`, and return the share of the CPU time that each serial thing takes."""
    budget.usable_cores = lambda: CORES
    frames, task = make_frames(task.frame, image), replace(task, count=4 * task.count)
    samples = path.with_suffix(".perf")
    with open_chucky(path, task) as writer:
        command = ["perf", "record", "--quiet", f"--pid={os.getpid()}", f"--output={samples}"]
        with subprocess.Popen(command) as perf:
            seconds = Counter(caller=-thread_time())
            for frame in stream_of(frames, task):
                writer.append(frame)
            writer.flush()
            seconds["caller"] += thread_time()
            for thread in threading.enumerate():
                if (name := thread.name.removeprefix(THREAD_PREFIX)) != thread.name:
                    seconds[name] += clock_gettime(pthread_getcpuclockid(thread.ident))
            perf.send_signal(signal.SIGINT)
    shutil.rmtree(path)
    command = ["perf", "report", "--quiet", "--stdio", "--sort=dso", f"--input={samples}"]
    libraries = re.findall(r"([\d.]+)% +(\S+)", subprocess.check_output(command, text=True))
    held = sum(float(share) for share, name in libraries if not re.match(WITHOUT_THE_GIL, name))
    shares = {name: seconds[name] / seconds.total() for name in ("caller", "dispatch", "pack")}
    return shares | {"GIL": held / 100}


def serial_row(name, shares):
    figure = ", ".join(f"{part} {share:.1%}" for part, share in shares.items())
    return f"Serial share, {name}", figure, f"{1 / CORES:.1%}", max(shares.values()) <= 1 / CORES
