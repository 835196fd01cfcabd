"""What every source must do. A new one is one more entry in `SOURCES`."""

import threading
from contextlib import closing, contextmanager
from itertools import count, islice

import numpy as np
import pytest
import tifffile
import zarr
from napari.layers import Image
from sources.devices import SIMULATOR, demo_core, write_video

from napari_chucky import (
    Axis,
    DemoCamera,
    Description,
    Frame,
    LiveView,
    PushSource,
    Recorder,
    Source,
    TiffReplay,
    open_source,
    plan,
)

SHAPE = (24, 40)


def noise(*shape):
    return np.random.default_rng(0).integers(1, 4096, shape, dtype="uint16")


@contextmanager
def repeating(action):
    """Calls `action(n)` from another thread, as a camera driver does."""
    ending = threading.Event()

    def run():
        for n in count():
            if ending.wait(0.002):
                return
            action(n)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        ending.set()
        thread.join()


class Callbacks(PushSource):
    def __init__(self):
        self.listeners = []

    def describe(self):
        return Description("callbacks", [Axis("t"), Axis("y", 24), Axis("x", 40)], "uint16")

    def subscribe(self, deliver, fail):
        self.listeners.append(deliver)
        return lambda: self.listeners.remove(deliver)

    def expose(self, n):
        for deliver in self.listeners.copy():
            deliver(Frame(noise(*SHAPE), number=n))


@contextmanager
def demo(folder):
    yield DemoCamera(SHAPE)


@contextmanager
def paced_demo(folder):
    yield DemoCamera(SHAPE, fps=200)


@contextmanager
def tiff(folder):
    tifffile.imwrite(folder / "in.tif", noise(5, *SHAPE))
    yield TiffReplay(folder / "in.tif")


@contextmanager
def layer(folder):
    image = Image(noise(*SHAPE))
    with repeating(lambda n: setattr(image, "data", noise(*SHAPE))):
        yield open_source(image)


@contextmanager
def timed_layer(folder):
    yield open_source(Image(noise(*SHAPE)), fps=200)


@contextmanager
def callbacks(folder):
    camera = Callbacks()
    with repeating(camera.expose):
        yield camera


@contextmanager
def iterable(folder):
    yield open_source(noise(20, *SHAPE))


@contextmanager
def micro_manager(folder):
    with closing(open_source("mm:demo")) as camera:
        camera.core.setROI(0, 0, *SHAPE[::-1])
        yield camera


@contextmanager
def joined_micro_manager(folder):
    with demo_core() as core:
        core.startContinuousSequenceAcquisition(0)
        yield open_source(core)


@contextmanager
def sequence(folder):
    with demo_core() as core:
        yield open_source(core, sequence={"time_plan": {"interval": 0.002, "loops": 500}})


@contextmanager
def genicam(folder):
    with closing(open_source(f"genicam:{SIMULATOR}")) as camera:
        camera.features.PixelFormat.value = "Mono8"
        yield camera


@contextmanager
def video(folder):
    write_video(folder / "in.avi", noise(20, *SHAPE, 3).astype("uint8"))
    yield open_source(f"opencv:{folder / 'in.avi'}")


@contextmanager
def live_view(folder):
    with LiveView(DemoCamera(SHAPE, fps=200)) as live:
        yield live


SOURCES = [
    *(demo, paced_demo, tiff, layer, timed_layer, callbacks, iterable, live_view),
    *(micro_manager, joined_micro_manager, sequence, genicam, video),
]


@pytest.fixture(params=SOURCES, ids=lambda make: make.__name__)
def source(request, tmp_path):
    with request.param(tmp_path) as made:
        yield made


def test_its_description_can_be_planned(source):
    described = source.describe()
    assert isinstance(source, Source)
    assert plan(described.axes, described.dtype).frame_shape == described.frame_shape


def test_its_frames_are_as_described_and_in_order(source):
    described = source.describe()
    frames = list(islice(source.frames(threading.Event()), 8))
    assert {(f.pixels.shape, f.pixels.dtype) for f in frames} == {
        (described.frame_shape, np.dtype(described.dtype))
    }
    times = [f.time for f in frames if f.time is not None]
    numbers = [f.number for f in frames if f.number is not None]
    assert times == sorted(times)
    assert set(np.diff(numbers)) <= {1}


def test_it_ends_when_told_and_can_start_again(source):
    for _ in range(2):
        stop = threading.Event()
        frames = source.frames(stop)
        next(frames)
        stop.set()
        assert len(list(islice(frames, 1000))) < 1000


def test_it_can_be_recorded(source, tmp_path):
    with Recorder(source, tmp_path / "out.zarr", frames=7) as recorder:
        recorder.wait()
    stored = zarr.open_array(tmp_path / "out.zarr/0")[:]
    assert len(stored) == 7
    assert sorted(stored.shape[1:]) == sorted(source.describe().frame_shape)
    assert all(frame.any() for frame in stored)
    assert recorder.stats.frames_dropped == 0
    assert (np.diff(zarr.open_array(tmp_path / "out.zarr/frames/time")[:]) >= 0).all()


def test_a_description_needs_the_size_of_a_frame():
    with pytest.raises(ValueError, match="must end with the sizes of one frame"):
        Description("mine", [Axis("t"), Axis("x", 4)], "uint8")


def test_what_is_no_source_is_refused_with_the_choices():
    with pytest.raises(TypeError, match="Give 'demo', a TIFF or video file, mm:CONFIG"):
        open_source(4)


def test_fps_is_refused_for_a_camera_with_its_own_pace():
    with pytest.raises(ValueError, match="cannot change the pace of callbacks"):
        open_source(Callbacks(), fps=10)
