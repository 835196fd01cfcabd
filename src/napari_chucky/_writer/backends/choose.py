"""Pick the back end for a recording, and say why.

The back ends are imported only when chosen, since numba and CuPy are slow to load.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from numpy.typing import DTypeLike

from napari_chucky._writer.axes import Axis
from napari_chucky._writer.backend_rates import load_rates, uses_rates
from napari_chucky._writer.backends.base import Backend
from napari_chucky._writer.cuda import get_device_name, why_no_gpu
from napari_chucky._writer.errors import DeviceError, WriteError
from napari_chucky._writer.gpu_budget import WorkspaceSizes
from napari_chucky._writer.idle_task import cancel_idle_tasks
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.planner import plan_and_reason, plan_on
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sizes import format_bytes
from napari_chucky._writer.stats import StageClock
from napari_chucky._writer.workers import Failure


@dataclass(frozen=True)
class Choice:
    name: str
    reason: str
    layout: Layout
    build: Callable[[Failure, StageClock], Backend[Any]]


def choose(axes: Sequence[Axis], dtype: DTypeLike, settings: Settings) -> Choice:
    layout, why = plan_and_reason(axes, dtype, settings)
    if why is None:
        try:
            return _gpu(layout)
        except (DeviceError, ValueError) as error:
            why = str(error).rstrip(".")
            if settings.backend == "gpu":
                raise WriteError(
                    f"The GPU cannot be used: {why}. Set backend to 'auto' or 'cpu' to use the CPU."
                ) from error
        layout = plan_on("cpu", axes, dtype, settings)
    from napari_chucky._writer.backends.cpu.backend import CpuBackend

    return Choice("cpu", f"Using the CPU: {why}.", layout, partial(CpuBackend, layout))


def _gpu(layout: Layout) -> Choice:
    if why := why_no_gpu():
        raise DeviceError(why)
    from napari_chucky._writer.backends.gpu.backend import GpuBackend
    from napari_chucky._writer.backends.gpu.selftest import self_test

    def check_gpu() -> None:
        self_test(layout.dtype, layout.settings)
        _check_memory(layout)

    try:
        check_gpu()
    except DeviceError:
        if not cancel_idle_tasks():  # A background measurement may hold the memory.
            raise
        check_gpu()
    reason = f"Using the GPU: {get_device_name()} passed its self-test"
    if rates := load_rates(layout.settings):
        reason += f", and {rates.describe(layout.settings)}."
    elif uses_rates(layout.settings):
        reason += ". Its speed is not yet compared with the CPU's."
    else:
        reason += "."
    if layout.settings.level > 1 and layout.settings.codec != "none":
        reason += " It has one compression level, so level has no effect."
    return Choice("gpu", reason, layout, partial(GpuBackend, layout))


def _check_memory(layout: Layout) -> None:
    from napari_chucky._writer.backends.gpu import device
    from napari_chucky._writer.backends.gpu.workspace import query_nvcomp_bytes

    needed = layout.gpu_memory_bytes + query_nvcomp_bytes(layout)
    needed -= WorkspaceSizes.from_tiers(layout.tiers).nvcomp_bytes
    if needed > (free := device.get_free_bytes()):
        raise DeviceError(
            f"this recording needs {format_bytes(needed)} on the GPU, and {format_bytes(free)} is "
            "free. Lower memory_bytes, or close what else uses the GPU"
        )
    if not device.can_pin(layout.pinned_memory_bytes):
        raise DeviceError(
            f"this recording needs {format_bytes(layout.pinned_memory_bytes)} of pinned memory, "
            "which the system refuses. Lower memory_bytes"
        )
