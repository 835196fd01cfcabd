from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from buckets import until
from hypothesis import Phase, given, settings
from oracles import camera, noise, read, validate
from recordings import cases, check, small_batches

from napari_chucky import Axis, S3Path, Settings, Writer, WriterGroup, info, plan, verify
from napari_chucky._writer import store, timer, upload_plan

AXES = [Axis("t"), Axis("y", 64), Axis("x", 64)]


@settings(max_examples=max(5, settings().max_examples // 25), phases=[Phase.generate])
@given(case=cases())
def test_any_recording_flushes_resumes_and_reads_back(s3, monkeypatch, case):
    monkeypatch.setattr(timer, "COMMIT_SECONDS", 0)
    s3.renew()
    few = {name: max(n, 24) if name in "yx" else n for name, n in case.settings.chunks.items()}
    chosen, count = replace(case.settings, chunks=few), min(case.frames, 12)
    present = np.array([i not in case.skipped for i in range(count)])
    for start, stop in pairwise([0, count // 2, count]):
        with small_batches(case.batch_bytes):
            writer = Writer(s3.url, case.axes, case.dtype, chosen, resume=True)
        with writer:
            frames = noise((count, *writer.layout.frame_shape), case.dtype, case.seed)
            for i in range(start, stop):
                writer.append(frames[i]) if present[i] else writer.skip()
                if i in case.flushes:
                    writer.flush()
                    check(s3.download(), writer.layout, frames[: i + 1], present[: i + 1], 1)
    check(s3.download(), writer.layout, frames, present)
    assert verify(s3.url).ok


def test_parts_go_up_before_their_shard_is_closed_and_are_not_counted(s3, monkeypatch):
    monkeypatch.setattr(store, "FIRST_OPEN_SECONDS", 600)
    frames, parts = noise((10, 1024, 1024)), []
    s3.fault = lambda method, path: parts.append(path) if "partNumber" in path else None
    with Writer(s3.url, settings=Settings(codec="none", levels=1)) as writer:
        for frame in frames:
            writer.append(frame)
        until(lambda: len(parts) == 2)
        assert info(s3.url).shape == [0, 1024, 1024]
        writer.flush()
        assert info(s3.url).frames == 10
        writer.append(frames[0])
    assert np.array_equal(read(s3.download()), [*frames, frames[0]])
    assert not s3.uploads("0/c/0/0/0")


def test_a_shard_that_fills_slowly_is_closed_early(s3, monkeypatch):
    monkeypatch.setattr(store, "FIRST_OPEN_SECONDS", 0.1)
    monkeypatch.setattr(upload_plan, "OPEN_SECONDS", 0.1)
    monkeypatch.setattr(timer, "COMMIT_SECONDS", 0)
    frames = camera((3, 64, 64))
    with Writer(s3.url, AXES, "uint16") as writer:
        for count, frame in enumerate(frames, 1):
            writer.append(frame)
            until(lambda count=count: writer.stats.frames_committed == count)
            assert np.array_equal(read(s3.download()), frames[:count])
    assert verify(s3.url).ok


def test_a_plate_is_valid(s3):
    axes = [Axis("t"), Axis("p", 10, wells=["A1", "B2"] * 5), *AXES[1:]]
    frames = camera((15, 64, 64))
    with Writer(s3.url, axes, "uint16") as writer:
        writer.append(frames)
    assert writer.layout.levels == plan(axes, "uint16", path=s3.url).levels
    check(s3.download(), writer.layout, frames)
    validate(s3.folder)
    assert info(s3.url) == replace(info(s3.folder), stored_bytes=info(s3.url).stored_bytes)


def test_a_group_resumes_and_is_overwritten(s3):
    arrays, frame = {"left": (AXES, "uint16"), "right": (AXES, "uint16")}, camera((64, 64))
    for options, count in (({}, 1), ({"resume": True}, 2), ({"overwrite": True}, 1)):
        with WriterGroup(s3.url, arrays, **options) as group:
            group["left"].append(frame)
        assert {k: v.frames for k, v in info(s3.url).arrays.items()} == {"left": count, "right": 0}
    assert verify(s3.url).ok
    assert np.array_equal(read(s3.download(), "left/0"), [frame])


def test_verify_names_damage(s3):
    with Writer(s3.url, AXES, "uint16", Settings(chunks={"t": 1}, chunks_per_shard={"t": 2})) as w:
        w.append(camera((6, 64, 64)))
    s3.client.delete_object(Bucket="lab", Key=f"{s3.key}/0/c/1/0/0")
    s3.client.put_object(Bucket="lab", Key=f"{s3.key}/0/c/2/0/0", Body=b"short")
    assert verify(s3.url).damaged_ranges == [[2, 6]]


def test_the_endpoint_given_wins(s3, monkeypatch):
    s3.fault = lambda method, path: (403, "AccessDenied")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", s3.endpoint)
    direct = S3Path(s3.url, endpoint=s3.client.meta.endpoint_url)
    Writer(direct).close()
    assert info(direct).complete


@pytest.mark.parametrize("positions", [1, 4, 3456])
def test_the_plan_bounds_memory_and_loss(positions):
    axes = [Axis("t"), Axis("p", positions), Axis("y", 2048), Axis("x", 2048)]
    chosen = Settings(frame_rate=10, backend="cpu")
    local, remote = (plan(axes, "uint16", chosen, path) for path in ("run.zarr", "s3://lab/run"))
    assert 0 < remote.memory_bytes - local.memory_bytes < 600 << 20
    assert local.frames_at_risk < remote.frames_at_risk <= 350
    assert len({level.shards[1] for level in remote.levels}) == 1


def test_memory_bytes_covers_the_uploads():
    axes = [Axis("t"), Axis("y", 2048), Axis("x", 2048)]
    with pytest.raises(ValueError, match="Raise memory_bytes") as refusal:
        plan(axes, "uint16", Settings(memory_bytes=1), "s3://lab/run")
    least = refusal.value.least_bytes
    for limit in (least, 2 * least):
        layout = plan(axes, "uint16", Settings(memory_bytes=limit), "s3://lab/run")
        assert layout.memory_bytes <= limit == layout.settings.memory_bytes
