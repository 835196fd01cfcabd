"""The disk fills, fails or goes away."""

import errno
import gc
import os
import shutil
import sys
import threading
import weakref
from itertools import count
from time import monotonic

import numpy as np
import psutil
import pytest
from durability.survivors import SCENES
from oracles import noise

from napari_chucky import Axis, Settings, WriteError, Writer, info
from napari_chucky._writer import holding
from napari_chucky._writer.sinks import system
from napari_chucky._writer.sinks.filesystem import FolderFile, FolderSink

SCENE = SCENES["deep chunks"]
OPERATIONS = [
    (FolderFile, "write"),
    (FolderSink, "create"),
    (FolderSink, "put"),
    *((system, name) for name in ("resize", "sync", "replace", "sync_folder")),
]


def fail(patch, owner, name, code, after=0):
    real, calls = getattr(owner, name), count()

    def failing(*args):
        if next(calls) >= after:
            raise OSError(code, os.strerror(code))
        return real(*args)

    patch.setattr(owner, name, failing)


def wait_for_error(writer):
    deadline, pause = monotonic() + 60, threading.Event()
    while writer.error is None:
        assert monotonic() < deadline
        pause.wait(0.01)


@pytest.mark.parametrize(("after", "code"), [(0, errno.ENOSPC), (3, errno.EIO), (8, errno.ENOSPC)])
@pytest.mark.parametrize(("owner", "name"), OPERATIONS, ids=[name for _, name in OPERATIONS])
def test_a_failure_gives_its_cause_and_the_count_and_can_be_resumed(path, owner, name, after, code):
    threads = set(threading.enumerate())
    with pytest.MonkeyPatch.context() as patch:
        writer = SCENE.open(path)
        SCENE.add(writer, 3)
        writer.flush()
        fail(patch, owner, name, code, after)
        with pytest.raises(WriteError, match=os.strerror(code)) as raised, writer:  # noqa: PT012
            for _ in range(100):
                SCENE.add(writer, 3)
                writer.flush()
    saved = writer.stats.frames_committed
    assert f"The first {saved} frames are saved." in str(raised.value)
    assert raised.value.__cause__.errno == code
    assert set(threading.enumerate()) <= threads
    assert not list(path.rglob("*.partial"))
    SCENE.check(path, max(saved, 3))
    SCENE.finish(path)


def test_a_failed_writer_leaves_no_pieces_of_deep_chunks_behind(path, monkeypatch):
    slabs, copy = [], holding._copy

    def watched_copy(source, slab, at):
        slabs.append(weakref.ref(slab))
        copy(source, slab, at)

    def record():
        axes = [Axis("t"), Axis("y", 1024), Axis("x", 1024)]
        settings, frame = Settings(chunks={"t": 16}, levels=1), noise((1024, 1024))
        with pytest.raises(WriteError), Writer(path, axes, "uint16", settings) as writer:
            writer.append(np.broadcast_to(frame, (20, 1024, 1024)))

    monkeypatch.setattr(holding, "_copy", watched_copy)
    fail(monkeypatch, FolderSink, "create", errno.ENOSPC)
    record()
    while gc.collect():
        pass
    assert slabs
    assert not [slab for slab in slabs if slab() is not None]


def test_every_call_after_a_failure_raises_it(path, monkeypatch):
    writer = SCENE.open(path)
    fail(monkeypatch, FolderFile, "write", errno.ENOSPC)
    SCENE.add(writer)
    wait_for_error(writer)
    for call in (lambda: SCENE.add(writer), writer.skip, writer.flush, writer.close):
        with pytest.raises(WriteError, match=r"No frames are saved\. Free some space"):
            call()
    writer.close()


def test_a_failure_releases_an_append_that_waits_for_the_disk(path, monkeypatch):
    axes, frame = [Axis("t"), Axis("y", 512), Axis("x", 512)], noise((512, 512))
    writer = Writer(path, axes, "uint16", Settings(codec="none", memory_bytes=8 << 20))

    def hang_then_fail(*_):
        while writer.stats.buffer_fill < 1 and writer.error is None:
            threading.Event().wait(0.01)
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(FolderFile, "write", hang_then_fail)
    with pytest.raises(WriteError, match="Input/output error"), writer:  # noqa: PT012
        for _ in range(1000):
            writer.append(frame)


@pytest.mark.parametrize("name", ["put", "create"])
def test_a_failure_while_resuming_counts_the_frames_from_before(path, name, monkeypatch):
    SCENE.finish(path, 5)
    fail(monkeypatch, FolderSink, name, errno.ENOSPC)
    with pytest.raises(WriteError, match="The first 5 frames are saved"):
        SCENE.open(path, resume=True)
    monkeypatch.undo()
    assert SCENE.finish(path, 1) == 6


@pytest.mark.skipif(sys.platform == "win32", reason="Windows refuses to remove an open store")
@pytest.mark.parametrize("replaced", [False, True])
def test_a_store_that_is_removed_is_noticed_with_no_further_call(path, replaced):
    writer = SCENE.open(path)
    SCENE.add(writer, 3)
    writer.flush()
    shutil.rmtree(path)
    if replaced:
        SCENE.finish(path, 7)
    wait_for_error(writer)
    with pytest.raises(WriteError, match=r"moved or deleted.*3 frames had been saved"):
        writer.close()
    assert info(path).frames == 7 if replaced else not path.exists()


@pytest.mark.skipif(sys.platform == "win32", reason="sets a POSIX limit")
def test_a_real_limit_on_the_size_of_files(path):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    writer = SCENES["planned"].open(path)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        SCENES["planned"].add(writer, 3)
        with pytest.raises(WriteError, match="Lower chunks_per_shard"), writer:
            writer.flush()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not [file for file in psutil.Process().open_files() if str(path) in file.path]


def test_a_folder_that_cannot_be_made_is_a_write_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(WriteError, match=r"No frames are saved. Part of that path is a file"):
        Writer(tmp_path / "file" / "run.zarr")
