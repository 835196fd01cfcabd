"""Others read the store while it is written."""

import errno
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from durability.survivors import SCENES
from oracles import with_tensorstore, with_zarr

from napari_chucky import WriteError, info, verify
from napari_chucky._writer.sinks import patience, system
from napari_chucky._writer.sinks.base import InUseError

# The writer goes on only when the reader has finished a read, so both get their turn.
PROGRAM = """
import os, sys
from durability.survivors import SCENES
scene = SCENES[sys.argv[2]]
with scene.open(sys.argv[1]) as writer:
    print("open", flush=True)
    while os.read(0, 1):
        for _ in range(2):
            scene.add(writer, 3)
            writer.flush()
        print("flushed", flush=True)
"""


@pytest.mark.parametrize("name", ["planned", "flat chunks"])
def test_a_reader_in_another_process_never_gets_a_wrong_pixel(path, name):
    frames, reads = SCENES[name].frames(200), []

    def read(reader):
        try:
            pixels = reader(path)
        except Exception:
            reads.append(False)
        else:
            np.testing.assert_array_equal(pixels, frames[: len(pixels)])
            reads.append(True)

    command = [sys.executable, "-c", PROGRAM, path, name]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes) as process:
        assert process.stdout.readline()
        for turn in range(12):
            process.stdin.write(b".")
            while info(path).frames < 6 * (turn + 1) and process.poll() is None:
                read(with_zarr)
                read(with_tensorstore)
                assert verify(path).ok
            assert process.stdout.readline()
        process.stdin.close()
        while process.poll() is None:
            read(with_zarr)
    assert any(reads)
    SCENES[name].check(path, 72, complete=True)


@pytest.fixture
def hold_open(path, monkeypatch):
    """Opens a file as a reader would. Only Windows minds that, so elsewhere this acts it out."""
    held, refused, replace = {}, threading.Event(), system.replace

    def as_on_windows(source, target):
        try:
            if os.name != "nt" and target in held and not held[target].closed:
                raise InUseError(errno.EACCES, f"another program has {target} open")
            replace(source, target)
        except InUseError:
            refused.set()
            raise

    monkeypatch.setattr(system, "replace", as_on_windows)
    return lambda key: (held.setdefault(path / key, (path / key).open("rb")), refused)


def test_a_file_that_a_reader_holds_open_delays_the_commit_and_not_the_frames(
    path, hold_open, monkeypatch
):
    monkeypatch.setattr(patience, "AWAITED_SECONDS", 0)
    scene = SCENES["flat chunks"]
    with scene.open(path) as writer:
        file, refused = hold_open("0/zarr.json")
        with file:
            scene.add(writer, 3)
            for _ in range(3):
                assert refused.wait(60)
                refused.clear()
                scene.add(writer, 10)
            assert (writer.error, writer.stats.frames_committed) == (None, 0)
            monkeypatch.setattr(patience, "AWAITED_SECONDS", 60)
    scene.check(path, 33, complete=True)


def test_a_file_that_is_never_let_go_fails_the_close_with_its_name(path, hold_open, monkeypatch):
    monkeypatch.setattr(patience, "AWAITED_SECONDS", 0)
    writer = SCENES["planned"].open(path)
    with hold_open("zarr.json")[0], pytest.raises(WriteError, match=r"has .*zarr\.json open"):
        writer.close()
