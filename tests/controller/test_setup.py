"""Settings in the dock: typed, remembered, kept as presets, and copied."""

import shlex
import sys
from dataclasses import fields

import numpy as np
import pytest
import tifffile
from oracles import attributes, camera, with_zarr

from napari_chucky import Settings
from napari_chucky._cli import app
from napari_chucky._controller import Controller
from napari_chucky._controller.choices import FILE
from napari_chucky._controller.fields import FIELDS
from napari_chucky._controller.knobs import knobs
from napari_chucky._paths import get_config_directory

EVERYTHING = Settings(
    codec="blosc-lz4",
    level=2,
    shuffle="bit",
    block_bytes=4096,
    chunks={"y": 16},
    chunks_per_shard={"t": 2},
    chunk_bytes=2048,
    chunk_proportions={"x": 2},
    levels=2,
    downsample="yx",
    reducer="max",
    time_reducer="min",
    order="tyx",
    backend="cpu",
    memory_bytes=500_000_000,
    checksum=False,
    frame_rate=12.5,
    max_error=1,
)


@pytest.fixture
def replay(controller, until, path):
    tifffile.imwrite(
        file := path.with_name("it's in.tif"), camera((5, 48, 64)), metadata={"axes": "TYX"}
    )
    controller.pick(FILE)
    controller.set_file(str(file))
    until()


def test_every_setting_can_be_typed():
    assert {*FIELDS, "chunks", "chunks_per_shard"} == {field.name for field in fields(Settings)}


def test_each_mistake_is_laid_at_its_own_field(controller):
    typed = {"level": "30", "block_bytes": "big", "order": "y,x", "frame_rate": "10"}
    for name, text in typed.items():
        controller.set_field(name, text)
    controller.edit(1, "chunk", "0")
    errors = controller.setup.errors
    assert set(errors) == {"level", "block_bytes", "order", ("y", "chunk")}
    assert "like 65536, 256KiB" in errors["block_bytes"]
    assert controller.setup.rows[1][2].invalid
    controller.edit(1, "chunk", "")
    assert controller.status.text.startswith("Level: ")
    for name in typed:
        controller.set_field(name, "")
    assert controller.can_toggle


def test_another_codec_lowers_a_level_that_it_lacks(controller):
    for name, text in (("codec", "zstd"), ("level", "19"), ("codec", "blosc-zstd")):
        controller.set_field(name, text)
    assert (controller.problem, controller.setup.settings.level) == ("", 9)


def test_a_slider_can_move_back_from_an_invalid_plan(controller):
    controller.turn("chunk_depth", 10)
    controller.turn("chunk_edge", len(knobs(controller.setup)["chunk_edge"].stops) - 1)
    assert "the limit is 1 GiB" in controller.problem
    controller.turn("chunk_edge", 2)
    assert controller.setup.job.layout.levels[0].chunks == (1024, 64, 64)


def test_the_next_launch_has_the_settings_but_not_the_scale(controller, viewer, live, path):
    controller.setup.apply(EVERYTHING)
    controller.edit(1, "scale", "2 um")
    controller.unfold("more", True)
    controller.close()
    again = Controller(viewer)
    assert (again.setup.settings, again.output) == (EVERYTHING, str(path))
    assert (again.sources.choice.layer, again.unfolded) == (live, {"more"})
    assert again.setup.job.layout.axes[1].scale is None
    assert again.setup.lossy.startswith("Lossy")


@pytest.mark.parametrize("text", ["", "[]", '{"output": 3}', '{"settings": {"codek": 1}}'])
def test_a_damaged_memory_gives_the_defaults(viewer, text, caplog):
    get_config_directory().mkdir(parents=True)
    (get_config_directory() / "dock.json").write_text(text)
    assert Controller(viewer).setup.settings == Settings()
    assert "dock.json cannot be used" in caplog.text


def test_a_preset_comes_back_and_the_command_reads_it(controller, replay, path):
    controller.setup.apply(EVERYTHING)
    controller.sharing.save(file := path.with_name("mine.toml"))
    controller.sharing.reset()
    assert controller.setup.settings == Settings()
    controller.sharing.load(file)
    assert controller.setup.settings == EVERYTHING
    arguments = ["record", controller.sources.file, str(path), "--settings", str(file)]
    app(arguments, standalone_mode=False)
    assert attributes(path)["napari_chucky"]["settings"] == EVERYTHING.as_dict()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("codek = 'zstd'", "no setting 'codek'. Did you mean 'codec'?"),
        ("level = 'high'", "level"),
        ("codec = zstd", "not TOML"),
    ],
)
def test_a_typo_in_a_preset_is_named_and_changes_nothing(controller, path, text, message):
    controller.set_field("level", "3")
    (file := path.with_name("typo.toml")).write_text(text)
    controller.sharing.load(file)
    assert message in controller.sharing.status.text
    assert "typo.toml" in controller.sharing.status.text
    assert controller.setup.settings == Settings(level=3)


def test_chunks_for_an_axis_that_the_source_lacks_are_mentioned(controller, path):
    (file := path.with_name("stack.toml")).write_text("chunks = {z = 8, y = 64}")
    controller.sharing.load(file)
    assert "no axis z" in controller.sharing.status.text
    assert controller.setup.settings == Settings(chunks={"y": 64})


@pytest.mark.parametrize("kind", ["python", "command"])
def test_what_is_copied_records_the_same_store(controller, replay, until, path, kind):
    controller.setup.apply(EVERYTHING)
    controller.edit(0, "size", "3")
    controller.record()
    until()
    text = controller.sharing.snippet(kind, controller.output)
    if kind == "python":
        exec(text, {})
    else:
        words = shlex.split(text, posix=sys.platform != "win32")
        app([word.strip('"') for word in words[1:]], standalone_mode=False)
    copy = path.with_name("run_002.ome.zarr")
    assert attributes(copy)["napari_chucky"] == attributes(path)["napari_chucky"]
    np.testing.assert_array_equal(with_zarr(copy, 1), with_zarr(path, 1))


def test_a_layer_can_be_copied_as_python_only(controller, viewer, live, path):
    assert controller.sharing.snippet("command", controller.output) == ""
    assert "Use Copy as Python" in controller.sharing.status.text
    names = {"viewer": viewer}
    exec(controller.sharing.snippet("python", controller.output), names)
    live.data = live.data + 5
    names["recorder"].stop()
    np.testing.assert_array_equal(with_zarr(path), [live.data])


def test_a_command_that_would_lose_the_scale_is_refused(controller):
    controller.edit(1, "scale", "2 um")
    assert controller.sharing.snippet("command", controller.output) == ""
    assert "scale=2.0" in controller.sharing.snippet("python", controller.output)
