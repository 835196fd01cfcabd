"""A program that ends with frames in its backlog, as a real process."""

import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from recorder.cameras import Pushing, assert_holds

from napari_chucky import Recorder, Writer
from napari_chucky._recorder import target

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")

# The writer takes nothing until the test closes stdin, so all 50 frames are in the backlog.
PROGRAM = """
import sys, threading
from recorder.cameras import Pushing
from napari_chucky import Recorder, Writer

append = Writer.append
Writer.append = lambda *args, **facts: (sys.stdin.read(), append(*args, **facts))
camera = Pushing()
recorder = Recorder(camera, sys.argv[1]).start()
camera.send(range(50))
"""
WAIT = """
try:
    print("ready", flush=True)
    recorder.wait()
finally:
    print("leaving", flush=True)
"""


def launch(path, ending):
    return subprocess.Popen(
        [sys.executable, "-c", PROGRAM + ending, path],
        cwd=Path(__file__).parents[1],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_a_forgotten_stop_writes_the_backlog_and_reports_an_error(path):
    failing = "Recorder(other := Pushing(), sys.argv[1] + '2').start(); other.fail(OSError('lost'))"
    with launch(path, failing) as process:
        _, errors = process.communicate()
    assert process.returncode == 0
    assert_holds(path, range(50))
    assert errors == "Reading from the test camera failed: lost. No frame came before it.\n"


@posix_only
def test_sigterm_writes_the_backlog(path):
    with launch(path, WAIT) as process:
        assert process.stdout.readline() == "ready\n"
        process.terminate()
        assert process.stdout.readline() == "leaving\n"
        process.communicate()
    assert process.returncode == 128 + signal.SIGTERM
    assert_holds(path, range(50))


@posix_only
def test_ctrl_c_pressed_again_and_again_writes_the_backlog(path):
    # The second one lands where a thread pool would be joined, at the start of the shutdown.
    announce = "threading._register_atexit(lambda: print('joining', flush=True) or sleep(60))"
    handle = "from signal import *; from time import sleep; signal(SIGINT, default_int_handler)\n"
    with launch(path, handle + announce + WAIT) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGINT)
        assert [process.stdout.readline() for _ in range(2)] == ["leaving\n", "joining\n"]
        for _ in range(3):
            process.send_signal(signal.SIGINT)
            assert any("Still writing" in line for line in process.stderr)
        process.communicate()
    assert_holds(path, range(50))


def test_sigterm_is_handled_for_just_as_long_as_the_recording(path, monkeypatch):
    monkeypatch.setattr("napari_chucky._writer.shutdown._state.registrations", set())
    before, may_open = signal.signal(signal.SIGTERM, signal.SIG_DFL), threading.Event()
    monkeypatch.setattr(target, "Writer", lambda *a, **k: may_open.wait() and Writer(*a, **k))
    try:
        with Recorder(Pushing(), path):
            Writer(path.with_name("other.zarr")).close()
            during = signal.getsignal(signal.SIGTERM)
            may_open.set()
        assert callable(during)
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    finally:
        signal.signal(signal.SIGTERM, before)
