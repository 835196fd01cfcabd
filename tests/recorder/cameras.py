"""Cameras that a test drives by hand. Frame `n` is `pixels(n)`."""

import threading

import numpy as np
import zarr

from napari_chucky import Axis, Description, Frame, PushSource

SHAPE = (16, 24)
FRAME_BYTES = 2 * 16 * 24
AXES = (Axis("t"), Axis("y", 16), Axis("x", 24))


def pixels(n, shape=SHAPE):
    return np.random.default_rng(n).integers(1, 1 << 16, shape, dtype="uint16")


def assert_holds(path, numbers):
    """`None` stands for a blank frame."""
    expected = [np.zeros(SHAPE) if n is None else pixels(n) for n in numbers]
    stored = zarr.open_array(path / "0", mode="r")[:].reshape(-1, *SHAPE)
    np.testing.assert_array_equal(stored, np.reshape(expected, (-1, *SHAPE)))
    assert zarr.open_group(path, mode="r").attrs["napari_chucky"]["complete"]


def column(path, name):
    return zarr.open_array(path / "frames" / name, mode="r")[:].tolist()


def until(condition):
    """For state that the recorder shows only to those who poll it."""
    tick = threading.Event()
    for _ in range(6000):
        if condition():
            return
        tick.wait(0.01)
    raise TimeoutError


class Scripted:
    """Yields the frames of `script(stop)`, in which a number stands for that frame."""

    def __init__(self, script, axes=AXES, **facts):
        self._script = script
        self._description = Description("the test camera", axes, "uint16", **facts)

    def describe(self):
        return self._description

    def frames(self, stop):
        for item in self._script(stop):
            shape = self._description.frame_shape
            yield item if isinstance(item, Frame) else Frame(pixels(item, shape), number=item)


class Pushing(PushSource):
    def __init__(self, axes=AXES):
        self._axes = axes
        self._deliver = self.fail = None

    def describe(self):
        return Description("the test camera", self._axes, "uint16")

    def subscribe(self, deliver, fail):
        self._deliver, self.fail = deliver, fail
        return lambda: setattr(self, "_deliver", None)

    def send(self, numbers, shape=SHAPE):
        for n in numbers:
            if deliver := self._deliver:
                deliver(Frame(pixels(n, shape), number=n))
