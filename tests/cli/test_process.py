"""The command as a real process."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
import zarr
from recorder.cameras import until

from napari_chucky import Writer, info

COMMAND = [sys.executable, "-m", "napari_chucky"]
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals or terminals")


def start_recording(path, arguments="in.tif --fps 200 --frames 99999", **options):
    """Returns once a frame is committed."""
    command = [*COMMAND, "record", *arguments.split(), path, "--json"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    process = subprocess.Popen(command, cwd=path.parent, text=True, **streams)

    def has_frames():
        assert process.poll() is None
        with suppress(OSError, ValueError):
            return info(path).frames

    until(has_frames)
    return process


def assert_replayed(path, planes, frames):
    stored = zarr.open_array(path / "0", mode="r")[:frames]
    np.testing.assert_array_equal(stored, planes[np.arange(frames) % len(planes)])


@posix_only
def test_ctrl_c_is_the_normal_end_of_a_recording_with_no_limit(path):
    with start_recording(path, "demo --fps 10") as process:
        process.send_signal(signal.SIGINT)
        out, _ = process.communicate()
    assert (process.returncode, info(path).complete) == (0, True)
    stored = zarr.open_array(path / "0", mode="r")[:]
    assert len(stored) == json.loads(out)["frames_in"]
    assert stored.all()


@posix_only
def test_sigterm_before_the_limit_saves_every_frame_and_says_so(planes, path):
    with start_recording(path) as process:
        process.terminate()
        out, err = process.communicate()
    found = info(path)
    assert (process.returncode, found.complete) == (128 + signal.SIGTERM, True)
    assert "Stopped early" in err
    assert found.frames == json.loads(out)["frames_in"]
    assert_replayed(path, planes, found.frames)


def test_resume_continues_a_killed_recording(chucky, planes, path):
    with start_recording(path) as process:
        process.kill()
    before = chucky("info", path, "--json").json
    assert not before["complete"]
    assert chucky("record", "in.tif", path, "--resume").status == 0
    assert (info(path).complete, info(path).frames) == (True, before["frames"] + 5)
    assert_replayed(path, planes, before["frames"])
    np.testing.assert_array_equal(zarr.open_array(path / "0")[-5:], planes)


@posix_only
def test_a_terminal_shows_progress_and_may_be_closed(planes, path):
    screen, terminal = os.openpty()
    with start_recording(path, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        shown = b""
        while b"of 99,999 frames" not in shown:
            shown += os.read(screen, 4096)
        os.close(screen)
        process.send_signal(signal.SIGHUP)
        process.communicate()
    assert info(path).complete
    assert_replayed(path, planes, info(path).frames)


def test_help_and_info_load_nothing_heavy(path):
    with Writer(path) as writer:
        writer.append(np.ones((4, 4), "uint8"))
    for arguments, also in ((["--help"], {"numpy"}), (["info", path], set())):
        command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        loaded = {line.split("|")[-1].strip() for line in lines.splitlines()}
        assert "typer" in loaded
        assert not loaded & {"napari", "numba", "qtpy", "zarr", "tifffile", *also}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a screen")
def test_with_no_screen_it_offers_a_recording(chucky, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    result = chucky()
    assert result.status == 1
    assert "napari-chucky record demo" in result.err
