"""Time both backends, for `doctor --benchmark` and so that `auto` can choose the faster."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from napari_chucky._writer import backend_rates
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.backends.choose import choose
from napari_chucky._writer.errors import DeviceError, WriteError
from napari_chucky._writer.idle_task import CheckIdle, start_idle_task
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.recording import Recording
from napari_chucky._writer.settings import CODECS, Settings
from napari_chucky._writer.sinks.discard import DiscardSink
from napari_chucky._writer.store_metadata import StoreMetadata

FRAME_SHAPE = (2048, 2304)
DISTINCT_FRAME_COUNT = 16  # Together they exceed the processor's cache.
WARMUP_SECONDS = 0.15
MEASUREMENT_SECONDS = 0.4
UPLOAD_BYTES = 128 << 20

Frames = Sequence[NDArray[np.uint16]]


@dataclass(frozen=True)
class BackendResult:
    codec: str
    backend: str
    bytes_in: int
    bytes_per_second: float
    compression_ratio: float
    stage_seconds: dict[str, float]
    """For `bytes_in`, summed over the threads of each stage."""


@dataclass(frozen=True)
class Benchmark:
    frame_shape: tuple[int, int]
    upload_bytes_per_second: float | None
    results: list[BackendResult]
    gpu_errors: dict[str, str]
    """The reason for each codec, or `upload`, that could not be timed on the GPU."""


def run_benchmark(*, include_gpu: bool) -> Benchmark:
    """Time every codec, and replace the stored rates that `auto` chooses by."""
    frames, results, gpu_errors = generate_frames(), [], {}
    for settings in (Settings(codec=codec) for codec in CODECS):
        if include_gpu:
            try:
                results += compare_backends(settings, frames)
                continue
            except WriteError as error:
                gpu_errors[str(settings.codec)] = str(error)
        results.append(measure_backend(replace(settings, backend="cpu"), frames))
    upload_rate = None
    try:
        upload_rate = measure_upload() if include_gpu else None
    except DeviceError as error:
        gpu_errors["upload"] = str(error)
    return Benchmark(FRAME_SHAPE, upload_rate, results, gpu_errors)


def schedule_measurement(layout: Layout) -> None:
    """After a recording of `layout`, compare the backends if `auto` had no rates to choose by."""
    settings = layout.settings

    def measure(check_idle: CheckIdle) -> None:
        compare_backends(
            backend_rates.get_measured_settings(settings), generate_frames(), check_idle
        )

    if (
        layout.gpu_memory_bytes
        and backend_rates.uses_rates(settings)
        and backend_rates.load_rates(settings) is None
        and backend_rates.can_save_rates(settings)
    ):
        start_idle_task(measure)


def compare_backends(
    settings: Settings, frames: Frames, check_idle: CheckIdle = lambda: None
) -> list[BackendResult]:
    """Measure the GPU and the CPU with `settings`, and store their rates."""
    gpu = measure_backend(replace(settings, backend="gpu"), frames, check_idle)
    cpu = measure_backend(replace(settings, backend="cpu"), frames, check_idle)
    rates = backend_rates.BackendRates(cpu=cpu.bytes_per_second, gpu=gpu.bytes_per_second)
    backend_rates.save_rates(settings, rates)
    return [gpu, cpu]


def measure_backend(
    settings: Settings, frames: Frames, check_idle: CheckIdle = lambda: None
) -> BackendResult:
    """Record `frames` in a loop with the output discarded. `check_idle` raises to cancel."""
    check_idle()
    axes = [Axis("t"), *map(Axis, "yx", frames[0].shape)]
    recording = Recording(DiscardSink(), "the benchmark", "benchmark", StoreMetadata({}))
    stream = cycle(frames)

    def record_for(seconds: float) -> float:
        start_time = perf_counter()
        for frame in stream:
            check_idle()
            recording.add_one(frame, {})
            if perf_counter() - start_time >= seconds:
                break
        recording.flush()
        return perf_counter() - start_time

    try:
        recording.begin(choose(axes, frames[0].dtype, settings))
        record_for(WARMUP_SECONDS)  # The first touch of each buffer is slow.
        before, elapsed_seconds = recording.stats(), record_for(MEASUREMENT_SECONDS)
        after = recording.stats()
    finally:
        recording.close()
    bytes_in = after.bytes_in - before.bytes_in
    return BackendResult(
        codec=settings.codec,
        backend=after.backend,
        bytes_in=bytes_in,
        bytes_per_second=bytes_in / elapsed_seconds,
        compression_ratio=after.compression_ratio,
        stage_seconds={
            stage: seconds - before.stage_seconds.get(stage, 0.0)
            for stage, seconds in after.stage_seconds.items()
        },
    )


def measure_upload(copy_count: int = 32) -> float:
    """Return the bytes per second from pinned memory to the GPU, which PCIe limits."""
    from napari_chucky._writer.backends.gpu.device import Device, on_device

    device = Device(2)
    try:
        with on_device():
            source, target = device.allocate_pinned(UPLOAD_BYTES), device.allocate(UPLOAD_BYTES)
            arguments = target, source.ctypes.data, UPLOAD_BYTES, device.create_stream()
            device.copy(*arguments)
            start_time = perf_counter()
            for _ in range(copy_count - 1):
                device.start_copy(*arguments)
            device.copy(*arguments)
            return copy_count * UPLOAD_BYTES / (perf_counter() - start_time)
    finally:
        device.close()


def generate_frames() -> Frames:
    """Return bright spots on a dark background, with shot noise, as from a 12-bit camera."""
    y, x = (np.sin(np.arange(size, dtype=np.float32) / 37) for size in FRAME_SHAPE)
    signal = 100 + 3000 * np.maximum(np.outer(y, x) - 0.5, 0)
    noise = np.random.default_rng(0).standard_normal(FRAME_SHAPE, np.float32)
    frame = (signal + np.sqrt(signal) * noise).astype(np.uint16)
    return [np.roll(frame, 101 * index, axis=0) for index in range(DISTINCT_FRAME_COUNT)]
