"""exFAT, FAT32 and some shares write out every zero before the highest offset."""

import errno
import os
from unittest.mock import Mock

import numpy as np
import pytest
from durability.survivors import SCENES
from oracles import camera
from recordings import check

from napari_chucky import Axis, Settings, Writer, plan
from napari_chucky._writer import shards
from napari_chucky._writer.sinks import filesystem, system
from napari_chucky._writer.sinks.discard import DiscardSink

AXES = [Axis("t"), Axis("y", 1024), Axis("x", 1024)]


class ZeroCounter(DiscardSink):
    sparse = False

    def __init__(self):
        self.files = []

    def create(self, key, size):
        self.files.append(CountingFile())
        return self.files[-1]


class CountingFile(DiscardSink):
    longest = 0

    def write(self, offset, data):
        self.resize(offset + len(data))

    def resize(self, size):
        self.longest = max(self.longest, size)


@pytest.mark.parametrize("chunks_per_shard", [{}, {"t": 10_000}])
def test_a_commit_reserves_little(path, chunks_per_shard):
    settings = Settings(chunks_per_shard=chunks_per_shard)
    with Writer(path, AXES, "uint16", settings, _sink=(sink := ZeroCounter())) as writer:
        writer.append(np.ones((1024, 1024), "uint16"))
        writer.flush()
    assert plan(AXES, "uint16", settings).shard_bytes > 1 << 30
    assert 0 < max(file.longest for file in sink.files) < 80 << 20


def test_a_shard_that_fills_between_two_commits_reserves_nothing(path, monkeypatch):
    monkeypatch.setattr("napari_chucky._writer.timer.FIRST_COMMIT_SECONDS", 600)
    with Writer(path, AXES, "uint16", _sink=(sink := ZeroCounter())) as writer:
        writer.append(np.broadcast_to(np.uint16(1), (40, 1024, 1024)))
    assert len(sink.files) > len(writer.layout.levels)
    assert max(file.longest for file in sink.files) < 1 << 20


@pytest.fixture
def dense(monkeypatch):
    monkeypatch.setattr(system, "keeps_holes", lambda fd: False)


def test_small_shards_read_back_and_resume_on_any_drive(path, dense, monkeypatch):
    frames = camera((5, 1024, 1024))
    with Writer(path, AXES, "uint16") as first:
        first.append(frames[:3])
    assert first.layout.shard_bytes == 64 << 20
    monkeypatch.undo()
    with Writer(path, resume=True) as writer:
        writer.append(frames[3:])
    assert writer.layout.levels == first.layout.levels
    check(path, writer.layout, frames)


def test_a_shard_that_outgrows_its_room_moves_to_a_larger_file(path, dense, monkeypatch):
    monkeypatch.setattr(shards, "DENSE_SHARD_BYTES", 1)
    monkeypatch.setattr(shards, "DENSE_COMMIT_ROOM_BYTES", 1)
    scene, files = SCENES["planned"], set()
    with scene.open(path) as writer:
        for _ in range(20):
            scene.add(writer, 50)
            writer.flush()
            files.add((path / "0/c/0/0/0").stat().st_ino)
        scene.check(path, 1000)
    assert len(files) > 1
    scene.finish(path)


@pytest.mark.skipif(os.name == "nt", reason="Windows is asked, rather than watched")
def test_the_probe_tells_a_drive_that_fills_holes(tmp_path, monkeypatch):
    assert filesystem.has_sparse_files(tmp_path)
    monkeypatch.setattr(os, "ftruncate", lambda fd, n: (os.write(fd, os.urandom(n)), os.fsync(fd)))
    assert not filesystem.has_sparse_files(tmp_path)
    monkeypatch.setattr(os, "ftruncate", Mock(side_effect=OSError(errno.EPERM, "Not permitted")))
    assert not filesystem.has_sparse_files(tmp_path)
    assert not list(tmp_path.iterdir())
