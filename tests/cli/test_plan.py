from dataclasses import fields

import pytest

from napari_chucky import Settings

PLAN = ("plan", "--axes", "t,z=8,y=512,x=512", "--json")
EVERY_FLAG = {
    "codec": ("blosc-lz4", "blosc-lz4"),
    "level": ("3", 3),
    "shuffle": ("bit", "bit"),
    "block_bytes": ("64KiB", 65536),
    "chunks": ("y=128, x=256", {"y": 128, "x": 256}),
    "chunks_per_shard": ("t=4", {"t": 4}),
    "chunk_bytes": ("2MiB", 2 << 20),
    "chunk_proportions": ("z=1,y=4", {"z": 1, "y": 4}),
    "max_error": ("3", 3),
    "levels": ("2", 2),
    "downsample": ("z,y,x", ["z", "y", "x"]),
    "reducer": ("max", "max"),
    "time_reducer": ("min", "min"),
    "order": ("t,z,x,y", ["t", "z", "x", "y"]),
    "backend": ("cpu", "cpu"),
    "memory_bytes": ("1.5GB", 1_500_000_000),
    "frame_rate": ("12.5", 12.5),
}


@pytest.mark.parametrize("name", [f.name for f in fields(Settings) if f.name != "checksum"])
def test_each_setting_has_a_flag(chucky, name):
    text, value = EVERY_FLAG[name]
    assert chucky(*PLAN, f"--{name.replace('_', '-')}", text).json["settings"][name] == value


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_flags_win_over_a_settings_file(chucky, tmp_path, encoding, newline):
    text = 'codec = "none"  # für µManager\nlevels = 3\n[chunks]\ny = 64\n'
    (tmp_path / "s.toml").write_text(text, encoding=encoding, newline=newline)
    settings = chucky(*PLAN, "--settings", "s.toml", "--levels", 2).json["settings"]
    assert (settings["codec"], settings["levels"], settings["chunks"]) == ("none", 2, {"y": 64})


@pytest.mark.parametrize(
    ("content", "status", "message"),
    [
        (None, 1, "Cannot read s.toml"),
        (b"codec = lz4", 1, "line 1"),
        ('codec = "lz4"'.encode("utf-16"), 1, "not TOML in UTF-8"),
        (b'codek = "lz4"', 1, "Did you mean 'codec'?"),
        (b'level = "3"', 1, "whole number, not '3'"),
        (b"", 0, "holds no settings"),
    ],
)
def test_a_faulty_settings_file_is_named(chucky, tmp_path, content, status, message):
    if content is not None:
        (tmp_path / "s.toml").write_bytes(content)
    result = chucky(*PLAN, "--settings", "s.toml")
    assert result.status == status
    assert message in result.err
    assert "s.toml" in result.err


def test_the_plan_is_what_record_makes(chucky, planes, path):
    flags = ("--frames", 7, "--chunks", "t=1,y=32,x=32", "--chunks-per-shard", "t=2", "--json")
    planned = chucky("plan", "in.tif", *flags).json
    assert not path.exists()
    recorded = chucky("record", "in.tif", path, *flags).json
    shards = [file for file in path.glob("[0-9]/c/**/*") if file.is_file()]
    assert planned["file_count"] == len(shards)
    assert planned["stored_bytes_at_most"] >= recorded["bytes_out"]


def test_the_plan_reads_as_a_table(chucky):
    out = chucky("plan", "demo", "--dtype", "uint8", "--levels", 2, "--frames", 10).out
    assert all(text in out for text in ("uint8", "…×1024×1024", "…×512×512", "After 10 frames"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((), "Give a SOURCE"), (("--axes", "t,y=5,y=6"), "Name each axis once")],
)
def test_a_plan_needs_axes(chucky, arguments, message):
    result = chucky("plan", *arguments)
    assert result.status == 1
    assert message in result.err


@pytest.mark.parametrize("command", ["plan", "tune"])
def test_a_camera_is_released_even_after_a_mistake(chucky, monkeypatch, command):
    closed = []
    monkeypatch.setattr("napari_chucky.DemoCamera.close", lambda _: closed.append(1), raising=False)
    assert chucky(command, "demo", "--axes", "t,y=0,x=1").status == 1
    assert len(closed) == 1


def test_a_type_that_numpy_cannot_parse_gets_one_line(chucky):
    assert "is not a pixel type" in chucky("plan", "--axes", "t,y=5,x=5", "--dtype", "u2,,").err


@pytest.mark.parametrize(("name", "letters"), [("downsample", "zyx"), ("order", "tzxy")])
def test_axes_may_be_listed_without_commas(chucky, name, letters):
    assert chucky(*PLAN, f"--{name}", letters).json["settings"][name] == list(letters)


def test_a_word_is_the_name_of_one_axis(chucky):
    planned = chucky("plan", "--axes", "t,angle=4,y=8,x=8", "--downsample", "angle", "--json")
    assert planned.json["settings"]["downsample"] == ["angle"]


@pytest.mark.parametrize("flag", ["--chunks", "--chunks-per-shard", "--chunk-proportions"])
def test_a_count_needs_its_axis(chucky, flag):
    assert f"{flag}: Cannot read '64'. Give each axis a number" in chucky(*PLAN, flag, 64).err
