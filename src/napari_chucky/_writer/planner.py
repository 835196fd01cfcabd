"""`plan`: from axes and settings to a `Layout`. It allocates and writes nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod
from operator import mul
from typing import Literal

import numpy as np
import psutil
from numpy.typing import DTypeLike

from napari_chucky._writer import chunking
from napari_chucky._writer.arguments import (
    check_channel_count,
    checked_axes,
    checked_dtype,
    checked_settings,
)
from napari_chucky._writer.axes import KINDS, Axis
from napari_chucky._writer.backend_rates import load_rates
from napari_chucky._writer.budget import cpu_appetite, cpu_budget
from napari_chucky._writer.cuda import device_faults, why_no_gpu
from napari_chucky._writer.gpu_budget import get_gpu_appetite, gpu_budget
from napari_chucky._writer.layout import Layout, Level
from napari_chucky._writer.settings import MAX_CHUNK_BYTES, Settings
from napari_chucky._writer.sizes import ceil_div, format_bytes
from napari_chucky._writer.tiers import UNBOUNDED, Appetite, Tier, cut

MAX_CHUNKS_PER_SHARD = 1 << 20
MAX_CHUNKS_PER_FRAME = 1 << 20


class NeedsMemory(ValueError):
    least_bytes: int


def plan(axes: Sequence[Axis], dtype: DTypeLike, settings: Settings | None = None) -> Layout:
    """For a folder, on the back end that a recording would try first."""
    return plan_and_reason(axes, dtype, checked_settings(settings))[0]


def plan_and_reason(
    axes: Sequence[Axis], dtype: DTypeLike, settings: Settings
) -> tuple[Layout, str | None]:
    """The layout, and why it is not the GPU's. A card that is present is assumed to work."""
    if settings.backend == "gpu":
        return plan_on("gpu", axes, dtype, settings), None
    why = "backend is 'cpu'" if settings.backend == "cpu" else why_no_gpu()
    if why is None and device_faults:
        why = f"earlier in this process, {device_faults[0]}"
    if why is None and (rates := load_rates(settings)) and rates.cpu > rates.gpu:
        why = rates.describe(settings)
    if why is None:
        try:
            return plan_on("gpu", axes, dtype, settings), None
        except ValueError as error:  # what is too much for the GPU goes to the CPU
            why = str(error).rstrip(".")
    return plan_on("cpu", axes, dtype, settings), why


def plan_on(
    backend: Literal["cpu", "gpu"],
    axes: Sequence[Axis],
    dtype: DTypeLike,
    settings: Settings,
    to_read: bool = False,
) -> Layout:
    """The stored arrays are the same for both back ends. Only the buffers and blocks differ.

    A layout `to_read` a store need not fit this computer's memory.
    """
    pixel = checked_dtype(dtype)
    arriving = checked_axes(axes, pixel, settings)
    if not to_read:
        check_channel_count(arriving)
    stored_axes = _stored_axes(arriving, settings)
    chunks = chunking.plan_chunks(arriving, pixel.itemsize, settings)
    levels, uncut = list[Level](), list[Tier]()
    for factors in chunking.plan_factors(arriving, chunks, settings):
        level = _level(arriving, pixel.itemsize, settings, chunks, factors)
        _check_limits(arriving, pixel.itemsize, level)
        before = levels[-1].factors if levels else factors
        halved = tuple(now > then for now, then in zip(factors, before, strict=True))
        uncut += _tiers(arriving, pixel, settings, level, len(levels), halved, uncut)
        levels.append(level)

    order = [arriving.index(axis) for axis in stored_axes]
    stored_levels = tuple(
        Level(*(tuple(values[i] for i in order) for values in vars(level).values()))
        for level in levels
    )
    limit = min(settings.memory_bytes or UNBOUNDED, psutil.virtual_memory().total // 2)
    full, budget_of = (
        (get_gpu_appetite(pixel.itemsize), gpu_budget)
        if backend == "gpu"
        else (cpu_appetite(), cpu_budget)
    )
    for appetite, lean in _appetites(full):
        tiers = _cut_tiers(uncut, appetite)
        budget = budget_of(tiers, appetite, lean)
        if to_read or budget.host_bytes <= limit:
            return Layout(arriving, stored_axes, pixel, settings, stored_levels, tiers, budget)
    chosen = limit == settings.memory_bytes
    error = NeedsMemory(
        f"This recording needs at least {format_bytes(budget.host_bytes)} of memory, but "
        f"{'memory_bytes' if chosen else 'half of all memory'} is {format_bytes(limit)}. "
        f"{'Raise memory_bytes, or use' if chosen else 'Use'} smaller frames, or chunks "
        "that span fewer frames."
    )
    error.least_bytes = budget.host_bytes
    raise error


def _stored_axes(axes: Sequence[Axis], settings: Settings) -> tuple[Axis, ...]:
    if (order := settings.order) is not None:
        return tuple(
            sorted(axes, key=lambda a: -1 if a.kind == "position" else order.index(a.name))
        )
    image = chunking.image_axes(axes)

    def rank(i: int) -> tuple[bool, int, int]:
        """OME-Zarr order, with an image's axes last even where their names mean nothing."""
        axis = axes[i]
        last = i in image and axis.kind in ("space", "other")
        return last, KINDS.index(axis.kind), {"y": 1, "x": 2}.get(axis.name.lower(), 0)

    return tuple(axes[i] for i in sorted(range(len(axes)), key=rank))


def _level(
    axes: Sequence[Axis],
    item_bytes: int,
    settings: Settings,
    full_chunks: Sequence[int],
    factors: tuple[int, ...],
) -> Level:
    """A level with its axes still in arrival order."""
    shape = tuple(a.size and ceil_div(a.size, f) for a, f in zip(axes, factors, strict=True))
    chunks = tuple(min(chunk, n or chunk) for chunk, n in zip(full_chunks, shape, strict=True))
    shards = chunking.plan_shards(axes, shape, chunks, item_bytes, settings)
    return Level(shape, chunks, shards, factors)


def _check_limits(axes: Sequence[Axis], item_bytes: int, level: Level) -> None:
    if (chunk_bytes := prod(level.chunks) * item_bytes) > MAX_CHUNK_BYTES:
        raise ValueError(
            f"A chunk would be {format_bytes(chunk_bytes)}, and the limit is 1 GiB. "
            "Make chunks smaller."
        )
    frame = slice(chunking.frame_axis(axes), None)
    sizes = [n or 1 for n in level.shape]
    if (tiles := prod(map(ceil_div, sizes[frame], level.chunks[frame]))) > MAX_CHUNKS_PER_FRAME:
        raise ValueError(
            f"A frame would span {tiles:,} chunks, and the limit is {MAX_CHUNKS_PER_FRAME:,}. "
            "Make chunks larger."
        )
    if (count := prod(level.chunks_per_shard)) > MAX_CHUNKS_PER_SHARD:
        raise ValueError(
            f"A shard would hold {count:,} chunks, and the limit is {MAX_CHUNKS_PER_SHARD:,}. "
            "Lower chunks_per_shard."
        )
    if (shard_bytes := prod(map(mul, level.chunks, level.chunks_per_shard)) * item_bytes) > 1 << 40:
        raise ValueError(
            f"A shard would be {format_bytes(shard_bytes)}, and the limit is 1 TiB. "
            "Lower chunks_per_shard."
        )


def _tiers(
    axes: Sequence[Axis],
    dtype: np.dtype[np.generic],
    settings: Settings,
    level: Level,
    number: int,
    halved: tuple[bool, ...],
    before: Sequence[Tier],
) -> list[Tier]:
    """The tier that stores `level`, after one more if time has a reducer of its own."""
    frame_axis = chunking.frame_axis(axes)
    lone = frame_axis == 0
    tier = Tier(
        index=len(before),
        level=number,
        dtype=dtype,
        settings=settings,
        shape=(1,) * lone + tuple(n or UNBOUNDED for n in level.shape),
        chunks=(1,) * lone + level.chunks,
        chunks_per_shard=(1,) * lone + level.chunks_per_shard,
        frame_axis=frame_axis + lone,
        halved=(False,) * lone + halved,
        reducer=settings.reducer,
    )
    timelike = [a.kind == "time" or (a.size is None and a.kind != "space") for a in axes]
    in_time = (False,) * lone + tuple(h and t for h, t in zip(halved, timelike, strict=True))
    if not any(in_time) or settings.time_reducer == settings.reducer:
        return [tier]
    sizes = zip(in_time, before[-1].shape, tier.shape, strict=True)
    in_space = replace(
        tier,
        level=None,
        shape=tuple(whole if timed else half for timed, whole, half in sizes),
        chunks=(1,) * tier.frame_axis + tier.chunks[tier.frame_axis :],
        halved=tuple(h and not t for h, t in zip(tier.halved, in_time, strict=True)),
    )
    return [
        in_space,
        replace(tier, index=tier.index + 1, halved=in_time, reducer=settings.time_reducer),
    ]


def _appetites(full: Appetite) -> Iterator[tuple[Appetite, bool]]:
    """Ever smaller batches, and then single buffers, until the memory is enough."""
    for lean in (False, True):
        for share in (1, 2, 4, 16, 64, 1024):
            smaller = replace(
                full,
                batch_bytes=full.batch_bytes // share,
                largest_batch_bytes=full.largest_batch_bytes // share,
                run_bytes=full.run_bytes // share,
            )
            yield smaller, lean


def _cut_tiers(uncut: Sequence[Tier], appetite: Appetite) -> tuple[Tier, ...]:
    tiers = []
    for tier, following in pairwise([*uncut, uncut[0]]):  # nothing is halved in the first
        # Coarser levels see fewer bytes, so they get smaller batches, but still of a whole write.
        batch_bytes = max(appetite.batch_bytes >> tier.index, appetite.run_bytes)
        tiers.append(cut(tier, following.halved, replace(appetite, batch_bytes=batch_bytes)))
    return tuple(tiers)
