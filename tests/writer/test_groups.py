import threading
from functools import partial

import numpy as np
import pytest
from oracles import attributes, camera, read, validate

from napari_chucky import Axis, Recorder, Settings, Writer, WriterGroup, info, plan, verify

WIDE, FAST = camera((3, 600, 700)), camera((9, 30, 40)).astype("uint8")
CPU = Settings(backend="cpu")
ARRAYS = {
    "wide field": ([Axis("t"), Axis("y", 600), Axis("x", 700)], "uint16", CPU),
    "fast": ([Axis("t"), Axis("y", 30), Axis("x", 40)], "uint8"),
}


def record(path, **options):
    with WriterGroup(path, ARRAYS, **options) as group:
        group["wide field"].append(WIDE)
        group["fast"].append(FAST)
    return group


def test_two_cameras_share_a_valid_store(path):
    record(path)
    np.testing.assert_array_equal(read(path, "wide field/0"), WIDE)
    np.testing.assert_array_equal(read(path, "fast/0"), FAST)
    found = info(path)
    assert (found.complete, found.frames, found.arrays["fast"].shape) == (True, 12, [9, 30, 40])
    validate(path)
    assert verify(path).ok
    (path / "fast/0/c/0/0/0").unlink()
    assert [damage.file for damage in verify(path).damage] == ["fast/0/c/0/0/0"]


def test_they_share_the_threads_and_the_memory(path):
    def compressing():
        return sum(thread.name.endswith("-cpu") for thread in threading.enumerate())

    arrays = dict.fromkeys("abc", ARRAYS["wide field"])
    alone = plan(*arrays["a"])
    with WriterGroup(path, arrays):
        assert compressing() == alone.budget.workers
    assert compressing() == 0
    limit = alone.memory_bytes // 2
    group = record(path, memory_bytes=limit, overwrite=True)
    assert sum(writer.layout.memory_bytes for writer in group.values()) <= limit
    assert sorted(info(path).arrays) == ["fast", "wide field"]
    with pytest.raises(ValueError, match=r"need at least .* together"):
        WriterGroup(path, ARRAYS, memory_bytes=10**6, overwrite=True)
    assert info(path).frames == 12


def test_a_group_is_not_written_over_and_resumes(path):
    record(path)
    with pytest.raises(FileExistsError):
        record(path)
    with pytest.raises(ValueError, match="holds several recordings"):
        Writer(path, resume=True)
    record(path, resume=True)
    np.testing.assert_array_equal(read(path, "fast/0"), np.concatenate([FAST, FAST]))


def test_any_writer_joins_a_store_through_its_path(path):
    with Recorder("demo", path / "left", frames=2) as left, Writer(path / "right") as right:
        right.append(FAST[0])
        left.wait()
    assert attributes(path / "OME")["ome"]["series"] == ["left", "right"]
    assert info(path).frames == 3


def test_a_recording_cannot_be_put_inside_another(path):
    Writer(path).close()
    with pytest.raises(FileExistsError, match="itself a recording"):
        Writer(path / "inner")


@pytest.mark.parametrize("part", ["0", "0/0", "frames"])
@pytest.mark.parametrize("replace", [Writer, partial(WriterGroup, arrays=ARRAYS)])
def test_no_part_of_a_recording_can_be_overwritten(path, part, replace):
    with Writer(path, [Axis("t"), Axis("p", 2), Axis("y", 8), Axis("x", 8)]) as writer:
        writer.append(np.ones((2, 8, 8), "uint8"))
    with pytest.raises(FileExistsError, match="recording"):
        replace(path / part, overwrite=True)
    assert verify(path).ok


@pytest.mark.parametrize("name", ["../up", "a/b", "", ".", "OME", "FAST", "nul", "__x"])
def test_a_name_cannot_lead_outside_the_store(path, name):
    with pytest.raises(ValueError, match="cannot name an array"):
        WriterGroup(path, ARRAYS | {name: ARRAYS["fast"]})
    assert not path.exists()
