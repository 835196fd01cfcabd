"""The prototype Zstandard encoder in benchmarks/, with libzstd's decoder as the oracle."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import camera

MAX_BYTES = 32 << 10


@pytest.fixture
def prototype(cupy, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return import_module("zstd_encoder")


@pytest.fixture
def assert_round_trip(prototype):
    def assert_round_trip(streams):
        frames, _ = prototype.encode_streams(streams)
        for stream, frame in zip(streams, frames, strict=True):
            assert zstandard.decompress(frame) == stream.tobytes()
            assert len(frame) <= len(stream) + 12
        return frames

    return assert_round_trip


def generate_stream(seed):
    """Return bytes that vary in size, alphabet, skew, run length and period."""
    rng = np.random.default_rng(seed)
    size = int(rng.choice([rng.integers(1, 300), rng.integers(1, MAX_BYTES), MAX_BYTES]))
    alphabet = rng.permutation(rng.choice([2, 16, 129, 130, 256]))[: rng.choice([1, 2, 3, 20, 256])]
    weights = rng.choice([1, 0.99, 0.9, 0.62, 0.5]) ** np.arange(len(alphabet))
    values = rng.choice(alphabet, size, p=weights / weights.sum()).astype(np.uint8)
    run_lengths = [
        np.ones(size, int),
        np.full(size, rng.integers(11, 15)),
        rng.geometric(1 / rng.choice([2, 10, 100]), size),
        np.where(rng.random(size) < rng.choice([0.001, 0.05]), rng.integers(12, 9000), 1),
    ][rng.integers(4)]
    stream = values[np.searchsorted(np.cumsum(run_lengths), np.arange(size), "right")]
    if rng.random() < 0.4:
        periodic = np.resize(stream[: rng.integers(2, 2100)], size)
        stream = np.where(rng.random(size) < rng.choice([0, 0.003, 0.03]), values, periodic)
    return stream


@settings(max_examples=settings().max_examples // 2)
@given(seeds=st.lists(st.integers(0, 1 << 32), min_size=4, max_size=12))
def test_generated_streams_decode_exactly(assert_round_trip, seeds):
    assert_round_trip([generate_stream(seed) for seed in seeds])


def test_every_short_size_decodes_exactly(assert_round_trip):
    rng = np.random.default_rng(0)
    assert_round_trip([rng.integers(0, 3, size, np.uint8) for size in range(1, 140)])
    assert_round_trip([np.full(size, 7, np.uint8) for size in range(1, 40)])


def test_a_huffman_tree_deeper_than_the_limit_decodes_exactly(assert_round_trip):
    counts = [1, 1]
    while sum(counts) + sum(counts[-2:]) < MAX_BYTES:
        counts.append(sum(counts[-2:]))
    stream = np.repeat(np.arange(len(counts), dtype=np.uint8), counts)
    [frame] = assert_round_trip([np.random.default_rng(0).permutation(stream)])
    assert len(frame) < 0.35 * len(stream)


@pytest.mark.parametrize(("period", "spacing"), [(1, 13), (2047, 18), (2048, 19), (2048, 40)])
def test_the_densest_sequences_fit_their_buffer(assert_round_trip, period, spacing):
    rng = np.random.default_rng(0)
    stream = rng.integers(0, 256, MAX_BYTES, np.uint8)
    for index in range(period, MAX_BYTES):
        stream[index] = stream[index - period] ^ (index % spacing == 0)
    assert_round_trip([stream, np.roll(stream, 5)])


@pytest.mark.parametrize("period", [1, 3, 100, 512, 2048])
def test_a_periodic_stream_takes_little_more_than_one_period(assert_round_trip, period):
    pattern = np.random.default_rng(0).integers(0, 256, period, np.uint8)
    [frame] = assert_round_trip([np.resize(pattern, MAX_BYTES)])
    assert len(frame) < period + 64


def test_camera_planes_are_about_as_small_as_with_libzstd(assert_round_trip):
    planes = camera((4, 128, 256)).view(np.uint8).reshape(4, -1, 2).transpose(0, 2, 1)
    streams = list(planes.reshape(8, MAX_BYTES))
    expected_bytes = sum(len(zstandard.compress(stream.tobytes(), 1)) for stream in streams)
    assert sum(map(len, assert_round_trip(streams))) < 1.03 * expected_bytes


def test_the_comparison_with_nvcomp_runs_to_its_end(prototype, capsys):
    prototype.main(["--frames", "1", "--tiles", "1", "1"])
    assert capsys.readouterr().out.count("12 streams decoded") == 2
