"""The dock in a script's own napari, as a real process."""

import subprocess
import sys

import pytest

from napari_chucky._sources.micromanager.core import demo_config

PRELUDE = """
import gc, os, signal, sys, warnings
import napari, numcodecs, zarr
from qtpy.QtTest import QTest

def wait_until(condition):
    while not condition():
        QTest.qWait(10)

def open_dock():
    return viewer.window.add_plugin_dock_widget("napari-chucky")[1].controller

viewer = napari.Viewer()
"""
RECORD = """
def get_settings():
    handlers = [signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)]
    return gc.get_threshold(), list(warnings.filters), dict(os.environ), handlers

def check_interpreter():
    assert is_frozen or gc.get_freeze_count() < 10_000  # Python 3.12 freezes a few by itself.
    assert sys.getswitchinterval() == switch_interval
    return True

is_frozen, switch_interval, expected = False, sys.getswitchinterval(), get_settings()
controller = open_dock()
wait_until(lambda: check_interpreter() and not controller.warming.busy)
gc.freeze()
is_frozen = True
controller.set_output(sys.argv[1])
controller.set_field("codec", "lz4")
controller.record()
wait_until(lambda: check_interpreter() and controller.deck.stats.frames_committed)
controller.stop()
wait_until(lambda: not (controller.busy or controller.warming.busy))
assert gc.get_freeze_count() > 10_000
assert get_settings() == expected, (get_settings(), expected)
"""
OPEN_CAMERA = """
import atexit
from napari_chucky._controller.choices import MM_DEMO

atexit.register(lambda: print(*core.getLoadedDevices()))  # It runs after the dock's handler.
controller = open_dock()
controller.pick(MM_DEMO)
wait_until(lambda: controller.sources.description)
core = controller.sources.source.core
controller.set_live(True)
wait_until(lambda: controller.live.view and controller.live.view.latest)
"""


@pytest.fixture
def run_script(path, tmp_path, monkeypatch):
    monkeypatch.setenv("NAPARI_CONFIG", str(tmp_path / "napari.yaml"))

    def run(script):
        command = [sys.executable, "-X", "faulthandler", "-c", PRELUDE + script, path]
        result = subprocess.run(command, capture_output=True, text=True, timeout=170)
        assert result.returncode == 0, result.stderr
        return result

    return run


def test_recording_in_the_dock_leaves_the_interpreter_settings_unchanged(run_script):
    assert "Numcodecs codecs" not in run_script(RECORD).stderr


def test_exit_releases_a_live_micro_manager_camera_before_qt_is_deleted(run_script):
    if demo_config() is None:
        pytest.skip("needs Micro-Manager's device adapters")
    result = run_script(OPEN_CAMERA)
    assert result.stdout.split() == ["Core"]
    assert "Traceback" not in result.stderr
