"""The races against other writers: what is written, and the goal of each."""

import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from contenders import DISTINCT_FRAMES, Task, converted, make_frames
from racing import OURS, race

sys.path.append(str(Path(__file__).parents[1] / "tests"))

CODECS = ("none", "blosc-lz4", "blosc-zstd")
OF_DISK = 0.85
CAMERA = Task((2048, 2048), (1, 512, 512), 192)
WORKLOADS = {
    "camera": CAMERA,
    "deep": Task((2048, 2304), (8, 128, 128), 192),
    "cubes": Task((2048, 2048), (64, 64, 64), 192),
    "small": Task((128, 128), (16, 128, 128), 32768, shard_steps=4096),
}
MEMORY_GOALS = {"camera": 1 / 3, "deep": 1 / 3, "cubes": 1 / 2}
SHAPES = {
    "uint8": replace(CAMERA, dtype="uint8", count=320),
    "float32": replace(CAMERA, dtype="float32", count=96),
    "RGB": Task((1080, 1920), (1, 540, 480), 192, dtype="uint8", rgb=True),
    "interleaved channels": replace(CAMERA, between={"z": (32, 8), "c": (2, 1)}, shard_steps=1),
    "z-pyramid": replace(CAMERA, between={"z": (64, 16)}, shard_steps=1, levels=3),
    "96 positions": Task((1024, 1024), (1, 512, 512), 576, between={"p": (96, 1)}),
    "odd size": Task((1999, 1777), (1, 500, 448), 192),
}
SCENES = {
    "dark": lambda frames, rng: rng.integers(98, 103, frames.shape, frames.dtype),
    "saturated": lambda frames, rng: np.where(frames > np.median(frames[0]), 4095, frames),
    "noise": lambda frames, rng: rng.integers(0, 1 << 16, frames.shape, frames.dtype),
}


def speed_row(case, figures, goal):
    ours = figures[OURS]
    name = fastest_peer(figures)
    times = ours.gigabytes_per_second / figures[name].gigabytes_per_second
    figure = f"{times:.1f}× {name}: {ours.gigabytes_per_second:.2f} GB/s"
    if ours.ratio:
        figure += (
            f", {ours.of_disk:.2f} of disk, ratio {ours.ratio:.2f} to {figures[name].ratio:.2f}"
        )
    return case, figure, f"{goal}×", times >= goal or ours.of_disk >= OF_DISK


def share_row(case, figures, field, unit, goal, peer=None):
    peer = peer or fastest_peer(figures)
    ours, theirs = (getattr(figures[name], field) for name in (OURS, peer))
    digits = 0 if unit == "MB" else 2
    figure = f"{ours / theirs:.2f} of {peer}: {ours:.{digits}f} {unit}"
    return case, figure, f"{goal:.2f}", ours <= goal * theirs


def fastest_peer(figures):
    return max(set(figures) - {OURS}, key=lambda name: figures[name].gigabytes_per_second)


def workloads(options, folder):
    for (name, base), codec, levels in product(WORKLOADS.items(), CODECS, (1, 3)):
        case = f"{name}, {codec}, {levels} level{'s' * (levels > 1)}"
        # acquire-zarr makes no pyramid of frames that fit one chunk.
        if options.only not in case or (levels > 1 and base.frame == base.chunk[1:]):
            continue
        task, frames = (
            replace(base, codec=codec, levels=levels),
            make_frames(base.frame, options.image),
        )
        figures = race(task, frames, folder, options, read=levels == 1)
        yield speed_row(case, figures, 2 if levels == 1 else 3)
        if levels == 1:
            yield share_row("  CPU", figures, "cpu_seconds_per_gigabyte", "s/GB", 1 / 2)
            if name in MEMORY_GOALS:
                yield share_row(
                    "  peak memory", figures, "peak_megabytes", "MB", MEMORY_GOALS[name]
                )
            yield share_row("  reading it", figures, "read_seconds", "s", 1, "acquire-zarr")


def shapes(options, folder):
    for case, task in SHAPES.items():
        if options.only in case:
            frames = converted(make_frames(task.frame, options.image), task.dtype)
            if task.rgb:
                turns = (np.arange(DISTINCT_FRAMES)[:, None] + range(3)) % DISTINCT_FRAMES
                frames = np.moveaxis(frames[turns], 1, -1).copy()
            yield speed_row(case, race(task, frames, folder, options), 2)


def scenes(options, folder):
    for case, change in SCENES.items():
        if options.only in case:
            frames = change(make_frames(CAMERA.frame, options.image), np.random.default_rng(0))
            yield speed_row(case, race(CAMERA, frames, folder, options), 2)


def bucket(options, folder):
    from s3_server import BUCKET, serving, use

    # acquire-zarr 0.10 crashes on S3 when a shard has several chunks.
    task = Task(CAMERA.frame, (1, *CAMERA.frame), 96, shard_steps=1)
    with serving() as client:
        use(client.meta.endpoint_url)
        frames = make_frames(task.frame, options.image)
        yield speed_row("S3 on loopback", race(task, frames, folder, options, bucket=BUCKET), 2)
