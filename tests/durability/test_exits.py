"""Ctrl-C, SIGTERM, SIGKILL and a forgotten close."""

import gc
import signal
import subprocess
import sys
import threading
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from durability.survivors import SCENES
from oracles import read
from recordings import check

from napari_chucky import Axis, Settings, WriteError, Writer, info
from napari_chucky._writer import shutdown
from napari_chucky._writer.sinks.filesystem import FolderFile

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

TESTS = Path(__file__).parents[1]
SCENE = SCENES["deep chunks"]
PROGRAM = """
import signal, sys, time
from durability.survivors import SCENES
signal.signal(signal.SIGINT, signal.default_int_handler)
scene = SCENES["deep chunks"]
writer = scene.open(sys.argv[1])
scene.add(writer, 13)
"""
BUSY = """
with writer:
    print("ready", flush=True)
    while True:
        scene.add(writer, 3)
        writer.flush()
"""
IDLE = "print('ready', flush=True); time.sleep(600)"


def launch(path, ending):
    command = [sys.executable, "-c", PROGRAM + ending, path]
    return subprocess.Popen(command, cwd=TESTS, stdout=subprocess.PIPE)


@pytest.fixture
def ctrl_c():
    """A test runner in the background starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@posix_only
@pytest.mark.parametrize(
    ("name", "ending"),
    [("SIGINT", BUSY), ("SIGINT", IDLE), ("SIGTERM", BUSY), ("SIGTERM", IDLE), ("SIGHUP", IDLE)],
    ids=["int busy", "int idle", "term busy", "term idle", "hup idle"],
)
def test_a_signal_saves_the_buffered_frames_and_closes_the_store(path, name, ending):
    number = getattr(signal, name)
    with launch(path, ending) as process:
        assert process.stdout.readline()
        process.send_signal(number)
        process.communicate()
    assert process.returncode in (-number, 128 + number)
    SCENE.check(path, 13, complete=True)


@pytest.mark.parametrize("ending", ["", "raise KeyError"])
def test_a_program_that_ends_without_close_saves_every_frame(path, ending, capfd):
    with launch(path, ending) as process:
        process.wait()
    assert bool(capfd.readouterr().err) == bool(ending)
    assert SCENE.check(path, complete=True) == 13


def test_a_writer_that_is_dropped_closes_its_store(path, monkeypatch):
    monkeypatch.setattr(shutdown._state, "registrations", set())  # other tests' leftovers
    signal.signal(signal.SIGTERM, handler := signal.SIG_DFL)
    SCENE.add(SCENE.open(path), 6)
    gc.collect()
    assert SCENE.check(path, complete=True) == 6
    assert signal.getsignal(signal.SIGTERM) is handler


def test_a_kill_keeps_the_frames_of_a_source_that_went_quiet_in_mid_chunk(path):
    with launch(path, IDLE) as process:
        assert process.stdout.readline()
        while "13" not in (path / "zarr.json").read_text().split('"frames": ')[1][:3]:
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.05)
        with pytest.raises(FileExistsError, match="is being written"):
            SCENE.open(path, resume=True)
        process.kill()
    assert SCENE.check(path) == 13
    SCENE.finish(path)


def test_kills_at_random_instants_leave_stores_that_read_and_resume(tmp_path, capfd):
    script = TESTS.parent / "scripts" / "kills.py"
    kills = "9" if sys.platform == "linux" else "3"  # elsewhere each writer starts afresh
    command = [sys.executable, script, tmp_path, "--kills", kills, "--quick"]
    assert subprocess.run(command).returncode == 0
    assert f"{kills} kills, 0 failed" in capfd.readouterr().out


def interrupt_at(step, call, ctrl_c):
    """Press Ctrl-C at the nth call or return within `call`. Says whether there were so many."""
    steps = count()

    def watch(*_):
        if next(steps) == step:
            ctrl_c()

    try:
        sys.setprofile(watch)
        call()
        sys.setprofile(None)
    except KeyboardInterrupt:
        sys.setprofile(None)
        return True
    assert next(steps) <= step, "Ctrl-C was swallowed"
    return False


def test_ctrl_c_anywhere_in_append_skip_or_flush_leaves_a_writer_that_works(path, ctrl_c):
    axes = [Axis("t"), Axis("y", 128), Axis("x", 128)]
    writer = Writer(path, axes, "uint16", Settings(codec="none", memory_bytes=3 << 20))
    batch, values = writer.layout.tiers[0].batch_frames, []

    def add(value, count=1):
        if value:
            writer.append(np.full((128, 128), value, "uint16"), number=value)
        else:
            writer.skip(count)

    def note(value):
        values.extend([value] * (writer.stats.frames_in - len(values)))

    with writer:
        assert batch > 1
        for place, value in [(0, 7), (batch - 1, 8), (0, 0)]:
            for step in count():
                # Blank frames follow, which must not inherit an interrupted frame's number.
                add(0, (place - len(values)) % batch or batch)
                note(0)
                interrupted = interrupt_at(step, partial(add, value), ctrl_c)
                note(value)
                if not interrupted:
                    break
        for step in range(0, 200, 5):
            add(9)
            note(9)
            interrupt_at(step, writer.flush, ctrl_c)
    values = np.array(values, "uint16")
    check(path, writer.layout, np.broadcast_to(values[:, None, None], (len(values), 128, 128)))
    assert read(path, "frames/number").tolist() == [value or -1 for value in values.tolist()]
    assert np.array_equal(np.isnan(read(path, "frames/time")), values == 0)
    assert info(path).dropped == writer.stats.frames_dropped == np.count_nonzero(values == 0)


def test_ctrl_c_anywhere_in_close_still_completes_the_store(path, ctrl_c):
    threads = set(threading.enumerate())
    for step in (n * n for n in count(1)):
        writer = SCENE.open(path, overwrite=True)
        SCENE.add(writer, 6)
        interrupted = interrupt_at(step, writer.close, ctrl_c)
        writer.close()  # as at exit, in case the first never began
        assert (info(path).complete, info(path).frames) == (True, 6)
        assert set(threading.enumerate()) <= threads
        if not interrupted:
            break
    SCENE.check(path, 6, complete=True)


@posix_only
def test_insisting_on_ctrl_c_gives_up_on_a_disk_that_hangs(path, ctrl_c, monkeypatch):
    writer, given_up, main = SCENE.open(path), threading.Event(), threading.get_ident()
    SCENE.add(writer, 3)
    writer.flush()

    def hang(*_):
        while writer.error is None:
            signal.pthread_kill(main, signal.SIGINT)
            given_up.wait(0.5)

    monkeypatch.setattr(shutdown, "DEFERRAL_TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(FolderFile, "write", lambda *_: once.acquire(False) and hang())
    once = threading.Lock()
    SCENE.add(writer, 1)
    with pytest.raises(KeyboardInterrupt):
        writer.flush()
    given_up.set()
    with pytest.raises(WriteError, match=r"KeyboardInterrupt\. The first 3 frames are saved"):
        writer.close()
