import json
import tracemalloc

import numpy as np
import pytest
from oracles import noise

from napari_chucky import Axis, Settings, Writer, plan


def tyx(height=2048, width=2048, frames=None):
    return [Axis("t", frames), Axis("y", height), Axis("x", width)]


def test_defaults_for_a_camera():
    layout = plan(tyx(), "uint16", Settings(backend="cpu"))
    assert [level.shape for level in layout.levels] == [(None, n, n) for n in (2048, 1024, 512)]
    assert layout.levels[0].chunks == (1, 512, 512)
    assert layout.gpu_memory_bytes == 0
    assert "1×512×512" in repr(layout)
    assert json.loads(json.dumps(layout.as_dict()))["memory_bytes"] == layout.memory_bytes


def test_chunks_are_deeper_only_when_small_or_quickly_filled():
    assert plan(tyx(32, 32), "uint16").levels[0].chunks == (32, 32, 32)
    assert plan(tyx(256, 256), "uint16").levels[0].chunks == (1, 256, 256)
    assert plan(tyx(256, 256), "uint16", Settings(frame_rate=100)).levels[0].chunks[0] == 4
    assert plan(tyx(256, 256), "uint16", Settings(frame_rate=0.5)).levels[0].chunks[0] == 1


def test_the_file_count_and_the_size_are_what_the_writer_stores(path):
    axes, settings = tyx(100, 130, 7), Settings(chunks={"t": 2, "x": 32}, chunks_per_shard={"t": 2})
    with Writer(path, axes, "uint16", settings) as writer:
        writer.append(noise((7, 100, 130)))
    shards = [file for file in path.glob("[0-9]/c/**/*") if file.is_file()]
    layout = plan(axes, "uint16", settings)
    assert layout.file_count() == len(shards) > 4
    assert sum(file.stat().st_size for file in shards) <= layout.stored_bytes_at_most()


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("megabytes", [40, 100, 300])
def test_memory_bytes_is_a_limit(backend, megabytes):
    layout = plan(tyx(), "uint16", Settings(backend=backend, memory_bytes=megabytes * 10**6))
    assert layout.frame_bytes < layout.memory_bytes <= megabytes * 10**6


@pytest.mark.parametrize(
    ("axes", "settings", "message"),
    [
        ([Axis(f"a{i}", 1) for i in range(33)], {}, "1 to 32 axes"),
        ([], {}, "1 to 32 axes"),
        ([Axis("y", 4), Axis("y", 4)], {}, "Two axes are named 'y'"),
        ([Axis("y", 4), Axis("t")], {}, "Only the first axis can grow"),
        (tyx(2**40, 2**40), {}, r"2\^62 pixels"),
        (tyx(2**24, 2**24), {}, "Make chunks larger"),
        (tyx(2**18, 2**18), {}, "half of all memory"),
        (tyx(), {"levels": 33}, "levels must be from 1 to 32"),
        (tyx(), {"chunks": {"t": 10**9}}, "Make chunks smaller"),
        (tyx(), {"chunks": {"y": 1, "x": 1}}, "Make chunks larger"),
        (tyx(), {"chunks": {"z": 1}}, "chunks names the axis 'z'"),
        (tyx(), {"chunks": {"y": 0}}, "chunks for 'y' must be at least 1"),
        (tyx(), {"chunks_per_shard": {"t": 10**7}}, "Lower chunks_per_shard"),
        (tyx(), {"memory_bytes": 10**6}, "Raise memory_bytes"),
        (tyx(), {"order": "yx"}, "order must list all"),
        (tyx(), {"codec": "gzip"}, "codec must be one of none, lz4"),
        (tyx(), {"level": 10}, "from 1 to 9"),
        ([Axis("c", 2), *tyx()[1:]], {"downsample": "cyx"}, "would mix channels"),
    ],
)
def test_past_a_limit_plan_names_the_setting_and_allocates_nothing(axes, settings, message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            plan(axes, "uint16", Settings(**settings))
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", ["complex64", "U4", object, "pixels", None])
def test_other_types_are_refused(dtype):
    with pytest.raises(TypeError, match="Use bool, uint8"):
        plan(tyx(), dtype)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Axis("t", scale=0), ValueError, "above 0"),
        (lambda: Axis("x", 4.0), TypeError, "whole number"),
        (lambda: Axis("x", 4, unit="second"), ValueError, "not a unit of space"),
        (lambda: Axis("x", 4, unit="Mm"), ValueError, "not a unit of space"),
        (lambda: Axis("c", 3, labels=["a"]), ValueError, "size 3 but 1 labels"),
        (lambda: Axis("c", labels="DAPI"), TypeError, "must be a list"),
        (lambda: Axis("c", colors=["reddish"]), ValueError, "not a colour"),
        (lambda: Settings(chunks=(1, 2, 3)), TypeError, "must map axis names"),
        (lambda: Settings.from_dict({"Codecs": "none"}), ValueError, "Did you mean 'codec'"),
    ],
)
def test_bad_axes_and_settings_say_what_is_wrong(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_settings_are_frozen_hashable_and_survive_json():
    chunks = {"y": np.int64(8)}
    settings = Settings(chunks=chunks, downsample=["y", "x"], levels=3)
    chunks["y"] = 1
    again = Settings.from_dict(json.loads(json.dumps(settings.as_dict())))
    assert {settings, again} == {Settings(chunks={"y": 8}, downsample="yx", levels=3)}


@pytest.mark.parametrize(
    ("settings", "chunks"),
    [
        ({"chunk_bytes": 2 << 20}, (1, 1, 1024, 1024)),
        ({"chunk_bytes": 32 << 20}, (1, 4, 2048, 2048)),
        ({"chunk_proportions": {"z": 1, "y": 1, "x": 1}}, (1, 64, 64, 64)),
        (
            {"chunk_proportions": {"z": 1, "y": 8, "x": 8}, "chunk_bytes": 4 << 20},
            (1, 32, 256, 256),
        ),
        ({"chunk_bytes": 1 << 20, "chunks": {"z": 8}}, (1, 8, 256, 256)),
    ],
)
def test_chunks_follow_a_target_size_and_proportions(settings, chunks):
    axes = [Axis("t"), Axis("z", 100), *tyx()[1:]]
    assert plan(axes, "uint16", Settings(**settings)).levels[0].chunks == chunks


def test_a_terabyte_is_hundreds_of_files():
    layout = plan(tyx(), "uint16")
    assert 100 < layout.file_count(10**12 // layout.frame_bytes) < 1000


@pytest.mark.parametrize("outer", ["z", "zc", "cz", "pz", "pzc"])
def test_memory_follows_the_chunk_and_not_the_volume(outer, monkeypatch):
    monkeypatch.setattr("napari_chucky._writer.budget.usable_cores", lambda: 2)

    def needed(planes):
        sizes = {"z": planes, "c": 2, "p": planes // 8}
        axes = [Axis("t"), *(Axis(name, sizes[name]) for name in outer), *tyx()[1:]]
        settings = Settings(chunks={"z": 16}, downsample="zyx", backend="cpu")
        return plan(axes, "uint16", settings).memory_bytes

    layer = 16 * 2048 * 2048 * 2 * (2 if outer.endswith("zc") else 1)
    assert needed(1024) < 1.05 * needed(64)
    assert needed(1024) < 1.4 * layer + 330e6  # its pyramid, and the pools
