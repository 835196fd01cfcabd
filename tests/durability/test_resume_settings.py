"""A resume applies or refuses each explicit setting, even one that equals the default."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from durability.test_resume import contents
from oracles import attributes, camera, read

from napari_chucky import Axis, DemoCamera, Recorder, Settings, Writer, WriterGroup, info

pytestmark = pytest.mark.usefixtures("no_readers")

AXES = [Axis("t"), Axis("c", 2), Axis("y", 16), Axis("x", 24)]
FRAMES = camera((2, 16, 24))


def append_frame(path, settings, index=0):
    with Writer(path, AXES, "uint16", settings, resume=True) as writer:
        writer.append(FRAMES[index])
    return writer


@pytest.mark.parametrize(
    "stored",
    [
        {"codec": "none"},
        {"level": 3},
        {"shuffle": "bit"},
        {"block_bytes": 4096},
        {"chunks": {"y": 8}},
        {"chunks_per_shard": {"t": 2}},
        {"chunk_bytes": 1024},
        {"chunk_proportions": {"t": 1, "y": 4, "x": 4}},
        {"levels": 2},
        {"downsample": ["x"], "levels": 2},
        {"reducer": "max"},
        {"time_reducer": "max"},
        {"order": "ctyx"},
        {"checksum": False},
        {"max_error": 8},
    ],
    ids=lambda stored: next(iter(stored)),
)
def test_an_explicit_default_that_differs_from_the_store_is_refused(path, stored):
    name = next(iter(stored))
    append_frame(path, Settings(**stored))
    before = contents(path)
    with pytest.raises(ValueError, match=f"in the store, {name} is"):
        append_frame(path, Settings(**{name: getattr(Settings(), name)}))
    assert contents(path) == before


def test_a_setting_stays_explicit_or_omitted_through_copies(path):
    append_frame(path, Settings(max_error=8))
    lossless = Settings(max_error=None)
    for settings in (
        Settings(max_error=0),
        Settings.from_dict({"max_error": None}),
        replace(Settings(), max_error=None),
        replace(Settings(max_error=8), max_error=None),
        replace(lossless, backend="cpu"),
        copy.deepcopy(lossless),
        pickle.loads(pickle.dumps(lossless)),
    ):
        with pytest.raises(ValueError, match="max_error is 8, not"):
            append_frame(path, settings)
    append_frame(path, replace(Settings(), backend="cpu"))
    assert (info(path).frames, info(path).settings["max_error"]) == (2, 8)


def test_explicit_values_that_describe_the_store_are_accepted(path):
    append_frame(path, Settings(levels=1, order="tcyx", chunks={"c": 1}))
    same = Settings(codec="blosc-zstd", checksum=True, levels=None, order=None, chunks={})
    append_frame(path, replace(same, max_error=0), index=1)
    np.testing.assert_array_equal(read(path), [FRAMES])


def test_frame_rate_applies_to_the_new_part_only(path):
    append_frame(path, Settings(frame_rate=10))
    assert append_frame(path, Settings(frame_rate=100)).layout.frames_at_risk == 300
    assert attributes(path)["napari_chucky"]["settings"]["frame_rate"] == 10


def test_a_recorder_refuses_an_explicit_default(path):
    def record(settings):
        Recorder(DemoCamera(16, fps=500), path, settings, frames=1, resume=True).start().wait()

    record(Settings(max_error=8))
    with pytest.raises(ValueError, match="max_error is 8, not None"):
        record(Settings(max_error=None))
    record(None)
    assert info(path).frames == 2


def test_a_group_changes_no_array_if_one_is_refused(path):
    plain = AXES, "uint16"
    WriterGroup(path, {"left": plain, "right": (*plain, Settings(max_error=8))}).close()
    before = contents(path)
    arrays = {"new": plain, "left": plain, "right": (*plain, Settings(max_error=None))}
    with pytest.raises(ValueError, match=r"right cannot be resumed.*max_error is 8"):
        WriterGroup(path, arrays, resume=True)
    assert contents(path) == before
    with WriterGroup(path, arrays | {"right": plain}, resume=True, memory_bytes=1 << 28) as group:
        assert group["right"].layout.settings.max_error == 8


def test_an_explicit_default_is_refused_on_s3(s3):
    append_frame(s3.url, Settings(max_error=8))
    with pytest.raises(ValueError, match="max_error is 8, not None"):
        append_frame(s3.url, Settings(max_error=None))
    append_frame(s3.url, None)
    assert info(s3.url).frames == 2
