"""Frames travel in blocks, or with no copy. Neither may show in the store."""

import threading
from time import sleep

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from recorder.cameras import AXES, Pushing, Scripted, assert_holds, column, pixels, until

from napari_chucky import Axis, Description, Frame, LiveView, Recorder, Settings, plan
from napari_chucky._recorder import backlog
from napari_chucky._recorder.backlog import Backlog, Frames
from napari_chucky._sources.base import ENTRY_BYTES, Gap
from napari_chucky._writer.copying import FrameCopier

TINY = Description("tiny", [Axis("t"), Axis("y", 1), Axis("x", 2)], "int32")
STEPS = st.sampled_from(["frame"] * 5 + ["frozen", "values", "dropped", "skipped", "wait"])


def create_copier(description):
    return FrameCopier(plan(description.axes, description.dtype, Settings(backend="cpu")))


def unpacked(item):
    if not isinstance(item, Frames):
        return [item.dropped] * item.count if item else []
    columns = map(np.ravel, (item.pixels[..., 0, 1], item.time, item.number))
    return [(*row, item.values) for row in zip(*columns, strict=True)]


@settings(max_examples=60)
@given(st.lists(STEPS, max_size=150), st.sampled_from([1, 3, 9, 16, 200]))
def test_what_goes_in_comes_out_in_order(steps, capacity):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backlog, "LARGE_BYTES", 0)
        patch.setattr(backlog, "IDLE_BYTES", 0)
        patch.setattr(backlog, "LINGER_SECONDS", 1e-5)
        queue, sent, got = (
            Backlog(TINY, capacity * ENTRY_BYTES, 5 * ENTRY_BYTES, create_copier(TINY)),
            [],
            [],
        )

        kept = []

        def drain():
            while queue.wait():
                with queue.oldest() as item:
                    got.extend(unpacked(item))
                    if isinstance(item, Frames) and item.trade:
                        item.trade(np.zeros(item.pixels.nbytes, "uint8"))
                        kept.append((item.pixels, item.pixels.tolist()))

        (consumer := threading.Thread(target=drain)).start()
        buffer = np.zeros((1, 2), "int32")
        for n, step in enumerate(steps):
            if step == "wait":
                sleep(1e-4)  # lets the consumer take a part of a block
            elif step in ("dropped", "skipped"):
                queue.put_gap(Gap(1, step == "dropped"))
                sent.append(step == "dropped")
            else:
                buffer[:] = n
                image, values = buffer, {"z": n} if step == "values" else None
                if step == "frozen":
                    (image := buffer.copy()).flags.writeable = False
                queue.put(image, n / 2, n, values, wait=True)
                sent.append((n, n / 2, n, values))
        queue.close()
        consumer.join()
    assert got == sent
    assert all(slot.tolist() == held for slot, held in kept)


@pytest.mark.parametrize("can_wait", [True, False])
def test_a_lone_frame_reaches_the_disk_without_waiting_for_others(path, can_wait):
    def script(stop):
        yield 0
        stop.wait()

    with Recorder(Scripted(script, can_wait=can_wait), path) as recorder:
        until(lambda: recorder.stats.frames_committed == 1)
    assert_holds(path, [0])


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("size", [16, 600])
def test_a_source_may_reuse_its_array_and_its_values(path, disk_ready, size, live):
    buffer, values = np.zeros((size, size), "uint16"), {}
    (view := buffer[:]).flags.writeable = False  # as a driver's often is
    camera = Pushing([Axis("t"), Axis("y", size), Axis("x", size)])
    with Recorder(LiveView(camera) if live else camera, path):
        for values["z"] in range(5):
            buffer[:] = values["z"]
            camera._deliver(Frame(view, values=values))
        disk_ready.set()
    assert zarr.open_array(path / "0")[:, 0, 0].tolist() == column(path, "z") == list(range(5))


def test_a_large_frame_that_cannot_change_is_not_copied():
    described = Description("large", [Axis("t"), Axis("y", 600), Axis("x", 600)], "uint16")
    queue = Backlog(described, 1 << 30, 1 << 22, create_copier(described))
    (image := pixels(0, (600, 600)).copy()).flags.writeable = False
    for each in (image, image[::-1]):
        queue.put(each, 0.0, 0, None, wait=False)
        with queue.oldest() as item:
            assert np.shares_memory(item.pixels, image) == (each is image)


def test_frames_with_and_without_numbers_share_a_block(path, disk_ready):
    frames = [Frame(pixels(n), 10 + n, number) for n, number in enumerate([None, 0, None, 1])]
    with Recorder(Scripted(lambda stop: frames, AXES), path) as recorder:
        until(lambda: recorder.stats.frames_in == 4)
        disk_ready.set()
    assert (column(path, "number"), column(path, "time")) == ([-1, 0, -1, 1], [10, 11, 12, 13])
