import numpy as np

from napari_chucky import Axis, Writer

FRAME = np.ones((8, 12), "uint8")


def test_json_has_the_documented_keys(chucky, path):
    with Writer(path) as writer:
        writer.append(FRAME)
        writer.skip(2)
        writer.skip(1, dropped=False)
        writer.append(FRAME)
    expected = {
        "complete": True,
        "frames": 5,
        "dropped": 2,
        "dropped_ranges": [[1, 3]],
        "shape": [5, 8, 12],
        "dtype": "uint8",
        "levels": 1,
    }
    assert chucky("info", path, "--json").json.items() >= expected.items()


def test_an_unfinished_store_says_so(chucky, path):
    with Writer(path) as writer:
        writer.append(FRAME)
        writer.flush()
        assert "false (still recording, or cut off" in chucky("info", path).out


def test_names_stay_text(chucky, path):
    axes = [Axis("t"), Axis("[red]µ\x1b[2J", 1), Axis("y", 8), Axis("x", 12)]
    with Writer(path, axes) as writer:
        writer.append(FRAME)
    assert r"(t, [red]µ\x1b[2J, y, x)" in chucky("info", path).out


def test_a_damaged_store_gets_one_line(chucky, path):
    path.mkdir()
    (path / "zarr.json").write_text("{")
    result = chucky("info", path)
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert "is damaged" in result.err


def test_a_level_of_a_sound_recording_is_not_called_damaged(chucky, path):
    with Writer(path) as writer:
        writer.append(FRAME)
    for command in ("info", "verify"):
        result = chucky(command, path / "0")
        assert (result.status, "damaged" in result.err) == (1, False)
        assert "Give a recording's top folder" in result.err
