"""What only the stand-in can show: faults, fallbacks and the traffic on the bus."""

import ctypes
import threading
from dataclasses import replace
from functools import partial
from queue import SimpleQueue

import numpy as np
import pytest
from oracles import camera, read
from recordings import check, small_batches

from napari_chucky import Axis, Settings, WriteError, Writer, info, plan
from napari_chucky._writer.backends.gpu.device import allocate_pinned
from napari_chucky._writer.backends.gpu.encode import Encoder

FRAMES = camera((24, 300, 600))
AXES = [Axis("t"), Axis("y", 300), Axis("x", 600)]
SMALL = Settings(memory_bytes=16 << 20)


def record(path, settings=SMALL):
    with Writer(path, AXES, "uint16", settings) as writer:
        writer.append(FRAMES)
    check(path, writer.layout, FRAMES)
    return writer


def test_auto_takes_a_gpu_that_passes_and_times_its_stages(card, path):
    stats = record(path, Settings(level=5)).stats
    assert stats.backend == "gpu"
    assert "Stand-in passed its self-test" in stats.backend_reason
    assert "level has no effect" in stats.backend_reason
    stages = {"copy", "upload", "reduce", "shuffle", "compress", "pack", "checksum", "download"}
    assert stages <= {stage for stage, seconds in stats.stage_seconds.items() if seconds > 0}


def corrupt_output(card, kernel, parameter):
    """Flip a bit of the buffer `parameter` after each launch of `kernel`."""

    def flip_bit(name, arguments):
        if name == kernel:
            ctypes.c_uint8.from_address(arguments[parameter] + 100).value ^= 16

    card.spoil = flip_bit


@pytest.mark.parametrize(
    ("kernel", "parameter"),
    [
        ("gather_segments", "output"),
        ("reduce_frames", "target"),
        ("pack_segments", "output"),
        ("store_crc32c", "packed"),
    ],
)
def test_auto_falls_back_when_the_gpu_computes_wrongly(card, path, kernel, parameter):
    corrupt_output(card, kernel, parameter)
    stats = record(path).stats
    assert stats.backend == "cpu"
    assert stats.backend_reason.startswith("Using the CPU: the GPU failed its self-test")
    assert not card.memory


def test_auto_falls_back_when_the_gpu_is_full(card, path):
    card.capacity = 100 << 20
    assert "MB is free" in record(path, Settings()).stats.backend_reason


def test_auto_falls_back_when_the_system_limits_pinned_memory(card, path):
    card.pinned_capacity = 100 << 20
    assert (
        "of pinned memory, which the system refuses"
        in record(path, Settings()).stats.backend_reason
    )


def test_blank_batches_are_not_uploaded(card, path):
    with Writer(path, AXES, "uint16", SMALL) as writer:
        uploaded_before = card.uploaded_bytes
        writer.skip(10 * writer.layout.tiers[0].batch_frames)
    assert card.uploaded_bytes == uploaded_before
    assert not read(path).any()


def test_auto_falls_back_when_a_chunk_is_too_large_for_nvcomp(card, path):
    settings = Settings(codec="zstd", chunks={"t": 64, "x": 600})
    assert plan(AXES, "uint16", settings).gpu_memory_bytes == 0
    assert "limit with zstd is 16 MiB" in record(path, settings).stats.backend_reason


def test_without_a_gpu_auto_says_why(no_gpu, path):
    assert record(path).stats.backend_reason == "Using the CPU: no CUDA device was found."


@pytest.mark.parametrize("axes", [AXES, None])
def test_without_a_gpu_asking_for_it_fails_before_anything_is_touched(no_gpu, path, axes):
    record(path)
    with pytest.raises(WriteError, match=r"no CUDA device was found.*'auto' or 'cpu'"):
        Writer(path, axes, "uint16", Settings(backend="gpu"), overwrite=True)
    np.testing.assert_array_equal(read(path), FRAMES)


@pytest.mark.parametrize("calls", [1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144])
def test_a_device_fault_keeps_what_is_committed_and_leaks_nothing(card, path, calls):
    threads = set(threading.enumerate())
    writer = Writer(path, AXES, "uint16", SMALL)
    writer.append(FRAMES[:5])
    writer.flush()
    card.calls_until_fault = calls
    with pytest.raises(WriteError, match=r"LaunchFailure.*frames are saved.*backend='cpu'"), writer:
        writer.append(np.concatenate([FRAMES[5:], FRAMES]))
    saved = info(path)
    assert saved.frames >= 5
    assert not saved.complete
    check(path, writer.layout, np.concatenate([FRAMES, FRAMES])[: saved.frames])
    assert not card.memory
    assert not card.pinned
    assert set(threading.enumerate()) <= threads


def test_a_stream_that_nvcomp_fails_on_is_never_stored(card, path):
    writer = Writer(path, AXES, "uint16", replace(SMALL, codec="blosc-lz4"))
    card.nvcomp_status.value = 19
    with pytest.raises(WriteError, match="nvcompErrorCannotCompress"), writer:
        writer.append(FRAMES)
    assert info(path).frames == 0


@pytest.mark.parametrize(
    ("kernel", "parameter", "options", "message"),
    [
        ("gather_segments", "output", {}, "differs from its source in 1 of"),
        ("gather_segments", "output", {"max_error": 3}, "differs from its source in 1 of"),
        ("gather_segments", "output", {"chunks": {"t": 4}}, "differs from its source in 1 of"),
        ("pack_segments", "output", {"codec": "none"}, "differs from its source in 1 of"),
        ("store_crc32c", "packed", {}, "is corrupt: the checksum does not match"),
    ],
)
def test_a_fault_after_the_self_test_fails_the_next_commit(
    card, path, monkeypatch, kernel, parameter, options, message
):
    monkeypatch.setattr("napari_chucky._writer.backends.gpu.backend.CHECK_INTERVAL_SECONDS", 1e9)
    frames = FRAMES[:5, :100, :100]  # One chunk wide, so that the faulty chunk is the sample.
    writer = Writer(path, settings=Settings(backend="gpu", **{"chunks": {"t": 1}} | options))
    for frame in frames[:4]:
        writer.append(frame)
        writer.flush()
    corrupt_output(card, kernel, parameter)
    writer.append(frames[4])
    with pytest.raises(WriteError, match=f"{message}.*first 4 frames are saved"), writer:
        writer.flush()
    assert info(path).frames == 4
    np.testing.assert_allclose(read(path), frames[:4], atol=options.get("max_error", 0), rtol=0)


@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_commit_of_full_batches_checks_the_upload_too(card, path, monkeypatch, is_pinned):
    monkeypatch.setattr("napari_chucky._writer.backends.gpu.backend.CHECK_INTERVAL_SECONDS", 1e9)
    with allocate_pinned(FRAMES.nbytes) as memory:
        frames = (memory if is_pinned else memory.copy()).view("uint16").reshape(FRAMES.shape)
        frames[:] = FRAMES
        with small_batches(FRAMES[0].nbytes):
            writer = Writer(path, AXES, "uint16", Settings(backend="gpu"))
        assert writer.layout.tiers[0].batch_frames == 1
        writer.append(frames[0])
        writer.flush()
        card.after_upload = lambda address, size: ctypes.memset(address, 1, size)
        writer.append(frames[1])
        with pytest.raises(WriteError, match="differs from its source"):
            writer.close()
    assert info(path).frames == 1
    reason = record(path.with_name("next.zarr")).stats.backend_reason
    assert reason.startswith("Using the CPU: earlier in this process, a sampled chunk")


def test_a_batch_is_uploaded_while_the_one_before_waits_for_its_kernels(card, path, monkeypatch):
    with small_batches(FRAMES[0].nbytes):
        writer = Writer(path, AXES, "uint16", Settings(backend="gpu", levels=1))
    may_launch, gather_segments, uploads = threading.Event(), Encoder.gather_segments, SimpleQueue()
    monkeypatch.setattr(
        Encoder, "gather_segments", lambda *a: may_launch.wait() and gather_segments(*a)
    )
    monkeypatch.setattr(card, "memcpyAsync", partial(log_copy, card.memcpyAsync, uploads))
    with writer:
        try:
            writer.append(FRAMES[:2])
            assert uploads.get(timeout=30) != uploads.get(timeout=30)
        finally:
            may_launch.set()
    check(path, writer.layout, FRAMES[:2])


def log_copy(start_copy, targets, target, *arguments):
    targets.put(target)
    start_copy(target, *arguments)


@pytest.mark.parametrize(
    "settings",
    [
        SMALL,
        Settings(codec="none"),
        Settings(codec="blosc-lz4", chunks={"t": 16, "y": 64, "x": 64}, levels=5),
        Settings(codec="lz4", chunks={"t": 1, "y": 16, "x": 16}, memory_bytes=30 << 20),
    ],
)
def test_a_run_stays_within_its_plan_and_only_packed_bytes_come_back(card, path, settings):
    Writer(path.with_name("self-test.zarr"), AXES, "uint16", settings).close()
    card.peak_bytes = card.peak_pinned_bytes = card.downloaded_bytes = card.pageable_bytes = 0
    layout, writer = plan(AXES, "uint16", settings), record(path, settings)
    assert layout == writer.layout
    assert 0 < card.peak_bytes <= layout.gpu_memory_bytes
    assert 0 < card.peak_pinned_bytes <= layout.pinned_memory_bytes <= layout.memory_bytes
    assert writer.stats.bytes_out <= card.downloaded_bytes
    assert card.downloaded_bytes < 1.1 * writer.stats.bytes_out + FRAMES[0].nbytes * 4
    assert card.pageable_bytes < 200_000
    assert not card.memory
    assert not card.pinned
