import threading
from concurrent.futures import ThreadPoolExecutor
from time import time

import numpy as np
import pytest
from oracles import camera, read
from recordings import check, small_batches

from napari_chucky import Axis, Settings, Writer, info

FRAMES = camera((11, 40, 50))
AXES = [Axis("t"), Axis("y", 40), Axis("x", 50)]


@pytest.fixture
def writer(path, backend):
    """Its batches hold 4 frames."""
    with small_batches(4 * FRAMES[0].nbytes):
        settings = Settings(backend=backend, levels=2, chunks={"t": 2}, downsample="tyx")
        writer = Writer(path, AXES, "uint16", settings)
    with writer:
        assert writer.layout.tiers[0].batch_frames == 4
        yield writer


def fail_in_reservation(writer):
    with pytest.raises(TimeoutError), writer.reserve_frame(number=99, values={"lost": 1}) as pixels:  # noqa: PT012
        pixels[:] = 9999
        raise TimeoutError


def test_reserved_frames_mix_with_appended_ones(writer, path):
    for index, frame in enumerate(FRAMES):
        options = {"time": 100 + index, "number": 2 * index, "values": {"stage_z": index / 2}}
        if index % 3 == 2:
            writer.append(frame, **options)
            continue
        with writer.reserve_frame(**options) as pixels:
            assert (pixels.shape, pixels.dtype) == (frame.shape, frame.dtype)
            assert pixels.flags.c_contiguous
            pixels[:] = frame
            assert writer.stats.frames_in == index
    writer.close()
    check(path, writer.layout, FRAMES)
    assert read(path, "frames/time").tolist() == list(range(100, 111))
    assert read(path, "frames/number").tolist() == list(range(0, 22, 2))
    assert read(path, "frames/stage_z").tolist() == [index / 2 for index in range(11)]


@pytest.mark.parametrize("frame_count", [1, 3, 4])
@pytest.mark.parametrize("skip_count", [0, 1, 4])
def test_an_exception_appends_nothing(writer, path, frame_count, skip_count):
    writer.append(FRAMES[:frame_count])
    fail_in_reservation(writer)
    writer.skip(skip_count)
    fail_in_reservation(writer)
    writer.close()
    is_present = np.arange(frame_count + skip_count) < frame_count
    check(path, writer.layout, FRAMES[: len(is_present)], is_present)
    assert set(read(path, "frames/number").tolist()) == {-1}
    assert not (path / "frames/lost").exists()


def test_a_commit_during_a_reservation_leaves_out_its_pixels(writer, path):
    writer.append(FRAMES[0])
    with writer.reserve_frame() as pixels:
        pixels[:20] = FRAMES[1, :20]
        writer.flush()
        check(path, writer.layout, FRAMES[:1], levels=1)
        pixels[20:] = FRAMES[1, 20:]
        end_time = time()
    writer.close()
    check(path, writer.layout, FRAMES[:2])
    assert end_time <= read(path, "frames/time")[1] <= time()


def test_the_view_is_read_only_after_the_block(writer):
    with writer.reserve_frame() as pixels:
        pixels[:] = 1
    with pytest.raises(ValueError, match="read-only"):
        pixels[:] = 2


def test_adding_a_frame_inside_a_reservation_is_refused(writer, path):
    with writer.reserve_frame() as pixels:
        pixels[:] = FRAMES[0]
        for add in (
            lambda: writer.append(FRAMES[1]),
            writer.skip,
            writer.reserve_frame().__enter__,
        ):
            with pytest.raises(ValueError, match="Frame 0 is reserved by this thread"):
                add()
    writer.close()
    check(path, writer.layout, FRAMES[:1])


def test_threads_never_share_a_frame(writer, path):
    def add_frame(index):
        if index % 2:
            writer.append(np.full((40, 50), index, "uint16"), number=index)
            return
        with writer.reserve_frame(number=index) as pixels:
            pixels[:20] = index
            threading.Event().wait(0.001)  # Lets the other threads run.
            pixels[20:] = index

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add_frame, range(60)))
    writer.close()
    numbers = read(path, "frames/number")
    assert sorted(numbers) == list(range(60))
    assert (read(path) == numbers[:, None, None]).all()


def test_close_does_not_wait_for_a_reservation(writer, path):
    writer.append(FRAMES[0])
    reservation = writer.reserve_frame()
    pixels = reservation.__enter__()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(writer.close).result(60)
    pixels[:] = 1  # The memory outlives the writer.
    with pytest.raises(ValueError, match="is closed"):
        reservation.__exit__(None, None, None)
    assert info(path).complete
    check(path, writer.layout, FRAMES[:1])


@pytest.mark.parametrize(
    ("axes", "dtype", "options", "error", "message"),
    [
        (None, "uint16", {}, ValueError, "Pass axes and dtype"),
        (AXES, None, {}, ValueError, "Pass axes and dtype"),
        ([Axis("t", 1), *AXES[1:]], "uint16", {}, ValueError, "1 more do not fit"),
        (AXES, "uint16", {"number": 1.5}, TypeError, "number must be a whole number"),
        (AXES, "uint16", {"values": {"Time": 1}}, ValueError, "cannot name a per-frame value"),
    ],
)
def test_bad_arguments_are_refused_before_the_block(path, axes, dtype, options, error, message):
    with Writer(path, axes, dtype) as writer:
        writer.skip()
        with pytest.raises(error, match=message), writer.reserve_frame(**options):
            pytest.fail("The block ran.")
    assert info(path).frames == 1


def test_a_resumed_writer_reserves_frames_of_the_stored_shape(writer, path, backend):
    writer.append(FRAMES[:3])
    writer.close()
    settings = Settings(backend=backend)
    with Writer(path, settings=settings, resume=True) as resumed, resumed.reserve_frame() as pixels:
        pixels[:] = FRAMES[3]
    check(path, resumed.layout, FRAMES[:4])
