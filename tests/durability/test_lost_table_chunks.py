"""A lost chunk of the per-frame table is told from one that never had a value."""

import json
import shutil

import numpy as np
import pytest
from oracles import read

from napari_chucky import Axis, Writer, convert, info, verify
from napari_chucky._writer.frame_table import CHUNK_FRAMES

AXES = [Axis("t"), Axis("y", 2), Axis("x", 2)]
FRAME = np.ones((2, 2), "uint8")
FRAME_COUNT = 3 * CHUNK_FRAMES + 1


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Only the first frame and the last have a number and a value."""
    path = tmp_path_factory.mktemp("table") / "run.ome.zarr"
    with Writer(path, AXES, "uint8") as writer:
        writer.append(FRAME, number=7, values={"stage_z": 1.5})
    with Writer(path, resume=True) as writer:
        writer.skip(FRAME_COUNT - 2)
        writer.flush()
        writer.append(FRAME, number=9, values={"stage_z": 2.5})
    return path


@pytest.fixture
def store(original, path):
    return shutil.copytree(original, path)


def get_damage(path):
    return [(each.file, each.reason, each.frame_ranges) for each in verify(path).damage]


def edit_table_attributes(path, edit):
    document = json.loads((path / "frames/zarr.json").read_text())
    edit(document["attributes"])
    (path / "frames/zarr.json").write_text(json.dumps(document))


def test_a_chunk_that_never_had_a_value_is_not_damage(store):
    assert not (store / "frames/stage_z/c/1").exists()
    assert read(store, "frames/number")[[0, 1, -1]].tolist() == [7, -1, 9]
    assert get_damage(store) == []


@pytest.mark.parametrize(
    "key", ["number/c/0", "number/c/3", "stage_z/c/0", "stage_z/c/3", "time/c/0", "status/c/1"]
)
def test_verify_names_a_lost_chunk_and_its_frames(store, key):
    (store / "frames" / key).unlink()
    start = int(key[-1]) * CHUNK_FRAMES
    frame_ranges = [[start, min(start + CHUNK_FRAMES, FRAME_COUNT)]]
    assert (f"frames/{key}", "the file is missing", frame_ranges) in get_damage(store)
    assert [each.file for each in verify(store).damage if each.level is None] == [f"frames/{key}"]


def test_a_resume_does_not_hide_an_earlier_lost_chunk(store):
    (store / "frames/number/c/0").unlink()
    with Writer(store, resume=True) as writer:
        writer.append(FRAME)
    assert [file for file, *_ in get_damage(store)] == ["frames/number/c/0"]


def test_a_resume_does_not_replace_a_lost_last_chunk_with_a_blank_one(store):
    (store / "frames/number/c/3").unlink()
    with pytest.raises(ValueError, match=r"number.c.3 is missing\. Restore it"):
        Writer(store, resume=True)


def test_convert_does_not_take_a_lost_chunk_for_a_blank_one(path, tmp_path):
    with Writer(path, AXES, "uint8") as writer:
        writer.append(FRAME, number=7)
    (path / "frames/number/c/0").unlink()
    with pytest.raises(ValueError, match=r"number.c.0: the file is missing"):
        convert(path, tmp_path / "copy.ome.zarr")


def test_a_table_that_lists_no_chunks_verifies_and_lists_them_once_resumed(store):
    edit_table_attributes(store, lambda attributes: attributes.pop("chunk_ranges"))
    assert get_damage(store) == []
    with Writer(store, resume=True) as writer:
        writer.append(FRAME)
    assert (info(store).frames, get_damage(store)) == (FRAME_COUNT + 1, [])
    (store / "frames/stage_z/c/0").unlink()
    assert [file for file, *_ in get_damage(store)] == ["frames/stage_z/c/0"]


@pytest.mark.parametrize(
    "listed", [7, {"number": 3}, {"number": [[0, "1"]]}, {"../0": []}, {"time": [[0, 10**30]]}]
)
def test_an_invalid_list_of_chunks_is_damage(store, listed):
    edit_table_attributes(store, lambda attributes: attributes.update(chunk_ranges=listed))
    assert [file for file, *_ in get_damage(store)] == ["frames/zarr.json"]
