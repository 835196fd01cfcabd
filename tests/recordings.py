"""Random recordings of every shape, and the check that a store holds exactly one of them."""

from dataclasses import dataclass, replace
from itertools import accumulate, cycle, pairwise, takewhile
from math import prod
from unittest.mock import patch

import numpy as np
from hypothesis import strategies as st
from oracles import DTYPES, assert_same, attributes, halve, noise, read

from napari_chucky import Axis, Settings, Writer
from napari_chucky._writer import planner
from napari_chucky._writer.settings import CODECS, REDUCERS, SHUFFLES, TIME_REDUCERS

ARRIVALS = [
    *("tyx", "tyx", "tzyx", "tczyx", "tzcyx", "zyx", "tyxc", "yx", "tx", "tabyx", "tabdefzyx"),
    *("tpcyx", "ptyx", "tzpyx", "pyx"),
]


@dataclass
class Case:
    axes: list
    dtype: str
    settings: Settings
    batch_bytes: int
    frames: int
    skipped: set
    flushes: set
    blocks: list
    seed: int


@st.composite
def cases(draw):
    names = draw(st.sampled_from(ARRIVALS))
    most = 5 if len(names) < 6 else 2
    sizes = {name: draw(st.integers(1, 70 if name in "yx" else most)) for name in names}
    grows = len(names) > 1 + ("y" in names) and draw(st.booleans())
    axes = [Axis(n, None if grows and n == names[0] else sizes[n]) for n in names]
    some = st.lists(st.sampled_from(names.replace("p", "")), unique=True, max_size=5)
    downsample = draw(st.none() | some.map(lambda ns: [n for n in ns if n != "c"] or None))
    settings = Settings(
        codec=draw(st.sampled_from(CODECS)),
        shuffle=draw(st.sampled_from(SHUFFLES)),
        block_bytes=draw(st.sampled_from([None, None, 1024, 1500])),
        chunks={
            n: draw(st.integers(4, 48) if n in "yx" else st.integers(1, 4)) for n in draw(some)
        },
        chunks_per_shard={n: draw(st.integers(1 + (n in "yx"), 4)) for n in draw(some)},
        levels=draw(st.integers(1, 4)),
        downsample=downsample,
        reducer=draw(st.sampled_from(REDUCERS)),
        time_reducer=draw(st.sampled_from(TIME_REDUCERS)),
        order=draw(st.none() | st.none() | st.permutations(names)),
        checksum=draw(st.booleans()),
    )
    # Tiny batches give small frames the cuts that large ones would have.
    batch_bytes = draw(st.sampled_from([1 << 10, 16 << 10, 1 << 20]))
    outer = names[: names.index("y")] if "y" in names else names[:-1] if grows else ""
    frames = draw(st.integers(1, prod(sizes[n] for n in outer) * (3 if grows else 1)))
    numbers = st.sets(st.integers(0, frames - 1), max_size=4)
    dtype = draw(st.sampled_from([*DTYPES, "uint16", "bool"]))
    skipped, flushes, seed = draw(numbers), draw(numbers), draw(st.integers(0, 9))
    blocks = draw(st.lists(st.integers(1, 9), min_size=1, max_size=3))
    return Case(axes, dtype, settings, batch_bytes, frames, skipped, flushes, blocks, seed)


def small_batches(batch_bytes):
    sizes = {"batch_bytes": batch_bytes, "largest_batch_bytes": 4 * batch_bytes}
    cpu, gpu = (
        replace(appetite, **sizes, run_bytes=batch_bytes // 2)
        for appetite in (planner.cpu_appetite(), planner.get_gpu_appetite(2))
    )
    return patch.multiple(planner, cpu_appetite=lambda: cpu, get_gpu_appetite=lambda _: gpu)


def record_and_check(path, case):
    """Record `case`, checking the store at each flush and every level after the close."""
    with small_batches(case.batch_bytes):
        writer = Writer(path, case.axes, case.dtype, case.settings, overwrite=True)
    with writer:
        layout = writer.layout
        frames = noise((case.frames, *layout.frame_shape), case.dtype, case.seed)
        if case.seed % 2 and frames.dtype.kind in "iu":
            frames %= 5  # compressible
        present = np.array([i not in case.skipped for i in range(case.frames)])
        cuts = {0, case.frames, *case.skipped, *(i + 1 for i in case.skipped | case.flushes)}
        cuts |= set(takewhile(case.frames.__gt__, accumulate(cycle(case.blocks))))
        for start, stop in pairwise(sorted(cuts)):
            block = frames[start] if stop == start + 1 else frames[start:stop]
            writer.append(block) if present[start] else writer.skip()
            if stop - 1 in case.flushes:
                writer.flush()
                check(path, layout, frames[:stop], present[:stop], levels=1)
    check(path, layout, frames, present)


def check(path, layout, frames, present=None, levels=None):
    """The store holds `frames`, and the pyramid that NumPy makes of them."""
    present = np.ones(len(frames), bool) if present is None else present
    outer = [axis.size for axis in layout.axes[: len(layout.axes) - len(layout.frame_shape)]]
    padding = -len(frames) % prod(outer[1:])
    shape = (-1, *outer[1:], *layout.frame_shape) if outer else layout.frame_shape
    present = np.broadcast_to(present.reshape(-1, *[1] * len(layout.frame_shape)), frames.shape)
    order = [layout.axes.index(axis) for axis in layout.stored_axes]
    pixels, present = (
        np.concatenate([a, np.zeros((padding, *a.shape[1:]), a.dtype)])
        .reshape(shape)
        .transpose(order)
        for a in (np.where(present, frames, frames.dtype.type(0)), present)
    )
    assert read_level(path, 0, pixels).tobytes() == pixels.tobytes()
    settings = layout.settings
    for number, (finer, level) in enumerate(pairwise(layout.levels[:levels]), 1):
        halved = {i for i, f in enumerate(level.factors) if f > finer.factors[i]}
        in_time = {i for i in halved if layout.stored_axes[i].name == "t"}
        if settings.reducer == settings.time_reducer:
            in_time = set()
        pixels, present = halve(pixels, halved - in_time, settings.reducer, present)
        if in_time:
            pixels, present = halve(pixels, in_time, settings.time_reducer, present)
        stored = read_level(path, number, pixels)
        assert_same(stored, pixels)
        pixels = stored


def read_level(path, level, like):
    """With positions, they are stacked, and padded where one has not yet come round."""
    if (images := attributes(path)["napari_chucky"].get("images")) is None:
        return read(path, level)
    stacked = np.zeros_like(like, order="C")
    for target, image in zip(stacked, images, strict=False):
        pixels = read(path, f"{image}/{level}")
        assert np.count_nonzero(np.not_equal(pixels.shape, target.shape)) <= 1
        target[*map(slice, pixels.shape)] = pixels
    return stacked
