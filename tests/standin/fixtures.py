"""The fixtures that put a test on the stand-in, or on each back end in turn."""

import shutil
import sys
import threading
from pathlib import Path

import pytest

from napari_chucky._writer import calibration, cuda, idle_task
from standin.hostile import Card, cupy_on
from standin.native import Native


def _forget_the_gpu():
    from napari_chucky._writer.backends.gpu import device, nvcomp, selftest

    for cached in (
        *(cuda.why_no_gpu, cuda.get_device_name),
        *(device._get_kernel, device._compile_module, nvcomp._library),
    ):
        cached.cache_clear()
    selftest._compare.cache_clear()
    cuda.device_faults.clear()
    device._pinned_usage.peak_bytes = 0


@pytest.fixture(autouse=True)
def _disable_background_measurement(request, monkeypatch):
    """On a GPU, a measurement after one test would run during the next."""
    if "small_benchmark" not in request.fixturenames:
        monkeypatch.setattr(calibration, "schedule_measurement", lambda layout: None)


@pytest.fixture
def small_benchmark(monkeypatch):
    """Let backends be measured, briefly and on small frames, and wait for that at the end."""
    monkeypatch.setattr("napari_chucky._writer.tiers.MAX_BATCH_FRAMES", 16)
    monkeypatch.setattr(calibration, "FRAME_SHAPE", (96, 600))
    monkeypatch.setattr(calibration, "UPLOAD_BYTES", 1 << 20)
    for name in ("WARMUP_SECONDS", "MEASUREMENT_SECONDS"):
        monkeypatch.setattr(calibration, name, 0.01)
    for name, value in {"IDLE_SECONDS": 0.01, "LOAD_SAMPLE_SECONDS": 0.01, "MAX_LOAD": 1e9}.items():
        monkeypatch.setattr(idle_task, name, value)
    yield
    wait_for_measurements()


def wait_for_measurements():
    for thread in threading.enumerate():
        if thread.name == "chucky-calibration":
            thread.join()


@pytest.fixture(scope="session")
def native(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("the stand-in for a GPU is built with g++ on Linux")
    from nvidia import libnvcomp

    return Native(tmp_path_factory.mktemp("standin"), Path(libnvcomp.__file__).parent / "include")


@pytest.fixture
def card(native, monkeypatch, request):
    """A hostile GPU, in place of any real one."""
    card = Card(native, seed=request.node.name)
    monkeypatch.setitem(sys.modules, "cupy", cupy_on(card))
    monkeypatch.setattr("nvidia.libnvcomp.load_library", lambda: native.library)
    monkeypatch.setattr(cuda, "DRIVER", native.library._name)
    _forget_the_gpu()
    yield card
    _forget_the_gpu()
    for address in list(card.memory):
        card.free(address)


@pytest.fixture(params=["standin", pytest.param("gpu", marks=pytest.mark.gpu)])
def cupy(request):
    """CuPy on the stand-in, and then on a real card."""
    if request.param == "standin":
        request.getfixturevalue("card")
    elif why := cuda.why_no_gpu():
        pytest.skip(why)
    return sys.modules["cupy"]


@pytest.fixture(params=["cpu", "standin", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request):
    """The value for `Settings.backend`."""
    if request.param == "standin":
        request.getfixturevalue("card")
    elif request.param == "gpu" and (why := cuda.why_no_gpu()):
        pytest.skip(why)
    return "cpu" if request.param == "cpu" else "gpu"
