"""Time a prototype Zstandard encoder beside nvCOMP's, on the same byte planes.

    python benchmarks/zstd_encoder.py [--image cells.tif]
    compute-sanitizer --tool racecheck python benchmarks/zstd_encoder.py --frames 1

The prototype, zstd_encoder.cu, is not part of the package. It takes the backend's own stream table,
and is meant to replace nvCOMP for byte-shuffled blosc-zstd once a card shows it to be at least
twice as fast, and clean under compute-sanitizer's memcheck and racecheck.
"""

import argparse
from contextlib import closing
from pathlib import Path
from time import perf_counter

import contenders
import numpy as np
import zstandard
from zstd_tables import build_zstd_tables

from napari_chucky._writer.backends.gpu import kernels
from napari_chucky._writer.backends.gpu.device import Device, on_device
from napari_chucky._writer.backends.gpu.nvcomp import Compressor
from napari_chucky._writer.gpu_budget import ALIGNMENT, STREAM_TABLE_COLUMNS
from napari_chucky._writer.sizes import round_up

MAX_STREAM_BYTES = 32 << 10  # The kernel keeps a stream in shared memory.
TILE_SHAPE = (512, 384)


def build_source():
    encoder = Path(__file__).with_suffix(".cu").read_text("ascii")
    return f"{kernels.build_source(1)}\n#define MAX_STREAM_BYTES {MAX_STREAM_BYTES}\n{encoder}"


def encode_streams(streams, encoder="prototype", repeat_count=1):
    """Return a Zstandard frame for each of `streams`, and the seconds of the fastest launch.

    Each stream and each frame is an allocation of its own, so that a memory checker sees overruns.
    """
    with closing(Device(1)) as device, on_device() as cupy, device.create_stream() as cuda_stream:

        def upload(values):
            address = device.allocate(values.nbytes)
            device.copy(address, values.ctypes.data, values.nbytes, cuda_stream)
            return address

        count, nvcomp = len(streams), Compressor("zstd")
        if encoder == "prototype":
            target_sizes = [round_up(len(stream) + 16, 4) for stream in streams]
        else:
            target_sizes = [round_up(nvcomp.slot_bytes(MAX_STREAM_BYTES), ALIGNMENT)] * count
        sources = [np.pad(stream, (0, -len(stream) % 4), "edge") for stream in streams]
        targets = [np.full(size, 0xAA, np.uint8) for size in target_sizes]
        table = np.zeros((STREAM_TABLE_COLUMNS, count), np.int64)
        table[:3] = [*map(upload, sources)], [*map(len, streams)], [*map(upload, targets)]
        cells = upload(table)
        if encoder == "prototype":
            module = cupy.RawModule(code=build_source(), options=kernels.OPTIONS)
            module.compile()
            launch, tables = module.get_function("encode_zstd"), upload(build_zstd_tables())
            arguments = (count,), (kernels.THREAD_COUNT,), (cells, count, count, tables)
        else:
            launch, scratch_bytes = nvcomp.compress, nvcomp.scratch_bytes(count, MAX_STREAM_BYTES)
            columns = [cells + 8 * count * column for column in range(5)]
            scratch = device.allocate(scratch_bytes)
            arguments = columns, count, MAX_STREAM_BYTES, scratch, scratch_bytes, cuda_stream.ptr
        durations = []
        for _ in range(repeat_count):
            start_time = perf_counter()
            launch(*arguments)
            cuda_stream.synchronize()
            durations.append(perf_counter() - start_time)
        for values, address in [(table, cells), *zip(targets, table[2].tolist(), strict=True)]:
            device.copy(values.ctypes.data, address, values.nbytes, cuda_stream)
    frames = [target[:size].tobytes() for target, size in zip(targets, table[3], strict=True)]
    return frames, min(durations)


def split_into_planes(frames):
    """Return the byte planes of the Blosc blocks of `frames`, cut into chunks of `TILE_SHAPE`."""
    (count, height, _), (tile_height, tile_width) = frames.shape, TILE_SHAPE
    tiles = frames.reshape(count, height // tile_height, tile_height, -1, tile_width).swapaxes(2, 3)
    blocks = np.ascontiguousarray(tiles).view(np.uint8).reshape(-1, MAX_STREAM_BYTES, 2)
    return list(np.ascontiguousarray(blocks.swapaxes(1, 2)).reshape(-1, MAX_STREAM_BYTES))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--image", help="a TIFF; by default the demo camera")
    parser.add_argument("--frames", type=int, default=10, help="in one launch")
    parser.add_argument("--tiles", type=int, nargs=2, default=(4, 6), help="in one frame")
    options = parser.parse_args(arguments)
    shape = tuple(np.multiply(options.tiles, TILE_SHAPE).tolist())
    frames = contenders.make_frames(shape, options.image)[: options.frames]
    streams = split_into_planes(frames)
    for encoder in ("prototype", "nvCOMP"):
        encoded, seconds = encode_streams(streams, encoder, repeat_count=3)
        for stream, frame in zip(streams, encoded, strict=True):
            assert zstandard.decompress(frame, len(stream)) == stream.tobytes(), encoder
        rate, ratio = frames.nbytes / seconds / (1 << 30), frames.nbytes / sum(map(len, encoded))
        print(f"{encoder:10}{rate:7.1f} GiB/s, ratio {ratio:.3f}, {len(streams)} streams decoded")


if __name__ == "__main__":
    main()
