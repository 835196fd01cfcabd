import json
from importlib import import_module

import pytest
from durability.survivors import SCENES

from napari_chucky._cli import app


@pytest.fixture
def run(path, capsys):
    SCENES["flat chunks"].finish(path, 14)

    def run(*flags):
        with pytest.raises(SystemExit) as ending:
            app(["verify", str(path), *flags])
        return ending.value.code, *capsys.readouterr()

    return run


def test_a_sound_store_exits_0_and_shows_progress(run, path, monkeypatch):
    monkeypatch.setattr(import_module("napari_chucky._cli.bar"), "LOG_SECONDS", 0)
    status, out, err = run()
    assert (status, out) == (0, f"{path} is sound: 14 frames in 39 chunks.\n")
    assert err.endswith("Verifying: 100%\n")


def test_damage_exits_1_and_names_the_frames_and_the_files(run, path):
    (path / "0/c/1/0/0").unlink()
    status, out, _ = run()
    assert status == 1
    assert "has 5 damaged frames: 5–9." in out
    assert "0/c/1/0/0: the file is missing (frames 5–9)" in out
    status, out, _ = run("--json")
    assert (status, json.loads(out)["ok"], json.loads(out)["damaged_ranges"]) == (
        1,
        False,
        [[5, 10]],
    )
