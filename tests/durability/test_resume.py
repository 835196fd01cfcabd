import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import attributes, camera, noise, read
from recordings import cases, check, small_batches

from napari_chucky import Axis, Settings, Writer, info, verify
from napari_chucky._writer import chunking, frame_table, planner

AXES = [Axis("t", scale=2, unit="s"), Axis("c", labels=["a", "b"]), Axis("y", 40), Axis("x", 50)]
SETTINGS = Settings(
    codec="blosc-lz4", chunks={"t": 4, "y": 16, "x": 16}, chunks_per_shard={"t": 2}, levels=3
)
FRAMES = camera((40, 40, 50))


def record(path, frames, **options):
    with Writer(path, AXES, "uint16", SETTINGS, **options) as writer:
        writer.append(frames)
    return writer.layout


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def documents_that_count(path):
    counting = "images" not in attributes(path)["napari_chucky"]
    files = [path / "zarr.json", *[path / "0/zarr.json"] * counting]
    return {file: file.read_bytes() for file in files}


def restore(files):
    for file, data in files.items():
        file.write_bytes(data)


def abandon(writer, path):
    """Leave the store as a kill right now would."""
    writer._recording.failure.record(RuntimeError("killed"))
    writer.__exit__(RuntimeError)
    assert not info(path).complete


@settings(max_examples=max(25, settings().max_examples // 10))
@given(case=cases(), data=st.data())
def test_a_resumed_recording_has_the_pixels_of_an_uninterrupted_one(tmp_path_factory, case, data):
    path = tmp_path_factory.mktemp("resume") / "run.ome.zarr"
    stops = sorted(data.draw(st.lists(st.integers(0, case.frames), min_size=1, max_size=3)))
    with small_batches(case.batch_bytes):
        writer = Writer(path, case.axes, case.dtype, case.settings)
    layout = writer.layout
    frames = noise((case.frames, *layout.frame_shape), case.dtype, case.seed)
    present = np.array([i not in case.skipped for i in range(case.frames)])
    for stop in [*stops, case.frames]:
        for i in range(writer.stats.frames_in, stop):
            writer.append(frames[i], number=i) if present[i] else writer.skip()
        ending = data.draw(st.sampled_from(["close", "kill", "kill before the count"]))
        writer.flush()
        counts = documents_that_count(path)
        if ending == "close":
            writer.close()
        elif ending == "kill":
            abandon(writer, path)
        else:  # other frames reach the shards, the shapes and the table, and must all be forgotten
            for _ in range(min(data.draw(st.integers(1, 30)), (layout.frame_limit or 999) - stop)):
                writer.append(noise(layout.frame_shape, case.dtype, 99), number=-5)
            writer.flush()
            abandon(writer, path)
            restore(counts)
        assert verify(path).ok
        with small_batches(data.draw(st.sampled_from([1 << 10, 16 << 10, 1 << 20]))):
            writer = Writer(path, settings=case.settings, resume=True)
        assert writer.stats.frames_in == writer.stats.frames_committed == stop
    writer.close()
    check(path, layout, frames, present)
    assert (
        read(path, "frames/number").tolist() == np.where(present, range(case.frames), -1).tolist()
    )
    assert info(path).dropped == len(case.skipped)
    assert verify(path).ok
    shutil.rmtree(path)


def test_resume_needs_no_axes_and_keeps_the_metadata(path):
    layout = record(path, FRAMES[:13], metadata={"sample": "worm", "day": 1})
    before = attributes(path)
    with Writer(path, resume=True, metadata={"day": 2}) as writer:
        assert writer.layout.levels == layout.levels
        assert (info(path).complete, info(path).frames) == (False, 13)
        writer.append(FRAMES[13:])
    check(path, layout, FRAMES)
    assert info(path).metadata == {"sample": "worm", "day": 2}
    assert info(path).settings == before["napari_chucky"]["settings"]
    assert attributes(path)["ome"]["multiscales"] == before["ome"]["multiscales"]
    assert writer.stats.bytes_in == FRAMES[13:].nbytes


def test_resume_keeps_the_stored_geometry_when_the_planner_has_changed(path, monkeypatch):
    with Writer(path, AXES, "uint16") as writer:
        writer.append(FRAMES[:13])
    monkeypatch.setattr(chunking, "TILE_EDGE", 16)
    monkeypatch.setattr(chunking, "SHARD_CHUNKS", 3)
    with Writer(path, AXES, "uint16", resume=True) as resumed:
        resumed.append(FRAMES[13:])
    assert resumed.layout.levels == writer.layout.levels
    check(path, writer.layout, FRAMES)


def test_a_store_with_other_blocks_and_from_a_gpu_resumes_on_the_cpu(path, monkeypatch):
    axes, frames = [Axis("t"), Axis("y", 256), Axis("x", 256)], camera((11, 256, 256))
    with monkeypatch.context() as patch:
        small_blocks = replace(planner.cpu_appetite(), block_bytes=4096)
        patch.setattr(planner, "cpu_appetite", lambda: small_blocks)
        with Writer(path, axes, "uint16", Settings(chunks={"t": 4}, levels=2)) as first:
            first.append(frames[:6])
    document = json.loads((path / "zarr.json").read_text())
    document["attributes"]["napari_chucky"]["settings"]["backend"] = "gpu"
    (path / "zarr.json").write_text(json.dumps(document))
    with Writer(path, resume=True) as writer:
        assert writer.layout.tiers[0].block_items != first.layout.tiers[0].block_items
        writer.append(frames[6:])
    check(path, writer.layout, frames)


def test_frames_that_were_rounded_are_not_changed_by_the_resume(path, tmp_path):
    lossy, whole = replace(SETTINGS, max_error=5, downsample="tyx"), tmp_path / "whole.zarr"
    frames = noise((21, 40, 50)) | np.uint16(0xFFE0) * (FRAMES[:21] % 2)
    with Writer(whole, AXES, "uint16", lossy) as writer:
        writer.append(frames)
    for part in (frames[:13], frames[13:]):
        with Writer(path, AXES, "uint16", lossy, resume=True) as writer:
            writer.append(part)
    for level in range(3):
        np.testing.assert_array_equal(read(path, level), read(whole, level))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"dtype": "uint8"}, "dtype is 'uint16', not 'uint8'"),
        ({"axes": [AXES[0], *AXES[2:]]}, "list of axes"),
        ({"axes": [*AXES[:3], Axis("x", 51)]}, "size of axis 'x' is 50, not 51"),
        ({"axes": [Axis("t", scale=3), *AXES[1:]]}, "scale of axis 't'"),
        ({"axes": [AXES[0], Axis("c", labels=["b", "a"]), *AXES[2:]]}, "labels of axis 'c'"),
        ({"settings": Settings(codec="zstd")}, "codec is 'blosc-lz4', not 'zstd'"),
        ({"settings": Settings(chunks={"y": 8})}, "chunks for 'y' is 16, not 8"),
        ({"settings": Settings(chunks_per_shard={"t": 3})}, "chunks_per_shard for 't'"),
        ({"settings": Settings(levels=2)}, "levels is 3, not 2"),
        ({"settings": Settings(downsample="tyx")}, "downsample"),
        ({"settings": Settings(order="ctyx")}, "order"),
        ({"settings": Settings(reducer="max")}, "reducer"),
        ({"settings": Settings(checksum=False)}, "checksum"),
    ],
)
def test_a_contradiction_is_refused_and_changes_nothing(path, change, named):
    record(path, FRAMES[:5])
    before = contents(path)
    with pytest.raises(ValueError, match=named):
        Writer(path, resume=True, **change)
    assert contents(path) == before


def test_spelling_out_what_was_planned_is_no_contradiction(path):
    record(path, FRAMES[:5])
    same = Settings(downsample="xy", order="tcyx", chunks={"c": 1}, backend="cpu", frame_rate=9)
    Writer(path, [Axis("t"), Axis("c", 2), *AXES[2:]], ">u2", same, resume=True).close()
    assert info(path).frames == 5


def test_resume_starts_a_recording_where_there_is_none(path):
    check(path, record(path, FRAMES[:3], resume=True), FRAMES[:3])


def test_resume_keeps_the_blank_frames_of_a_store_that_never_got_axes(path):
    with Writer(path) as writer:
        writer.skip(2)
        writer.skip(1, dropped=False)
    assert info(path).dropped_ranges == [[0, 2]]
    assert verify(path).ok
    with Writer(path, resume=True) as writer:
        writer.append(FRAMES[3])
    check(path, writer.layout, FRAMES[:4], np.arange(4) == 3)
    assert read(path, "frames/status").tolist() == [2, 2, 1, 0]


def test_the_table_forgets_what_was_never_counted(path):
    kept, axes = frame_table.CHUNK_FRAMES - 2, [Axis("t"), Axis("y", 2), Axis("x", 2)]
    with Writer(path, axes, "uint8") as writer:
        writer.append(np.ones((kept, 2, 2), "uint8"), values={"focus": 1.5})
        writer.flush()
        counts = documents_that_count(path)
        writer.skip(10)
    restore(counts)
    with Writer(path, resume=True) as writer:
        writer.append(np.ones((10, 2, 2), "uint8"))
    assert not read(path, "frames/status").any()
    np.testing.assert_array_equal(read(path, "frames/focus"), [1.5] * kept + [np.nan] * 10)


def test_a_full_store_resumes_and_takes_no_more(path):
    with Writer(path, [Axis("z", 3), *AXES[2:]], "uint16") as writer:
        writer.append(FRAMES[:3])
    with Writer(path, resume=True) as writer, pytest.raises(ValueError, match="do not fit"):
        writer.append(FRAMES[3])
    check(path, writer.layout, FRAMES[:3])


@pytest.mark.parametrize("harm", ["delete", "cut", "flip"])
def test_damage_in_the_last_frames_is_refused_rather_than_built_on(path, harm):
    record(path, FRAMES[:3])
    shard = path / "0/c/0/0/0/0"
    data = shard.read_bytes()
    shard.unlink()
    if harm != "delete":
        shard.write_bytes(data[:-1] if harm == "cut" else bytes([data[0] ^ 1]) + data[1:])
    with pytest.raises(ValueError, match="0 is damaged"):
        Writer(path, resume=True)
    assert info(path).frames == 3
    assert not list(path.rglob("*.partial"))
