import itertools
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from buckets import until
from oracles import camera, noise, read
from recordings import Case, check, small_batches

from napari_chucky import Axis, Settings, WriteError, Writer, info, verify
from napari_chucky._writer import store, timer
from napari_chucky._writer.cascade import Occasion
from napari_chucky._writer.sinks import s3_client, s3_lease
from napari_chucky._writer.workers import Stopped

AXES = [Axis("t"), Axis("y", 1024), Axis("x", 1024)]
TWO_PARTS = Settings(codec="none", levels=2, chunks_per_shard={"t": 5})
SMALL = [Axis("t"), Axis("y", 64), Axis("x", 64)]


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(timer, "FIRST_COMMIT_SECONDS", 0)
    monkeypatch.setattr(timer, "COMMIT_SECONDS", 0)
    monkeypatch.setattr(store, "FIRST_OPEN_SECONDS", 600)


@pytest.mark.parametrize("fault", [(503, "SlowDown"), "cut", "unanswered"], ids=str)
def test_every_request_may_fail_once(s3, fault):
    turns, hit = {}, set()

    def every_other(method, path):
        if fault == "unanswered" and method == "POST" and "uploadId" in path and is_moto:
            return None  # it answers a repeat with 500, where AWS and MinIO give 200 or 404
        if next(turns.setdefault((method, path), itertools.cycle([True, False]))):
            hit.add("part" if "partNumber" in path else method)
            return fault
        return None

    is_moto = "minio" not in str(s3.client.list_buckets()["ResponseMetadata"]).lower()
    s3.fault, frames = every_other, noise((6, 1024, 1024))
    with Writer(s3.url, AXES, "uint16", TWO_PARTS) as writer:
        writer.append(frames)
    assert hit >= {"part", "POST", "PUT", "GET"}
    check(s3.download(), writer.layout, frames)


def test_a_lasting_failure_aborts_uploads_and_leaves_a_shorter_store(s3, monkeypatch):
    monkeypatch.setattr(s3_client, "WRITE_RETRY_SECONDS", 0.3)
    frames, writer = noise((10, 1024, 1024)), Writer(s3.url, AXES, "uint16", TWO_PARTS)
    writer.append(frames[:5])
    until(lambda: writer.stats.frames_committed == 5)  # with no flush
    s3.fault = lambda method, path: "cut" if "partNumber=2" in path or method == "DELETE" else None
    writer.append(frames[5:])
    until(lambda: writer.error)
    assert s3.uploads("0/c/1/0/0")
    s3.fault = lambda method, path: None
    with pytest.raises(WriteError, match="The first 5 frames are saved"):
        writer.close()
    assert not s3.uploads("0/c/1/0/0")
    check(s3.download(), writer.layout, frames[:5])
    assert (verify(s3.url).ok, info(s3.url).complete) == (True, False)
    with Writer(s3.url, resume=True) as writer:
        writer.append(frames[5:])
    check(s3.download(), writer.layout, frames)


def test_a_killed_writer_is_taken_over(s3, monkeypatch):
    script = f"""
import sys, numpy as np, napari_chucky as nc
frames = np.arange(11, dtype="uint16")[:, None, None].repeat(1024, 1)
writer = nc.Writer({s3.url!r}, settings=nc.Settings(codec="none", levels=1))
for i, frame in enumerate(frames):
    writer.append(frame.repeat(1024, 1))
    if i == 1:
        writer.flush()
sys.stdin.read()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as child:
        until(lambda: s3.uploads("0/c/0/0/0") or child.poll())
        child.kill()
    saved = info(s3.url).frames
    assert saved >= 2
    assert verify(s3.url).ok
    monkeypatch.setattr(s3_lease, "LEASE_SECONDS", 0.3)
    with Writer(s3.url, resume=True) as writer:
        writer.append(np.full((1024, 1024), saved, "uint16"))
    assert read(s3.download())[:, -1, -1].tolist() == list(range(saved + 1))
    assert not s3.uploads("")


def test_a_store_is_not_written_over_nor_shared(s3, monkeypatch):
    monkeypatch.setattr(s3_lease, "RENEWALS_A_LEASE", 100)
    frames = camera((2, 64, 64))
    with Writer(s3.url, SMALL, "uint16") as writer:
        writer.append(frames)
        for option in ("overwrite", "resume"):
            with pytest.raises(FileExistsError, match="is being written"):
                Writer(s3.url, **{option: True})
    with pytest.raises(FileExistsError, match="already exists"):
        Writer(s3.url)
    assert np.array_equal(read(s3.download()), frames)
    Writer(s3.url, overwrite=True).close()
    assert not [key for key in s3.objects() if "/0/" in key]


def test_of_two_writers_that_find_nothing_only_one_starts(s3):
    def rival_comes_first(method, path):
        if method == "PUT" and path.endswith("writer.lock"):
            s3.client.put_object(Bucket="lab", Key=lock, Body=b"a rival")

    s3.fault, lock = rival_comes_first, f"{s3.key}/frames/status/writer.lock"
    with pytest.raises(FileExistsError, match="is being written"):
        Writer(s3.url)
    assert s3.objects() == [lock]


def test_a_writer_that_lost_its_lock_stops(s3, monkeypatch):
    monkeypatch.setattr(s3_lease, "RENEWALS_A_LEASE", 100)
    writer = Writer(s3.url, SMALL, "uint16")
    writer.append(camera((64, 64)))
    s3.client.put_object(Bucket="lab", Key=f"{s3.key}/frames/status/writer.lock", Body=b"a rival")
    until(lambda: writer.error)
    with pytest.raises(WriteError, match="another writer"):
        writer.close()
    assert not [key for key in s3.objects() if "/0/c/" in key]


def test_other_objects_are_left_alone(s3):
    s3.client.put_object(Bucket="lab", Key=f"{s3.key}/thesis.tex", Body=b"...")
    for option in ("overwrite", "resume"):
        with pytest.raises(FileExistsError, match="not a Zarr store"):
            Writer(s3.url, **{option: True})
    Writer(s3.url[:-1], overwrite=True).close()
    assert s3.objects() == [f"{s3.key}/thesis.tex"]


def test_an_outage_is_not_called_damage(s3, monkeypatch):
    with Writer(s3.url) as writer:
        writer.append(camera((64, 64)))
    monkeypatch.setattr(s3_client, "READ_RETRY_SECONDS", 0.1)
    s3.fault = lambda method, path: (503, "SlowDown") if "/0/c/" in path else None
    with pytest.raises(OSError, match="answered 503"):
        verify(s3.url)


def cut_off_and_resume(s3, case, requests):
    """The server takes that many changes, and then no more."""
    taken = itertools.count()

    def refusing(method, path):
        changes = method in ("PUT", "POST") and not path.endswith("writer.lock")
        return (403, "AccessDenied") if changes and next(taken) >= requests else None

    s3.renew()
    with small_batches(case.batch_bytes):
        writer = Writer(s3.url, case.axes, case.dtype, case.settings)
    frames = noise((case.frames, *writer.layout.frame_shape), case.dtype)
    s3.fault = refusing
    with suppress(WriteError, Stopped), writer:
        for frame in frames:
            writer.append(frame)
            writer._recording.pipeline.stream.commit(Occasion.COMMIT)  # as the timer would
    s3.fault = lambda method, path: None
    found = verify(s3.url)
    assert found.ok
    assert found.frames >= writer.stats.frames_committed
    with Writer(s3.url, resume=True) as writer:
        writer.append(frames[found.frames :])
    check(s3.download(), writer.layout, frames)
    return found.frames


@pytest.mark.parametrize("requests", [3, 20])
def test_a_failure_at_any_request_claims_only_closed_shards(s3, requests):
    axes = [Axis("t"), Axis("c", 2), Axis("y", 32), Axis("x", 32)]
    chosen = Settings(chunks={"t": 2}, chunks_per_shard={"t": 2}, levels=2, downsample="tyx")
    case = Case(axes, "uint16", chosen, 1 << 10, 34, set(), set(), [], 0)
    assert cut_off_and_resume(s3, case, requests) < 34
