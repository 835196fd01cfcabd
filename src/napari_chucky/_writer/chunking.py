"""The default chunks, shards and pyramid levels. Axes are in arrival order throughout."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod, sqrt

from napari_chucky._writer.axes import Axis, micrometers
from napari_chucky._writer.layout import COMMIT_SECONDS
from napari_chucky._writer.settings import MAX_LEVELS, Settings
from napari_chucky._writer.sizes import ceil_div, round_up
from napari_chucky._writer.tiers import UNBOUNDED

TILE_EDGE = 512  # about what a viewer fetches at once
SMALLEST_CHUNK_BYTES = 64 << 10
CHUNK_BYTES = 512 << 10
SHARD_BYTES = 2 << 30  # hundreds of files for a terabyte
SHARD_CHUNKS = 8192  # readers fetch the whole index, 16 bytes a chunk, before any chunk

MANY_POSITIONS = 8


def image_axes(axes: Sequence[Axis]) -> list[int]:
    """The two axes of the picture: y and x, else the last two in space, else the last two."""
    named = [i for i, axis in enumerate(axes) if axis.name.lower() in ("y", "x")]
    spatial = [i for i, axis in enumerate(axes) if axis.kind == "space"]
    for found in (named, spatial):
        if len(found) >= 2:
            return found[-2:]
    return [i for i, a in enumerate(axes) if a.size and a.kind not in ("time", "position")][-2:]


def frame_axis(axes: Sequence[Axis]) -> int:
    """Where a frame begins: at the picture, but never at an axis that grows."""
    return max(min(image_axes(axes), default=len(axes)), int(axes[0].size is None))


def revisited_positions(axes: Sequence[Axis]) -> int:
    """How many stage positions are in progress at once."""
    return next((axis.size or 1 for axis in axes[1:] if axis.kind == "position"), 1)


def plan_chunks(axes: Sequence[Axis], item_bytes: int, settings: Settings) -> list[int]:
    sizes = [axis.size or UNBOUNDED for axis in axes]
    image, first = image_axes(axes), frame_axis(axes)
    chunks = [min(settings.chunks.get(a.name, 1), n) for a, n in zip(axes, sizes, strict=True)]
    free = [i for i, axis in enumerate(axes) if axis.name not in settings.chunks]
    weights = {i: settings.chunk_proportions.get(axes[i].name, 0) for i in free}
    if settings.chunk_bytes or any(weights.values()):
        weights = weights if any(weights.values()) else dict.fromkeys(set(free) & set(image), 1)
        growing = [i for i, weight in weights.items() if weight]
        for i in set(free) & set(image) - set(growing):
            chunks[i] = _even(sizes[i], TILE_EDGE)
        most_items = (settings.chunk_bytes or CHUNK_BYTES) / item_bytes * sqrt(2)
        while 2 * prod(chunks) <= most_items and (
            room := [i for i in growing if chunks[i] < sizes[i]]
        ):
            i = min(reversed(room), key=lambda i: chunks[i] / weights[i])
            chunks[i] = min(2 * chunks[i], sizes[i])
        for i in set(growing) & set(image):
            chunks[i] = _even(sizes[i], chunks[i])
        free = [i for i in free if i not in growing]
    else:
        for i in set(free) & set(image):
            chunks[i] = _even(sizes[i], TILE_EDGE)

    # A chunk that waited for a position to come round again would hold memory for each of them.
    outermost = max((i for i, axis in enumerate(axes) if axis.kind == "position"), default=-1)
    smallest = (settings.chunk_bytes or 0) * 2 // 3 or SMALLEST_CHUNK_BYTES
    for i in reversed(free):
        if i in image or i <= outermost or axes[i].kind == "channel":
            continue
        chunk_bytes = prod(chunks) * item_bytes
        depth = 1 << (ceil_div(smallest, chunk_bytes) - 1).bit_length()
        if settings.frame_rate and i < first and not settings.chunk_bytes:
            arriving = settings.frame_rate * COMMIT_SECONDS / prod(sizes[i + 1 : first])
            while 2 * depth <= min(arriving, CHUNK_BYTES / chunk_bytes):
                depth *= 2
        chunks[i] = min(depth, sizes[i])
    return chunks


def _even(size: int, edge: int) -> int:
    """Equal tiles of at most `edge`, so that the last is not mostly padding."""
    return min(round_up(ceil_div(size, ceil_div(size, edge)), 16), size, edge)


def plan_shards(
    axes: Sequence[Axis],
    shape: Sequence[int | None],
    chunks: Sequence[int],
    item_bytes: int,
    settings: Settings,
    shard_bytes: int = SHARD_BYTES,
) -> tuple[int, ...]:
    """Chunks per shard. Shards fill along the fastest axes first, so that few are open at once."""
    grid = [ceil_div(n or UNBOUNDED, chunk) for n, chunk in zip(shape, chunks, strict=True)]
    given = settings.chunks_per_shard
    counts = [min(given.get(axis.name, 1), n) for axis, n in zip(axes, grid, strict=True)]
    most = min(SHARD_CHUNKS, shard_bytes // (prod(chunks) * item_bytes))
    # Each visit to a position writes its shard's index again, so many positions get smaller ones.
    most //= min(ceil_div(revisited_positions(axes), MANY_POSITIONS), 8)
    for i in reversed(range(len(axes))):
        if axes[i].name not in given and axes[i].kind != "position":
            room = max(1, most // prod(counts))
            counts[i] = room if shape[i] is None else ceil_div(grid[i], ceil_div(grid[i], room))
    return tuple(counts)


def plan_factors(
    axes: Sequence[Axis], chunks: Sequence[int], settings: Settings
) -> list[tuple[int, ...]]:
    """Each level's cumulative factor along each axis."""
    image = image_axes(axes)
    if settings.downsample is None:
        halving = [i for i in image if axes[i].kind not in ("channel", "position")]
        optional = [i for i, a in enumerate(axes) if a.name.lower() == "z" and a.scale]
    else:
        halving = [i for i, axis in enumerate(axes) if axis.name in settings.downsample]
        optional = []
    if not halving and (settings.levels or 1) > 1:
        raise ValueError(
            f"levels is {settings.levels}, but no axis is downsampled. "
            "Name axes in downsample, or set levels to 1."
        )
    deciding = [i for i in halving if i in image] or halving

    def wider_than_a_chunk(factors: Sequence[int]) -> bool:
        return any(ceil_div(axes[i].size or 1, factors[i]) > chunks[i] for i in deciding)

    levels = [(1,) * len(axes)]
    while len(levels) < (settings.levels or MAX_LEVELS) and (
        settings.levels or wider_than_a_chunk(levels[-1])
    ):
        factors = [f * 2 if i in halving else f for i, f in enumerate(levels[-1])]
        pixel = axes[halving[-1]]
        for i in set(optional) - set(halving):
            # Halve z when twice its step is nearer, as a ratio, to the new pixel size.
            step = _step(axes[i], pixel) * factors[i]
            nearer = step * sqrt(2) < (pixel.scale or 1) * factors[halving[-1]]
            if nearer and factors[i] < (axes[i].size or UNBOUNDED):
                factors[i] *= 2
        levels.append(tuple(factors))
    return levels


def _step(axis: Axis, unit_of: Axis) -> float:
    """The scale of `axis` in the unit of another."""
    own, other = micrometers(axis), micrometers(unit_of)
    return (axis.scale or 1) * (own / other if own and other else 1)
