"""Each part of a resumed recording keeps its own description."""

import numpy as np
import pytest
import zarr
from oracles import attributes, read
from recorder.cameras import AXES, Scripted, pixels

from napari_chucky import Axis, Recorder, Settings, Writer, convert, info

pytestmark = pytest.mark.usefixtures("no_readers")

PACED = (Axis("t", scale=0.5, unit="s"), *AXES[1:])


def record(path, source_axes=AXES, source_metadata=(), frame_count=4, **options):
    description = {"metadata": dict(source_metadata), "can_wait": True}
    source = Scripted(lambda stop: range(frame_count), source_axes, **description)
    Recorder(source, path, resume=True, **options).start().wait()


def test_each_part_keeps_its_metadata_and_selection(path):
    record(path, AXES, {"exposure_ms": 10}, region={"y": (0, 8)}, metadata={"day": 1})
    record(path, AXES, {"exposure_ms": 50, "gain": 2}, region={"y": (8, 16)}, every=2)
    with Writer(path, resume=True, metadata={"day": 3}) as writer:
        writer.append(pixels(9)[:8])
    first = {"exposure_ms": 10, "region": {"y": [0, 8]}}
    second = {"exposure_ms": 50, "gain": 2, "region": {"y": [8, 16]}}
    name = {"name": "the test camera"}
    sources = name | {"every": 1, "metadata": first}, name | {"every": 2, "metadata": second}
    stored = zarr.open_group(path, mode="r").attrs["napari_chucky"]
    assert stored["metadata"] == first | {"day": 3}
    assert stored["parts"] == [
        {"first_frame": 0, "metadata": first | {"day": 1}, "source": sources[0]},
        {"first_frame": 4, "metadata": second, "source": sources[1]},
        {"first_frame": 6, "metadata": {"day": 3}, "source": {}},
    ]
    assert [part["frame_range"] for part in info(path).parts] == [[0, 4], [4, 6], [6, 7]]
    np.testing.assert_array_equal(read(path)[3:6], [pixels(3)[:8], pixels(0)[8:], pixels(2)[8:]])


def test_a_repeated_description_is_stored_once(path):
    for _ in range(3):
        record(path, AXES, {"exposure_ms": 10})
    stored = attributes(path)["napari_chucky"]["parts"]
    assert stored[1:] == [{"first_frame": 4}, {"first_frame": 8}]
    parts = [(part["metadata"], part["source"]["every"]) for part in info(path).parts]
    assert parts == [({"exposure_ms": 10}, 1)] * 3


def test_a_run_with_no_frames_describes_none(path):
    record(path, AXES, {"gain": 1}, frame_count=0, metadata={"sample": "worm"})
    record(path, AXES, {"exposure_ms": 10})
    record(path, AXES, {"exposure_ms": 20}, frame_count=0)
    assert info(path).metadata == {"sample": "worm", "exposure_ms": 10}
    assert len(info(path).parts) == 1
    record(path, AXES, {"exposure_ms": 30})
    assert [part["metadata"]["exposure_ms"] for part in info(path).parts] == [10, 30]


@pytest.mark.parametrize(
    ("source_axes", "options", "message"),
    [
        (PACED, {"every": 2}, "new ones would be 1 s apart"),
        (PACED, {"interval": 3}, "new ones would be 3 s apart"),
        ((Axis("t", scale=250, unit="ms"), *AXES[1:]), {}, "new ones would be 0.25 s apart"),
        (AXES, {"every": 2}, "every=1 and interval=None, not 2 and None"),
    ],
)
def test_a_pace_that_the_time_scale_would_misdescribe_is_refused(
    path, source_axes, options, message
):
    record(path, PACED)
    with pytest.raises(ValueError, match=f"are 0.5 s apart, and .*{message}"):
        record(path, source_axes, **options)
    assert info(path).frames == 4


@pytest.mark.parametrize("seconds", [1.0, 60.0])
def test_the_same_pace_resumes_a_store_that_groups_frames(path, seconds):
    record(path, PACED, axes=[Axis("t", scale=seconds, unit="s"), Axis("z", 2), *AXES[1:]])
    record(path, (Axis("t", scale=501, unit="ms"), *AXES[1:]))
    assert read(path).shape == (4, 2, 16, 24)


def test_labels_cannot_resume_a_store_that_averages(path):
    record(path, settings=Settings(levels=2))
    with pytest.raises(ValueError, match="would average two labels"):
        Recorder(Scripted(lambda stop: range(2), categorical=True), path, resume=True)


def test_a_conversion_keeps_the_parts(path):
    axes = [Axis("t"), Axis("p", 2), *AXES[1:]]
    record(path, axes, {"exposure_ms": 10})
    record(path, axes, {"exposure_ms": 50}, frame_count=2)
    for series, ranges in ((None, [[0, 4], [4, 6]]), (1, [[0, 2], [2, 3]])):
        output = convert(path, path.with_name(f"{series}.zarr"), series=series).path
        parts = attributes(output)["napari_chucky"]["metadata"]["napari_chucky_parts"]
        assert [part["frame_range"] for part in parts] == ranges
        assert [part["metadata"]["exposure_ms"] for part in parts] == [10, 50]


def test_a_recorder_refuses_the_suffix_of_another_format(tmp_path):
    with pytest.raises(ValueError, match=r"OME-Zarr, not \.nc4"):
        record(tmp_path / "run.nc4")
    assert not list(tmp_path.iterdir())
