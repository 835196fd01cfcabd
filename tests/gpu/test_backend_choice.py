"""`auto` chooses the backend that was measured to be faster."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest
from oracles import camera
from recordings import check
from standin.fixtures import wait_for_measurements

from napari_chucky import Axis, Settings, Writer, plan
from napari_chucky._writer import backend_rates, calibration, idle_task
from napari_chucky._writer.backend_rates import BackendRates, get_rates_path, load_rates, save_rates

FRAMES = camera((3, 40, 50))
AXES = [Axis("t"), Axis("y", 40), Axis("x", 50)]
DEFAULTS = Settings(memory_bytes=16 << 20)


def record_frames(path, settings=DEFAULTS):
    with Writer(path, AXES, "uint16", settings, overwrite=True) as writer:
        writer.append(FRAMES)
    check(path, writer.layout, FRAMES)
    return writer


@pytest.fixture
def measured_backends(monkeypatch, small_benchmark):
    """The backend of each measurement that has started."""
    backends, measure_backend = [], calibration.measure_backend

    def log_measurement(settings, *arguments):
        backends.append(settings.backend)
        return measure_backend(settings, *arguments)

    monkeypatch.setattr(calibration, "measure_backend", log_measurement)
    return backends


@pytest.mark.parametrize(("cpu_rate", "expected"), [(7e9, "cpu"), (3e9, "gpu")])
def test_auto_and_plan_follow_the_stored_rates(card, path, cpu_rate, expected):
    save_rates(Settings(), BackendRates(cpu=cpu_rate, gpu=4e9))
    writer = record_frames(path)
    assert writer.stats.backend == expected
    expected_text = f"blosc-zstd measured 4 GB/s on the GPU and {cpu_rate / 1e9:g} GB/s on the CPU."
    assert writer.stats.backend_reason.endswith(expected_text)
    assert plan(AXES, "uint16", DEFAULTS) == writer.layout


@pytest.mark.parametrize(
    "change", [{"codec": "blosc-lz4"}, {"shuffle": "bit"}, {"backend": "gpu"}, {"level": 5}]
)
def test_rates_apply_only_to_auto_with_their_own_encoder(card, path, change):
    save_rates(Settings(), BackendRates(cpu=7e9, gpu=4e9))
    assert record_frames(path, replace(DEFAULTS, **change)).stats.backend == "gpu"


def test_rates_apply_only_to_their_own_machine(card, monkeypatch):
    save_rates(Settings(), BackendRates(cpu=7e9, gpu=4e9))
    assert load_rates(Settings(levels=3))
    monkeypatch.setattr(backend_rates, "get_device_name", lambda: "Another card")
    assert load_rates(Settings()) is None


@pytest.mark.parametrize(
    "content", [b"", b'{"cpu": 7e9, "g', b"[]", b'{"cpu": NaN, "gpu": 1}', b"\xff"]
)
def test_a_damaged_file_counts_as_no_measurement(card, content):
    save_rates(Settings(), BackendRates(cpu=7e9, gpu=4e9))
    get_rates_path(Settings()).write_bytes(content)
    assert load_rates(Settings()) is None


def test_backends_are_measured_once_after_the_first_recording(cupy, path, measured_backends):
    with Writer(path, AXES, "uint16", DEFAULTS) as writer:
        writer.append(FRAMES)
        writer.flush()
        assert measured_backends == []
    assert writer.stats.backend_reason.endswith("not yet compared with the CPU's.")
    wait_for_measurements()
    rates, stats = load_rates(Settings()), record_frames(path).stats
    assert stats.backend == ("cpu" if rates.cpu > rates.gpu else "gpu")
    assert "blosc-zstd measured" in stats.backend_reason
    wait_for_measurements()
    assert measured_backends == ["gpu", "cpu"]


def test_nothing_is_measured_while_another_recording_is_open(card, path, measured_backends):
    with Writer(path.with_name("other.zarr"), AXES, "uint16", Settings(backend="cpu")):
        record_frames(path)
        wait_for_measurements()
    assert measured_backends == []


@pytest.fixture
def endless_measurement(card, path, small_benchmark, monkeypatch):
    """A measurement of the GPU that holds its memory until it is cancelled."""
    monkeypatch.setattr(calibration, "MEASUREMENT_SECONDS", 1e9)
    is_measuring, has_open_recordings = threading.Event(), idle_task.has_open_recordings

    def signal_measurement():
        if card.pinned:
            is_measuring.set()
        return has_open_recordings()

    monkeypatch.setattr(idle_task, "has_open_recordings", signal_measurement)
    record_frames(path)
    assert is_measuring.wait(60)
    yield
    idle_task.cancel_idle_tasks()


def test_a_recording_cancels_a_measurement(card, path, endless_measurement):
    with Writer(path, AXES, "uint16", Settings(backend="cpu"), overwrite=True):
        wait_for_measurements()
    assert load_rates(Settings()) is None
    assert not card.memory


def test_a_measurement_gives_its_memory_to_a_recording(
    card, path, endless_measurement, monkeypatch
):
    monkeypatch.setattr(card, "memGetInfo", lambda: (0 if card.memory else card.capacity,))
    assert record_frames(path).stats.backend == "gpu"


def test_a_measurement_waits_while_the_machine_is_busy(card, path, measured_backends, monkeypatch):
    percentages = [100, 100, 0]

    def get_cpu_percent(interval):
        assert measured_backends == []
        return percentages.pop(0)

    monkeypatch.setattr(idle_task, "MAX_LOAD", 0.25)
    monkeypatch.setattr(idle_task, "psutil", SimpleNamespace(cpu_percent=get_cpu_percent))
    monkeypatch.setattr(idle_task, "process_time", lambda: 0.0)
    record_frames(path)
    wait_for_measurements()
    assert (percentages, measured_backends) == ([], ["gpu", "cpu"])


def test_nothing_is_measured_that_cannot_be_stored(card, path, measured_backends, monkeypatch):
    path.with_name("file").touch()
    monkeypatch.setenv("NAPARI_CHUCKY_CONFIG", str(path.with_name("file")))
    assert record_frames(path).stats.backend == "gpu"
    wait_for_measurements()
    assert measured_backends == []
