"""Time `archive push` beside a bare read, chunk and SHA-256 loop, and measure what it stores.

    python benchmarks/archive.py [--folder /fast/disk]    speed and metadata, on 1 GB
    python benchmarks/archive.py shares                   shares found in related recordings
    python benchmarks/archive.py memory --gb 5            peak memory; needs twice that on disk

The input is in the system's cache. A push is timed until its bytes are synced, the contenders take
turns, and the best run counts. Linux and macOS only.
"""

import argparse
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path
from timeit import timeit

import numpy as np
from measuring import Row, in_new_process, resident_bytes
from pyfastcdc import FastCDC

from napari_chucky import Settings, Writer
from napari_chucky._archive.listing import listing
from napari_chucky._archive.policy import COARSE_BYTES, NEVER, Thresholds
from napari_chucky._archive.pull import pull
from napari_chucky._archive.push import push
from napari_chucky._archive.report import dedup_report

FILE_BYTES = 125_000_000
RUNS = 2


def write_noise(folder, gb):
    """Nothing repeats, as in compressed frames, so every chunk is stored and indexed."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    for number in range(max(1, round(gb * 1e9 / FILE_BYTES))):
        with (folder / str(number)).open("wb") as file:
            for _ in range(25):
                file.write(rng.bit_generator.random_raw(FILE_BYTES // 25 // 8).data)
    os.sync()
    return sorted(folder.iterdir())


def bare(path):
    with path.open("rb") as file:
        for chunk in FastCDC(COARSE_BYTES).cut_stream(file):
            sha256(chunk.data).digest()


def bare_on_threads(files, threads):
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(bare, files))


def speed(folder, gb):
    files, store = write_noise(data := folder / "data", gb), folder / "store"
    steps = {
        "bare": lambda: bare_on_threads(files, 1),
        "two": lambda: bare_on_threads(files, 2),
        "coarse": lambda: push(folder / "coarse", data, sub_min_file=NEVER),
        "archive push, with fine chunks": lambda: push(store, data),
        "archive push, the same again": lambda: push(store, data),
        "archive pull": lambda: pull(store, "data", folder / "out"),
        "dedup-report": lambda: dedup_report([data]),
    }
    best = dict.fromkeys(steps, np.inf)
    for _ in range(RUNS):
        for name in ("coarse", "store", "out"):
            shutil.rmtree(folder / name, ignore_errors=True)
        os.sync()
        best = {name: min(best[name], timeit(step, number=1)) for name, step in steps.items()}
    size, found = sum(file.stat().st_size for file in files), listing(store)
    rates = {name: f"{size / time / 1e6:.0f} MB/s" for name, time in best.items()}
    (one, two, coarse, fine, *_), (with_fine, *others) = best.values(), list(steps)[3:]
    shares = f"{one / coarse:.0%} of a bare loop, {two / coarse:.0%} of two"
    index = found.metadata_bytes / found.data_bytes
    yield Row(
        "archive push, coarse", f"{rates['coarse']}, {shares}", "70% of two", two / coarse >= 0.7
    )
    yield Row(
        with_fine, f"{rates[with_fine]}, {fine / coarse:.1f}× the time", "3×", fine <= 3 * coarse
    )
    yield from (Row(name, rates[name]) for name in others)
    yield Row("archive index, over the data", f"{index:.2%}", "4%", index < 0.04)


def record(path, count, seed=0, resume=False, **settings):
    """One scene under fresh shot noise. `seed` picks the noise."""
    y, x = np.mgrid[:1024, :1024]
    scene = 120 + 100 * np.sin(y / 40) * np.sin(x / 55)
    rng = np.random.default_rng(seed)
    with Writer(path, settings=Settings(**settings), resume=resume) as writer:
        for _ in range(count):
            writer.append((100 + rng.poisson(scene)).astype("uint16"))


def shares(folder, _):
    def copied(path):
        shutil.copytree(original, path)

    def shifted(path):
        copied(path)
        for file in path.glob("*/c/**/*"):
            if file.is_file():
                file.write_bytes(b"x" * 1001 + file.read_bytes())

    def grown(path):
        copied(path)
        record(path, 25, seed=1, resume=True)

    small = {"chunks": {"t": 1, "y": 256, "x": 256}}
    apart = {"chunks_per_shard": {"t": 25, "y": 1, "x": 1}}
    cases = {
        "copied": ({}, copied),
        "shifted": ({}, shifted),
        "grown by a quarter": ({}, grown),
        "re-sharded in t": ({}, lambda path: record(path, 100, chunks_per_shard={"t": 16})),
        "re-sharded in y and x": ({}, lambda path: record(path, 100, **apart)),
        "the same, 256² chunks": (small, lambda path: record(path, 100, **small, **apart)),
        "another codec": ({}, lambda path: record(path, 100, codec="blosc-lz4")),
        "unrelated": ({}, lambda path: record(path, 100, seed=1)),
    }
    for name, (settings, make) in cases.items():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            original, other, store = (Path(scratch, part) for part in ("a", "b", "store"))
            record(original, 100, **settings)
            make(other)
            row = dedup_report([original, other], thresholds=Thresholds())["stores"][1]
            push(store, original)
            version, found = push(store, other).version, listing(store)
            yield Row(
                name,
                f"{row['shares']['coarse']:.1%} coarse, {row['shares']['fine']:.1%} fine, "
                f"{row['class']}; {version.new_bytes / version.size:.1%} new, "
                f"index {found.metadata_bytes / found.data_bytes:.2%}",
            )


def _added_mb(function, *arguments):
    with resident_bytes() as sizes:
        function(*arguments)
    return f"adds {(max(sizes) - sizes[0]) / 1e6:.0f} MB"


def memory(folder, gb):
    write_noise(data := folder / "data", gb)
    store = folder / "store"
    yield Row("dedup-report", in_new_process(_added_mb, dedup_report, [data]))
    yield Row("archive push", in_new_process(_added_mb, push, store, data))
    shutil.rmtree(data)
    yield Row("archive pull", in_new_process(_added_mb, pull, store, "data", data))


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (speed, shares, memory)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measure", nargs="?", choices=measures, default="speed")
    parser.add_argument("--gb", type=float, default=1.0)
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        for row in measures[arguments.measure](Path(scratch), arguments.gb):
            print(f"{row.what:32}{row.figure}{f' (goal: {row.goal})' if row.goal else ''}")
