import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from oracles import attributes, camera, read
from recordings import check

from napari_chucky import Axis, Settings, Writer, info, verify
from napari_chucky._writer.sinks.discard import DiscardSink

FRAMES = camera((6, 40, 50))
STACKS = [Axis("t"), Axis("z", 3), Axis("c", 2), Axis("y", 40), Axis("x", 50)]


def test_the_first_frame_sets_the_axes_and_the_type(path):
    with Writer(path) as writer:
        assert writer.layout is None
        for frame in FRAMES:
            writer.append(frame)
    np.testing.assert_array_equal(read(path), FRAMES, strict=True)
    assert attributes(path)["napari_chucky"]["complete"]


def test_without_axes_a_stack_is_refused_with_the_remedy(path):
    with Writer(path) as writer:
        with pytest.raises(ValueError, match=r"6×40×50.*Pass axes"):
            writer.append(FRAMES)
        writer.append(FRAMES[0])
    assert len(read(path)) == 1


@pytest.mark.parametrize(
    ("frame", "error", "message"),
    [
        (FRAMES[0].T, ValueError, "Frame 2 is 50×40, but this recording is 40×50"),
        (FRAMES[0, 0], ValueError, "Frame 2 is 50, but"),
        (FRAMES[0].astype("uint8"), TypeError, "Frame 2 is uint8, but this recording is uint16"),
        (FRAMES[0].astype("int16"), TypeError, "is int16"),
        (None, TypeError, "is object"),
    ],
)
def test_a_wrong_frame_is_refused_and_the_others_stay(path, frame, error, message):
    with Writer(path) as writer:
        writer.append(FRAMES[0])
        writer.append(FRAMES[1])
        with pytest.raises(error, match=message):
            writer.append(frame)
        writer.append(FRAMES[2:])
    np.testing.assert_array_equal(read(path), FRAMES)


def test_a_block_with_its_axes_swapped_is_refused(path):
    with Writer(path, STACKS, "uint16") as writer, pytest.raises(ValueError, match="that order"):
        writer.append(FRAMES.reshape(2, 3, 40, 50))


def test_frames_past_the_last_are_refused(path):
    with Writer(path, [Axis("t", 2), *STACKS[3:]], "uint16") as writer:
        writer.append(FRAMES[:2])
        with pytest.raises(ValueError, match="These axes hold 2 frames"):
            writer.append(FRAMES[2])
    assert len(read(path)) == 2


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        read_only,
        lambda a: a.astype(">u2"),
        lambda a: a.repeat(2, axis=-1)[..., ::2],
        lambda a: a[..., ::-1, :].copy()[..., ::-1, :],
        memoryview,
    ],
)
def test_any_strides_and_byte_order_are_stored_correctly(path, disguise):
    with Writer(path) as writer:
        writer.append(disguise(FRAMES[0]))
        writer.append(disguise(FRAMES[1:]))
    np.testing.assert_array_equal(read(path), FRAMES, strict=True)


def test_the_caller_may_reuse_its_buffer_even_when_threads_share_the_copy(path, monkeypatch):
    monkeypatch.setattr("napari_chucky._writer.budget.usable_cores", lambda: 12)
    frames = camera((3, 1100, 1500))
    with Writer(path) as writer:
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[:] = frame
            writer.append(buffer)
            buffer[:] = 0
    assert writer.layout.budget.copy_threads == 3
    check(path, writer.layout, frames)


def test_close_keeps_a_partial_chunk_and_a_partial_volume(path):
    frames = camera((9, 40, 50))
    with Writer(path, STACKS, "uint16", Settings(chunks={"t": 4, "z": 2}, levels=2)) as writer:
        writer.append(frames)
    assert read(path).shape == (2, 2, 3, 40, 50)
    check(path, writer.layout, frames)


def test_the_frame_table_holds_times_numbers_and_the_users_values(path):
    with Writer(path, metadata={"sample": "Zoë's <b>"}) as writer:
        writer.append(FRAMES[0], time=10.5, number=7, values={"stage_z": 1.25})
        writer.skip(2)
        writer.skip(dropped=False)
        writer.append(FRAMES[1:3], time=[11, 12], number=[10, 11])
    nan = np.nan
    assert read(path, "frames/status").tolist() == [0, 2, 2, 1, 0, 0]
    assert read(path, "frames/number").tolist() == [7, -1, -1, -1, 10, 11]
    np.testing.assert_array_equal(read(path, "frames/time"), [10.5, nan, nan, nan, 11, 12])
    np.testing.assert_array_equal(read(path, "frames/stage_z"), [1.25, *[nan] * 5])
    ours = attributes(path)["napari_chucky"]
    assert (ours["frames"], ours["dropped"], ours["skipped"]) == (6, 2, 1)
    assert ours["metadata"] == {"sample": "Zoë's <b>"}


@pytest.mark.parametrize("name", ["../up", "time", "Stage Z", "nul", ""])
def test_a_column_name_cannot_lead_outside_its_folder(path, name):
    with Writer(path) as writer, pytest.raises(ValueError, match="cannot name a per-frame value"):
        writer.append(FRAMES[0], values={name: 1})


def test_stats_count_frames_and_bytes(path):
    with Writer(path, settings=Settings(levels=1, chunks={"t": 1})) as writer:
        writer.append(FRAMES[0])
        writer.skip()
        writer.append(FRAMES[1:])
    stats = writer.stats
    assert (stats.frames_in, stats.frames_committed, stats.frames_dropped) == (7, 7, 1)
    assert stats.bytes_in == FRAMES.nbytes
    assert stats.compression_ratio == stats.bytes_in / stats.bytes_out > 1.2
    assert stats.bytes_in_per_second == pytest.approx(stats.bytes_in / stats.seconds)
    assert stats.slowest_stage in stats.stage_seconds


def test_append_waits_while_the_disk_does_and_memory_stays_bounded(path):
    disk_works = threading.Event()

    class Stalled(DiscardSink):
        def write(self, offset, data):
            disk_works.wait()

    frame = camera((1024, 1024))
    with Writer(path, settings=Settings(codec="none"), _sink=Stalled()) as writer:
        caller = threading.Thread(target=lambda: [writer.append(frame) for _ in range(2000)])
        caller.start()
        caller.join(1.5)
        stats, waiting = writer.stats, caller.is_alive()
        disk_works.set()
        caller.join()
    assert waiting
    assert stats.bytes_in <= writer.layout.memory_bytes
    assert stats.buffer_fill == 1
    assert writer.stats.frames_committed == 2000


def test_importing_and_recording_load_no_viewer(tmp_path):
    program = """if True:
        import sys, napari_chucky
        heavy = {"napari", "qtpy", "cupy", "imagecodecs"}
        assert not (heavy | {"numba"}) & set(sys.modules)
        import numpy
        with napari_chucky.Writer("a.zarr", settings=napari_chucky.Settings(backend="cpu")) as w:
            w.append(numpy.ones((8, 8), "uint16"))
        assert not heavy & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_a_store_opens_on_a_computer_too_small_to_have_written_it(path, monkeypatch):
    with Writer(path) as writer:
        writer.append(FRAMES[0])
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=1000))
    assert info(path).frames == 1
    assert verify(path).ok
