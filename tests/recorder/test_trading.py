"""The writer keeps a slot of the backlog that is a whole batch, in place of copying it."""

import threading

import numpy as np
import pytest
from recorder.cameras import FRAME_BYTES, Scripted, assert_holds, column, pixels, until
from recordings import check, small_batches

from napari_chucky import Axis, Frame, Recorder, Settings
from napari_chucky._recorder import feeder
from napari_chucky._writer.intake import Intake
from napari_chucky._writer.sinks.filesystem import FolderFile

BATCH_FRAMES = 8


@pytest.fixture(autouse=True)
def traded(monkeypatch):
    """The first frame of each batch that the writer did not copy."""
    firsts, adopt = [], Intake.adopt

    def noted(intake, *args):
        first, adopted = intake.frames, adopt(intake, *args)
        firsts.extend([first] * adopted)
        return adopted

    monkeypatch.setattr(Intake, "adopt", noted)
    monkeypatch.setattr(feeder, "HANDED_SLOT_BYTES", 0)
    with small_batches(BATCH_FRAMES * FRAME_BYTES):
        yield firsts


@pytest.fixture
def disk_ready(monkeypatch):
    """No chunk is written while this event is clear."""
    ready, write = threading.Event(), FolderFile.write
    monkeypatch.setattr(FolderFile, "write", lambda *args: ready.wait() and write(*args))
    yield ready
    ready.set()


def reusing_its_array(numbers):
    buffer = pixels(0)
    for n in numbers:
        buffer[:] = pixels(n)
        yield Frame(buffer, time=n, number=n)


@pytest.mark.parametrize("slices", [None, 20])  # 20 make batches of 8, 8 and 4
def test_a_stalled_disk_neither_holds_the_camera_nor_costs_a_frame(
    path, disk_ready, traded, backend, slices
):
    inner = [Axis("z", slices)] * bool(slices) + [Axis("y", 16), Axis("x", 24)]
    lost, count = {301, 302, 303, 500}, 600
    numbers = [None if n in lost else n for n in range(count)]
    camera = Scripted(
        lambda stop: reusing_its_array(n for n in numbers if n is not None), [Axis("t"), *inner]
    )
    chunks = dict.fromkeys("tz" if slices else "t", 1)
    settings = Settings(backend=backend, levels=2, chunks=chunks)
    with Recorder(camera, path, settings) as recorder:
        try:
            until(lambda: recorder.stats.frames_in == count)
            assert recorder.stats.frames_committed == 0 < recorder.stats.backlog_fill
        finally:
            disk_ready.set()
    present = np.array([n is not None for n in numbers])
    check(path, recorder.layout, np.stack([*map(pixels, range(count))]), present)
    assert column(path, "number") == [-1 if n is None else n for n in numbers]
    assert bool(traded) == (backend == "cpu")


def test_trading_resumes_after_a_gap(path, traded, monkeypatch):
    monkeypatch.setattr("napari_chucky._recorder.backlog.LINGER_SECONDS", 60)

    def script(stop):
        yield from range(3)
        yield from range(6, 11)  # which fill the first slot
        until(lambda: recorder.stats.backlog_fill == 0)
        yield from range(11, 32)

    recorder = Recorder(Scripted(script), path, Settings(chunks={"t": 1}))
    recorder.start().wait()
    assert_holds(path, [0, 1, 2, None, None, None, *range(6, 32)])
    assert traded == [16, 24]
