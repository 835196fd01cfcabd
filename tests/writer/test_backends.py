"""The contract of a back end. Each test runs on the CPU, the stand-in for a GPU, and a real one."""

from itertools import permutations
from time import sleep

import numpy as np
import pytest
from oracles import DTYPES, camera, noise, read, with_tensorstore, with_zarr
from recordings import check

from napari_chucky import Axis, Settings, Writer
from napari_chucky._writer import holding
from napari_chucky._writer.settings import CODECS, REDUCERS, SHUFFLES


@pytest.fixture
def record(path, backend):
    """Write an array with axes of these names, and check every level against NumPy."""

    def record(pixels, names="tyx", **settings):
        axes = [Axis(names[0]), *map(Axis, names[1:], pixels.shape[1:])]
        settings = Settings(backend=backend, **settings)
        with Writer(path, axes, pixels.dtype, settings, overwrite=True) as writer:
            writer.append(pixels)
        assert writer.stats.backend == backend
        check(path, writer.layout, pixels.reshape(-1, *writer.layout.frame_shape))
        return writer

    return record


@pytest.mark.parametrize("dtype", [*DTYPES, "bool"])
def test_every_type_with_every_reducer(record, dtype):
    pixels = noise((2, 3, 13, 19), dtype)
    for reducer in REDUCERS:
        record(pixels, "tzyx", codec="blosc-lz4", levels=3, downsample="zyx", reducer=reducer)


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("codec", CODECS)
def test_every_codec_with_every_shuffle(record, codec, shuffle):
    pixels = camera((3, 333, 601))
    pixels[1] = noise(pixels[1].shape)
    pixels[2, :200] = 7
    ratio = record(pixels, codec=codec, shuffle=shuffle).stats.compression_ratio
    assert ratio < 1 if codec == "none" else ratio > 1.15


@pytest.mark.parametrize("block_bytes", [1024, 1030, 5000, 1 << 16, 1 << 24])
@pytest.mark.parametrize("shuffle", ["byte", "bit"])
def test_any_blosc_block_size(record, shuffle, block_bytes):
    record(camera((5, 203, 211)), shuffle=shuffle, block_bytes=block_bytes, chunks={"t": 2})


@pytest.mark.parametrize("codec", ["none", "zstd", "blosc-lz4"])
def test_deep_chunks_through_many_batches(record, codec):
    pixels = camera((5, 7, 300, 520))
    chunks = {"t": 2, "z": 4, "y": 128, "x": 256}
    record(pixels, "tzyx", codec=codec, chunks=chunks, downsample="zyx", memory_bytes=60 << 20)


def test_a_chunk_is_not_joined_before_its_pieces_are_copied(record, monkeypatch):
    copy = holding._copy
    monkeypatch.setattr(holding, "_copy", lambda *args: sleep(0.02) or copy(*args))
    record(camera((7, 700, 800)), chunks={"t": 3, "y": 700, "x": 800}, levels=1)


@pytest.mark.parametrize(("dtype", "colours"), [("u1", 3), ("u2", 3), ("u2", 8), ("u2", 9)])
def test_colour_frames_of_any_width(record, dtype, colours):
    for width in (3, 12, 13, 77):
        record(noise((2, 9, width, colours), dtype), "tyxc", levels=3)


def test_the_deepest_pyramid(record):
    record(camera((5, 90, 70)), codec="blosc-lz4", levels=32)


def test_the_rest_of_a_volume_is_zeros_and_not_an_earlier_batch(path, backend, monkeypatch):
    monkeypatch.setattr("napari_chucky._writer.tiers.MAX_BATCH_FRAMES", 4)
    frames, axes = camera((29, 20, 30)), [Axis("t"), Axis("z", 4), Axis("y", 20), Axis("x", 30)]
    with Writer(path, axes, "uint16", Settings(backend=backend, chunks={"t": 1})) as writer:
        writer.append(frames)
    check(path, writer.layout, frames)


@pytest.mark.parametrize("dtype", [d for d in DTYPES if "int" in d])
def test_a_mean_at_the_limits_does_not_overflow(record, path, dtype):
    limits = np.iinfo(dtype)
    pixels = np.array([[[limits.max] * 2 + [limits.min] * 2] * 2], dtype)
    record(pixels, levels=2)
    assert read(path, 1).tolist() == [[[limits.max, limits.min]]]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("reducer", REDUCERS)
def test_infinities_nans_and_tiny_floats_reduce_as_in_numpy(record, dtype, reducer):
    limits = np.finfo(dtype)
    tiny = limits.smallest_subnormal
    windows = [
        *([1, 2, 3, odd] for odd in (np.nan, np.inf, -np.inf)),
        *([limits.max] * 4, [np.inf, -np.inf, 0, 0], [np.nan, np.nan, np.nan, 1]),
        *([tiny * k for k in (1, 2, 5, 8)], [-tiny, -tiny, -tiny, 0]),
    ]
    pixels = np.array([p for w in windows for p in permutations(w)], dtype).reshape(1, -1, 2)
    record(pixels, levels=2, reducer=reducer)


@pytest.mark.parametrize(
    ("reducer", "expected"), list(zip(REDUCERS, [5, 1, 9, 5, 5, 4], strict=True))
)
def test_a_reducer_does_not_depend_on_where_the_extreme_is(record, path, reducer, expected):
    pixels = np.array(list(permutations([9, 1, 4, 5])), "uint8").reshape(-1, 2, 2)
    record(pixels, levels=2, reducer=reducer)
    assert (read(path, 1) == expected).all()


def test_a_mean_over_time_does_not_decay(record, path):
    record(np.full((37, 8, 8), 1001, "uint16"), levels=4, downsample="tyx")
    assert (read(path, 3) == 1001).all()


@pytest.mark.parametrize("codec", ["none", "blosc-zstd"])
def test_a_flipped_bit_is_an_error_in_stock_readers(record, path, codec):
    record(camera((2, 300, 300)), codec=codec)
    shard = path / "0/c/0/0/0"
    damaged = bytearray(shard.read_bytes())
    damaged[1000] ^= 4
    shard.write_bytes(damaged)
    for reader in (with_zarr, with_tensorstore):
        with pytest.raises(ValueError, match=r"checksum|Digest mismatch"):
            reader(path)


@pytest.mark.parametrize("chunks", [{}, {"z": 2}, {"c": 2}, {"t": 2}])
def test_a_flush_between_the_channels_of_large_frames(path, backend, chunks):
    frames = camera((9, 300, 600))
    axes = [Axis("t"), Axis("z", 2), Axis("c", 3), Axis("y", 300), Axis("x", 600)]
    with Writer(path, axes, "uint16", Settings(backend=backend, chunks=chunks)) as writer:
        for count, frame in enumerate(frames, 1):
            writer.append(frame)
            writer.flush()
            check(path, writer.layout, frames[:count], levels=1)
    check(path, writer.layout, frames)


def test_a_flush_commits_a_batch_that_is_far_from_full(path, backend):
    frames = camera((4, 100, 100))
    with Writer(path, settings=Settings(backend=backend, levels=2)) as writer:
        for count, frame in enumerate(frames, 1):
            writer.append(frame)
            writer.flush()
            check(path, writer.layout, frames[:count])
            assert writer.stats.frames_committed == count
