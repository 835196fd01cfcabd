"""What is at the path already, and what the path may be called."""

import os

import numpy as np
import pytest
import zarr
from durability.survivors import SCENES
from oracles import attributes

from napari_chucky import Axis, Writer, info, verify

SCENE = SCENES["flat chunks"]
REUSES = [{"overwrite": True}, {"resume": True}]


def contents(path):
    return {file: file.is_file() and file.read_bytes() for file in path.rglob("*")}


@pytest.mark.parametrize("kind", ["store", "folder", "file"])
def test_an_existing_path_is_refused(path, kind):
    {"store": SCENE.finish, "folder": os.mkdir, "file": type(path).touch}[kind](path)
    with pytest.raises(FileExistsError, match="already exists"):
        Writer(path)


@pytest.mark.parametrize("options", REUSES)
@pytest.mark.parametrize("inside", ["", "thesis.tex", "frames/1.tif"])
def test_what_is_not_a_store_is_left_alone(tmp_path, path, options, inside):
    (path / inside).parent.mkdir(parents=True, exist_ok=True)
    (path / inside).write_text("precious")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="not a Zarr store"):
        Writer(path, **options)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("version", [2, 3])
def test_another_programs_zarr_can_be_overwritten_and_not_resumed(path, version):
    zarr.create_group(path, zarr_format=version).create_array("old", data=np.ones(3))
    before = contents(path)
    with pytest.raises(ValueError, match=r"not a (napari-chucky )?recording"):
        Writer(path, resume=True)
    assert contents(path) == before
    Writer(path, overwrite=True).close()
    assert not (path / "old").exists()


def test_overwrite_leaves_nothing_of_the_old_recording(path):
    SCENES["volumes"].finish(path, 30)
    with SCENE.open(path, overwrite=True) as writer:
        SCENE.add(writer, 2)
    assert SCENE.check(path, complete=True) == 2
    assert not (path / "2").exists()


def test_bad_arguments_are_refused_before_anything_is_overwritten(path):
    SCENE.finish(path)
    with pytest.raises(ValueError, match="Only the first axis"):
        Writer(path, [Axis("t"), Axis("x")], "uint8", overwrite=True)
    with pytest.raises(ValueError, match="contradict"):
        Writer(path, overwrite=True, resume=True)
    SCENE.check(path, 5, complete=True)


@pytest.mark.parametrize("options", REUSES)
def test_two_writers_never_share_a_path(path, options):
    with SCENE.open(path) as writer:
        SCENE.add(writer, 3)
        writer.flush()
        with pytest.raises(FileExistsError, match="is being written"):
            Writer(path, **options)
        SCENE.add(writer, 3)
    SCENE.check(path, 6, complete=True)


def test_a_group_is_not_overwritten_while_a_recording_in_it_is_written(path):
    zarr.create_group(path)
    with SCENE.open(path / "well" / "1") as writer:
        with pytest.raises(FileExistsError, match="is being written"):
            Writer(path, overwrite=True)
        SCENE.add(writer, 3)
    SCENE.check(path / "well" / "1", 3, complete=True)


@pytest.mark.parametrize("left", ["", "frames", "frames/status"])
def test_a_writer_killed_before_its_first_file_can_be_resumed(path, left):
    (path / left).mkdir(parents=True)
    assert SCENE.finish(path) == 5


@pytest.mark.parametrize("name", ["day 1/é 細胞 [2] 100%.ome.zarr", "a.partial/b#c"])
def test_spaces_accents_and_the_home_folder(tmp_path, name, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    for _ in range(2):
        with SCENE.open(f"~/{name}", resume=True) as writer:
            SCENE.add(writer, 3)
    assert info(f"~/{name}").frames == verify(f"~/{name}").frames == 6
    SCENE.check(tmp_path / name, 6, complete=True)


def test_a_relative_path_stays_put_when_the_program_changes_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with SCENE.open("run.zarr") as writer:
        monkeypatch.chdir(tmp_path.parent)
        SCENE.add(writer, 3)
    SCENE.check(tmp_path / "run.zarr", 3, complete=True)


def test_labels_stay_text_and_lead_nowhere(tmp_path, path):
    labels = ["../../out", '"<b>\n']
    axes = [Axis("../t"), Axis("c", labels=labels), Axis("y", 2), Axis("x", 2)]
    with Writer(path, axes, "uint8") as writer:
        with pytest.raises(ValueError, match="cannot name a per-frame value"):
            writer.append(np.ones((2, 2), "uint8"), values={"../out": 1})
        writer.append(np.ones((2, 2), "uint8"))
    assert attributes(path)["napari_chucky"]["axes"][1]["labels"] == labels
    assert list(tmp_path.iterdir()) == [path]
