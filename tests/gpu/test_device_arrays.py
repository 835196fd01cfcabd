import numpy as np
import pytest
from oracles import attributes, camera
from recordings import check

from napari_chucky import Axis, Settings, Writer

FRAMES = camera((40, 130, 270))
AXES = [Axis("t"), Axis("y", 130), Axis("x", 270)]


def upload(cupy, values):
    array = cupy.empty(values.shape, values.dtype)
    array.set(np.ascontiguousarray(values))
    return array


class Foreign:
    """Another library's array, known only through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("backend", ["gpu", "cpu"])
def test_host_and_device_frames_mix(cupy, path, backend):
    settings = Settings(backend=backend, levels=2, memory_bytes=6 << 20)
    with Writer(path, AXES, "uint16", settings) as writer:
        writer.append(upload(cupy, FRAMES[0]))
        writer.append(FRAMES[1:4])
        writer.flush()
        writer.append(upload(cupy, FRAMES[4:30]))
        writer.append(Foreign(upload(cupy, FRAMES[30])))
        writer.append(upload(cupy, FRAMES[31:38].repeat(2, axis=2))[:, :, ::2])
        writer.append(FRAMES[38:])
    assert writer.layout.tiers[0].batch_frames < 26
    check(path, writer.layout, FRAMES)


def test_the_producer_may_reuse_its_array_on_its_own_stream(cupy, path):
    reused = cupy.empty(FRAMES[0].shape, "uint16")
    settings = Settings(backend="gpu", memory_bytes=4 << 20)
    with Writer(path, settings=settings) as writer, cupy.cuda.Stream(non_blocking=True):
        for frame in FRAMES:
            reused.set(frame)
            writer.append(reused)
    check(path, writer.layout, FRAMES)


def test_device_frames_are_never_uploaded_and_still_set_the_contrast(card, path):
    import cupy

    with Writer(path, AXES, "uint16", Settings(backend="gpu")) as writer:
        before = card.uploaded_bytes
        writer.append(upload(cupy, FRAMES))
    assert card.uploaded_bytes - before < FRAMES[0].nbytes
    window = attributes(path)["ome"]["omero"]["channels"][0]["window"]
    assert FRAMES.min() <= window["start"] < 100 < 500 < window["end"] <= FRAMES.max()


def test_a_device_frame_of_another_type_is_refused(cupy, path):
    with Writer(path, AXES, "uint16") as writer, pytest.raises(TypeError, match="is float32"):
        writer.append(upload(cupy, FRAMES[0].astype("float32")))
