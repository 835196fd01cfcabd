"""Frames in pinned memory reach the device with no copy on the host."""

import numpy as np
import pytest
from oracles import camera
from recorder.cameras import Scripted, until
from recordings import check

from napari_chucky import Axis, Frame, Recorder, Settings, Writer
from napari_chucky._writer.backends.gpu.device import Device, allocate_pinned
from napari_chucky._writer.buffers import aligned
from napari_chucky._writer.timer import CommitTimer

FRAMES = camera((14, 300, 600))
AXES = [Axis("t"), Axis("y", 300), Axis("x", 600)]
SETTINGS = Settings(backend="gpu", memory_bytes=16 << 20)


@pytest.fixture
def direct_sizes(monkeypatch):
    """The bytes of each direct upload. With no timer, only a commit keeps a frame for its check."""
    sizes, copy_if_pinned = [], Device.copy_if_pinned

    def log_upload(device, target, source, size, stream):
        is_copied = copy_if_pinned(device, target, source, size, stream)
        sizes.extend([size] * is_copied)
        return is_copied

    monkeypatch.setattr(Device, "copy_if_pinned", log_upload)
    monkeypatch.setattr(CommitTimer, "is_due", lambda *_: False)
    monkeypatch.setattr("napari_chucky._writer.backends.gpu.backend.CHECK_INTERVAL_SECONDS", 1e9)
    return sizes


def test_a_pinned_frame_is_not_copied_and_may_be_reused(cupy, path, direct_sizes):
    with allocate_pinned(FRAMES[0].nbytes) as memory, Writer(path, AXES, "u2", SETTINGS) as writer:
        buffer = memory.view("uint16").reshape(FRAMES[0].shape)
        for index, frame in enumerate(FRAMES):
            buffer[:] = frame
            writer.append(buffer)
            buffer[:] = 0
            if index == 4:
                writer.flush()
    assert direct_sizes == [FRAMES[0].nbytes] * (len(FRAMES) - 2)
    check(path, writer.layout, FRAMES)


def test_strided_swapped_and_partly_pinned_frames_are_copied(cupy, path, direct_sizes):
    memory = aligned(FRAMES.nbytes)
    frames = memory.view("uint16").reshape(FRAMES.shape)
    frames[:] = FRAMES
    cupy.cuda.runtime.hostRegister(memory.ctypes.data, 4 * FRAMES[0].nbytes + 4096, 1)
    try:
        with Writer(path, AXES, "uint16", SETTINGS) as writer:
            for frame in (*frames[:2], frames[2, ::-1], frames[3].view(">u2"), *frames[4:6]):
                writer.append(frame)
    finally:
        cupy.cuda.runtime.hostUnregister(memory.ctypes.data)
    expected = [*FRAMES[:2], FRAMES[2, ::-1], FRAMES[3].byteswap(), *FRAMES[4:6]]
    check(path, writer.layout, np.stack(expected))
    assert direct_sizes[0] == FRAMES[1].nbytes


def test_a_reserved_frame_is_pinned(cupy, path):
    runtime = cupy.cuda.runtime
    with Writer(path, AXES, "uint16", SETTINGS) as writer, writer.reserve_frame() as pixels:
        assert runtime.pointerGetAttributes(pixels.ctypes.data).type == runtime.memoryTypeHost


def test_a_recorder_copies_each_frame_once(cupy, path, direct_sizes):
    def reuse_buffer(stop):
        buffer = np.empty_like(FRAMES[0])
        for index, frame in enumerate(FRAMES):
            buffer[:] = frame
            yield Frame(buffer)
            if index in (0, 8):
                until(lambda: recorder.stats.backlog_fill == 0)

    recorder = Recorder(Scripted(reuse_buffer, AXES), path, SETTINGS)
    recorder.start().wait()
    check(path, recorder.layout, FRAMES)
    assert sum(direct_sizes) == FRAMES[1:].nbytes  # The first frame is kept for the check.
