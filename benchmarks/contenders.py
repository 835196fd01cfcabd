"""The frames that the benchmarks use, and each writer's way to store them."""

import os
import threading
from dataclasses import dataclass, field
from itertools import cycle, islice
from math import prod
from pathlib import Path

import numpy as np

from napari_chucky import Axis, DemoCamera, Settings, Writer

DISTINCT_FRAMES = 32  # more than any processor's cache holds, at camera sizes


@dataclass(frozen=True)
class Task:
    """Write `count` frames. A shard spans `shard_steps` of t, and all else but positions."""

    frame: tuple[int, int]
    chunk: tuple[int, int, int]
    """Along t, y and x."""
    count: int
    shard_steps: int = 64
    codec: str = "blosc-zstd"
    levels: int = 1
    dtype: str = "uint16"
    between: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The size and chunk of each axis that arrives between t and y."""
    rgb: bool = False
    block_bytes: int | None = None

    @property
    def axes(self):
        """Each axis's size, chunk, and chunks per shard, in arrival order."""
        t, *picture = zip((self.shard_steps, *self.frame), self.chunk, strict=True)
        spans = {"t": t, **self.between, **dict(zip("yx", picture, strict=True))}
        spans |= {"c": (3, 1)} if self.rgb else {}
        return {
            name: (None if name == "t" else size, chunk, 1 if name == "p" else -(-size // chunk))
            for name, (size, chunk) in spans.items()
        }

    @property
    def total_bytes(self):
        return self.count * prod(self.frame) * np.dtype(self.dtype).itemsize * (1 + 2 * self.rgb)

    @property
    def step_frames(self):
        return prod(size for size, _ in self.between.values())


def make_frames(shape, image=None):
    """The demo camera's frames, or the first plane of a TIFF, mirrored and moved to fill each."""
    if image is None:
        frames = DemoCamera(shape).frames(threading.Event())
        return np.stack([frame.pixels for frame in islice(frames, DISTINCT_FRAMES)])
    import tifffile

    plane = tifffile.imread(image, key=0).astype("uint16")
    plane = plane.reshape(-1, *plane.shape[-2:])[0]
    field = np.pad(plane, [(0, n) for n in shape], mode="symmetric")
    corners = np.random.default_rng(0).integers(0, plane.shape, (DISTINCT_FRAMES, 2))
    return np.stack([field[y : y + shape[0], x : x + shape[1]] for y, x in corners])


def converted(frames, dtype):
    """The same scene, as a camera or a filter would give it in that type."""
    if dtype == "bool":
        return frames > np.median(frames[0])
    if dtype.endswith("int8"):
        return np.minimum(frames // 8, 127).astype(dtype)
    return frames.astype(dtype) / 1.37 if "float" in dtype else frames.astype(dtype)


def stream_of(frames, task):
    return islice(cycle(frames), task.count)


def stored_bytes(folder):
    return sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())


def open_chucky(path, task, backend="cpu", sink=None):
    settings = Settings(
        backend=backend,
        codec=task.codec,
        levels=task.levels,
        downsample=[name for name in "zyx" if name in task.axes],
        block_bytes=task.block_bytes,
        chunks={name: chunk for name, (_, chunk, _) in task.axes.items()},
        chunks_per_shard={name: count for name, (*_, count) in task.axes.items()},
    )
    axes = [Axis(name, size) for name, (size, *_) in task.axes.items()]
    return Writer(path, axes, task.dtype, settings, _sink=sink)


def chucky(path, frames, task):
    with open_chucky(path, task) as writer:
        for frame in stream_of(frames, task):
            writer.append(frame)


def acquire_zarr(path, frames, task):
    """It takes a colour frame as three planes, and each position as an array of its own."""
    import acquire_zarr as peer

    kinds = {"t": peer.DimensionType.TIME, "c": peer.DimensionType.CHANNEL}
    names = [*(name for name in task.axes if name not in "pyx"), "y", "x"]
    keys = [str(p) for p in range(task.axes["p"][0])] if "p" in task.axes else [None]

    def array(key):
        made = peer.ArraySettings(data_type=np.dtype(task.dtype), is_ngff=True)
        made.output_key = key or ""
        made.dimensions = [
            peer.Dimension(
                name=name,
                kind=kinds.get(name, peer.DimensionType.SPACE),
                array_size_px=task.axes[name][0] or 0,
                chunk_size_px=task.axes[name][1],
                shard_size_chunks=task.axes[name][2],
            )
            for name in names
        ]
        if (stored := sorted(names, key="tczyx".index)) != names:
            made.storage_dimension_order = stored
        if task.codec != "none":
            codec = getattr(peer.CompressionCodec, task.codec.upper().replace("-", "_"))
            made.compression = peer.CompressionSettings(
                compressor=peer.Compressor.BLOSC1, codec=codec, level=1, shuffle=1
            )
        if task.levels > 1:
            made.downsampling_method = peer.DownsamplingMethod.MEAN
            made.max_levels = task.levels - 1
        return made

    settings = peer.StreamSettings(store_path=str(path), arrays=list(map(array, keys)))
    if str(path).startswith("s3://"):
        bucket, settings.store_path = path.removeprefix("s3://").split("/", 1)
        endpoint = os.environ["AWS_ENDPOINT_URL"]
        settings.s3 = peer.S3Settings(bucket_name=bucket, endpoint=endpoint, region="us-east-1")
    stream = peer.ZarrStream(settings)
    for frame, key in zip(stream_of(frames, task), cycle(keys)):
        stream.append(np.ascontiguousarray(np.moveaxis(frame, 2, 0)) if task.rgb else frame, key)
    stream.close()


def tensorstore(path, frames, task):
    """For t, y, x. It is fastest with whole shards, so one fills while the last is written."""
    import tensorstore as peer

    blosc = {"cname": task.codec.removeprefix("blosc-"), "clevel": 1, "shuffle": "shuffle"}
    codecs = [] if task.codec == "none" else [{"name": "blosc", "configuration": blosc}]
    array = peer.open(
        {
            "driver": "zarr3",
            "kvstore": {"driver": "file", "path": str(Path(path) / "0")},
            "schema": {"codec": {"driver": "zarr3", "codecs": codecs}},
        },
        create=True,
        dtype=task.dtype,
        shape=[task.count, *task.frame],
        chunk_layout=peer.ChunkLayout(
            read_chunk_shape=task.chunk,
            write_chunk_shape=[chunk * count for _, chunk, count in task.axes.values()],
        ),
    ).result()
    stacks = [[np.empty((task.shard_steps, *task.frame), task.dtype), None] for _ in range(2)]
    source = stream_of(frames, task)
    for start, stack in zip(range(0, task.count, task.shard_steps), cycle(stacks)):
        if stack[1] is not None:
            stack[1].result()
        pixels = stack[0][: task.count - start]
        for target, frame in zip(pixels, source, strict=False):
            target[:] = frame
        stack[1] = array[start : start + len(pixels)].write(
            pixels, can_reference_source_data_indefinitely=True
        )
    for _, writing in stacks:
        if writing is not None:
            writing.result()
